//! Exit statuses, and ending this process as another one ended.

use std::ffi::{OsStr, OsString};
use std::os::windows::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitCode, ExitStatus};
use std::sync::LazyLock;
use std::{env, io};

use windows_sys::Win32::Foundation::{ERROR_BROKEN_PIPE, STATUS_CONTROL_C_EXIT};

use super::events::Notices;
use super::lifeline;
use super::sys::console;
use crate::command_line::{self, Word};
use crate::control::EndRequest;
use crate::paths::{is_path, name_of};

// The exit codes of the processes that ramjob terminates. A POSIX shell shows these for SIGKILL and SIGTERM.
pub(super) const KILLED: u32 = 137;
const TERMINATED: u32 = 143;
/// The top four bits of an NTSTATUS error, which is the exit code of a process that has crashed or was interrupted.
const SYSTEM_ERROR: u32 = 0xC;

pub(super) fn code_on(request: EndRequest) -> u32 {
    if request == EndRequest::Terminate { TERMINATED } else { STATUS_CONTROL_C_EXIT as u32 }
}

/// Does nothing: on Windows no inherited setting makes a child's exit status unavailable.
pub fn keep_exit_statuses() {}

/// The status of a process that exited with `code`.
pub fn with_code(code: u8) -> ExitStatus {
    ExitStatus::from_raw(code.into())
}

/// The inverse of [`number`], for a process that has exited by itself.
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

/// Whether ramjob has killed the process. Windows itself kills none for memory.
pub fn is_kill(status: ExitStatus) -> bool {
    number(status) as u32 == KILLED
}

/// Ends this process as `status` says, and lets any remaining descendants run on. A code of more than eight bits
/// does not fit in an `ExitCode`, so the process exits here. Otherwise `main` must return the result.
pub fn like(status: ExitStatus) -> ExitCode {
    lifeline::untie();
    u8::try_from(number(status)).map_or_else(|_| process::exit(number(status)), ExitCode::from)
}

/// Does nothing, since no exit status on Windows tells of a core dump.
pub fn dump_core_like(_status: ExitStatus, _scratch: &std::path::Path) {}

/// Imitates exec: runs `command`, and exits with its status. Returns only if `command` cannot be started.
pub fn replace_process(command: &mut Command) -> io::Error {
    // Ctrl-C must not end this process. The command gets it too, and decides whether to exit.
    let _notices = Notices::catch(false);
    // A failure is not logged: the command may be a compiler probe, for which any output counts as an error.
    let _ = lifeline::tie();
    match command.status() {
        Ok(status) => {
            lifeline::untie();
            process::exit(number(status))
        }
        Err(error) => error,
    }
}

/// A command that runs `program`. `_name` is ignored, since a Windows program goes by the name of its file.
pub fn command_named(program: impl AsRef<OsStr>, _name: impl AsRef<OsStr>) -> Command {
    Command::new(program)
}

/// This process's arguments. The first is replaced by the true name of the program's file, however that was typed.
pub fn own_words() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    if let (Some(first), Ok(file)) =
        (words.first_mut().filter(|first| *first != "ramjob"), env::current_exe())
    {
        *first = if is_path(&*first) { file.into() } else { name_of(&file).into() };
    }
    words
}

/// Adds `args` to `command`. Each program splits its command line by its own rules, so an argument that this
/// process was given itself is passed on in its original spelling.
pub fn pass_on(command: &mut Command, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
    static LINE: LazyLock<String> = LazyLock::new(|| String::from_utf16_lossy(console::command_line()));
    static OWN: LazyLock<Vec<Word<'_>>> = LazyLock::new(|| command_line::words(&LINE));
    // One value may have come in several spellings, so each search starts after the previous match.
    let mut next = 0;
    let (mut args, is_for_cmd) = (args.into_iter().peekable(), is_read_by_cmd(command.get_program()));
    while let Some(arg) = args.next() {
        // To cmd a backslash escapes nothing, so `"C:\a\" b` is two arguments. By the C library's rules it is one that
        // is never closed, and would swallow any that followed it.
        let may_be_unclosed = is_for_cmd && args.peek().is_none();
        let is_match =
            |&at: &usize| arg.as_ref() == &*OWN[at].value && (may_be_unclosed || !OWN[at].is_unclosed);
        match (next..OWN.len()).chain(0..next).find(is_match) {
            Some(at) => {
                command.raw_arg(OWN[at].spelling);
                next = at + 1;
            }
            None => _ = command.arg(arg),
        }
    }
    command
}

/// Whether `program` is cmd or a batch file.
fn is_read_by_cmd(program: &OsStr) -> bool {
    let suffix = Path::new(program).extension().unwrap_or_default();
    ["bat", "cmd"].iter().any(|batch| suffix.eq_ignore_ascii_case(batch))
        || name_of(&program).eq_ignore_ascii_case("cmd")
}
