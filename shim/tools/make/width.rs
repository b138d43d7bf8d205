//! How many recipes make may run at once.
//!
//! Many makefiles are right only in the order of a serial make, even those that CMake writes. So make runs as it was
//! asked to, with three exceptions. It is widened under `parallel_make`, and where a setup.py has guessed a `-j` for
//! CMake's makefiles. And a `-j` above ramjob's `--jobs`, or with no limit, is lowered.

use std::cell::LazyCell;
use std::env;

use jobserver_broker::model::Event;

use super::args::MakeArgs;
use super::look_ahead;
use crate::context::{Jobs, JobserverOffer, Makeflags, queries};
use crate::tools::call::BuildCall;
use crate::tools::look_ahead::affordable;
use crate::tools::plan::{Declined, PoolPlan};

const CMAKES_FIRST_LINE: &[u8] = b"# CMAKE generated file";

pub fn choose(call: &BuildCall<'_>) -> Result<PoolPlan, Declined> {
    let (session, line, inherited) = (call.session, MakeArgs::read(&call.rest), Makeflags::inherited());
    let is_cmakes = LazyCell::new(|| line.makefile_text().starts_with(CMAKES_FIRST_LINE));
    let is_cut_off = inherited.is_cut_off();
    let may_widen = session.settings.parallel_make && !line.cleans_first();
    let shares = match inherited.offer() {
        Some(_) if is_cut_off => false,
        Some(JobserverOffer::ToAllMakefiles | JobserverOffer::InPlaceOfNoLimit) => true,
        Some(JobserverOffer::ToCmakeMakefiles) => *is_cmakes,
        None => inherited.has_jobserver(),
    };
    // Without ramjob such a make would be parallel: it would have no limit, or from 4.4 on a jobserver with a name.
    let needs_a_new_pool = || {
        is_cut_off
            && match inherited.offer() {
                Some(offer) => offer == JobserverOffer::InPlaceOfNoLimit,
                None => queries::is_at_least(session, &call.tool.real, [4, 4]),
            }
    };
    let exported = || {
        let jobs = inherited.jobs().filter(|_| !inherited.has_jobserver() || needs_a_new_pool());
        jobs.or(Makeflags::of("GNUMAKEFLAGS").jobs())
    };
    let width = session.build.width();
    let widen = |asked: u32, offer| {
        let found = is_cmakes.then(|| look_ahead::find(call, &line));
        let ahead = found.and_then(|found| {
            found.inspect_err(|why| log::debug!("make: does not run ahead, since {why}")).ok()
        });
        let jobs = (width + ahead.unwrap_or(0)).max(asked.min(session.cap.unwrap_or(asked)));
        PoolPlan { jobs, offer, runs_ahead: ahead.is_some(), is_lowered: jobs < asked }
    };
    let lower = |jobs, offer| PoolPlan { jobs, offer, runs_ahead: false, is_lowered: true };
    let is_a_guess = |jobs| width > 1 && call.jobs == Some(jobs) && BuildCall::is_a_guess(jobs) && *is_cmakes;
    // A sub-make with a bare `-j` means to leave its caller's jobserver, and warns of that. Those below it inherit the `-j`.
    let keeps_no_limit = || {
        let is_handed_down = call.jobs.is_none() && env::var_os("MAKELEVEL").is_some();
        (shares || is_handed_down) && inherited.offer().is_none() && session.cap.is_none()
    };
    match call.jobs.or_else(exported) {
        Some(Jobs::Unlimited) if keeps_no_limit() => Err(Declined::WithinTheCeiling),
        // A make with no limit has no jobserver, so its links must not find one.
        Some(Jobs::Unlimited) => {
            let most = session.cap.unwrap_or_else(|| width + affordable(session, false));
            Ok(lower(most, Some(JobserverOffer::InPlaceOfNoLimit)))
        }
        // A hand-written makefile further down must stay serial, and only the hook is sure to bring it to a shim.
        Some(Jobs::Count(1)) if call.tool.hook.is_some() && is_a_guess(Jobs::Count(1)) => {
            Ok(widen(1, Some(JobserverOffer::ToCmakeMakefiles)))
        }
        Some(Jobs::Count(1)) => {
            call.note_if_a_package_is_serial();
            Err(Declined::Serial)
        }
        Some(jobs @ Jobs::Count(count)) if is_a_guess(jobs) => Ok(widen(count, None)),
        Some(Jobs::Count(count)) if call.jobs.is_none() && is_cut_off => Ok(lower(count, None)),
        Some(jobs) => session
            .cap
            .filter(|&cap| jobs.exceeds(cap))
            .map(|cap| lower(cap, None))
            .ok_or(Declined::WithinTheCeiling),
        None if shares => Err(Declined::SharesAJobserver),
        None if may_widen && width > 1 => Ok(widen(1, Some(JobserverOffer::ToAllMakefiles))),
        None => {
            if !session.settings.parallel_make && env::var_os("MAKELEVEL").is_none() {
                session.log(Event::SerialMake);
            }
            Err(Declined::Serial)
        }
    }
}
