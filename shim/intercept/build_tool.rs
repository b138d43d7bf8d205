//! What the shims of the build tools have in common.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::{env, thread};

use anyhow::Result;
use jobserver_broker::brokering::Address;
use jobserver_broker::store::StateDir;
use platform::process::ProcessId;

use super::{ctest, ninja};
use crate::buildtool::{BuildTool, DashJ, MakeArgs, NinjaArgs, makeflags};
use crate::console::ending;
use crate::context::{Anchor, Hook, Session, Settings, nesting, settings};
use crate::device::compress;
use crate::run::{JobsFlag, ToolRun};
use crate::supervisor::Supervisor;
use crate::toolchain::is_probe_path;
use crate::tools::{BuildCall, CalledTool, WayIn, make};
use crate::unhooked;

/// `run` is not among them, since its program is no part of a build.
const CARGO_BUILDS: [&str; 13] =
    ["build", "b", "check", "c", "test", "t", "bench", "clippy", "doc", "d", "rustc", "install", "nextest"];

pub fn run(mut tool: CalledTool, args: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        return ending::replace_with(&mut tool.without_shims(args));
    }
    if nesting::is_inside_a_compile() {
        return ending::replace_with(tool.command().args(args));
    }
    // The tiny build of a configure check needs no plan, and must print nothing of ramjob's.
    let builds = builds(&tool, args) && !is_probe_path(&settings::working_dir());
    let session = Session::supervised();
    let DashJ { jobs, rest } = DashJ::take(tool.kind, args);
    let session = match session {
        Some(session) if builds => session.at(ProcessId::of_parent(), &tree_of(tool.kind, &rest), None),
        None if builds => {
            let typed = jobs.filter(|&jobs| !BuildCall::is_a_guess(jobs)).and_then(|jobs| jobs.count());
            return supervise(|_| Ok(with_args(tool.again()?, args)), typed);
        }
        session => {
            tool.hook = session.map_or_else(hook_without_a_supervisor, |session| session.hook.ok());
            return ending::replace_with(&mut command_that_builds_nothing(&tool, args));
        }
    };
    tool.hook = session.hook.clone().ok();
    let call = BuildCall::new(&session, &tool, args);
    match tool.kind {
        BuildTool::Ninja => ninja::run(&call),
        BuildTool::Make => run_make(&call),
        BuildTool::Ctest => ctest::run(&call),
        BuildTool::Cmake if tool.hook.is_none() && args[0] == "--build" => run_cmake_without_the_hook(&call),
        BuildTool::Cmake => ending::replace_with(&mut tool.without_shims(args)),
        BuildTool::Cargo => {
            // cargo takes no jobserver from ramjob, since it would then ignore a typed -j.
            let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
            let cap = session.cap.filter(|&cap| cap < cores && env::var_os("CARGO_BUILD_JOBS").is_none());
            let mut cargo = unhooked::renew_rustc_shim(with_args(tool.command(), args));
            makeflags::withhold_offer(&mut cargo);
            ending::replace_with(cargo.envs(cap.map(|cap| ("CARGO_BUILD_JOBS", cap.to_string()))))
        }
        BuildTool::Meson | BuildTool::RattlerBuild => ending::replace_with(tool.command().args(args)),
    }
}

fn with_args(mut command: Command, args: &[OsString]) -> Command {
    command.args(args);
    command
}

/// Whether the call is a build, and so needs a supervisor.
fn builds(tool: &CalledTool, args: &[OsString]) -> bool {
    let mut words = args.iter().filter_map(|arg| arg.to_str());
    match tool.kind {
        BuildTool::Ninja => !NinjaArgs::read(args).only_asks,
        BuildTool::Make => !MakeArgs::read(args).only_asks,
        BuildTool::Cmake => matches!(words.next(), Some("--build" | "--workflow")),
        BuildTool::Cargo => {
            words.find(|word| !word.starts_with(['-', '+'])).is_some_and(|word| CARGO_BUILDS.contains(&word))
        }
        BuildTool::Ctest => ctest::runs_tests(args),
        BuildTool::Meson => !meson_configures(args) && (tool.way_in == WayIn::Launcher || args[0] == "test"),
        BuildTool::RattlerBuild => true,
    }
}

/// Such a call may still start a build or a compiler, as `cmake -P` and `cargo run` do.
fn command_that_builds_nothing(tool: &CalledTool, args: &[OsString]) -> Command {
    match tool.kind {
        BuildTool::Cmake if unhooked::cmake::configures(args) => {
            unhooked::cmake::with_launcher_if_new(tool.without_shims(args), args)
        }
        BuildTool::Meson if meson_configures(args) => tool.without_shims(args),
        BuildTool::Cargo => unhooked::renew_rustc_shim(with_args(tool.command(), args)),
        _ => with_args(tool.command(), args),
    }
}

fn hook_without_a_supervisor() -> Option<Hook> {
    let address = StateDir::locate().and_then(Address::new).ok()?;
    Hook::install(&address, &Settings::load(Vec::new(), &[]).ok()?).ok()
}

fn run_make(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let command = &|flag| {
        let (mut command, args) = ninja::flag_and_args(call, flag);
        let names_nvcc = || memchr::memmem::find(&MakeArgs::read(args).makefile_text(), b"nvcc").is_some();
        unhooked::hide_cl_from_nvcc(&mut command, call.session, names_nvcc);
        with_args(command, args)
    };
    ToolRun { session: call.session, program: &call.tool.real, command, must_return: false }
        .execute(make::plan(call))
}

/// CMake calls its build tool by its path. Without the hook that gets no shim, so CMake's shim plans for it.
fn run_cmake_without_the_hook(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let build = unhooked::cmake::TreeBuild::read(call);
    let command = |flag, copy: Option<&std::path::Path>| build.command(flag, copy);
    match &build.ninja {
        Some(program) => ninja::run_through(&build.call, program, build.ninja_line(), command),
        None => ending::replace_with(&mut command(
            build.width_for_make().map_or(JobsFlag::AsGiven, JobsFlag::Replaced),
            None,
        )),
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
pub fn supervise(
    command: impl FnOnce(&Session) -> Result<Command>,
    dash_j: Option<u32>,
) -> Result<ExitStatus> {
    let anchor = Anchor::find().unwrap_or_else(Anchor::own);
    let mut supervisor = Supervisor::new(Session::new(Settings::load(Vec::new(), &[])?, &anchor, dash_j)?);
    let mut command = command(&supervisor.session)?;
    command.envs(unhooked::path_if_it_has_no_shims(&supervisor.session)?);
    let status = supervisor.run(&mut command, None)?;
    if status.success() {
        compress::after_run(&supervisor.session)?;
    } else {
        supervisor.explain_failure();
    }
    Ok(status)
}
