//! Compiles through ccache.
//!
//! ccache runs with no grant, and with ramjob as its prefix command. So a hit does not wait and
//! leaves no history, a miss comes back to be scheduled like any compile, and `--threads` is changed only
//! behind the cache, where it cannot change a key.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, ExitStatus};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::model::{Bypass, Event};
use platform::{contain, files};

use super::grant;
use crate::console::ending;
use crate::context::{Session, queries, search, session};
use crate::toolchain::{CompilerCache, CompilerCall, Work};

/// The file in which the shim behind the cache tells the one in front of it that there was a miss.
const NOTE: &str = "_RAMJOB_CACHE_NOTE";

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
    let mut command = call.command();
    command
        .env(NOTE, &note)
        .env(session::VARIABLE, session.encoded()?)
        .env("PATH", search::path_without_shims());
    for (variable, key) in [("CCACHE_PREFIX", "prefix_command"), ("CCACHE_PREFIX_CPP", "prefix_command_cpp")]
    {
        let theirs = env::var(variable).unwrap_or_else(|_| queries::ask(session, &ccache, &["-k", key]));
        let mut prefix = OsString::from(&launcher);
        prefix.push(format!(" {theirs}").trim_end());
        command.env(variable, prefix);
    }
    contain::ending_with_us(&mut command);
    let status = command.status().map_err(|error| ending::cannot_run(&command, error))?;

    if fs::remove_file(&note).is_err() && status.success() {
        log::debug!("{}: ccache had it, so it needed no grant", call.source_name());
        session.log(Event::Bypassed { source: call.source_name(), why: Bypass::CacheHit });
    }
    Ok(status)
}

/// This shim is ccache's prefix command.
pub struct CacheMiss(PathBuf);

impl CacheMiss {
    pub fn inherited() -> Option<Self> {
        env::var_os(NOTE).map(|note| Self(note.into()))
    }

    pub fn compile(self, session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
        if call.work == Work::Preprocess {
            return grant::run(session, &call.with_readable_preprocessing(session.scratch.path()));
        }
        let _ = fs::write(&self.0, "missed");
        grant::run(session, call)
    }
}
