//! Compiles through ccache.
//!
//! ccache runs with no grant, and with ramjob as its prefix command. So a hit does not wait and
//! leaves no history, a miss comes back to be scheduled like any compile, and `--threads` is changed only
//! behind the cache, where it cannot change a key.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::model::{Bypass, Event, RawPath};
use platform::{contain, files};
use serde::{Deserialize, Serialize};

use super::grant;
use crate::compilers::{CompilerCache, CompilerCall, Work};
use crate::console::ending;
use crate::context::{Session, search, variables};

/// Holds a [`CacheMiss`], from the shim in front of the cache for the one behind it.
const MISS: &str = "_RAMJOB_CACHE_MISS";

/// The variable and the setting that name ccache's prefix command: for compiling, and for preprocessing.
const PREFIXES: [(&str, &str); 2] =
    [("CCACHE_PREFIX", "prefix_command"), ("CCACHE_PREFIX_CPP", "prefix_command_cpp")];

/// ccache reads this variable, and then only runs the compiler.
const CACHE_OFF: &str = "CCACHE_DISABLE";

pub fn is_in_front(call: &CompilerCall) -> bool {
    cache_of(call).is_some()
}

/// The ccache that a compile goes through. A link to ccache under a compiler's name is left to itself, unless it
/// could not read the preprocessor's output.
fn cache_of(call: &CompilerCall) -> Option<PathBuf> {
    let behind_link = || files::resolve(&call.compiler).ok().filter(|_| packs_preprocessed(call));
    let first = call.wrappers.first().map(PathBuf::from).or_else(behind_link);
    first.filter(|program| {
        call.work == Work::Compile && CompilerCache::of(program) == Some(CompilerCache::Ccache)
    })
}

fn packs_preprocessed(call: &CompilerCall) -> bool {
    let compression = (call.toolchain.compression)(call).filter(|it| it.packs_preprocessed);
    compression.is_some_and(|it| call.options().any(|option| it.replaced.contains(&option.flag)))
}

/// Runs a compile with no say in how a ccache within it preprocesses. Before 4.11, ccache finds no header in
/// compressed output, and would serve a stale object, so it is off for such a compile.
pub fn run_unaided(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    if !packs_preprocessed(call) {
        return grant::run(session, call);
    }
    let mut call = call.clone();
    call.env.push((CACHE_OFF.into(), Some("1".into())));
    grant::run(session, &call)
}

pub fn look_up(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    let (Ok(scratch), Some(ccache)) = (session.scratch.make(), cache_of(call)) else {
        return run_unaided(session, call);
    };
    // ccache splits its prefix at spaces, which the binary's own path may have.
    let launcher = scratch.join(files::program_file("ramjob"));
    if !launcher.exists() {
        let _ =
            files::own_program().and_then(|exe| files::replace(&launcher, |draft| files::alias(&exe, draft)));
    }
    if !launcher.exists() || launcher.as_os_str().as_encoded_bytes().contains(&b' ') {
        return run_unaided(session, call);
    }
    let note = scratch.join(format!("note-{}", process::id()));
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
    contain::ending_with_us(&mut command);
    let status = command.status().map_err(|error| ending::cannot_run(&command, error))?;

    if fs::remove_file(&note).is_err() && status.success() {
        log::debug!("{}: ccache had it, so it needed no grant", call.source_name());
        session.log(Event::Bypassed { source: call.source_name(), why: Bypass::CacheHit });
    }
    Ok(status)
}

/// This shim is ccache's prefix command.
#[derive(Serialize, Deserialize)]
pub struct CacheMiss {
    /// The file by which this shim tells the one in front of the cache that there was a miss.
    note: RawPath,
    ccache: RawPath,
    /// What the user had in the variables of [`PREFIXES`].
    user_prefixes: [Option<String>; 2],
}

impl CacheMiss {
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&env::var(MISS).ok()?).ok()
    }

    pub fn compile(self, session: &Session, mut call: CompilerCall) -> Result<ExitStatus> {
        let preprocesses = call.work == Work::Preprocess;
        let prefix = self.user_prefix(preprocesses.into())?;
        call.wrappers.splice(..0, prefix.split_whitespace().map(OsString::from));
        if preprocesses {
            return grant::run(session, &call.with_readable_preprocessing(session.scratch.path()));
        }
        let _ = fs::write(&self.note, "missed");
        grant::run(session, &call)
    }

    /// The prefix command that ramjob has displaced. ccache is asked for each miss, since its settings may differ from
    /// one compile to the next.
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
