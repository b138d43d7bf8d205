//! Where sharding meets `ramjob run` and the compiler shim.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Result, bail, ensure};
use jobserver_broker::event::{Bypass, Event};
use jobserver_broker::profile::Profile;
use jobserver_broker::state::StateDir;

use super::assembly::{self, Assembly};
use super::call::Call;
use super::callers::Callers;
use super::ccache::Ccache;
use super::filter::{self, Filter, Globs};
use super::job::Job;
use super::ledger::{self, Ledger, List};
use super::place::Place;
use super::seat::Seat;
use super::shard_run::{self, Ending, Terms};
use super::{delivery, listing, measurements, probe};
use crate::environment::Variables;
use crate::exit::say;
use crate::invocation::{Invocation, Work};
use crate::reports::Build;
use crate::session::Session;
use crate::settings::Settings;
use crate::tool::Family;

const INDEX: &str = "RAMJOB_SHARD_INDEX";
const COUNT: &str = "RAMJOB_SHARD_COUNT";
/// A ccache in front of a shim would keep placeholders, so every ccache is off but those behind the shims.
const CACHE_OFF: &str = "CCACHE_DISABLE";
const CACHE_WAS_ON: &str = "_RAMJOB_CCACHE_WAS_ON";
const DEFAULT_SHARD_DIR: &str = "ramjob-shards";
const DEFAULT_MIN_REUSE: &str = "90%";

/// Called before `run` starts its command. Returns more variables for it, or nothing to skip it and exit 0.
pub fn before_run(session: &Session, command: &[OsString]) -> Result<Option<Variables>> {
    let settings = &session.settings;
    // A `run` inside a shard is part of that shard.
    if !is_asked_for(settings) || env::var_os(ledger::VARIABLE).is_some() {
        return Ok(Some(Variables::new()));
    }
    ensure!(
        settings.shard.is_none() || !settings.assemble,
        "--shard and --assemble are separate runs; give one of them"
    );
    let globs = Globs::of(settings);
    let filter = Filter::resolve(&settings.shard_filter, &globs)?;
    let min_reuse = assembly::percentage(settings.min_reuse.as_deref().unwrap_or(DEFAULT_MIN_REUSE))?;
    let is_sharded = filter::covers(&settings.sharding_platforms, &filter::this_platform())?;
    let sharding = settings.sharding.filter(|_| is_sharded);
    let resolve = |text| Place::resolve(text, sharding, &|name| env::var(name).ok());
    let place = settings.shard.as_deref().map(resolve).transpose()?;
    if !is_sharded {
        say(format_args!(
            "{} is not in sharding_platforms, so --assemble compiles everything",
            filter::this_platform()
        ));
        let whole = [(ledger::VARIABLE, OsString::new())].into_iter().chain(selecting(filter, Place::WHOLE));
        return Ok(place.is_none().then(|| whole.collect()));
    }

    let shard_dir = path::absolute(settings.shard_dir.as_deref().unwrap_or(DEFAULT_SHARD_DIR.as_ref()))?;
    let ccache = Ccache::find(settings.shard_storage.clone())?;
    let ledger = Ledger::in_scratch(session.scratch()?);
    let mut variables = vec![(ledger::VARIABLE, ledger.path().into())];
    if env::var_os(CACHE_OFF).is_none() {
        variables.extend([CACHE_OFF, CACHE_WAS_ON].map(|name| (name, "1".into())));
    }
    if let Some(place) = place {
        let profile = &profile(settings)?;
        shard_run::begin(
            &ledger,
            Terms { place, filter, globs, profile, shard_dir: &shard_dir, command },
            ccache,
        )?;
        variables.extend(selecting(filter, place));
        // No cache may keep a wheel of placeholders, and CMake's makefiles list their compiles only when asked.
        variables.extend(
            ["PIP_NO_CACHE_DIR", "UV_NO_CACHE", "CMAKE_EXPORT_COMPILE_COMMANDS"]
                .map(|name| (name, "1".into())),
        );
    } else {
        let deliveries = delivery::gather(&shard_dir, sharding)?;
        let assembly = Assembly::begin(&ledger, &deliveries, ccache, min_reuse)?;
        variables.extend(selecting(assembly.filter, Place::WHOLE));
        if let Err(error) = assembly::merge_profiles(&deliveries, &shard_dir.join(delivery::PROFILE)) {
            say(format_args!("the shards' measurements are not merged: {error:#}"));
        }
    }
    Ok(Some(variables))
}

