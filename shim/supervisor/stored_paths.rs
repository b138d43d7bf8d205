//! Taking the shims' paths out of a build tree that has stored them.
//!
//! The cmake and meson shims keep the other shims out of sight. A CMake that is called by its path, or a
//! configure script, still finds them in PATH, and may write their paths into its tree. That serves the
//! build well. But the tree must outlast ramjob, so when the build ends those paths become the real ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use jobserver_broker::model::RawPath;
use platform::files;
use serde::{Deserialize, Serialize};

use crate::buildtool::{NinjaArgs, ninja_log};
use crate::context::shims::real_paths;
use crate::context::{Session, SharedList, search, settings, shims};

/// A tree is known by one of these at its top. The first is there before CMake has written its cache.
const TREE_MARKS: [&str; 3] = ["CMakeFiles/cmake.check_cache", "CMakeCache.txt", "config.log"];
/// The generated files that may name a tool: by their names, and by their suffixes.
const NAMES: [&str; 6] =
    ["CMakeCache.txt", "link.txt", "compile_commands.json", "Makefile", "config.status", "libtool"];
const SUFFIXES: [&str; 4] = ["cmake", "make", "ninja", "rsp"];

#[derive(Serialize, Deserialize)]
struct BuildTree {
    top: RawPath,
    /// The PATH in which the shims were found.
    path: RawPath,
}

const TREES: SharedList<BuildTree> = SharedList::new("stored-paths");

/// Called by every shim, with the name that it was called by. Only a full path can be a stored one.
pub fn note_call(name: &Path) {
    let Some(session) = name.parent().filter(|dir| shims::is_bin(dir)).and_then(|_| Session::supervised())
    else {
        return;
    };
    let here = settings::working_dir();
    // CMake tries its compilers in directories below CMakeFiles, some of which look like trees.
    let outside = here.ancestors().filter(|dir| dir.ends_with("CMakeFiles")).last().and_then(Path::parent);
    let marked = || here.ancestors().find(|dir| TREE_MARKS.iter().any(|mark| dir.join(mark).exists()));
    if let Some(top) = outside.or_else(marked) {
        session.tell_supervisor(
            TREES,
            &BuildTree { top: RawPath(top.to_owned()), path: RawPath(search::path().into()) },
        );
    }
}

/// Called before ninja reads a manifest, which a script may have written with the paths of shims. In a tree
/// that has been built before they go at once, since ninja would take every such command for a new one.
pub fn check_manifest(session: &Session, line: &NinjaArgs) {
    let Some(manifest) = line.manifest().filter(|_| !line.dir.join("CMakeCache.txt").exists()) else {
        return;
    };
    let Some(text) = fs::read(&manifest).ok().and_then(|text| real_paths::in_text(&text, &search::path()))
    else {
        return;
    };
    if line.dir.join(".ninja_log").exists() {
        let _ = rewrite(&manifest, &text);
    } else {
        let top = RawPath(settings::working_dir().join(&line.dir));
        session.tell_supervisor(TREES, &BuildTree { top, path: RawPath(search::path().into()) });
    }
}

/// Called when the build has ended.
pub fn replace(session: &Session) {
    let trees: BTreeMap<_, _> =
        session.take_notes(TREES).into_iter().map(|tree| (tree.top.0, tree.path.0)).collect();
    for (top, path) in trees {
        let ninja = search::first_without_shims("ninja", path.as_os_str())
            .filter(|_| top.join(".ninja_log").exists());
        let before = ninja.and_then(|ninja| {
            let output = NinjaArgs::in_dir(&top).query(&ninja).args(["-t", "compdb"]).output().ok()?;
            serde_json::from_slice::<Vec<ListedCommand>>(&output.stdout).ok()
        });
        let mut has_changed = false;
        for file in generated_files(&top) {
            let Some(text) =
                fs::read(&file).ok().and_then(|text| real_paths::in_text(&text, path.as_os_str()))
            else {
                continue;
            };
            log::debug!("{}: the paths of shims in it become the real tools'", file.display());
            has_changed |= rewrite(&file, &text).is_ok();
        }
        let commands = before.iter().flatten().filter(|_| has_changed).map(|entry| entry.command.as_bytes());
        let changed: Vec<_> =
            commands.filter_map(|ran| Some((ran, real_paths::in_text(ran, path.as_os_str())?))).collect();
        ninja_log::respell(&top, changed.iter().map(|(ran, meant)| (*ran, meant.as_slice())));
    }
}

#[derive(Deserialize)]
struct ListedCommand {
    command: String,
}

/// A file keeps its time, or the build tool would make the tree again.
fn rewrite(file: &Path, text: &[u8]) -> std::io::Result<()> {
    let before = fs::metadata(file)?;
    files::replace(file, |draft| {
        fs::write(draft, text)?;
        files::set_modified(draft, before.modified()?)?;
        fs::set_permissions(draft, before.permissions())
    })
}

fn generated_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
        let is_generated = NAMES.iter().any(|name| path.ends_with(name))
            || path.extension().is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix == *known));
        if kind.is_dir() {
            files.extend(generated_files(&path));
        } else if kind.is_file() && is_generated {
            files.push(path);
        }
    }
    files
}
