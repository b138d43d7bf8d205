//! The steps between fork and exec that a watcher needs. Only the modules named `sys` have `unsafe` code.
#![allow(unsafe_code)]

use std::io::{PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Weak;

/// Has each child of `command` write `prefix` and its own id as one line, before the command runs. Once `pipe`
/// has been dropped it writes nothing, so a command can be run again.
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

/// Keeps `value` for as long as `command` is kept.
pub fn keep_with(command: &mut Command, value: impl Send + Sync + 'static) {
    let hold = move || {
        let _held = &value;
        Ok(())
    };
    // SAFETY: the closure does nothing.
    unsafe { command.pre_exec(hold) };
}
