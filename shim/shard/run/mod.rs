//! The entry points of sharding, for `ramjob run` and for the compiler shim.
//!
//! For a shard, `lifecycle` and `watcher` run in the supervisor, and `calls` and `owner` run in the shims.
//! `assembly` has both sides of `--assemble`.

mod assembly;
mod calls;
mod lifecycle;
mod owner;
mod probe;
mod remainder;
mod shard_run;
mod watcher;

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{Bypass, Event, RawPath};
use jobserver_broker::store::{Profile, StateDir};
use platform::files::name_of;
use platform::process::Process;
use serde::{Deserialize, Serialize};

use self::assembly::Assembly;
use self::lifecycle::ShardSetup;
use self::shard_run::ShardRun;
pub use self::watcher::inherit;
use super::build_size;
use super::placeholder::OnDemand;
use super::plan::{Filter, Globs, ShardId, filter, listing};
use super::shared::{ShardFact, ShardNote, ShardVariable, SharedDir};
use super::store::{Ccache, ShardCompile, delivery};
use crate::compilers::CompilerCall;
use crate::console::{ending, say};
use crate::context::{BuildCallers, Session, Variables, queries};
use crate::report::log_files;
use crate::report::model::{LoggedBuild, measurements};
use crate::settings::{DEFAULT_MIN_REUSE, DEFAULT_SHARD_DIR, Settings};

/// A ccache in front of a shim would cache placeholders. So this variable turns ccache off for the whole build, and
/// each shim removes the variable again for a ccache that runs behind the shim.
const CCACHE_OFF: &str = "CCACHE_DISABLE";
/// Set to 1 in a shard. pip and uv must not cache a wheel of placeholders, and CMake's makefiles come with a list of
/// their compiles only on request.
const SET_IN_A_SHARD: [&str; 3] = ["PIP_NO_CACHE_DIR", "UV_NO_CACHE", "CMAKE_EXPORT_COMPILE_COMMANDS"];

/// What the supervisor has set up, for every shim to read.
#[derive(Serialize, Deserialize)]
struct ShardedBuild {
    stage: ShardingStage,
    /// Whether it was ramjob that set [`CCACHE_OFF`], and not the user.
    has_disabled_ccache: bool,
}

#[derive(Serialize, Deserialize)]
enum ShardingStage {
    Shard(ShardRun),
    Assembly(Assembly),
}

impl ShardedBuild {
    /// `None` if no shard or assembly has been set up in `shared`, or if its build has ended.
    fn load(shared: &SharedDir) -> Option<Self> {
        shared.get(ShardFact::Setup)
    }

    fn load_shard(shared: &SharedDir) -> Option<ShardRun> {
        match Self::load(shared)?.stage {
            ShardingStage::Shard(run) => Some(run),
            ShardingStage::Assembly(_) => None,
        }
    }
}

/// Sets up a shard or an assembly, if one is asked for, before `ramjob run` starts `command`.
///
/// Returns the variables to add to the command's environment. `None` means that the command is to be skipped, with
/// exit status 0: that is what `--shard` does on a platform outside `sharding_platforms`.
pub fn before_run(session: &Session, command: &[OsString]) -> Result<Option<Variables>> {
    let settings = &session.settings;
    // A `ramjob run` inside a shard is part of that shard.
    if !is_asked_for(settings) || ShardVariable::inherited().is_some() {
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
        let mut variables = source_filter_variables(filter, ShardId::WHOLE);
        variables.push((ShardVariable::NAME, ShardVariable::Off.value()));
        return Ok(shard.is_none().then_some(variables));
    }

    let shard_dir = &shard_dir_of(settings)?;
    let ccache = Ccache::find(settings.shard_storage.clone())?;
    let shared = shared_dir(session)?;
    let mut variables = Variables::new();
    let stage = if let Some(shard) = shard {
        session.log(Event::Shard { index: shard.index, count: shard.count });
        let (profile, watch) = (&read_profile(settings)?, settings.shard_watch);
        let setup = ShardSetup { shard, filter, globs, profile, shard_dir, command, watch };
        variables.extend(source_filter_variables(filter, shard));
        variables.extend(SET_IN_A_SHARD.map(|name| (name, "1".into())));
        ShardingStage::Shard(lifecycle::begin(&shared, setup, ccache)?)
    } else {
        session.log(Event::Assembly);
        let deliveries = delivery::gather(shard_dir, sharding)?;
        let assembly = Assembly::begin(&shared, &deliveries, ccache, min_reuse)?;
        variables.extend(source_filter_variables(assembly.filter, ShardId::WHOLE));
        if let Err(error) = assembly::merge_profiles(&deliveries, &shard_dir.join(delivery::PROFILE)) {
            say(format_args!("the shards' measurements are not merged: {error:#}"));
        }
        ShardingStage::Assembly(assembly)
    };
    let has_disabled_ccache = env::var_os(CCACHE_OFF).is_none();
    if has_disabled_ccache {
        variables.push((CCACHE_OFF, "1".into()));
    }
    shared.put(ShardFact::Setup, &ShardedBuild { stage, has_disabled_ccache })?;
    variables.push((ShardVariable::NAME, ShardVariable::Sharding(shared).value()));
    Ok(Some(variables))
}

