//! Asking a build for all of its compiles, so that they can be divided as a whole.
//!
//! The compiler shim asks, because pip's isolated environments and CMake run a ninja that no shim sees.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use platform::files;
use serde::Deserialize;

use crate::compilers::{CompilerCall, Role, Toolchain};
use crate::shell;
use crate::tools::ninja::NinjaArgs;

pub const DATABASE: &str = "compile_commands.json";
const EXTENSIONS: [&str; 8] = ["c", "cc", "cpp", "cxx", "c++", "C", "cu", "hip"];

pub struct ListedCompile {
    /// Its path within its project.
    pub source: String,
    pub project: PathBuf,
    pub output: PathBuf,
}

#[derive(Deserialize)]
struct DatabaseEntry {
    directory: PathBuf,
    file: PathBuf,
    output: Option<PathBuf>,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

pub fn is_shardable(source: &Path) -> bool {
    source.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

/// The compiles that ninja needs for the targets in `args`, whether or not they are up to date.
pub fn of_ninja(ninja: &Path, folder: &Path, args: &[OsString]) -> Result<Vec<ListedCompile>> {
    let line = NinjaArgs { dir: folder.to_owned(), ..NinjaArgs::read(args) };
    let targets = &line.targets;
    let ask = |tool: &str, targets: &[OsString]| {
        let output = line
            .query(ninja)
            .args(["-t", tool])
            .args(targets)
            .stderr(Stdio::piped())
            .output()
            .context("cannot run ninja")?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", said.lines().next().unwrap_or("ninja failed"));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let commands = ask("commands", targets)?;
    let needed: HashSet<_> = commands.lines().collect();
    let mut entries: Vec<DatabaseEntry> = serde_json::from_str(&ask("compdb", &[])?)?;
    entries.retain(|entry| entry.command.as_deref().is_some_and(|command| needed.contains(command)));
    // The folder as ninja prints it has lost any bytes that are not UTF-8.
    entries.iter_mut().for_each(|entry| entry.directory = folder.to_owned());
    Ok(compiles(entries))
}

/// Whether the ninja in `folder` may be one of several in its package. CMake's has the whole project, and one that
/// is given targets leaves sources out on purpose.
pub fn may_be_a_part(folder: &Path, args: &[OsString]) -> bool {
    NinjaArgs::read(args).targets.is_empty() && !folder.join("CMakeCache.txt").exists()
}

pub fn of_database(path: &Path) -> Result<Vec<ListedCompile>> {
    let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(path)?)?);
    read().map(compiles).with_context(|| path.display().to_string())
}

/// The database of the CMake build that runs a compile in `cwd`.
pub fn cmake_database(cwd: &Path) -> Option<PathBuf> {
    let build = cwd.ancestors().find(|folder| folder.join("CMakeCache.txt").exists())?;
    Some(build.join(DATABASE)).filter(|database| database.exists())
}

fn compiles(entries: Vec<DatabaseEntry>) -> Vec<ListedCompile> {
    let listed = |entry: DatabaseEntry| {
        let words = entry.arguments.or_else(|| shell::split(entry.command.as_deref()?))?;
        let folder = files::resolve(&entry.directory).unwrap_or(entry.directory);
        let spelt =
            match words.iter().position(|word| Toolchain::of(word).is_some_and(|it| it.is_for_windows)) {
                Some(at) => {
                    let args = words[at + 1..].iter().map(Into::into).collect();
                    Some(CompilerCall::new((&words[at]).into(), args, &folder))
                        .filter(|it| it.makes_objects())?
                        .output
                }
                None => {
                    words.iter().find(|word| Role::of(word) == Some(Role::Object))?;
                    words.windows(2).rfind(|pair| pair[0] == "-o").map(|pair| PathBuf::from(&pair[1]))
                }
            };
        let output = folder.join(spelt.or(entry.output)?).components().collect();
        let call = CompilerCall::new("cc".into(), vec![entry.file.into()], &folder);
        Some(ListedCompile { source: call.source_name(), project: call.project_root()?, output })
    };
    entries.into_iter().filter(|entry| is_shardable(&entry.file)).filter_map(listed).collect()
}
