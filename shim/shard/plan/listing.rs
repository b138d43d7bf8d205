//! Listing all of a build's compiles, so that they can be divided as a whole.
//!
//! It is the compiler shim that asks for the list, and not a shim of ninja. pip's isolated environments and CMake run
//! a ninja that no shim may see.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use platform::files;

use crate::compilers::{CompilerCall, Role, Toolchain};
use crate::project::CmakeCache;
use crate::shell;
use crate::tools::ninja::NinjaArgs;
use crate::tools::ninja::compdb::{self, CompdbEntry};

pub const DATABASE: &str = "compile_commands.json";
/// The extensions of the sources that are sharded. A language is safe to add only if compiling one of its sources
/// makes one object and nothing else.
const EXTENSIONS: [&str; 8] = ["c", "cc", "cpp", "cxx", "c++", "C", "cu", "hip"];

pub struct ListedCompile {
    /// The source's path within `project`.
    pub source: String,
    /// The top directory of the source's project, with its links resolved.
    pub project: PathBuf,
    /// The object, as [`object_name`] spells it.
    pub output: PathBuf,
}

/// The one spelling by which a list knows an object, whose folders need not exist yet.
pub fn object_name(object: &Path) -> PathBuf {
    let below = |folder: &Path| Some(files::resolve(folder).ok()?.join(object.strip_prefix(folder).ok()?));
    object.ancestors().skip(1).find_map(below).as_deref().unwrap_or(object).components().collect()
}

/// One spelling for a directory. Windows leaves a working directory as it was typed: in any letter case, with short
/// names such as `RUNNER~1`, or through a junction. That differs between machines, and a division must not.
pub fn true_name(dir: &Path) -> PathBuf {
    files::resolve(dir).unwrap_or_else(|_| dir.to_owned())
}

pub fn is_shardable(source: &Path) -> bool {
    source.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

/// The compiles that `ninja`, working in `dir`, needs for the targets in `args`, whether or not they are up to date.
pub fn of_ninja(ninja: &Path, dir: &Path, args: &[OsString]) -> Result<Vec<ListedCompile>> {
    Ok(compiles(compdb::needed_entries(ninja, dir, args)?))
}

/// Whether the ninja build in `dir` may be one of several in its package, as where each Python extension has its own.
/// A CMake tree has the whole project, and a ninja that is given targets leaves sources out on purpose.
pub fn may_be_a_part(dir: &Path, args: &[OsString]) -> bool {
    NinjaArgs::read(args).targets.is_empty() && !CmakeCache::exists_in(dir)
}

/// The compiles in the compilation database at `path`.
pub fn of_database(path: &Path) -> Result<Vec<ListedCompile>> {
    let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(path)?)?);
    read().map(compiles).with_context(|| path.display().to_string())
}

/// The compilation database of the CMake tree that `cwd` is in, if there is one.
pub fn cmake_database(cwd: &Path) -> Option<PathBuf> {
    let tree = cwd.ancestors().find(|dir| CmakeCache::exists_in(dir))?;
    Some(tree.join(DATABASE)).filter(|database| database.exists())
}

fn compiles(entries: Vec<CompdbEntry>) -> Vec<ListedCompile> {
    entries.into_iter().filter(|entry| is_shardable(&entry.file)).filter_map(as_compile).collect()
}

/// `None` if the entry's command makes no object.
fn as_compile(entry: CompdbEntry) -> Option<ListedCompile> {
    let words = entry.arguments.or_else(|| shell::split(entry.command.as_deref()?))?;
    let dir = true_name(&entry.directory);
    let is_for_windows =
        |word: &String| Toolchain::of(word).is_some_and(|toolchain| toolchain.is_for_windows);
    let named_output = match words.iter().position(is_for_windows) {
        Some(at) => {
            let args = words[at + 1..].iter().map(Into::into).collect();
            let call = CompilerCall::new((&words[at]).into(), args, &dir);
            if !call.makes_objects() {
                return None;
            }
            call.output
        }
        None if words.iter().any(|word| Role::of(word) == Some(Role::Object)) => {
            words.windows(2).rfind(|pair| pair[0] == "-o").map(|pair| PathBuf::from(&pair[1]))
        }
        None => return None,
    };
    let output = object_name(&dir.join(named_output.or(entry.output)?));
    // A call with only the source gives the source the same name as the shim will.
    let call = CompilerCall::new("cc".into(), vec![entry.file.into()], &dir);
    Some(ListedCompile { source: call.source_name(), project: true_name(&call.project_root()?), output })
}
