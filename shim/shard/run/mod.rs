//! Where sharding meets `ramjob run` and the compiler shim.

mod around;
mod assembly;
mod probe;
mod remainder;
mod watcher;
mod within;

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{Bypass, Event, RawPath};
use jobserver_broker::store::{Profile, StateDir};
use platform::files::name_of;
use platform::process::Process;

use self::around::{ShardOutcome, ShardSetup};
use self::assembly::Assembly;
pub use self::watcher::inherit;
use self::within::{DONE, STARTED, ShardRun, UNDIVIDED};
use super::placeholder::OnDemand;
use super::plan::{Filter, Globs, ShardId, filter, listing};
use super::store::{Ccache, ShardCompile, delivery};
use super::{SHARED_VARIABLE, build_size};
use crate::compilers::CompilerCall;
use crate::console::{ending, say};
use crate::context::{BuildCallers, Session, Variables, queries};
use crate::report::model::{LoggedBuild, measurements};
use crate::settings::{DEFAULT_MIN_REUSE, DEFAULT_SHARD_DIR, Settings};

const INDEX: &str = "RAMJOB_SHARD_INDEX";
const COUNT: &str = "RAMJOB_SHARD_COUNT";
/// A ccache in front of a shim would keep placeholders, so every ccache is off but those behind the shims.
const CACHE_OFF: &str = "CCACHE_DISABLE";
const CACHE_WAS_ON: &str = "_RAMJOB_CCACHE_WAS_ON";

