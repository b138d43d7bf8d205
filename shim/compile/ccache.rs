//! Compiles through ccache.
//!
//! ccache runs with no grant, and with ramjob as its prefix command. So a hit waits for nothing and
//! teaches nothing, a miss comes back to be scheduled like any compile, and `--threads` is changed only
//! behind the cache, where it cannot change a key.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{self, ExitStatus};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::event::{Bypass, Event};
use jobserver_broker::sys;

use super::grant;
use crate::invocation::{Invocation, Work};
use crate::session::{self, Session};
use crate::tool::Tool;
use crate::{exit, search};

/// The file in which the shim behind the cache tells the one in front of it that there was a miss.
const NOTE: &str = "_RAMJOB_CACHE_NOTE";

pub fn fronts(invocation: &Invocation) -> bool {
    invocation.work == Work::Compile && invocation.wrappers.first().and_then(Tool::of) == Some(Tool::Ccache)
}

pub fn look_up(session: &Session, invocation: &Invocation) -> Result<ExitStatus> {
    let Ok(scratch) = session.scratch() else { return grant::run(session, invocation) };
    // ccache splits its prefix at spaces, which the binary's own path may have.
    let launcher = scratch.join("ramjob");
    let _ = env::current_exe().and_then(|exe| symlink(exe, &launcher));
    if !launcher.exists() {
        return grant::run(session, invocation);
    }
    let note = scratch.join(format!("note-{}", process::id()));
    let mut command = invocation.command();
    command
        .env(NOTE, &note)
        .env(session::VARIABLE, session.encoded()?)
        .env("PATH", search::path_without_shims());
    for (variable, key) in [("CCACHE_PREFIX", "prefix_command"), ("CCACHE_PREFIX_CPP", "prefix_command_cpp")]
    {
        let theirs =
            env::var(variable).unwrap_or_else(|_| session.ask(invocation.wrappers[0].as_ref(), &["-k", key]));
        let mut prefix = OsString::from(&launcher);
        prefix.push(format!(" {theirs}").trim_end());
        command.env(variable, prefix);
    }
    sys::ending_with_us(&mut command);
    let status = command.status().map_err(|error| exit::cannot_run(&command, error))?;

    if fs::remove_file(&note).is_err() && status.success() {
        session.note(Event::Bypassed { source: invocation.unit(session).source, why: Bypass::CacheHit });
    }
    Ok(status)
}

/// This shim is ccache's prefix command.
pub struct Miss(PathBuf);

impl Miss {
    pub fn inherited() -> Option<Self> {
        env::var_os(NOTE).map(|note| Self(note.into()))
    }

    pub fn compile(self, session: &Session, invocation: &Invocation) -> Result<ExitStatus> {
        if invocation.work != Work::Preprocess {
            let _ = fs::write(&self.0, "missed");
        }
        grant::run(session, invocation)
    }
}
