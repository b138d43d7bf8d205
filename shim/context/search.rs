//! Searching PATH, and telling shims from the real tools behind them.

use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use platform::conventions::{HAS_COMMAND_STRINGS, HAS_SYMLINKS};
use platform::exit;
use platform::files::{self, FileId, name_of};
use platform::process::ProcessId;

use super::build_tool::BuildTool;
use super::shims::layout::{self, Shims};
use crate::compilers::{CUDA_TOOLKIT, CompilerCache, CompilerCall, Toolchain};
use crate::console::MissingProgram;

/// A path and the 40 links that the kernel follows at most.
const LONGEST_CHAIN: usize = 41;

#[derive(Clone, Debug)]
pub struct FoundProgram {
    /// An absolute path whose links are not resolved, since a compiler's behaviour depends on the name that
    /// it is called by.
    pub path: PathBuf,
    /// A compiler cache that masquerades as the program, as the links in `/usr/lib/ccache` do.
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

/// The real tool that a shim, called as `program`, stands for.
///
/// While the shim's directory is in PATH, the real tool is the next program of that name in PATH. A wrapper
/// that comes before the shims has already had its turn, and is used only if nothing comes after them. A shim
/// may also be called through a link or by a stored path, with any PATH. The shim then stands for the tool
/// that it hid when it was made.
pub fn behind_shim(program: &OsStr) -> Result<FoundProgram, MissingProgram> {
    let in_path =
        || candidates(name_of(&program)).find(|(_, target)| is_ramjob(target)).map(|(path, _)| path);
    let called = if files::is_path(program) { Some(program.into()) } else { in_path() };
    let shim = called.into_iter().flat_map(chain_of_links).find_map(|link| Shims::of(&link));
    let name = shim.as_ref().map_or(name_of(&program), |(_, name)| name);
    let hidden = || Some(FoundProgram { path: shim.as_ref()?.0.hidden(name)?, cache: None });
    let is_in_path = |shims: &Shims| dirs().iter().any(|dir| FileId::at(dir) == FileId::at(shims.bin()));
    // A build that calls nvcc's shim by its path has taken the shim directory for the CUDA toolkit. That shim
    // must run the same toolkit's nvcc, whatever PATH says now.
    let is_pinned = name == CUDA_TOOLKIT.program && files::is_path(program);
    if let Some(found) =
        shim.as_ref().filter(|(shims, _)| is_pinned || !is_in_path(shims)).and_then(|_| hidden())
    {
        return Ok(found);
    }
    let mut behind = candidates(name);
    let before: Vec<_> = behind.by_ref().take_while(|(_, target)| !is_ramjob(target)).collect();
    first_real(name, behind.chain(before)).or_else(hidden).ok_or_else(|| MissingProgram(name.into()))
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

/// The command that a shell would start for `words`.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(runnable(&words[0]));
    exit::pass_on(&mut command, &words[1..]);
    command
}

/// `program`, in a form that can be started. cmd.exe finds a batch file by its bare name, and looks in the working
/// directory before PATH. [`Command`] needs the path of any such program.
pub fn runnable(program: &OsStr) -> OsString {
    if !HAS_COMMAND_STRINGS {
        return program.to_owned();
    }
    let here = files::program_at(program.into()).and_then(|file| path::absolute(file).ok());
    let found = if files::is_path(program) {
        here.filter(|file| is_a_batch_file(file))
    } else {
        let is_from_cmd = || ProcessId::of_parent().info().is_some_and(|parent| parent.name == "cmd");
        let is_first_here =
            || here.is_some() && is_from_cmd() && env::var_os("NoDefaultCurrentDirectoryInExePath").is_none();
        match program.to_str().and_then(first) {
            Some(in_path) if !is_first_here() => Some(in_path).filter(|file| is_a_batch_file(file)),
            _ => here,
        }
    };
    found.map_or_else(|| program.to_owned(), Into::into)
}

/// Whether the program that `name` stands for depends on who starts it. cmd.exe takes a batch file that is first
/// in PATH, but Windows itself goes on to the first .exe. A shim cannot tell which of them its caller meant.
pub fn is_ambiguous(name: &str) -> bool {
    HAS_COMMAND_STRINGS && {
        let real = candidates(name).filter(|(_, target)| !is_ramjob(target));
        let mut are_batch_files = real.map(|(path, _)| is_a_batch_file(&path));
        are_batch_files.next() == Some(true) && are_batch_files.any(|is_batch_file| !is_batch_file)
    }
}

/// Whether a program on Windows is anything but an .exe.
fn is_a_batch_file(program: &Path) -> bool {
    program.extension().is_some_and(|suffix| !suffix.eq_ignore_ascii_case("exe"))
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
    env::join_paths(dirs().into_iter().filter(|dir| !layout::is_bin(dir))).unwrap_or_default()
}

/// Takes the shims out of the PATH of `command`. A PATH that has none stays exactly as it is.
pub fn hide_shims(command: &mut Command) -> &mut Command {
    command.envs(dirs().iter().any(|dir| layout::is_bin(dir)).then(|| ("PATH", path_without_shims())))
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

/// Whether ramjob can be a shim for `program`: a compiler, a build tool or a compiler cache.
pub fn is_tool(program: impl AsRef<OsStr>) -> bool {
    Toolchain::of(&program).is_some()
        || BuildTool::of(&program).is_some()
        || CompilerCache::of(&program).is_some()
}

/// Whether `target`, the end of a chain of links, is a ramjob: this binary under any name, or another
/// release.
fn is_ramjob(target: &Path) -> bool {
    name_of(&target).starts_with("ramjob")
        || layout::is_script(target)
        || (!HAS_SYMLINKS && target.parent().is_some_and(layout::is_bin))
        || files::is_this_program(target)
}

/// Each program called `name` in PATH, with the file that its links lead to.
fn candidates(name: &str) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    dirs().into_iter().filter_map(move |dir| executable(dir.join(name)))
}

fn executable(path: PathBuf) -> Option<(PathBuf, PathBuf)> {
    let path = path::absolute(files::program_at(path)?).ok()?;
    Some((path.clone(), target(path)?))
}

fn target(path: PathBuf) -> Option<PathBuf> {
    chain_of_links(path).last()
}

/// `path`, and each path that its links lead to, until they end or reach a file called `ramjob`. Only the
/// file names matter here, and `canonicalize` would spend system calls on each directory too.
fn chain_of_links(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| match name_of(link) {
        "ramjob" => None,
        _ => Some(link.with_file_name(fs::read_link(link).ok()?)),
    };
    iter::successors(Some(path), follow).take(LONGEST_CHAIN)
}

/// Whether `target` is a compiler cache that masquerades as the compiler `name`.
fn is_cache_for(name: &str, target: &Path) -> bool {
    Toolchain::of(name).is_some() && CompilerCache::of(target).is_some()
}

/// The first candidate that is neither a shim nor a masquerading cache, with the first such cache before it.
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
