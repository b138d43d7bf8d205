//! Works out which package a command builds, so that its `[package.NAME]` table can be chosen.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::working_dir;
use crate::project::package::{declared_in, normalise, without_version};

/// The project directory that `command` names, as in `pip wheel ./flash-attn`, or else the working directory.
pub fn project_dir(command: &[OsString]) -> PathBuf {
    command.iter().skip(1).find_map(named_project).unwrap_or_else(working_dir)
}

/// The resolved path of `argument`, if the argument names a project's directory.
pub fn named_project(argument: &OsString) -> Option<PathBuf> {
    let dir = Path::new(argument);
    if !["pyproject.toml", "setup.py", "ramjob.toml"].iter().any(|file| dir.join(file).is_file()) {
        return None;
    }
    platform::files::resolve(dir)
        .inspect_err(|error| log::debug!("settings: passing over the project {}: {error}", dir.display()))
        .ok()
}

/// Reads an argument or a directory as a package's name: `flash_attn==2.8.3` gives `flash-attn`.
pub fn name_in(argument: impl AsRef<Path>) -> Option<String> {
    argument.as_ref().file_name()?.to_str().map(|name| normalise(&without_version(name)))
}

/// The names that the package may have, the likeliest first: the command's arguments, and then the metadata and the
/// name of `project` and of each directory above it.
pub fn candidate_names(project: &Path, command: &[OsString]) -> Vec<String> {
    let from_dirs = project.ancestors().flat_map(|dir| [declared_in(dir), name_in(dir)]);
    command.iter().skip(1).map(name_in).chain(from_dirs).flatten().collect()
}