/// Called before `run` starts its command. Returns more variables for it, or nothing to skip it and exit 0.
pub fn before_run(session: &Session, command: &[OsString]) -> Result<Option<Variables>> {
    let settings = &session.settings;
    // A `run` inside a shard is part of that shard.
    if !is_asked_for(settings) || env::var_os(SHARED_VARIABLE).is_some() {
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
    let resolve = |text| ShardId::resolve(text, sharding, &|name| env::var(name).ok());
    let shard = settings.shard.as_deref().map(resolve).transpose()?;
    if !is_sharded {
        say(format_args!(
            "{} is not in sharding_platforms, so --assemble compiles everything",
            filter::this_platform()
        ));
        let whole = [(SHARED_VARIABLE, OsString::new())].into_iter().chain(selecting(filter, ShardId::WHOLE));
        return Ok(shard.is_none().then(|| whole.collect()));
    }

    let shard_dir = path::absolute(settings.shard_dir.as_deref().unwrap_or(DEFAULT_SHARD_DIR.as_ref()))?;
    let ccache = Ccache::find(settings.shard_storage.clone())?;
    let shared = &shared_dir(session)?;
    let mut variables = vec![(SHARED_VARIABLE, shared.into())];
    if env::var_os(CACHE_OFF).is_none() {
        variables.extend([CACHE_OFF, CACHE_WAS_ON].map(|name| (name, "1".into())));
    }
    if let Some(shard) = shard {
        let profile = &profile(settings)?;
        around::begin(
            shared,
            ShardSetup {
                shard,
                filter,
                globs,
                profile,
                shard_dir: &shard_dir,
                command,
                watch: settings.shard_watch,
            },
            ccache,
        )?;
        variables.extend(selecting(filter, shard));
        // No cache may keep a wheel of placeholders, and CMake's makefiles list their compiles only when asked.
        variables.extend(
            ["PIP_NO_CACHE_DIR", "UV_NO_CACHE", "CMAKE_EXPORT_COMPILE_COMMANDS"]
                .map(|name| (name, "1".into())),
        );
    } else {
        let deliveries = delivery::gather(&shard_dir, sharding)?;
        let assembly = Assembly::begin(shared, &deliveries, ccache, min_reuse)?;
        variables.extend(selecting(assembly.filter, ShardId::WHOLE));
        if let Err(error) = assembly::merge_profiles(&deliveries, &shard_dir.join(delivery::PROFILE)) {
            say(format_args!("the shards' measurements are not merged: {error:#}"));
        }
    }
    Ok(Some(variables))
}

/// Called as soon as the command has ended with `status`. Returns the status that the build's log is to show.
pub fn after_command(session: &Session, status: ExitStatus) -> Result<ExitStatus> {
    let shared = session.settings.shard.as_ref().map(|_| shared_dir(session)).transpose()?;
    let run = shared.as_deref().and_then(ShardRun::load).filter(|run| run.supervisor == Process::current());
    shared.zip(run).map_or(Ok(status), |(shared, run)| around::settle(&shared, &run, status))
}

/// Called when the command has ended, and the log and the history are saved. Returns `run`'s status.
pub fn after_run(session: &Session, log: Option<&Path>, status: ExitStatus) -> Result<ExitStatus> {
    if !is_asked_for(&session.settings) {
        return Ok(status);
    }
    let shared = &shared_dir(session)?;
    let build = log.and_then(|log| LoggedBuild::read(log).ok());
    let mut bypassing = build.as_ref().map(measurements::bypassing).unwrap_or_default();
    bypassing.retain(|source| listing::is_shardable(source.as_ref()));
    if let Some(run) = ShardRun::load(shared).filter(|_| status.success()) {
        let measured =
            build.zip(StateDir::locate().ok()).map(|(build, state)| build_size::profile_of(&state, &build));
        around::finish(shared, &run, &ShardOutcome { measured: measured.unwrap_or_default(), bypassing })?;
    } else if let Some(assembly) = Assembly::load(shared) {
        assembly.finish(shared, &bypassing, status.success())?;
    }
    Ok(status)
}

/// Called for every compile and link that is no probe. Returns its status, or nothing if sharding has no
/// part in this call, and it is to run in the ordinary way.
pub fn compile(session: &Session, call: &mut CompilerCall) -> Result<Option<ExitStatus>> {
    let shared = &match env::var_os(SHARED_VARIABLE) {
        // The variables that keep caches from taking in a placeholder are gone too.
        None if is_asked_for(&session.settings)
            && session.supervisor.is_some()
            && session.build.owned_since.is_some() =>
        {
            let note = |source: PathBuf| format!("{} (in a cleaned environment)", source.display());
            let shared = shared_dir(session)?;
            object_source(call).into_iter().for_each(|source| _ = UNDIVIDED.add(&shared, &note(source)));
            return Ok(None);
        }
        None if is_asked_for(&session.settings) => bail!("shard and assemble work only under `ramjob run`"),
        Some(path) if !path.is_empty() => PathBuf::from(path),
        _ => return Ok(None),
    };
    call.env.extend(env::var_os(CACHE_WAS_ON).map(|_| (CACHE_OFF.into(), None)));
    let (run, assembly) = (ShardRun::load(shared), Assembly::load(shared));
    let Some(began) = run.as_ref().map(|run| run.began).or(assembly.as_ref().map(|it| it.began)) else {
        return Ok(None);
    };
    let callers = BuildCallers::below(session.build.anchor);

    let Some(source) = object_source(call) else {
        return Ok(run.map_or(Ok(false), |run| run.other(shared, call, &callers))?.then(ExitStatus::default));
    };
    if probe::is_probe(call, &source, &callers, began) {
        return Ok(None);
    }
    // A compiler cache in front of the shim would keep a placeholder.
    if let Some(cache) =
        callers.nearest().map(|caller| name_of(&caller.program)).filter(|name| name.ends_with("cache"))
    {
        return UNDIVIDED.add(shared, &format!("{} (behind {cache})", source.display())).map(|()| None);
    }
    let (unit, project) = (queries::unit_of(session, call), call.project_root().unwrap_or_default());
    let compile = ShardCompile {
        session,
        call,
        source: &source,
        project: &project,
        unit: &unit,
        shared,
        build_began: began,
    };
    let (status, bypass) = match (run, assembly) {
        (Some(run), _) => (run.compile(&compile, &callers)?, Bypass::OtherShard),
        (_, Some(assembly)) if assembly.globs.compile()?.has(&unit.source) && assembly.reuse(&compile)? => {
            (None, Bypass::CacheHit)
        }
        _ => return Ok(None),
    };
    if status.is_none() {
        log::debug!("{}: is not compiled here ({bypass:?})", unit.source);
        session.log(Event::Bypassed { source: unit.source, why: bypass });
    }
    Ok(Some(status.unwrap_or_default()))
}

/// Called by the placeholder of a program. It really builds the program and becomes it, or fails.
pub fn build_on_demand(shared: &Path, id: &str, args: &[OsString]) -> Result<ExitStatus> {
    let run = ShardRun::load(shared).filter(|run| run.supervisor.is_alive());
    let run = run.context("this program was left out by a shard; build with --assemble")?;
    STARTED.add(shared, &RawPath(id.into()))?;
    let program = OnDemand { shared, placeholders: run.placeholders(shared) }.real(id)?;
    DONE.add(shared, &RawPath(id.into()))?;
    ending::replace_with(platform::exit::pass_on(&mut Command::new(program), args))
}

/// Makes the shared directory, and returns the time by the clock that stamps files, which lags the real one.
fn create(shared: &Path) -> Result<SystemTime> {
    fs::create_dir_all(shared).with_context(|| format!("cannot write in {}", shared.display()))?;
    Ok(fs::metadata(shared)?.modified()?)
}

fn shared_dir(session: &Session) -> Result<PathBuf> {
    Ok(session.scratch.make()?.join("shards"))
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
fn selecting(filter: Filter, shard: ShardId) -> Variables {
    let variables =
        [(INDEX, shard.index), (COUNT, shard.count)].map(|(name, number)| (name, number.to_string().into()));
    if filter == Filter::Source { variables.into() } else { Variables::new() }
}

/// The source, if the call turns one C, C++, CUDA or HIP source into one object.
fn object_source(call: &CompilerCall) -> Option<PathBuf> {
    let ([source], Some(_)) = (&call.sources[..], &call.output) else { return None };
    (listing::is_shardable(source) && call.makes_objects()).then(|| call.absolute(source))
}
