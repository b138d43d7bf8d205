//! The cmake shim: routes a new build tree through ramjob, and leaves the width of `--build` to it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::Result;

use super::{Call, make};
use crate::shims::Shims;
use crate::tool::Tool;
use crate::{environment, exit, search};

pub fn builds(args: &[OsString]) -> bool {
    args.first().is_some_and(|first| first == "--build")
}

/// A tree that is configured already is left as it is, since a new launcher would rebuild all of it.
pub fn configure(real: &Path, args: &[OsString]) -> Command {
    let mut command = Command::new(real);
    command.args(args);
    let Some(shims) = Shims::in_path() else { return command };
    command.envs(environment::for_cmake(&shims));

    let words: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
    let mentions = |text| words.iter().any(|word| word.contains(text));
    let is_other_mode = words.iter().any(|word| ["-E", "-P", "--install", "--workflow"].contains(&&**word));
    let tree = words.iter().enumerate().find_map(|(index, word)| match word.strip_prefix("-B")? {
        "" => words.get(index + 1).map(|dir| PathBuf::from(&**dir)),
        dir => Some(dir.into()),
    });
    let is_new = !tree.unwrap_or_default().join("CMakeCache.txt").exists() || mentions("--fresh");
    // The person's toolchain file wins over the one in the environment, so ours goes in another way.
    if (mentions("CMAKE_TOOLCHAIN_FILE") || mentions("--toolchain"))
        && is_new
        && !is_other_mode
        && !mentions("CMAKE_PROJECT_INCLUDE_BEFORE")
    {
        let mut include = OsString::from("-DCMAKE_PROJECT_INCLUDE_BEFORE=");
        include.push(shims.toolchain_file());
        command.arg(include);
    }
    command
}

pub fn run(call: Call<'_>) -> Result<ExitStatus> {
    let mut command = Command::new(call.real);
    // It is part of the build's ceiling already, and as a -j it would take make out of the pool.
    command.env_remove("CMAKE_BUILD_PARALLEL_LEVEL");
    let program = call.args.get(1).and_then(|tree| make_program(Path::new(tree)));
    let is_shim = |program: &PathBuf| program.canonicalize().is_ok_and(|target| search::is_ramjob(&target));
    let (jobs, _pool) = match program {
        _ if call.narrowed.is_some() => (call.narrowed, None),
        Some(program) if is_shim(&program) => (None, None),
        Some(program) if Tool::of(&program) == Some(Tool::Make) => {
            (None, make::join(&mut command, &call, &program)?)
        }
        Some(program)
            if Tool::of(&program) == Some(Tool::Ninja) && call.session.is_at_least(&program, [1, 13]) =>
        {
            (None, None)
        }
        _ => (Some(call.session.build.width()), None),
    };
    let (ours, native) =
        call.args.split_at(call.args.iter().position(|arg| arg == "--").unwrap_or(call.args.len()));
    exit::replace_with(command.args(ours).args(jobs.map(|jobs| format!("-j{jobs}"))).args(native))
}

fn make_program(tree: &Path) -> Option<PathBuf> {
    let cache = fs::read(tree.join("CMakeCache.txt")).ok()?;
    let value = |line: &str| Some(line.strip_prefix("CMAKE_MAKE_PROGRAM:")?.split_once('=')?.1.into());
    String::from_utf8_lossy(&cache).lines().find_map(value)
}