/// Called when the command has ended, and the log and the history are saved. Returns `run`'s status.
pub fn after_run(session: &Session, log: Option<&Path>, status: ExitStatus) -> Result<ExitStatus> {
    if !is_asked_for(&session.settings) {
        return Ok(status);
    }
    let ledger = Ledger::in_scratch(session.scratch()?);
    let build = log.and_then(|log| Build::read(log).ok());
    let bypassing = build.as_ref().map(measurements::bypassing).unwrap_or_default();
    if let Some(seat) = Seat::load(&ledger) {
        let measured =
            build.zip(StateDir::locate().ok()).map(|(build, state)| measurements::of_build(&state, &build));
        return shard_run::finish(
            &ledger,
            &seat,
            &Ending { status, measured: measured.unwrap_or_default(), bypassing },
        );
    }
    if let Some(assembly) = Assembly::load(&ledger) {
        assembly.finish(&ledger, &bypassing, status.success())?;
    }
    Ok(status)
}

/// Wraps every compile and link that is not a probe. `proceed` is the ordinary way: the build's own cache,
/// then a grant. Its errors must be returned as they are.
pub fn compile(
    session: &Session,
    invocation: &Invocation,
    proceed: impl Fn(&Invocation) -> Result<ExitStatus>,
) -> Result<ExitStatus> {
    let ledger = match env::var_os(ledger::VARIABLE) {
        None if is_asked_for(&session.settings) => bail!("shard and assemble work only under `ramjob run`"),
        Some(path) if !path.is_empty() => Ledger::at(path.into()),
        _ => return proceed(invocation),
    };
    let mut invocation = invocation.clone();
    invocation.env.extend(env::var_os(CACHE_WAS_ON).map(|_| (CACHE_OFF.into(), None)));
    let invocation = &invocation;
    let (seat, assembly) = (Seat::load(&ledger), Assembly::load(&ledger));
    let began = seat.as_ref().map(|seat| seat.began).or(assembly.as_ref().map(|assembly| assembly.began));
    let (Some(began), Work::Compile | Work::Link) = (began, invocation.work) else {
        return proceed(invocation);
    };
    let (call, callers) = (call_of(invocation), Callers::below(session.build.anchor));

    let Some(source) = object_source(invocation, &call) else {
        return match seat {
            Some(seat) if seat.other(&ledger, &call, &invocation.sources, &callers)? => {
                Ok(ExitStatus::default())
            }
            _ => proceed(invocation),
        };
    };
    if probe::is_probe(&call, &source, &callers, began) {
        return proceed(invocation);
    }
    if let Some(cache) = callers.cache() {
        ledger.add(List::Undivided, &format!("{} (behind {})", source.display(), cache.name))?;
        return proceed(invocation);
    }
    let (unit, project) = (invocation.unit(session), invocation.project_root().unwrap_or_default());
    let job = Job {
        invocation,
        proceed: &proceed,
        call: &call,
        source: &source,
        project: &project,
        unit: &unit,
        ledger: &ledger,
    };
    let (status, bypass) = match (seat, assembly) {
        (Some(seat), _) => (seat.compile(&job, &callers)?, Bypass::OtherShard),
        (_, Some(assembly)) if assembly.globs.compile()?.has(&unit.source) && assembly.reuse(&job)? => {
            (None, Bypass::CacheHit)
        }
        _ => return proceed(invocation),
    };
    if status.is_none() {
        session.note(Event::Bypassed { source: unit.source, why: bypass });
    }
    Ok(status.unwrap_or_default())
}

fn is_asked_for(settings: &Settings) -> bool {
    settings.shard.is_some() || settings.assemble
}

/// A profile that is not there yet, as in a CI cache's first run, is no fault.
fn profile(settings: &Settings) -> Result<Profile> {
    Ok(settings
        .profile
        .as_ref()
        .filter(|file| file.exists())
        .map(Profile::read)
        .transpose()?
        .unwrap_or_default())
}

/// What a build that selects its own sources reads.
fn selecting(filter: Filter, place: Place) -> Variables {
    let variables =
        [(INDEX, place.index), (COUNT, place.count)].map(|(name, number)| (name, number.to_string().into()));
    if filter == Filter::Source { variables.into() } else { Variables::new() }
}

fn call_of(invocation: &Invocation) -> Call {
    let Invocation { compiler, family, expanded, cwd, output, .. } = invocation.clone();
    let output = output.unwrap_or_else(|| cwd.join("a.out")).components().collect();
    Call { compiler, is_nvcc: family == Family::Nvcc, args: expanded, cwd, output }
}

/// The source, if the call turns one C, C++, CUDA or HIP source into one object.
fn object_source(invocation: &Invocation, call: &Call) -> Option<PathBuf> {
    let ([source], Some(_)) = (&invocation.sources[..], &invocation.output) else { return None };
    (listing::is_shardable(source) && call.makes_objects()).then(|| call.absolute(source))
}
