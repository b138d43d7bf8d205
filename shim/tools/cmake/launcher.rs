//! CMake without the hook. It calls its compilers by their paths, so a new tree gets ramjob as its
//! launcher.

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

/// scikit-build-core adds these definitions to the package's own, and no other program reads them.
const SKBUILD_DEFINE: &str = "SKBUILD_CMAKE_DEFINE";
/// With its type, this is another name to scikit-build-core than a package would write. So both reach
/// CMake, where ramjob's file includes the package's.
const SKBUILD_INCLUDE: &str = "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=";

/// Has `command`, a CMake that configures with these `args`, make ramjob the launcher of a new tree.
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
    if let Some(Ok(file)) = shims.as_ref().map(write_fresh_tree_file) {
        log::debug!("cmake: the tree is new, so its compiles get ramjob as their launcher");
        command.arg("-C").arg(file);
    }
    command
}

/// scikit-build-core calls the CMake of the cmake wheel by its path, past the cmake shim.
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
