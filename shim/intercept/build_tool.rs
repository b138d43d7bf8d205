//! What the shims of the build tools have in common.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use platform::exit;
use platform::process::ProcessId;

use super::{cargo, cmake, ctest, make, ninja};
use crate::buildtool::{BuildTool, DashJ, Jobs, NinjaArgs};
use crate::console::ending;
use crate::context::shims::{conda, real_paths, toolkits};
use crate::context::{Anchor, Session, Settings, Shims, callers, nesting, search, settings};
use crate::device::compress;
use crate::exec::child;
use crate::supervisor::Supervisor;
use crate::toolchain::is_probe_path;

/// A build tool, and how it was called.
pub struct CalledTool {
    kind: BuildTool,
    name: OsString,
    pub real: PathBuf,
    /// It was called as `ramjob NAME`, and not through a link.
    is_launched: bool,
}

impl CalledTool {
    pub fn new(kind: BuildTool, name: &OsStr, real: PathBuf, is_launched: bool) -> Self {
        Self { kind, name: name.to_owned(), real, is_launched }
    }

    pub fn command(&self) -> Command {
        // make hands the name that it was called by to its makefile, as `$(MAKE)`.
        let is_a_shims_path = || platform::files::is_path(&self.name) && search::is_shim(self.name.as_ref());
        let keeps_name = self.kind == BuildTool::Make && !is_a_shims_path();
        exit::command_named(&self.real, if keeps_name { &self.name } else { self.real.as_os_str() })
    }

    /// The command for configuring a tree, which must find the real compilers and store their paths.
    pub fn without_shims(&self, args: &[OsString]) -> Command {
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
        let mut command = exit::command_named(
            platform::files::own_program()?,
            if self.is_launched { "ramjob".as_ref() } else { &*self.name },
        );
        command.args(self.is_launched.then_some(&self.name));
        Ok(command)
    }
}

/// A build tool that is about to build, under a supervisor.
pub struct BuildCall<'a> {
    pub session: &'a Session,
    pub tool: &'a CalledTool,
    pub args: &'a [OsString],
    /// The `-j` among the arguments, and the others.
    pub jobs: Option<Jobs>,
    pub rest: Vec<OsString>,
    /// A setup.py or the like has called it, and works out a `-j` of its own from what memory it sees.
    pub is_guess: bool,
    /// The shim has something to do after the tool, and so cannot become it.
    pub must_return: bool,
}

impl BuildCall<'_> {
    /// Runs `command` for good.
    pub fn finish(&self, command: &mut Command) -> Result<ExitStatus> {
        if self.must_return { child::run(command, || ()) } else { ending::replace_with(command) }
    }
}

pub fn run(tool: &CalledTool, args: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        return ending::replace_with(&mut tool.without_shims(args));
    }
    let is_left_alone = nesting::is_inside_a_compile() || is_probe_path(&settings::working_dir());
    let builds = match tool.kind {
        _ if is_left_alone => false,
        BuildTool::Ninja => ninja::builds(args),
        BuildTool::Make => make::builds(args),
        BuildTool::Cmake if cmake::builds(args) => true,
        BuildTool::Cmake => return ending::replace_with(&mut cmake::configure(tool, args)),
        BuildTool::Cargo if cargo::builds(args) => true,
        BuildTool::Cargo => return ending::replace_with(&mut cargo::command(tool, args).0),
        BuildTool::Ctest => ctest::runs_tests(args),
        BuildTool::Meson if meson_configures(args) => {
            return ending::replace_with(&mut tool.without_shims(args));
        }
        BuildTool::RattlerBuild => true,
        BuildTool::Meson => tool.is_launched || args[0] == "test",
    };
    if !builds {
        return ending::replace_with(tool.command().args(args));
    }
    let DashJ { jobs, rest } = DashJ::take(tool.kind, args);
    let is_guess = callers::is_called_by_a_packager();
    let Some(session) = Session::supervised() else {
        return supervise(tool.again()?.args(args), jobs.and_then(Jobs::count).filter(|_| !is_guess));
    };
    let session = session.at(ProcessId::of_parent(), &tree_of(tool.kind, &rest), None);
    let call = BuildCall { session: &session, tool, args, jobs, rest, is_guess, must_return: false };
    match tool.kind {
        BuildTool::Ninja => ninja::run(&call),
        BuildTool::Make => make::run(&call),
        BuildTool::Cmake => cmake::run(&call),
        BuildTool::Cargo => cargo::run(&call),
        BuildTool::Ctest => ctest::run(&call),
        BuildTool::Meson => ending::replace_with(tool.command().args(args)),
        BuildTool::RattlerBuild => {
            let path = conda::path_for_rattler_build(&session.address).map(|path| ("PATH", path));
            ending::replace_with(tool.command().args(args).envs(path))
        }
    }
}

/// The directory that a build tool is told to build in.
fn tree_of(tool: BuildTool, args: &[OsString]) -> PathBuf {
    let named = match tool {
        BuildTool::Ninja => NinjaArgs::read(args).dir,
        BuildTool::Cmake => args.get(1).map(PathBuf::from).unwrap_or_default(),
        _ => PathBuf::new(),
    };
    settings::working_dir().join(named)
}

/// Meson stores the paths of the ccache and the ninja that it finds. `meson DIR` is short for `meson setup DIR`.
fn meson_configures(args: &[OsString]) -> bool {
    let others = ["compile", "test", "install", "dist", "devenv", "--internal"];
    args.first().is_none_or(|first| !others.iter().any(|other| first == other))
}

/// With only the shims in PATH, the outermost build tool does what `ramjob run` would, silently, and
/// without its variables. `dash_j` is a `-j` that a person typed.
pub fn supervise(command: &mut Command, dash_j: Option<u32>) -> Result<ExitStatus> {
    let anchor = Anchor::find().unwrap_or_else(Anchor::own);
    let mut supervisor = Supervisor::new(Session::new(Settings::load(Vec::new(), &[])?, &anchor, dash_j)?);
    if Shims::in_path().is_none() {
        command.env(
            "PATH",
            Shims::make(&supervisor.session.address, toolkits::suits_any_program)?.first_in_path()?,
        );
    }
    let status = supervisor.run(command, None)?;
    if status.success() {
        compress::after_run(&supervisor.session)?;
    }
    Ok(status)
}
