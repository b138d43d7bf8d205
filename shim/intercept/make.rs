//! The make shim.
//!
//! Many hand-written makefiles are right only in the order of a serial make, so make runs as it was
//! asked to, with two exceptions. It is widened where that is safe or wanted: for a makefile that CMake
//! generated, and under `parallel_make`. And a `-j` above ramjob's `--jobs`, or with no limit, is narrowed.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::model::Event;
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::process::ProcessId;
use platform::text::OsStrExt;
use platform::tokens::Jobserver;

use super::build_tool::BuildCall;
use super::look_ahead;
use crate::buildtool::{BuildTool, Jobs, JobserverOffer, MakeArgs, Makeflags, cmake_makefiles, makeflags};
use crate::context::Session;
use crate::context::shims::{isolation, toolkits};
use crate::exec::{StallWatch, child, make_stop};

const CMAKES_FIRST_LINE: &[u8] = b"# CMAKE generated file";

pub fn builds(args: &[OsString]) -> bool {
    let asks = ["-v", "--version", "-h", "--help", "-q", "--question", "-n", "--dry-run", "-qp", "-npq"];
    !args.iter().any(|arg| asks.iter().any(|flag| arg == flag))
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let (session, line) = (call.session, MakeArgs::read(&call.rest));
    let makefile = line.makefile_text();
    let is_cmakes = makefile.starts_with(CMAKES_FIRST_LINE);
    let mut command = call.tool.command();
    if !is_cmakes {
        let is_named = |name: &str| {
            let has = |text: &[u8]| memchr::memmem::find(text, name.as_bytes()).is_some();
            let is_compiler = |variable| env::var_os(variable).is_some_and(|value| has(value.as_bytes()));
            has(&makefile)
                || call.args.iter().any(|arg| has(arg.as_bytes()))
                || ["CC", "CXX", "NVCC", "HIPCC"].iter().any(is_compiler)
        };
        toolkits::add_shims(&mut command, session, is_named);
        toolkits::hide_cl_from_nvcc(&mut command, session, || is_named("nvcc"));
    }

    let inherited = Makeflags::inherited();
    let offer = inherited.offer();
    let may_widen = is_cmakes || (session.settings.parallel_make && !line.cleans_first());
    let takes_offer = call.jobs.is_none() && (may_widen || offer == Some(JobserverOffer::ToAllMakefiles));
    if offer.is_some() && !takes_offer {
        makeflags::withhold_offer(&mut command);
    }
    if !is_cmakes && env::var_os("MAKE").is_some_and(|make| isolation::displaced_by(make.as_ref()).is_some())
    {
        command.env_remove("MAKE");
    }
    let has_jobserver = if offer.is_some() { takes_offer } else { inherited.has_jobserver() };
    let exported =
        || inherited.jobs().filter(|_| !inherited.has_jobserver()).or(Makeflags::of("GNUMAKEFLAGS").jobs());
    let width = session.build.width();
    match call.jobs.filter(|_| !(is_cmakes && call.is_guess)).or_else(exported) {
        Some(jobs) if session.cap.is_some_and(|cap| jobs.exceeds(cap)) || jobs == Jobs::Unlimited => {
            let most = session.cap.unwrap_or_else(|| width + look_ahead::affordable(session, false));
            // A make with no limit has no jobserver, so its links must not find one.
            let offer = (jobs == Jobs::Unlimited).then_some(JobserverOffer::ToAllMakefiles);
            return narrow(command.args(&call.rest), session, most, offer);
        }
        None if has_jobserver => {}
        None if may_widen && width > 1 => {
            let options: Vec<_> =
                call.rest.iter().filter(|word| !line.goals.contains(word)).cloned().collect();
            let ahead =
                is_cmakes.then(|| look_ahead::plan_for_make(session, &call.tool.real, &line, &options));
            let _pool = widen(command.args(&call.rest), session, &call.tool.real, ahead.flatten())?;
            return call.finish(&mut command);
        }
        None if !may_widen && !session.settings.parallel_make && env::var_os("MAKELEVEL").is_none() => {
            log::debug!("make: stays serial, since its makefile is hand-written and nobody asked for -j");
            session.log(Event::SerialMake);
        }
        _ => {}
    }
    call.finish(command.args(call.args))
}

/// Gives `command`, which is or runs the program `make`, a jobserver as wide as the build, and for
/// `ahead` recipes more. What is returned must stay open.
pub fn widen(command: &mut Command, session: &Session, make: &Path, ahead: Option<u32>) -> Result<Jobserver> {
    let width = session.build.width() + ahead.unwrap_or(0);
    let pool = new_pool(session, width)?;
    if ahead.is_some() {
        make_stop::mark(command);
    }
    log::debug!("make: runs {width} recipes at once, since its makefile is CMake's or parallel_make is set");
    let offer = if session.settings.parallel_make {
        JobserverOffer::ToAllMakefiles
    } else {
        JobserverOffer::ToCmakeMakefiles
    };
    makeflags::join(command, width, &pool.auth(), Some(offer));
    // `$(MAKE)` must be a shim, so that a hand-written makefile further down can be kept from this jobserver.
    if offer == JobserverOffer::ToCmakeMakefiles && env::var_os("MAKE").is_none() {
        command.env(
            "MAKE",
            isolation::shim_for(make, &session.scratch.path().join(format!("bin-{}", ProcessId::current())))?,
        );
    }
    Ok(pool)
}

/// Runs make with at most `jobs` recipes at once. Those may be waiting for one that is held back, so
/// another is let go whenever they all stand still.
fn narrow(
    command: &mut Command,
    session: &Session,
    jobs: u32,
    offer: Option<JobserverOffer>,
) -> Result<ExitStatus> {
    log::debug!("make: is narrowed to {jobs} recipes at once, since its -j is above the limit");
    let pool = new_pool(session, jobs)?;
    // make takes `-j1` for serial, whatever its jobserver holds.
    makeflags::join(command, jobs.max(2), &pool.auth(), offer);
    let (mut stall, mut lent) = (StallWatch::default(), 0);
    child::run(command, || {
        if stall.length() >= SHORT_STALL {
            // If a token was free, it is only put back.
            lent += 1 - pool.remove(1);
            let _ = pool.add(1);
            stall = StallWatch::default();
        } else {
            lent -= pool.remove(lent);
        }
    })
}

/// make gets the pool as descriptors and not by name, since it then hides it from ordinary recipes.
fn new_pool(session: &Session, jobs: u32) -> std::io::Result<Jobserver> {
    Jobserver::create(&session.scratch.make()?.join(format!("pool-{}", ProcessId::current())), jobs)
}
