//! Exit statuses, and ending this process as another one ended.

use std::ffi::{OsStr, OsString};
use std::os::windows::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::sync::LazyLock;
use std::{env, io};

use windows_sys::Win32::Foundation::{ERROR_BROKEN_PIPE, STATUS_CONTROL_C_EXIT};

use super::contain;
use super::events::Notices;
use super::sys::console;
use crate::command_line::{self, Word};
use crate::control::EndRequest;
use crate::paths::{is_path, name_of};

// The codes of the processes that ramjob ends. They are those that a POSIX shell would show.
pub(super) const KILLED: u32 = 137;
const TERMINATED: u32 = 143;
/// The high bits of the system's own codes for a process that has crashed or was interrupted.
const SYSTEM_ERROR: u32 = 0xC;

pub(super) fn code_on(request: EndRequest) -> u32 {
    if request == EndRequest::Terminate { TERMINATED } else { STATUS_CONTROL_C_EXIT as u32 }
}

/// Nothing that a process inherits here keeps it from collecting its children.
pub fn keep_exit_statuses() {}

/// The status of a process that exited with `code`.
pub fn with_code(code: u8) -> ExitStatus {
    ExitStatus::from_raw(code.into())
}

/// The status for which [`number`] gives `code`, of a process that has exited by itself.
pub fn with_number(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code as u32)
}

/// The status of a process that `request` ended.
pub fn on_request(request: EndRequest) -> ExitStatus {
    ExitStatus::from_raw(code_on(request))
}

/// The status of a process that wrote to a pipe which nobody reads.
pub fn on_broken_pipe() -> ExitStatus {
    ExitStatus::from_raw(ERROR_BROKEN_PIPE)
}

/// A status as a shell shows it.
pub fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or(1)
}

/// Whether a process was ended or crashed.
pub fn is_abnormal(status: ExitStatus) -> bool {
    let code = number(status) as u32;
    code >> 28 == SYSTEM_ERROR || [KILLED, TERMINATED].contains(&code)
}

/// Whether that end was ramjob's kill. The system makes none.
pub fn is_kill(status: ExitStatus) -> bool {
    number(status) as u32 == KILLED
}

/// Ends this process as `status` says, and lets what its children have left running go on. A code of more than
/// eight bits ends it here. Otherwise `main` must return the code.
pub fn like(status: ExitStatus) -> ExitCode {
    contain::untie();
    u8::try_from(number(status)).map_or_else(|_| process::exit(number(status)), ExitCode::from)
}

/// Runs `command` in this process's place, and exits as it does. It returns only if that cannot be started.
pub fn replace_process(command: &mut Command) -> io::Error {
    // The command hears Ctrl-C itself, and decides whether that ends it.
    let _notices = Notices::catch(false);
    contain::ending_with_us(command);
    command.status().map_or_else(
        |error| error,
        |status| {
            contain::untie();
            process::exit(number(status))
        },
    )
}

/// A command that runs `program`. Programs here go by the name of their file, so no other is given.
pub fn command_named(program: impl AsRef<OsStr>, _name: impl AsRef<OsStr>) -> Command {
    Command::new(program)
}

/// The words that this process was called with. The first has the name of its file, however that was typed.
pub fn own_words() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    if let (Some(first), Ok(file)) =
        (words.first_mut().filter(|first| *first != "ramjob"), env::current_exe())
    {
        *first = if is_path(&*first) { file.into() } else { name_of(&file).into() };
    }
    words
}

/// Adds arguments to `command`. Programs split a command line in ways of their own, so any that this process
/// was given itself is spelt as it came.
pub fn pass_on(command: &mut Command, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
    static LINE: LazyLock<String> = LazyLock::new(|| String::from_utf16_lossy(console::command_line()));
    static OWN: LazyLock<Vec<Word<'_>>> = LazyLock::new(|| command_line::words(&LINE));
    // One value may have come in several spellings, so the search goes on from the last one found.
    let mut next = 0;
    for arg in args {
        let is_it = |&at: &usize| arg.as_ref() == &*OWN[at].value && !OWN[at].is_unclosed;
        match (next..OWN.len()).chain(0..next).find(is_it) {
            Some(at) => (command.raw_arg(OWN[at].spelling), next = at + 1).0,
            None => command.arg(arg),
        };
    }
    command
}