fn shard_dir_of(settings: &Settings) -> Result<PathBuf> {
    Ok(path::absolute(settings.shard_dir.as_deref().unwrap_or(DEFAULT_SHARD_DIR.as_ref()))?)
}

/// Records that the supervisor has been asked to stop. The command's exit status does not show that: pip, for one,
/// exits with 1 both on SIGINT and when it meets a placeholder.
pub fn note_interrupt(session: &Session) {
    if session.settings.shard.is_some() {
        match shared_dir(session) {
            Ok(shared) => shared.note_or_log(ShardNote::Interrupted),
            Err(error) => log::debug!("the shard's interruption is not recorded: {error:#}"),
        }
    }
}

/// Cleans up after a shard, as soon as its command has ended with `status`. Returns the status for the build's log.
pub fn after_command(session: &Session, status: ExitStatus) -> Result<ExitStatus> {
    if session.settings.shard.is_none() {
        return Ok(status);
    }
    let shared = &shared_dir(session)?;
    match ShardedBuild::load_shard(shared) {
        Some(run) if run.supervisor == Process::current() => lifecycle::settle(shared, &run, status),
        _ => Ok(status),
    }
}

/// Writes a shard's manifest, or sums up an assembly, once the build's `log` and the history are saved. Returns the
/// exit status for `ramjob run`.
pub fn after_run(session: &Session, log: Option<&Path>, status: ExitStatus) -> Result<ExitStatus> {
    if !is_asked_for(&session.settings) {
        return Ok(status);
    }
    let shared = &shared_dir(session)?;
    let build = log.map(LoggedBuild::read).transpose().unwrap_or_else(|error| {
        log::debug!("sharding goes without the build's log: {error:#}");
        None
    });
    let mut bypassing = build.as_ref().map(measurements::bypassing).unwrap_or_default();
    bypassing.retain(|source| listing::is_shardable(source.as_ref()));
    let stage = ShardedBuild::load(shared).map(|sharded| sharded.stage);
    match (&stage, log) {
        (Some(ShardingStage::Shard(run)), Some(log)) => log_files::copy_into(&run.folder, log),
        (Some(ShardingStage::Assembly(_)), Some(log)) => {
            log_files::copy_into(&shard_dir_of(&session.settings)?, log)
        }
        _ => {}
    }
    match stage {
        Some(ShardingStage::Shard(run)) if status.success() => {
            lifecycle::finish(
                shared,
                &run,
                &build.as_ref().map(measured_in).unwrap_or_default(),
                &bypassing,
            )?;
        }
        Some(ShardingStage::Assembly(assembly)) => assembly.finish(shared, &bypassing, status.success())?,
        _ => {}
    }
    Ok(status)
}

