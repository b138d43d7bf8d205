//! Compiles through ccache.
//!
//! The shim runs ccache without a grant, and makes ramjob ccache's prefix command. So a hit does not wait and leaves no
//! history. On a miss ccache starts a second shim, which schedules the preprocessing and the compile like any other
//! task. Only that second shim changes `--threads`, so cache keys are the same as without ramjob. The user's own
//! `prefix_command` still runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::{env, fs, io};

use anyhow::Result;
use jobserver_broker::model::{Bypass, Event, RawPath};
use platform::{contain, files};
use serde::{Deserialize, Serialize};

use super::grant;
use crate::compilers::{CompilerCache, CompilerCall, Work};
use crate::console::ending;
use crate::context::{Session, search, variables};

/// Carries a [`CacheMiss`] as JSON, from the shim in front of ccache to the shim behind it.
const MISS: &str = "_RAMJOB_CACHE_MISS";

/// The variable and the setting that name ccache's prefix command: for compiling, and for preprocessing.
const PREFIXES: [(&str, &str); 2] =
    [("CCACHE_PREFIX", "prefix_command"), ("CCACHE_PREFIX_CPP", "prefix_command_cpp")];

/// With this variable set, ccache only runs the compiler.
const CACHE_OFF: &str = "CCACHE_DISABLE";

/// Why ramjob cannot be ccache's prefix command.
#[derive(Debug, thiserror::Error)]
enum NoPrefixCommand {
    #[error("no link to ramjob can be made in the scratch directory: {0}")]
    CannotLink(#[from] io::Error),
    #[error("the path of the scratch directory has a space")]
    SpaceInPath,
}

pub fn is_in_front(call: &CompilerCall) -> bool {
    cache_of(call).is_some()
}

/// The ccache whose prefix command ramjob is to be. A link to ccache under a compiler's name is run as any compiler is,
/// unless that ccache would be unable to read the preprocessor's output.
fn cache_of(call: &CompilerCall) -> Option<PathBuf> {
    let behind_link = || files::resolve(&call.compiler).ok().filter(|_| packs_preprocessed(call));
    let first = call.wrappers.first().map(PathBuf::from).or_else(behind_link);
    first.filter(|program| {
        call.work == Work::Compile && CompilerCache::of(program) == Some(CompilerCache::Ccache)
    })
}

/// Whether the call has a flag that makes the compiler compress its preprocessed output too.
fn packs_preprocessed(call: &CompilerCall) -> bool {
    let compression = (call.toolchain.compression)(call).filter(|compression| compression.packs_preprocessed);
    compression
        .is_some_and(|compression| call.options().any(|option| compression.replaced.contains(&option.flag)))
}

/// Runs a compile as one task, together with any ccache that is part of it.
///
/// ramjob then has no say in how that ccache preprocesses. Before 4.11, ccache finds no headers in compressed output
/// and would serve a stale object, so ccache is turned off for a compile that compresses its preprocessed output.
pub fn run_without_prefix(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    if !packs_preprocessed(call) {
        return grant::run(session, call);
    }
    let mut call = call.clone();
    call.env.push((CACHE_OFF.into(), Some("1".into())));
    grant::run(session, &call)
}

/// Makes a link to ramjob in the scratch directory, and returns its path. ccache splits its prefix command at spaces,
/// which the binary's own path may have.
fn prefix_command(session: &Session) -> Result<PathBuf, NoPrefixCommand> {
    let launcher = session.scratch.make()?.join(files::program_file("ramjob"));
    if launcher.as_os_str().as_encoded_bytes().contains(&b' ') {
        return Err(NoPrefixCommand::SpaceInPath);
    }
    let link_to = |program: &Path| files::replace(&launcher, |draft| files::alias(program, draft));
    // If linking fails, another shim may have made the link meanwhile.
    if !launcher.exists() {
        let linked = files::own_program().and_then(|program| link_to(&program));
        // Only the result counts, since another shim may have made the link meanwhile.
        if let Err(missing) = launcher.metadata() {
            return Err(linked.err().unwrap_or(missing).into());
        }
    }
    Ok(launcher)
}

/// Runs the compile's ccache, with ramjob as its prefix command.
pub fn look_up(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    let Some(ccache) = cache_of(call) else { return run_without_prefix(session, call) };
    let launcher = match prefix_command(session) {
        Ok(launcher) => launcher,
        Err(reason) => {
            log::debug!("{}: needs a grant even for a hit in ccache, since {reason}", call.source_name());
            return run_without_prefix(session, call);
        }
    };
    let note = launcher.with_file_name(format!("note-{}", process::id()));
    let miss = CacheMiss {
        note: RawPath(note.clone()),
        ccache: RawPath(ccache),
        user_prefixes: PREFIXES.map(|(variable, _)| env::var(variable).ok()),
    };
    let mut command = call.command();
    command
        .env(MISS, serde_json::to_string(&miss)?)
        .env(variables::SESSION, session.encoded()?)
        .env("PATH", search::path_without_shims())
        .envs(PREFIXES.map(|(variable, _)| (variable, &launcher)));
    contain::terminate_on_our_death(&mut command);
    let status = command.status().map_err(|error| ending::cannot_run(&command, error))?;

    if fs::remove_file(&note).is_err() && status.success() {
        log::debug!("{}: ccache had it, so it needed no grant", call.source_name());
        session.log(Event::Bypassed { source: call.source_name(), why: Bypass::CacheHit });
    }
    Ok(status)
}

/// What a shim needs to know when ccache has started it as the prefix command.
#[derive(Serialize, Deserialize)]
pub struct CacheMiss {
    /// The shim behind ccache creates this file, which tells the shim in front that there was a miss.
    note: RawPath,
    ccache: RawPath,
    /// What the user had in the variables of [`PREFIXES`].
    user_prefixes: [Option<String>; 2],
}

impl CacheMiss {
    /// `None` unless ccache has started this process as its prefix command.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&env::var(MISS).ok()?).ok()
    }

    /// Runs what ccache has asked for, the preprocessor or the compiler, as a task.
    pub fn compile(self, session: &Session, mut call: CompilerCall) -> Result<ExitStatus> {
        let preprocesses = call.work == Work::Preprocess;
        let prefix = self.user_prefix(preprocesses.into())?;
        call.wrappers.splice(..0, prefix.split_whitespace().map(OsString::from));
        if preprocesses {
            return grant::run(session, &call.with_readable_preprocessing(session.scratch.path()));
        }
        if let Err(error) = fs::write(&self.note, "missed") {
            log::debug!("{}: will be logged as a hit in ccache too: {error}", call.source_name());
        }
        grant::run(session, &call)
    }

    /// The user's prefix command, which ramjob has displaced. `index` is into [`PREFIXES`]. ccache is asked again for
    /// each miss, since its settings may differ from one compile to the next.
    fn user_prefix(&self, index: usize) -> Result<String> {
        if let Some(prefix) = &self.user_prefixes[index] {
            return Ok(prefix.clone());
        }
        let (variable, setting) = PREFIXES[index];
        let mut query = Command::new(&*self.ccache);
        query.args(["-k", setting]).env_remove(variable);
        let answer = query.output().map_err(|error| ending::cannot_run(&query, error))?;
        Ok(String::from_utf8_lossy(&answer.stdout).into_owned())
    }
}
