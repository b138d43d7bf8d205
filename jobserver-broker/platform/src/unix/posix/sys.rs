//! The code that a watcher needs to run in a child, between fork and exec.
#![allow(unsafe_code)]

use std::io::{PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Weak;

/// Makes the child of `command` write `prefix` and its own id to `pipe` as one line, before exec. Once `pipe` has
/// been dropped the child writes nothing, so `command` can be spawned again with another watcher.
pub fn announcing_itself(command: &mut Command, prefix: &'static str, pipe: Weak<PipeWriter>) {
    let announce = move || {
        let Some(pipe) = pipe.upgrade() else { return Ok(()) };
        let mut line = [0; 16];
        let mut rest = &mut line[..];
        writeln!(rest, "{prefix}{}", process::id())?;
        let unused = rest.len();
        (&*pipe).write_all(&line[..line.len() - unused])
    };
    // SAFETY: the closure takes no lock and allocates nothing, and `getpid` and `write` are async-signal-safe.
    unsafe { command.pre_exec(announce) };
}

/// Keeps `value` alive until `command` is dropped.
pub fn keep_with(command: &mut Command, value: impl Send + Sync + 'static) {
    let keep = move || {
        let _kept = &value;
        Ok(())
    };
    // SAFETY: the closure does nothing.
    unsafe { command.pre_exec(keep) };
}
