//! Which per-package table a command's words and directories point to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::working_dir;
use crate::project::package::{declared_in, normalise, without_version};

/// The project that the command names, as in `pip wheel ./flash-attn`, or else the working directory.
pub fn project_dir(command: &[OsString]) -> PathBuf {
    command.iter().skip(1).find_map(named_project).unwrap_or_else(working_dir)
}

/// The project that a word of a command is the directory of.
pub fn named_project(word: &OsString) -> Option<PathBuf> {
    let dir = Path::new(word);
    let is_project =
        ["pyproject.toml", "setup.py", "ramjob.toml"].iter().any(|file| dir.join(file).is_file());
    is_project.then(|| platform::files::resolve(dir).ok())?
}

/// The package that a word of a command, or a directory's name, may stand for.
pub fn name_in(word: impl AsRef<Path>) -> Option<String> {
    word.as_ref().file_name()?.to_str().map(|name| normalise(&without_version(name)))
}

/// Names that the package may go by, likeliest first.
pub fn guesses(project: &Path, command: &[OsString]) -> Vec<String> {
    let around = project.ancestors().flat_map(|dir| [declared_in(dir), name_in(dir)]);
    command.iter().skip(1).map(name_in).chain(around).flatten().collect()
}
