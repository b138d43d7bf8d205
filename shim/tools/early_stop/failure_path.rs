//! What ninja and make share in finding out whether a failure of this process reaches a tool that runs ahead.

use std::env;
use std::process::Command;

use platform::files;
use platform::process::ProcessId;

use crate::compilers::CompilerCache;
use crate::context::Caller;
use crate::shell;

/// Names the nearest tool that can be stopped early, as `ninja:PID` or `make:PID`. A tool within another replaces the
/// value, which loses nothing: no failure is followed through the inner tool to the outer one.
const VARIABLE: &str = "_RAMJOB_EARLY_STOP";

#[derive(Clone, Copy)]
pub enum StoppableTool {
    /// Its pid in the variable is that of the shim that watches the ninja.
    Ninja,
    /// Its pid in the variable is that of the make, or of the `cmake --build` or the shim above the make.
    Make,
}

impl StoppableTool {
    fn prefix(self) -> &'static str {
        match self {
            Self::Ninja => "ninja:",
            Self::Make => "make:",
        }
    }

    /// Tells everything below `command` that this process runs, or becomes, a tool of this kind with look-ahead.
    pub fn mark(self, command: &mut Command) {
        command.env(VARIABLE, format!("{}{}", self.prefix(), ProcessId::current()));
    }

    /// The process that has called [`Self::mark`]. `None` if there is no mark, or the mark is for the other kind of
    /// tool.
    pub fn marked_by(self) -> Option<ProcessId> {
        env::var(VARIABLE).ok()?.strip_prefix(self.prefix())?.parse().ok()
    }
}

/// Why a process below a tool that runs ahead takes no part in stopping that tool early.
#[derive(Debug, thiserror::Error)]
pub enum NoEarlyStop {
    #[error("the build tool that runs ahead is no longer among its callers")]
    ToolNotAbove,
    #[error("its caller {0} may ignore a failure")]
    FailureMayBeIgnored(String),
    #[error("make goes on after errors, by -k or -i")]
    MakeKeepsGoing,
    #[error("its ninja is not the one that runs ahead")]
    OtherNinja,
    #[error("it cannot leave a note for ninja's shim: {0:#}")]
    CannotWriteNote(#[from] anyhow::Error),
}

impl NoEarlyStop {
    pub fn log(&self) {
        log::debug!("a command takes no part in stopping its build early, since {self}");
    }
}

/// Whether `caller` is sure to fail when its child fails. That is known of ccache, of ramjob, and of a shell whose
/// command is a plain chain of `&&`.
pub fn passes_failure_on(caller: &Caller) -> bool {
    match &caller.process.pid.arguments()[..] {
        [program, flag, script] if program == files::SHELL && flag == "-c" => {
            script.to_str().and_then(shell::plain_parts).is_some()
        }
        [program, flag, script @ ..]
            if shell::is_cmd(files::name_of(program)) && shell::gives_a_command(flag) =>
        {
            script.iter().all(|text| shell::cmd_parts(&text.to_string_lossy()).is_some())
        }
        _ => CompilerCache::of(&caller.name) == Some(CompilerCache::Ccache) || caller.is_ramjob(),
    }
}
