//! CMake without the hook. It calls its compilers and its build tool by their paths. So a new tree gets ramjob as its
//! launcher, and the shim of `cmake --build` chooses the build tool's width.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use platform::files;
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use crate::buildtool::{BuildTool, Jobs, NinjaArgs};
use crate::context::ceiling::{self, CMAKE_LEVEL};
use crate::context::{Shims, search, shims};
use crate::run::JobsFlag;
use crate::tools::BuildCall;

const FRESH_TREE_FILE: &str = "RamjobFreshTree.cmake";

/// scikit-build-core adds these definitions to the package's own, and no other program reads them.
const SKBUILD_DEFINE: &str = "SKBUILD_CMAKE_DEFINE";
/// With its type, this is another name to scikit-build-core than a package would write. So both reach
/// CMake, where ramjob's file includes the package's.
const SKBUILD_INCLUDE: &str = "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=";

/// Whether CMake is to configure a tree, and so will store the paths of the compilers that it finds.
pub fn configures(args: &[OsString]) -> bool {
    let only_asks =
        args.iter().all(|arg| arg == "--version" || arg.as_encoded_bytes().starts_with(b"--help"));
    !only_asks && !has_any(args, &["-E", "-P", "--install"])
}

fn has_any(args: &[OsString], modes: &[&str]) -> bool {
    args.iter().any(|arg| modes.iter().any(|mode| arg == mode))
}

/// Has `command`, a CMake that configures with these `args`, make ramjob the launcher of a new tree.
pub fn with_launcher_if_new(mut command: Command, args: &[OsString]) -> Command {
    let tree = args.iter().enumerate().find_map(|(index, word)| match word.to_str()?.strip_prefix("-B")? {
        "" => args.get(index + 1).map(PathBuf::from),
        dir => Some(dir.trim_start_matches('=').into()),
    });
    // RamjobFreshTree.cmake checks again that the tree is new, since a preset may choose the directory.
    let is_new =
        !tree.unwrap_or_default().join("CMakeCache.txt").exists() || has_any(args, &["--fresh", "--preset"]);
    let lists = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"--list-presets");
    let writes_a_tree = !has_any(args, &["--find-package", "--open", "--system-information", "-N", "--"])
        && !args.iter().any(lists);
    let shims = (!HAS_HOOK && is_new && writes_a_tree).then(Shims::in_path).flatten();
    if let Some(Ok(file)) = shims.as_ref().map(write_fresh_tree_file) {
        log::debug!("cmake: the tree is new, so its compiles get ramjob as their launcher");
        command.arg("-C").arg(file);
    }
    command
}

/// scikit-build-core calls the CMake of the cmake wheel by its path, past the cmake shim.
pub(super) fn variable_for_scikit_build(shims: &Shims) -> io::Result<(&'static str, OsString)> {
    let ours =
        format!("{SKBUILD_INCLUDE}{}", files::with_slashes(&write_fresh_tree_file(shims)?.to_string_lossy()));
    let inherited = env::var(SKBUILD_DEFINE).unwrap_or_default();
    let theirs =
        inherited.split(';').filter(|define| !define.is_empty() && !define.ends_with(FRESH_TREE_FILE));
    Ok((SKBUILD_DEFINE, [ours.as_str()].into_iter().chain(theirs).collect::<Vec<_>>().join(";").into()))
}

fn write_fresh_tree_file(shims: &Shims) -> io::Result<PathBuf> {
    let file = shims.path().join(FRESH_TREE_FILE);
    shims::write(&shims.path().join("Ramjob.cmake"), shims::CMAKE_MODULE, false)?;
    shims::write(&file, include_str!("RamjobFreshTree.cmake"), false).map(|()| file)
}

/// Whether ninja will run nvcc with no shim in front.
pub fn names_nvcc_by_its_path(line: &NinjaArgs) -> bool {
    let has_launcher = line.dir.join(".cmake/ramjob").exists();
    let cache = || fs::read(line.dir.join("CMakeCache.txt")).unwrap_or_default();
    let names = |end: &str| line.mentions(end) || memchr::memmem::find(&cache(), end.as_bytes()).is_some();
    !has_launcher && ["/nvcc", "\\nvcc"].into_iter().any(names)
}

/// A call of `cmake --build`.
pub struct TreeBuild<'a> {
    /// With CMake's level of parallelism as its `-j`, if it has no other.
    pub call: BuildCall<'a>,
    /// The tree's build tool, if that is a ninja and no shim.
    pub ninja: Option<PathBuf>,
    is_make: bool,
    tree: PathBuf,
}

impl<'a> TreeBuild<'a> {
    pub fn read(call: &BuildCall<'a>) -> Self {
        let tree = call.args.get(1).map(PathBuf::from).unwrap_or_default();
        let program = make_program(&tree).filter(|program| !search::is_shim(program));
        let kind = program.as_ref().and_then(BuildTool::of);
        let jobs = call.jobs.or(ceiling::count_in(CMAKE_LEVEL).map(Jobs::Count));
        Self {
            call: BuildCall { jobs, rest: call.rest.clone(), ..*call },
            ninja: program.filter(|_| kind == Some(BuildTool::Ninja)),
            is_make: kind == Some(BuildTool::Make),
            tree,
        }
    }

    /// CMake's own arguments without any `-j`, and those from `--` on, which are the build tool's.
    fn split_args(&self) -> (&[OsString], &[OsString]) {
        let rest = &self.call.rest;
        rest.split_at(rest.iter().position(|arg| arg == "--").unwrap_or(rest.len()))
    }

    /// `copy` is a manifest for ninja to read in place of the tree's.
    pub fn command(&self, flag: JobsFlag, copy: Option<&Path>) -> Command {
        let (mut command, (own, native)) = (self.call.tool.command(), self.split_args());
        match flag {
            JobsFlag::Replaced(jobs) => command.args(own).arg(format!("-j{jobs}")).args(native),
            JobsFlag::AsGiven | JobsFlag::Removed => command.args(self.call.args),
        };
        copy.iter().for_each(|copy| _ = command.args(["--", "-f"]).arg(copy));
        command
    }

    pub fn ninja_line(&self) -> Option<NinjaArgs> {
        let (own, native) = self.split_args();
        ninja_line(&self.tree, own).filter(|_| native.is_empty())
    }

    /// The `-j` to give in place of the one that was asked for, where the tree's build tool is make.
    pub fn width_for_make(&self) -> Option<u32> {
        let (session, width) = (self.call.session, self.call.session.build.width());
        self.is_make.then_some(())?;
        match self.call.jobs {
            Some(jobs) if jobs.exceeds(1) && !jobs.exceeds(width) && BuildCall::is_a_guess(jobs) => {
                Some(width)
            }
            Some(jobs) => session.cap.filter(|&cap| jobs.exceeds(cap)),
            None => session.settings.parallel_make.then_some(width),
        }
    }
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
    if files::is_path(program) { Some(program.into()) } else { search::first(program) }
}
