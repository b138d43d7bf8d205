//! A build's list of commands: its `compile_commands.json` or its ninja manifest.
//!
//! A manifest is read by ramjob itself. ninja may not be installed, and even its `-t` tools can write to its logs.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::Bytes;
use platform::files;

use crate::tools::ninja::compdb::CompdbEntry;
use crate::tools::ninja::manifest::NinjaManifest;
use crate::tools::ninja::statement::{BuildStatement, Statements};
use crate::{project, shell};

pub const COMPILE_COMMANDS: &str = "compile_commands.json";
pub const MANIFEST: &str = "build.ninja";
const LARGEST: Bytes = Bytes::mib(512);
/// How far below a directory such as `build` a list is looked for. scikit-build's is in `_skbuild/PLATFORM/cmake-build`.
const DEEPEST: u32 = 3;

pub struct ListedCommand {
    pub entry: CompdbEntry,
    /// The name and the text of a response file that exists only while ninja runs the command.
    pub response_file: Option<(String, String)>,
}

impl ListedCommand {
    pub fn source(&self) -> PathBuf {
        self.entry.directory.join(&self.entry.file)
    }

    /// An entry need not name its output, which is then read from its `-o`.
    pub fn output(&self) -> Option<PathBuf> {
        let entry = &self.entry;
        let after_the_flag = || {
            let words = entry.arguments.clone().or_else(|| shell::split(entry.command.as_ref()?))?;
            words.into_iter().skip_while(|word| word != "-o").nth(1).map(PathBuf::from)
        };
        Some(entry.directory.join(entry.output.clone().or_else(after_the_flag)?))
    }
}

/// The lists in `dir` and in the build directories below it. Those in `dir` itself come first, and then the newest.
pub fn lists_in(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![dir.to_owned()];
    add_subdirs(dir, 1, is_named_like_a_build(dir), &mut dirs);
    let in_dir = |dir: &PathBuf| {
        let is_trusted = |list: &PathBuf| {
            list.metadata().is_ok_and(|file| file.is_file() && !files::is_planted(list, &file))
        };
        [COMPILE_COMMANDS, MANIFEST]
            .map(|name| dir.join(name))
            .into_iter()
            .filter(is_trusted)
            .collect::<Vec<_>>()
    };
    let mut groups: Vec<_> = dirs.iter().map(in_dir).collect();
    let changed_at = |list: &PathBuf| list.metadata().and_then(|file| file.modified()).ok();
    groups[1..].sort_by_cached_key(|lists| Reverse(lists.iter().filter_map(changed_at).max()));
    groups.concat()
}

/// Adds the directories in `dir`, and goes deeper only within a build directory.
fn add_subdirs(dir: &Path, depth: u32, is_in_a_build: bool, found: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_trusted = |below: &PathBuf| {
        below.metadata().is_ok_and(|file| file.is_dir() && !files::is_planted(below, &file))
    };
    for below in entries.filter(is_trusted) {
        let is_in_a_build = is_in_a_build || is_named_like_a_build(&below);
        if is_in_a_build && depth < DEEPEST && !below.ends_with("CMakeFiles") {
            add_subdirs(&below, depth + 1, true, found);
        }
        found.push(below);
    }
}

fn is_named_like_a_build(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains("build") || name == "out"
}

pub fn read(list: &Path) -> Result<Vec<ListedCommand>> {
    let dir = list.parent().unwrap_or(list);
    let is_manifest = list.extension().is_some_and(|suffix| suffix == "ninja");
    let commands = if is_manifest { read_manifest(dir, list) } else { read_json(dir, list) };
    commands.with_context(|| format!("cannot read {}", list.display()))
}

fn read_manifest(dir: &Path, list: &Path) -> Result<Vec<ListedCommand>> {
    let manifest = NinjaManifest::read_within(dir, list, LARGEST.0)?;
    let listed = |build: &BuildStatement<'_>| {
        let entry = CompdbEntry {
            directory: dir.to_owned(),
            file: build.inputs.first()?.into(),
            output: build.outputs.first().map(PathBuf::from),
            command: Some(build.command()),
            arguments: None,
        };
        Some(ListedCommand { entry, response_file: build.response_file() })
    };
    Ok(Statements::of(&manifest).builds.iter().filter(|build| !build.is_phony()).filter_map(listed).collect())
}

/// The entries are read one by one, so that a file that is cut short still gives those that are whole.
fn read_json(dir: &Path, list: &Path) -> Result<Vec<ListedCommand>> {
    ensure!(list.metadata()?.len() <= LARGEST.0, "it is past the limit of {LARGEST}");
    let bytes = project::read_start(list, LARGEST.0).context("it is no readable file")?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let mut rest = text.trim_start().strip_prefix('[').context("it is no JSON array of commands")?;
    let mut commands = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<CompdbEntry>();
        match stream.next().filter(|_| !rest.starts_with(']')) {
            Some(Ok(entry)) => {
                let entry = CompdbEntry { directory: dir.join(&entry.directory), ..entry };
                commands.push(ListedCommand { entry, response_file: None });
            }
            Some(Err(error)) if !error.is_eof() => bail!("entry {} is damaged: {error}", commands.len() + 1),
            Some(Err(_)) | None => return Ok(commands),
        }
        rest = &rest[stream.byte_offset()..];
    }
}
