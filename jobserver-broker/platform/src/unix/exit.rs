//! Exit statuses, and ending this process as another one ended.

use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs, io};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use super::events::signal_for;
use super::files::SHELL;
use super::sys;
pub use super::sys::keep_exit_statuses;
use crate::control::{Control, EndRequest};

/// The status of a process that exited with `code`.
pub fn with_code(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

/// The inverse of [`number`], for a process that has exited by itself.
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

/// The number that a shell shows in `$?`: the exit code, or 128 plus the signal.
pub fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Whether a process died of a signal, or exited with a code over 128, as a shell does whose child died of one.
pub fn is_abnormal(status: ExitStatus) -> bool {
    number(status) > 128
}

/// Whether the status stands for SIGKILL or SIGTERM. The OOM killer sends the first, and earlyoom the second.
pub fn is_kill(status: ExitStatus) -> bool {
    [Signal::SIGKILL, Signal::SIGTERM].iter().any(|&signal| number(status) == 128 + signal as i32)
}

/// Ends this process as `status` says. If `status` is a death by a signal, this process dies of the same signal
/// here, with no core dump, because make and shells treat that differently from an exit code. Otherwise `main` must
/// return the result.
pub fn like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        sys::raise_with_default_action(signal);
    }
    ExitCode::from(number(status) as u8)
}

/// If `status` says that a core was dumped, dies of the same signal with a core dump too, so that the parent's message
/// says so. This process's own core is nearly empty, and goes into `scratch`. Returns if that cannot be arranged: the
/// system may keep all cores in one place, where this one could replace the real one.
pub fn dump_core_like(status: ExitStatus, scratch: &Path) {
    let is_plain_name = |pattern: String| !pattern.contains(['/', '|', '@']);
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok())
        && status.core_dumped()
        && fs::read_to_string("/proc/sys/kernel/core_pattern").is_ok_and(is_plain_name)
        && fs::write("/proc/self/coredump_filter", "0").and_then(|()| env::set_current_dir(scratch)).is_ok()
    {
        sys::raise_with_default_action(signal);
    }
}

/// If `status` is a death by a signal that this process has not had too, replaces this process with a shell whose
/// command dies of that signal. Shells differ in what they do then: some print the signal's name and exit with a code,
/// and some have replaced themselves with the command.
pub(crate) fn pass_signal_to_a_shell(status: ExitStatus) {
    if let Some(signal) = status.signal().filter(|&signal| !sys::has_caught(signal)) {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // The signal may be ignored or blocked, and the command must fail even then.
        let dying = format!("{SHELL} -c 'kill -{signal} $$; exit {}'", number(status));
        let error = replace_process(Command::new(SHELL).args(["-c", &dying]));
        log::debug!("no shell reports the compiler's death, since none can be started: {error}");
    }
}

/// Replaces this process with `command`. Returns only if `command` cannot be started.
pub fn replace_process(command: &mut Command) -> io::Error {
    sys::with_inherited_signals(command).exec()
}

/// A command that runs `program` with `name` as its `argv[0]`.
pub fn command_named(program: impl AsRef<OsStr>, name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.arg0(name);
    command
}

/// This process's arguments, beginning with `argv[0]`.
pub fn own_words() -> Vec<std::ffi::OsString> {
    std::env::args_os().collect()
}

/// Adds `args` to `command`. Use this for arguments that this process was given itself, since on Windows those must
/// keep their spelling.
pub fn pass_on(command: &mut Command, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
    command.args(args)
}
