//! How many commands ninja may start.

use std::path::Path;
use std::thread;

use jobserver_broker::brokering::CommandLimits;
use jobserver_broker::model::Event;
use platform::hook::Loading;

use super::args::NinjaArgs;
use super::{look_ahead, pools};
use crate::context::{Jobs, Makeflags, queries};
use crate::tools::call::BuildCall;
use crate::tools::look_ahead::{affordable, most_waiters};
use crate::tools::plan::{Declined, Width};

/// Chooses for the tool of `call`, which is or runs the program `ninja`. `line` is what that ninja will be told, if that
/// is known.
pub fn choose(call: &BuildCall<'_>, ninja: &Path, line: Option<&NinjaArgs>) -> Result<Width, Declined> {
    let (session, width, inherited) = (call.session, call.session.build.width(), Makeflags::inherited());
    let has_usable_jobserver = inherited.suits_ninja() && inherited.offer().is_none();
    if call.jobs.is_none() && has_usable_jobserver && queries::is_at_least(session, ninja, [1, 13]) {
        return Err(Declined::SharesAJobserver);
    }
    let typed = call.jobs.filter(|&jobs| !BuildCall::is_a_guess(jobs));
    if typed.is_some_and(|jobs| !jobs.exceeds(width.max(2) - 1)) {
        call.note_if_a_package_is_serial();
        return Err(Declined::NarrowerThanTheBuild);
    }
    let holds_commands = call.tool.hook.is_some() && Loading::of(ninja) == Loading::Loads;
    let look = line.map(|line| look_ahead::find(session, ninja, line, holds_commands)).unwrap_or_default();
    line.and_then(|line| pools::note(session, line, look.compiles > 0));
    if look.compiles > 0 {
        session.log(Event::Expected { jobs: look.compiles });
    }

    // What ninja would run at once by itself, as far as there is room for so many shims.
    let asked = match call.jobs.unwrap_or_else(default_jobs) {
        Jobs::Count(count) if count <= width => count,
        Jobs::Count(count) => count.min(width + most_waiters(session)),
        Jobs::Unlimited => width + affordable(session, false),
    };
    let allowed = match (call.jobs, session.cap) {
        (None, Some(cap)) => cap,
        (_, cap) => asked.max(width).min(cap.unwrap_or(u32::MAX)),
    };
    // Commands may wait for each other, so they are all started, and those above the ceiling are held for a time.
    let jobs = (width + look.ahead).max(if holds_commands { asked.max(allowed) } else { allowed });
    if jobs > allowed {
        let stops_at_a_failure = line.is_some_and(|line| !line.keeps_going);
        let limits = holds_commands.then_some(CommandLimits { cores: allowed, siblings: asked.max(allowed) });
        Ok(Width::RunAhead { jobs, ninja: ninja.to_owned(), limits, stops_at_a_failure })
    } else if call.jobs.unwrap_or_else(default_jobs) == Jobs::Count(jobs) {
        Err(Declined::WithinTheCeiling)
    } else {
        Ok(Width::Jobs(jobs))
    }
}

fn default_jobs() -> Jobs {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    Jobs::Count(if cores <= 2 { cores + 1 } else { cores + 2 })
}
