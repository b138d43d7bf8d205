//! The cmake shim: routes a new build tree through ramjob, and chooses the width of `--build`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::Result;

use super::build_tool::{BuildCall, CalledTool};
use super::{look_ahead, make, ninja};
use crate::buildtool::{BuildTool, Jobs, MakeArgs, Makeflags, NinjaArgs};
use crate::console::ending;
use crate::context::{Shims, environment, search};

pub fn builds(args: &[OsString]) -> bool {
    args.first().is_some_and(|first| first == "--build")
}

/// The command for any call but `--build`.
pub fn configure(tool: &CalledTool, args: &[OsString]) -> Command {
    let is_any = |modes: &[&str]| args.iter().any(|arg| modes.iter().any(|mode| arg == mode));
    let only_asks =
        args.iter().all(|arg| arg == "--version" || arg.as_encoded_bytes().starts_with(b"--help"));
    if only_asks || is_any(&["-E", "-P", "--install"]) {
        let mut command = tool.command();
        command.args(args);
        return command;
    }
    let mut command = tool.without_shims(args);
    let tree = args.iter().enumerate().find_map(|(index, word)| match word.to_str()?.strip_prefix("-B")? {
        "" => args.get(index + 1).map(PathBuf::from),
        dir => Some(dir.trim_start_matches('=').into()),
    });
    // RamjobFreshTree.cmake checks again that the tree is new, since a preset may choose the directory.
    let is_new =
        !tree.unwrap_or_default().join("CMakeCache.txt").exists() || is_any(&["--fresh", "--preset"]);
    let lists = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"--list-presets");
    let configures = !is_any(&["--workflow", "--find-package", "--open", "--system-information", "-N", "--"])
        && !args.iter().any(lists);
    if let Some(shims) =
        Shims::in_path().filter(|shims| is_new && configures && shims.write_cmake_files().is_ok())
    {
        log::debug!("cmake: the tree is new, so its compiles get ramjob as their launcher");
        command.arg("-C").arg(shims.fresh_tree_hook());
    }
    command
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let mut command = call.tool.command();
    let tree = call.args.get(1).map(PathBuf::from).unwrap_or_default();
    let Some(program) = make_program(&tree) else { return ending::replace_with(command.args(call.args)) };
    let (ours, native) =
        call.rest.split_at(call.rest.iter().position(|arg| arg == "--").unwrap_or(call.rest.len()));
    let asked = call.jobs.or(environment::requested_cmake_level().map(Jobs::Count));
    let (call, typed) =
        (&BuildCall { jobs: asked, rest: call.rest.clone(), ..*call }, asked.filter(|_| !call.is_guess));
    let with_jobs = |mut command: Command, jobs: Option<u32>| {
        match jobs {
            Some(jobs) => command.args(ours).arg(format!("-j{jobs}")).args(native),
            None => command.args(call.args),
        };
        command
    };
    if search::is_shim(&program) {
        return ending::replace_with(&mut with_jobs(command, None));
    }
    if BuildTool::of(&program) == Some(BuildTool::Ninja) {
        let with_args = |command, jobs, copy: Option<&Path>| {
            let mut command = with_jobs(command, jobs);
            copy.iter().for_each(|copy| _ = command.args(["--", "-f"]).arg(copy));
            command
        };
        return ninja::run_through(
            call,
            &program,
            ninja_line(&tree, ours).filter(|_| native.is_empty()),
            with_args,
        );
    }
    let goals = ninja_line(&tree, ours).filter(|_| native.is_empty()).map(|line| line.targets);
    let (session, inherited) = (call.session, Makeflags::inherited());
    let is_decided =
        inherited.has_jobserver() || inherited.jobs().or(Makeflags::of("GNUMAKEFLAGS").jobs()).is_some();
    if BuildTool::of(&program) == Some(BuildTool::Make)
        && typed.is_none()
        && !is_decided
        && session.build.width() > 1
    {
        let options = ["-C".into(), tree.clone().into()];
        let plan =
            |goals| look_ahead::plan_for_make(session, &program, &MakeArgs::in_dir(&tree, goals), &options);
        let _pool = make::widen(&mut command, session, &program, goals.and_then(plan))?;
        return call.finish(command.env_remove("CMAKE_BUILD_PARALLEL_LEVEL").args(&call.rest));
    }
    let jobs = session.cap.filter(|&cap| typed.is_some_and(|jobs| jobs.exceeds(cap)));
    call.finish(&mut with_jobs(command, jobs))
}

/// What `cmake --build` will tell ninja, if that is certain.
fn ninja_line(tree: &Path, args: &[OsString]) -> Option<NinjaArgs> {
    let has_one_configuration = !tree.join("CMakeFiles/common.ninja").exists();
    let mut line = has_one_configuration.then(|| NinjaArgs::in_dir(tree))?;
    let mut words = args.iter().skip(2).map(|arg| arg.to_str()).collect::<Option<Vec<_>>>()?.into_iter();
    let mut lists_targets = false;
    while let Some(word) = words.next() {
        match word {
            "--target" | "-t" => lists_targets = true,
            "--config" => drop(words.next()),
            "-v" | "--verbose" => {}
            _ if word.starts_with("--config=") => {}
            _ if word.starts_with("--target=") => line.targets.push(word["--target=".len()..].into()),
            _ if lists_targets && !word.starts_with('-') => line.targets.push(word.into()),
            _ => return None,
        }
    }
    Some(line)
}

fn make_program(tree: &Path) -> Option<PathBuf> {
    let cache = fs::read(tree.join("CMakeCache.txt")).ok()?;
    let cache = String::from_utf8_lossy(&cache);
    let program =
        cache.lines().find_map(|line| Some(line.strip_prefix("CMAKE_MAKE_PROGRAM:")?.split_once('=')?.1))?;
    if platform::files::is_path(program) { Some(program.into()) } else { search::first(program) }
}
