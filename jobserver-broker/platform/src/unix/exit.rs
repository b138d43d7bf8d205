//! Exit statuses, and ending this process as another one ended.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use super::events::signal_for;
use super::sys;
pub use super::sys::keep_exit_statuses;
use crate::control::{Control, EndRequest};

/// The status of a process that exited with `code`.
pub fn with_code(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

/// The status for which [`number`] gives `code`, of a process that has exited by itself.
pub fn with_number(code: i32) -> ExitStatus {
    with_code(code as u8)
}

/// The status of a process that `request` ended.
pub fn on_request(request: EndRequest) -> ExitStatus {
    ExitStatus::from_raw(signal_for(Control::End(request)) as i32)
}

/// The status of a process that wrote to a pipe which nobody reads.
pub fn on_broken_pipe() -> ExitStatus {
    ExitStatus::from_raw(Signal::SIGPIPE as i32)
}

/// A status as a shell shows it.
pub fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Whether a process was ended or crashed, or reports in a shell's way that one of its children was.
pub fn is_abnormal(status: ExitStatus) -> bool {
    number(status) > 128
}

/// Whether that end was a kill, of the kinds that memory killers use.
pub fn is_kill(status: ExitStatus) -> bool {
    [Signal::SIGKILL, Signal::SIGTERM].iter().any(|&signal| number(status) == 128 + signal as i32)
}

/// Ends this process as `status` says. If that is by a signal, it dies of the same one here, because make
/// and shells act on the difference. Otherwise `main` must return the code.
pub fn like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        sys::yield_to(signal);
    }
    ExitCode::from(number(status) as u8)
}

/// Replaces this process with `command`. It returns only if that cannot be started.
pub fn replace_process(command: &mut Command) -> io::Error {
    sys::with_inherited_signals(command).exec()
}

/// A command that runs `program`, and tells it that it was called as `name`.
pub fn command_named(program: impl AsRef<OsStr>, name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.arg0(name);
    command
}

/// The words that this process was called with.
pub fn own_words() -> Vec<std::ffi::OsString> {
    std::env::args_os().collect()
}

/// Adds arguments to `command`, some of which this process was given itself.
pub fn pass_on(command: &mut Command, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
    command.args(args)
}
