//! How ramjob ends when it has no child's exit status to pass on: by `exec`, or with an error message.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitCode, ExitStatus};

use platform::exit;

use super::say;

/// A program that could not be found. Shells exit with 127 for that, and so does ramjob.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} was not found; install it, or add its directory to PATH")]
pub struct MissingProgram(pub OsString);

/// A program that exists, but may not be executed. Shells exit with 126 for that, and so does ramjob.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {0:?}")]
struct UnrunnableProgram(OsString, #[source] io::Error);

/// Prints the error on one line, and returns the exit status for it. A broken pipe ends ramjob without a message.
pub fn with_error(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return exit::like(exit::on_broken_pipe());
    }
    say(format_args!("{error:#}"));
    ExitCode::from(code_of(&error) as u8)
}

/// The status with which ramjob exits for an error of its own.
pub fn code_of(error: &anyhow::Error) -> i32 {
    if error.is::<MissingProgram>() {
        127
    } else if error.is::<UnrunnableProgram>() {
        126
    } else {
        2
    }
}

/// Replaces this process with `command`, as `exec` does. Returns only if that fails.
pub fn replace_with(command: &mut Command) -> anyhow::Result<ExitStatus> {
    let error = exit::replace_process(command);
    Err(cannot_run(command, error))
}

/// The error for a command that could not be started, as a type from which [`code_of`] finds the exit status.
pub fn cannot_run(command: &Command, error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => MissingProgram(command.get_program().to_owned()).into(),
        io::ErrorKind::PermissionDenied => UnrunnableProgram(command.get_program().to_owned(), error).into(),
        _ => anyhow::Error::new(error).context(format!("cannot run {:?}", command.get_program())),
    }
}
