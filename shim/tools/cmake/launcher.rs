//! Configuring a tree without the hook. CMake calls its compilers by their paths, so a new tree gets ramjob
//! as its compiler launcher. RamjobFreshTree.cmake does the work.
//!
//! An existing tree is left alone, and its compiles are adopted. A CMake that the build calls by its path, as
//! `ExternalProject` does, takes the shims for the compilers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use platform::files;
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use crate::context::{Shims, shims};
use crate::project::CmakeCache;
use crate::tools::flags::has_any;

const FRESH_TREE_FILE: &str = "RamjobFreshTree.cmake";

/// scikit-build-core adds the definitions in this variable to the package's own. No other program reads it.
const SKBUILD_DEFINE: &str = "SKBUILD_CMAKE_DEFINE";
/// To scikit-build-core, the `:FILEPATH` makes this another name than the one that a package would write. So
/// both definitions reach CMake, where ramjob's file includes the package's.
const SKBUILD_INCLUDE: &str = "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=";

/// `command` is a CMake that configures a tree with `args`. If the tree is new, the command also makes ramjob
/// its launcher.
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
    let shims = (!HAS_HOOK && is_new && writes_a_tree).then(Shims::in_path).flatten();
    match shims.as_ref().map(write_fresh_tree_file) {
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

fn write_fresh_tree_file(shims: &Shims) -> io::Result<PathBuf> {
    let file = shims.path().join(FRESH_TREE_FILE);
    shims::write(&shims.path().join("Ramjob.cmake"), shims::CMAKE_MODULE, false)?;
    shims::write(&file, include_str!("RamjobFreshTree.cmake"), false).map(|()| file)
}
