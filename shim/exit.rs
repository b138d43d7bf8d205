//! How ramjob ends: as the command that it ran did, or with one line that names the trouble.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use jobserver_broker::sys;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use crate::search::Missing;
use crate::wording::plain;

pub fn status(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

pub fn killed_by(signal: Signal) -> ExitStatus {
    ExitStatus::from_raw(signal as i32)
}

/// Dies of the same signal, if there was one: make and shells act on the difference.
pub fn like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        sys::yield_to(signal);
    }
    ExitCode::from(number(status) as u8)
}

/// The status as a shell shows it.
pub fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

pub fn with_error(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return like(killed_by(Signal::SIGPIPE));
    }
    say(format_args!("{error:#}"));
    ExitCode::from(code_of(&error) as u8)
}

/// The status with which ramjob exits for an error of its own.
pub fn code_of(error: &anyhow::Error) -> i32 {
    if error.is::<Missing>() { 127 } else { 2 }
}

/// Writes one line to stderr in one piece, whatever names it holds, and goes on if nobody is listening.
pub fn say(text: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("ramjob: {}\n", plain(&text.to_string())).as_bytes());
}

/// Replaces this process with `command`. It returns only with an error.
pub fn replace_with(command: &mut Command) -> anyhow::Result<ExitStatus> {
    let error = command.exec();
    Err(cannot_run(command, error))
}

pub fn cannot_run(command: &Command, error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => Missing(command.get_program().to_owned()).into(),
        _ => anyhow::Error::new(error).context(format!("cannot run {:?}", command.get_program())),
    }
}
