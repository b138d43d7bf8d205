//! How many commands ninja may start.
//!
//! | ninja is called with | and gets |
//! |---|---|
//! | no `-j`, or a packager's guess | the build's width, with look-ahead |
//! | no `-j`, under a named jobserver | no `-j` from 1.13 on, since it joins that jobserver |
//! | a typed `-j` below the build's width, or `-j1` | that `-j`, with no look-ahead |
//! | any other typed `-j` | that `-j` as far as `--jobs` allows, with look-ahead |
//!
//! Under look-ahead a compile or a link waits in its shim. The hook holds any other command, such as a
//! generator, an archiver or a C++20 scan, until fewer commands run than ninja's own `-j` and `--jobs` allow.
//! If all running commands stand still, one more is let go, up to ninja's own `-j`.
//!
//! Without the hook, ninja gets look-ahead, or more than a packager's guess, only once its list of commands and a
//! roll call have proved that the commands wait for a grant.

use std::path::Path;

use jobserver_broker::brokering::CommandLimits;
use jobserver_broker::model::Event;
use platform::hook::Loading;

use super::args::NinjaArgs;
use super::look_ahead::{self, LookAhead, NinjaRun};
use super::pools;
use crate::context::{Jobs, Makeflags, Session, queries};
use crate::tools::call::BuildCall;
use crate::tools::chains;
use crate::tools::look_ahead::{affordable, most_waiters};
use crate::tools::plan::{Declined, Width};

/// Chooses for the tool of `call`, which is the program `ninja` or starts it. `args` are the arguments that
/// ninja will get, if they are known.
pub fn choose(call: &BuildCall<'_>, ninja: &Path, args: Option<&NinjaArgs>) -> Result<Width, Declined> {
    let (session, width) = (call.session, call.session.build.width());
    if joins_a_jobserver(call, ninja) {
        return Err(Declined::SharesAJobserver);
    }
    if is_narrow_on_purpose(call) {
        call.note_if_a_package_is_serial();
        return Err(Declined::NarrowerThanTheBuild);
    }
    let holds_commands = call.tool.hook.is_some() && Loading::of(ninja) == Loading::Loads;
    let narrow_guess =
        call.jobs.and_then(Jobs::count).filter(|&count| count < width && call.tool.hook.is_none());
    let unproven_width = narrow_guess.unwrap_or(width);
    let run = args.map(|args| NinjaRun { ninja, args, holds_commands, unproven_width });
    let found = run.map(|run| survey(session, run)).unwrap_or_default();
    if narrow_guess.is_some() && !found.is_proven {
        return Err(Declined::NotInControl);
    }

    let own_jobs = call.jobs.unwrap_or_else(default_jobs);
    let asked = within_room(session, own_jobs);
    // How many commands may really run at once.
    let allowed = match (call.jobs, session.cap) {
        (None, Some(cap)) => cap,
        (Some(_), Some(cap)) => asked.max(width).min(cap),
        (_, None) => asked.max(width),
    };
    // Commands may wait for each other. So where the hook can hold those above the ceiling for a time, ninja
    // starts as many as it would without ramjob.
    let least_started = if holds_commands { asked.max(allowed) } else { allowed };
    let jobs = least_started.max(width + found.ahead);
    if let (Some(args), Some(graph)) = (args, &found.graph) {
        chains::announce(session, "ninja", &args.tree(), Some(graph), jobs);
    }

    if jobs > allowed {
        Ok(Width::RunAhead {
            jobs,
            ninja: ninja.to_owned(),
            limits: holds_commands.then_some(CommandLimits { cores: allowed, siblings: least_started }),
            stops_at_a_failure: args.is_some_and(|args| !args.keeps_going),
        })
    } else if own_jobs == Jobs::Count(jobs) {
        Err(Declined::WithinTheCeiling)
    } else {
        Ok(Width::Jobs(jobs))
    }
}

/// Whether ninja will take its width from a jobserver that is no offer of ramjob's.
fn joins_a_jobserver(call: &BuildCall<'_>, ninja: &Path) -> bool {
    let inherited = Makeflags::inherited();
    call.jobs.is_none()
        && inherited.suits_ninja()
        && inherited.offer().is_none()
        && queries::is_at_least(call.session, ninja, [1, 13])
}

/// Whether ninja has a `-j` that is 1 or below the build's width, and is no packager's guess.
fn is_narrow_on_purpose(call: &BuildCall<'_>) -> bool {
    let Some(jobs @ Jobs::Count(count)) = call.jobs else { return false };
    (count == 1 || count < call.session.build.width()) && !BuildCall::is_a_guess(jobs)
}

/// Looks at what ninja has to do, and notes the expected number of compiles and any narrow pools for the
/// reports.
fn survey(session: &Session, run: NinjaRun<'_>) -> LookAhead {
    let found = look_ahead::find(session, run);
    if let Err(why) = pools::note(session, run.args, found.compiles > 0) {
        log::debug!("ninja: its pools are not looked at, since {why}");
    }
    if found.compiles > 0 {
        session.log(Event::Expected { jobs: found.compiles });
    }
    found
}

/// `jobs`, as far as there is room for that many waiting shims.
fn within_room(session: &Session, jobs: Jobs) -> u32 {
    let width = session.build.width();
    match jobs {
        Jobs::Count(count) if count <= width => count,
        Jobs::Count(count) => count.min(width + most_waiters(session)),
        Jobs::Unlimited => width + affordable(session, false),
    }
}

/// The `-j` that ninja chooses when it is given none.
fn default_jobs() -> Jobs {
    let cores = platform::system::cores();
    Jobs::Count(if cores <= 2 { cores + 1 } else { cores + 2 })
}
