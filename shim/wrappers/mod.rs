//! What ramjob becomes under another tool's name, or in front of that tool.

pub mod child;
mod cmake;
pub mod dash_j;
pub mod early_stop;
mod launcher;
mod listing;
mod look_ahead;
mod make;
mod ninja;
pub mod ninja_args;
pub mod ninja_log;
mod torch;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use dash_j::{DashJ, Jobs};
pub use launcher::launch;

use crate::invocation::{Invocation, is_probe_path};
use crate::lineage::{self, Anchor};
use crate::session::Session;
use crate::settings::{self, Settings};
use crate::shims::{self, Shims, real_paths};
use crate::supervisor::{Supervisor, stored_paths};
use crate::tool::Tool;
use crate::{compile, exit, search};

/// Called through a link named `name`.
pub fn shim(kind: Tool, name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let real = search::behind_shim(name)?;
    stored_paths::note_call(name.as_ref());
    match kind {
        Tool::Compiler(_) => {
            let invocation = Invocation::new(real, args.to_vec(), &settings::working_dir());
            if settings::is_disabled() {
                compile::run_untouched(&invocation)
            } else {
                compile::run(invocation, None)
            }
        }
        Tool::Ccache | Tool::Sccache => launch(&[&[real.path.into()], args].concat()),
        _ => build(&BuildTool::new(kind, name, real.path, false), args),
    }
}

/// ninja, make, cmake or meson, and how it was called.
struct BuildTool {
    kind: Tool,
    name: OsString,
    real: PathBuf,
    /// It was called as `ramjob NAME`, and not through a link.
    is_launched: bool,
}

impl BuildTool {
    fn new(kind: Tool, name: &OsStr, real: PathBuf, is_launched: bool) -> Self {
        Self { kind, name: name.to_owned(), real, is_launched }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.real);
        // make hands the name that it was called by to its makefile, as `$(MAKE)`.
        if self.kind == Tool::Make
            && (!self.name.as_encoded_bytes().contains(&b'/') || !search::is_shim(self.name.as_ref()))
        {
            command.arg0(&self.name);
        }
        command
    }

    /// The command for configuring a tree, which must find the real compilers and store their paths.
    fn without_shims(&self, args: &[OsString]) -> Command {
        let mut command = self.command();
        let variables = env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"_RAMJOB_"));
        let changed = variables.map(|(name, value)| (name, real_paths::in_argument(&value), value));
        command.envs(changed.filter(|(_, real, value)| real != value).map(|(name, real, _)| (name, real)));
        command
            .env("PATH", search::path_without_shims())
            .args(args.iter().map(|arg| real_paths::in_argument(arg)));
        command
    }

    /// The command that calls this shim again, in the same way.
    fn again(&self) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        if self.is_launched {
            command.arg0("ramjob").arg(&self.name)
        } else {
            command.arg0(&self.name)
        };
        Ok(command)
    }
}

/// A build tool that is about to build, under a supervisor.
struct Call<'a> {
    session: &'a Session,
    tool: &'a BuildTool,
    args: &'a [OsString],
    /// The `-j` among the arguments, and the others.
    jobs: Option<Jobs>,
    rest: Vec<OsString>,
    /// A setup.py or the like has called it, and works out a `-j` of its own from what memory it sees.
    is_guess: bool,
    /// The shim has something to do after the tool, and so cannot become it.
    must_return: bool,
}

fn build(tool: &BuildTool, args: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        return exit::replace_with(&mut tool.without_shims(args));
    }
    let is_left_alone = compile::is_inside() || is_probe_path(&settings::working_dir());
    let builds = match tool.kind {
        _ if is_left_alone => false,
        Tool::Ninja => ninja::builds(args),
        Tool::Make => make::builds(args),
        Tool::Cmake if cmake::builds(args) => true,
        Tool::Cmake => return exit::replace_with(&mut cmake::configure(tool, args)),
        _ if meson_configures(args) => return exit::replace_with(&mut tool.without_shims(args)),
        _ => tool.is_launched,
    };
    if !builds {
        return exit::replace_with(tool.command().args(args));
    }
    let DashJ { jobs, rest } = DashJ::take(tool.kind, args);
    let is_guess = lineage::is_called_by_a_packager();
    let Some(session) = Session::supervised() else {
        return supervise(tool.again()?.args(args), jobs.and_then(Jobs::count).filter(|_| !is_guess));
    };
    let call = Call { session: &session, tool, args, jobs, rest, is_guess, must_return: false };
    match tool.kind {
        Tool::Ninja => ninja::run(&call),
        Tool::Make => make::run(&call),
        Tool::Cmake => cmake::run(&call),
        _ => exit::replace_with(tool.command().args(args)),
    }
}

/// Meson stores the paths of the ccache and the ninja that it finds. `meson DIR` is short for `meson setup DIR`.
fn meson_configures(args: &[OsString]) -> bool {
    let others = ["compile", "test", "install", "dist", "devenv", "--internal"];
    args.first().is_none_or(|first| !others.iter().any(|other| first == other))
}

/// With only the shims in PATH, the outermost build tool does what `ramjob run` would, silently, and
/// without its variables. `dash_j` is a `-j` that a person typed.
fn supervise(command: &mut Command, dash_j: Option<u32>) -> Result<ExitStatus> {
    let anchor = Anchor::find().unwrap_or_else(Anchor::own);
    let mut supervisor = Supervisor::new(Session::new(Settings::load(Vec::new(), &[])?, &anchor, dash_j)?)?;
    if Shims::in_path().is_none() {
        command.env(
            "PATH",
            Shims::make(&supervisor.session.address, shims::suits_any_program)?.first_in_path()?,
        );
    }
    let status = supervisor.run(command, None)?;
    if status.success() {
        crate::device::compress::after_run(&supervisor.session)?;
    }
    Ok(status)
}
