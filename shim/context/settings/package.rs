//! Which package a build makes, for the sake of per-package settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{toml_files, working_dir};

/// The project that the command names, as in `pip wheel ./flash-attn`, or else the working directory.
pub fn project_dir(command: &[OsString]) -> PathBuf {
    let is_project = |dir: &&Path| {
        ["pyproject.toml", "setup.py", "ramjob.toml"].iter().any(|file| dir.join(file).is_file())
    };
    let named = command.iter().skip(1).map(Path::new).find(is_project);
    named.and_then(|dir| dir.canonicalize().ok()).unwrap_or_else(working_dir)
}

/// Names that the package may go by, likeliest first.
pub fn guesses(project: &Path, command: &[OsString]) -> Vec<String> {
    let words = command.iter().skip(1).map(Path::new);
    let mut names: Vec<_> =
        words.filter_map(|word| word.file_name()?.to_str().map(without_version)).collect();
    for dir in project.ancestors() {
        let read = |name| toml_files::read(&dir.join(name)).ok().flatten();
        let declared = || {
            let table: toml::Table = read("pyproject.toml")?.parse().ok()?;
            Some(table.get("project")?.get("name")?.as_str()?.to_owned())
        };
        let packed =
            || read("PKG-INFO")?.lines().find_map(|line| Some(line.strip_prefix("Name:")?.trim().to_owned()));
        names.extend(declared().or_else(packed));
        names.extend(dir.file_name().and_then(|name| name.to_str()).map(without_version));
    }
    names
}

/// `flash_attn-2.8.3.tar.gz` and `flash-attn==2.8.3` lose all but the name.
fn without_version(word: &str) -> String {
    let name = word.split(['=', '<', '>', '~', '!', '[', '@', ' ']).next().unwrap_or_default();
    let version = name
        .match_indices('-')
        .find(|(at, _)| name[at + 1..].starts_with(|first: char| first.is_ascii_digit()));
    name[..version.map_or(name.len(), |(at, _)| at)].to_owned()
}

/// Python's rule, by which `Flash_Attn` is `flash-attn`.
pub fn normalise(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}