/// Answers a compile or link on behalf of a shard or an assembly, and returns its exit status. `None` means that
/// sharding has no part in the call, which the shim then runs in the ordinary way.
pub fn compile(session: &Session, call: &mut CompilerCall) -> Result<Option<ExitStatus>> {
    let shared = &match ShardVariable::inherited() {
        Some(ShardVariable::Sharding(shared)) => shared,
        None if is_asked_for(&session.settings) => {
            return note_cleaned_environment(session, call).map(|()| None);
        }
        _ => return Ok(None),
    };
    let Some(ShardedBuild { stage, has_disabled_ccache }) = ShardedBuild::load(shared) else {
        log::debug!("{}: is not sharded, since the sharded build has ended", call.source_name());
        return Ok(None);
    };
    if has_disabled_ccache {
        call.env.push((CCACHE_OFF.into(), None));
    }
    let callers = BuildCallers::below(session.build.anchor);
    let Some(source) = &shardable_source(call) else {
        return match &stage {
            ShardingStage::Shard(run) => calls::link_or_other(run, shared, call, &callers),
            ShardingStage::Assembly(_) => Ok(None),
        };
    };
    let build_began = match &stage {
        ShardingStage::Shard(run) => run.began,
        ShardingStage::Assembly(assembly) => assembly.began,
    };
    if probe::is_probe(call, source, &callers, build_began) {
        return Ok(None);
    }
    // A compiler cache in front of the shim, which has ignored `CCACHE_OFF`, would cache a placeholder.
    if let Some(cache) =
        callers.nearest().map(|caller| name_of(&caller.program)).filter(|name| name.ends_with("cache"))
    {
        shared.note(ShardNote::Unshardable(format!("{} (behind {cache})", source.display())))?;
        return Ok(None);
    }
    let (unit, project) = (&queries::unit_of(session, call), &call.project_root().unwrap_or_default());
    let compile = ShardCompile { session, call, source, project, unit, shared, build_began };
    let why = match stage {
        ShardingStage::Shard(run) => match calls::compile(&run, &compile, &callers)? {
            Some(status) => return Ok(Some(status)),
            None => Bypass::OtherShard,
        },
        ShardingStage::Assembly(assembly) if assembly.reuse(&compile)? => Bypass::CacheHit,
        ShardingStage::Assembly(_) => return Ok(None),
    };
    log::debug!("{}: is not compiled here ({why:?})", unit.source);
    session.log(Event::Bypassed { source: unit.source.clone(), why });
    Ok(Some(ExitStatus::default()))
}

/// Builds the program that the placeholder `id` stands for, and replaces this process with that program. A program's
/// placeholder calls this function when the build runs the placeholder.
pub fn build_on_demand(shared: &Path, id: &str, args: &[OsString]) -> Result<ExitStatus> {
    let shared = &SharedDir::at(shared.to_owned());
    let run = ShardedBuild::load_shard(shared).filter(|run| run.supervisor.is_alive());
    let run = run.context("this program was left out by a shard; build with --assemble")?;
    shared.note(ShardNote::Started(RawPath(id.into())))?;
    let program = OnDemand { shared, placeholders: run.placeholders(shared) }.real(id)?;
    shared.note(ShardNote::Done(RawPath(id.into())))?;
    ending::replace_with(platform::exit::pass_on(&mut Command::new(program), args))
}

/// Handles a call whose settings ask for sharding, but whose environment has no [`ShardVariable`]. If the build has
/// cleaned the environment, [`CCACHE_OFF`] is gone too. A placeholder could then get into a cache, so every shard
/// really compiles the file.
fn note_cleaned_environment(session: &Session, call: &CompilerCall) -> Result<()> {
    if session.supervisor.is_none() || session.build.owned_since.is_none() {
        bail!("shard and assemble work only under `ramjob run`");
    }
    let shared = shared_dir(session)?;
    if let Some(source) = shardable_source(call) {
        shared
            .note_or_log(ShardNote::Unshardable(format!("{} (in a cleaned environment)", source.display())));
    }
    Ok(())
}

fn shared_dir(session: &Session) -> Result<SharedDir> {
    Ok(SharedDir::at(session.scratch.make()?.join("shards")))
}

fn is_asked_for(settings: &Settings) -> bool {
    settings.shard.is_some() || settings.assemble
}

/// The profile to balance by. A file that does not exist yet, as in the first run with a CI cache, counts as empty.
fn read_profile(settings: &Settings) -> Result<Profile> {
    match &settings.profile {
        Some(file) if file.exists() => Ok(Profile::read(file)?),
        _ => Ok(Profile::default()),
    }
}

fn measured_in(build: &LoggedBuild) -> Profile {
    match StateDir::locate() {
        Ok(state) => build_size::profile_of(&state, build).0,
        Err(error) => {
            log::debug!("the shard's profile is empty: {error}");
            Profile::default()
        }
    }
}

/// The variables from which a build selects its own sources, under `shard_filter = source`.
fn source_filter_variables(filter: Filter, shard: ShardId) -> Variables {
    match filter {
        Filter::Shim => Variables::new(),
        Filter::Source => vec![
            ("RAMJOB_SHARD_INDEX", shard.index.to_string().into()),
            ("RAMJOB_SHARD_COUNT", shard.count.to_string().into()),
        ],
    }
}

/// The absolute path of the call's source, if the call turns one C, C++, CUDA or HIP source into one object.
fn shardable_source(call: &CompilerCall) -> Option<PathBuf> {
    let ([source], Some(_)) = (&call.sources[..], &call.output) else { return None };
    (listing::is_shardable(source) && call.makes_objects()).then(|| call.absolute(source))
}
