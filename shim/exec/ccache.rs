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

pub fn is_in_front(call: &CompilerCall) -> bool {
    call.work == Work::Compile
        && call.wrappers.first().and_then(CompilerCache::of) == Some(CompilerCache::Ccache)
}

pub fn look_up(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    let Ok(scratch) = session.scratch.make() else { return grant::run(session, call) };
    // ccache splits its prefix at spaces, which the binary's own path may have.
    let launcher = scratch.join(files::program_file("ramjob"));
    if !launcher.exists() {
        let _ =
            files::own_program().and_then(|exe| files::replace(&launcher, |draft| files::alias(&exe, draft)));
    }
    if !launcher.exists() || launcher.as_os_str().as_encoded_bytes().contains(&b' ') {
        return grant::run(session, call);
    }
    let note = scratch.join(format!("note-{}", process::id()));
    let mut command = call.command();
    command
        .env(NOTE, &note)
        .env(session::VARIABLE, session.encoded()?)
        .env("PATH", search::path_without_shims());
    for (variable, key) in [("CCACHE_PREFIX", "prefix_command"), ("CCACHE_PREFIX_CPP", "prefix_command_cpp")]
    {
        let theirs = env::var(variable)
            .unwrap_or_else(|_| queries::ask(session, call.wrappers[0].as_ref(), &["-k", key]));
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
        if call.work != Work::Preprocess {
            let _ = fs::write(&self.0, "missed");
        }
        grant::run(session, call)
    }
}
