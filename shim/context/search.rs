//! Finding the real tool behind a shim.

use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use platform::conventions::{HAS_COMMAND_STRINGS, HAS_SYMLINKS};
use platform::exit;
use platform::files::{self, name_of};
use platform::process::ProcessId;

use super::shims::{self, isolation, toolkits};
use crate::buildtool::BuildTool;
use crate::console::MissingProgram;
use crate::toolchain::{CUDA_TOOLKIT, CompilerCache, CompilerCall, Toolchain};

/// The kernel follows no more links than this.
const LONGEST_CHAIN: usize = 41;

#[derive(Clone, Debug)]
pub struct FoundProgram {
    /// Absolute, with its links unresolved: compilers go by the name that they are called by.
    pub path: PathBuf,
    /// A compiler cache that stands in front of it under its name.
    pub cache: Option<PathBuf>,
}

impl FoundProgram {
    pub fn call(self, args: Vec<OsString>, cwd: &Path) -> CompilerCall {
        CompilerCall {
            wrappers: self.cache.into_iter().map(OsString::from).collect(),
            ..CompilerCall::new(self.path, args, cwd)
        }
    }
}

/// What a shim called as `program` stands in for: the next of that name in PATH. A wrapper that comes
/// before the shims has had its turn, and is used only if nothing comes after them.
pub fn behind_shim(program: &OsStr) -> Result<FoundProgram, MissingProgram> {
    let (name, shim) = (name_of(&program), Path::new(program));
    let found = |path| FoundProgram { path, cache: None };
    // A build that has found nvcc's shim takes its directory for the toolkit, whatever PATH says later.
    let chosen = || shims::remembered(shim).filter(|_| name == CUDA_TOOLKIT.program);
    if let Some(path) = shim.is_absolute().then(|| isolation::displaced_by(shim).or_else(chosen)).flatten() {
        return Ok(found(path));
    }
    let mut behind = candidates(name);
    let before: Vec<_> = behind.by_ref().take_while(|(_, target)| !is_ramjob(target)).collect();
    // A build tree may remember a shim for longer than PATH remembers the tool.
    first_real(name, behind.chain(before))
        .or_else(|| shims::remembered(shim).map(found))
        .ok_or_else(|| MissingProgram(name.into()))
}

/// The program that a shell would run for `program` if there were no shims.
pub fn real(program: &OsStr) -> Result<FoundProgram, MissingProgram> {
    let missing = || MissingProgram(program.to_owned());
    let name = name_of(&program);
    if !files::is_path(program) {
        return first_real(name, candidates(name)).ok_or_else(missing);
    }
    let (path, target) = executable(program.into()).ok_or_else(missing)?;
    if is_ramjob(&target) {
        return behind_shim(program);
    }
    let others = is_cache_for(name, &target).then(|| candidates(name));
    first_real(name, [(path, target)].into_iter().chain(others.into_iter().flatten())).ok_or_else(missing)
}

/// The first `name` in PATH, shim or not.
pub fn first(name: &str) -> Option<PathBuf> {
    candidates(name).next().map(|(path, _)| path)
}

/// The command that a person means by `words`.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(runnable(&words[0]));
    exit::pass_on(&mut command, &words[1..]);
    command
}

/// `program`, in a form that can be started. cmd.exe finds a batch file by its bare name, but the system does not.
pub fn runnable(program: &OsStr) -> OsString {
    let found = || files::program_at(program.into()).or_else(|| first(program.to_str()?));
    let is_a_script = |file: &PathBuf| file.extension().is_some_and(|it| !it.eq_ignore_ascii_case("exe"));
    HAS_COMMAND_STRINGS
        .then(found)
        .flatten()
        .filter(is_a_script)
        .map_or_else(|| program.to_owned(), Into::into)
}

/// The first `name` in the list `path` that is no shim.
pub fn first_without_shims(name: &str, path: &OsStr) -> Option<PathBuf> {
    env::split_paths(path)
        .filter_map(|dir| executable(dir.join(name)))
        .find(|(_, target)| !is_ramjob(target))
        .map(|(path, _)| path)
}

pub fn path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| files::DEFAULT_PATH.into())
}

pub fn dirs() -> Vec<PathBuf> {
    env::split_paths(&path()).collect()
}

pub fn path_without_shims() -> OsString {
    env::join_paths(dirs().into_iter().filter(|dir| !shims::is_bin(dir))).unwrap_or_default()
}

/// Whether running `path` runs ramjob.
pub fn is_shim(path: &Path) -> bool {
    let file = if path.exists() { Some(path.to_owned()) } else { files::program_at(path.to_owned()) };
    file.and_then(target).is_some_and(|target| is_ramjob(&target))
}

/// Whether process `pid` is ramjob.
pub fn runs_ramjob(pid: ProcessId) -> bool {
    pid.program().is_some_and(|program| name_of(&program).starts_with("ramjob")) || pid.runs_this_program()
}

/// Whether a program is one that ramjob can stand in for.
pub fn is_tool(program: impl AsRef<OsStr>) -> bool {
    Toolchain::of(&program).is_some()
        || BuildTool::of(&program).is_some()
        || CompilerCache::of(&program).is_some()
}

/// Whether the end of a chain of links is a ramjob: this binary under any name, or another release.
fn is_ramjob(target: &Path) -> bool {
    name_of(&target).starts_with("ramjob")
        || toolkits::is_shim_script(target)
        || (!HAS_SYMLINKS && target.parent().is_some_and(shims::is_bin))
        || files::is_this_program(target)
}

/// Each `name` in PATH, with the file that it leads to. A tool that was moved aside follows its shim.
fn candidates(name: &str) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let may_be_displaced = BuildTool::of(name).is_some();
    dirs().into_iter().filter_map(move |dir| executable(dir.join(name))).flat_map(move |found| {
        let displaced = may_be_displaced.then(|| isolation::displaced_by(&found.0)).flatten();
        iter::once(found).chain(displaced.and_then(executable))
    })
}

fn executable(path: PathBuf) -> Option<(PathBuf, PathBuf)> {
    let path = path::absolute(files::program_at(path)?).ok()?;
    Some((path.clone(), target(path)?))
}

/// Where a chain of links ends, or first reaches ramjob's name. Only the name there matters, and
/// `canonicalize` would look at each directory too.
fn target(path: PathBuf) -> Option<PathBuf> {
    let follow = |link: &PathBuf| {
        (name_of(link) != "ramjob").then_some(())?;
        Some(link.with_file_name(fs::read_link(link).ok()?))
    };
    iter::successors(Some(path), follow).take(LONGEST_CHAIN).last()
}

fn is_cache_for(name: &str, target: &Path) -> bool {
    Toolchain::of(name).is_some() && CompilerCache::of(target).is_some()
}

fn first_real(name: &str, candidates: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Option<FoundProgram> {
    let mut cache = None;
    for (path, target) in candidates {
        if is_cache_for(name, &target) {
            cache = cache.or(files::resolve(target).ok());
        } else if !is_ramjob(&target) {
            return Some(FoundProgram { path, cache });
        }
    }
    None
}
