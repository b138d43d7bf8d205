//! Configuring a tree without the hook. CMake calls its compilers by their paths, so only a launcher can give them
//! shims. RamjobFreshTree.cmake makes ramjob the launcher of a new tree.
//!
//! That writes to the tree, so plain `ramjob run` does not do it, and the tree's compiles are adopted. It is done
//! where the user has put the shims in PATH, under `--compress` and in a shard, and for a Python package, whose
//! user does not write CMake's command line. The launcher does nothing in a later build without ramjob.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use platform::conventions::HAS_SYMLINKS;
use platform::files::{self, name_of};
use platform::hook::IS_POSSIBLE as HAS_HOOK;
use platform::process::ProcessId;

use crate::context::{Session, Shims, callers, shims, variables};
use crate::project::CmakeCache;
use crate::tools::flags::has_any;

/// Where in a tree its launcher is.
const LAUNCHER_DIR: &str = ".cmake/ramjob";
const FRESH_TREE_FILE: &str = "RamjobFreshTree.cmake";
const INITIAL_CACHE_FILE: &str = "RamjobInitialCache.cmake";

/// scikit-build-core adds the definitions in this variable to the package's own. No other program reads it.
const SKBUILD_DEFINE: &str = "SKBUILD_CMAKE_DEFINE";
/// To scikit-build-core, the `:FILEPATH` makes this another name than the one that a package would write. So
/// both definitions reach CMake, where ramjob's file includes the package's.
const SKBUILD_INCLUDE: &str = "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=";

/// `command` is a CMake that configures a tree with `args`. If the tree is new and may have a launcher, the
/// command also makes ramjob that launcher.
pub fn with_launcher_if_new(mut command: Command, args: &[OsString]) -> Command {
    let tree = args.iter().enumerate().find_map(|(index, word)| match word.to_str()?.strip_prefix("-B")? {
        "" => args.get(index + 1).map(PathBuf::from),
        dir => Some(dir.trim_start_matches('=').into()),
    });
    // RamjobFreshTree.cmake checks again that the tree is new, since a preset may choose the directory.
    let is_new = !CmakeCache::exists_in(&tree.unwrap_or_default()) || has_any(args, &["--fresh", "--preset"]);
    let lists = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"--list-presets");
    let writes_a_tree = !has_any(args, &["--find-package", "--open", "--system-information", "-N", "--"])
        && !args.iter().any(lists);
    let shims = (!HAS_HOOK && is_new && writes_a_tree && may_add_a_launcher()).then(Shims::in_path).flatten();
    match shims.as_ref().map(write_initial_cache_file) {
        Some(Ok(file)) => {
            log::debug!("cmake: the tree is new, so its compiles get ramjob as their launcher");
            command.arg("-C").arg(file);
        }
        Some(Err(error)) => log::debug!(
            "cmake: the tree gets no launcher, since {FRESH_TREE_FILE} cannot be written: {error}"
        ),
        None => {}
    }
    command
}

fn may_add_a_launcher() -> bool {
    Session::supervised().is_none_or(|session| {
        let top = session.supervisor.map(|supervisor| supervisor.pid);
        session.settings.needs_every_shim()
            || callers::nearest_packager(ProcessId::of_parent(), top).is_some()
    })
}

/// Whether ramjob has given `tree` a launcher.
pub fn is_in(tree: &Path) -> bool {
    tree.join(LAUNCHER_DIR).exists()
}

/// Whether this process is the copy of ramjob that a tree keeps on Windows. On macOS the tree has a script, which
/// makes the next two choices itself.
fn is_a_trees_copy() -> bool {
    !HAS_SYMLINKS && files::own_program().is_ok_and(|own| own.with_file_name("").ends_with(LAUNCHER_DIR))
}

/// Whether this process is a tree's copy of ramjob, in a build that does not use ramjob.
pub fn is_an_idle_copy() -> bool {
    is_a_trees_copy() && Session::inherited().is_none() && Shims::in_path().is_none()
}

/// The ramjob that runs this build, if this process is a tree's copy of a different one.
pub fn replacement_for_this_copy() -> Option<PathBuf> {
    let wanted = PathBuf::from(env::var_os(variables::LAUNCHER).filter(|_| is_a_trees_copy())?);
    (name_of(&wanted) == "ramjob" && wanted.exists() && !files::is_this_program(&wanted)).then_some(wanted)
}

/// The variable that makes scikit-build-core pass ramjob's file to CMake. scikit-build-core calls CMake by
/// its path, so the cmake shim never runs.
pub fn variable_for_scikit_build(shims: &Shims) -> io::Result<(&'static str, OsString)> {
    let ours =
        format!("{SKBUILD_INCLUDE}{}", files::with_slashes(&write_fresh_tree_file(shims)?.to_string_lossy()));
    let inherited = env::var(SKBUILD_DEFINE).unwrap_or_default();
    let theirs =
        inherited.split(';').filter(|define| !define.is_empty() && !define.ends_with(FRESH_TREE_FILE));
    Ok((SKBUILD_DEFINE, [ours.as_str()].into_iter().chain(theirs).collect::<Vec<_>>().join(";").into()))
}

fn write_initial_cache_file(shims: &Shims) -> io::Result<PathBuf> {
    let file = write_fresh_tree_file(shims)?.with_file_name(INITIAL_CACHE_FILE);
    shims::write(&file, include_str!("RamjobInitialCache.cmake"), false).map(|()| file)
}

fn write_fresh_tree_file(shims: &Shims) -> io::Result<PathBuf> {
    let file = shims.path().join(FRESH_TREE_FILE);
    shims::write(&shims.path().join("Ramjob.cmake"), shims::CMAKE_MODULE, false)?;
    shims::write(&file, include_str!("RamjobFreshTree.cmake"), false).map(|()| file)
}
