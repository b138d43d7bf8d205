//! The sources that a package has on disk.
//!
//! Where each Python extension has a ninja of its own, no list of compiles shows the whole package, and the lists
//! may come in any order. The files on disk are the same for every shard from the start, so the lists are divided
//! by those.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use platform::files::with_slashes;

use super::filter::Selection;
use super::listing::{ListedCompile, is_shardable};
use crate::project::{CMAKE_CACHE, package};

/// A directory tree with more entries than this is not a single package, and is not searched.
const MOST_ENTRIES: usize = 200_000;
/// Folders that a build or an installer has generated differ between machines, and are left out. They are known by
/// one of these names, by a leading dot, or by containing one of the marks below.
const GENERATED_FOLDERS: [&str; 3] = ["build", "dist", "node_modules"];
const MARKS_OF_GENERATED_FOLDERS: [&str; 4] = [CMAKE_CACHE, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

pub struct SourceTree {
    root: PathBuf,
    /// The sources that the globs select, as paths from `root`.
    pub files: Vec<String>,
}

impl SourceTree {
    /// The tree that contains the `listed` compiles of a build that was started in `start`. Files written since
    /// `began` are left out. `None` if the list is empty, or the tree is too large.
    pub fn around(
        listed: &[ListedCompile],
        start: &Path,
        began: SystemTime,
        selection: &Selection,
    ) -> Option<Self> {
        let first = listed.iter().min_by_key(|compile| &compile.source)?;
        let is_part_of_more =
            package::declared_in(&first.project).is_none() && first.project.starts_with(start);
        let root = if is_part_of_more { start } else { &first.project };
        let (mut files, mut folders, mut entries) = (Vec::new(), vec![root.to_owned()], 0..MOST_ENTRIES);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entries.next().is_none() {
                    log::debug!(
                        "{} has over {MOST_ENTRIES} entries, so each ninja is divided alone",
                        root.display()
                    );
                    return None;
                }
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.extend((!is_generated(&path)).then_some(path));
                } else if is_shardable(&path)
                    && path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|at| at <= began)
                {
                    files.push(
                        with_slashes(&path.strip_prefix(root).unwrap_or(&path).to_string_lossy())
                            .into_owned(),
                    );
                }
            }
        }
        files.retain(|file| selection.has(file));
        Some(Self { root: root.to_owned(), files })
    }

    /// The name that a compile's source has in `files`, if the source is in the tree.
    pub fn name_of(&self, compile: &ListedCompile) -> String {
        let path = compile.project.join(&compile.source);
        with_slashes(&path.strip_prefix(&self.root).unwrap_or(&path).to_string_lossy()).into_owned()
    }
}

fn is_generated(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || GENERATED_FOLDERS.contains(&&*name)
        || MARKS_OF_GENERATED_FOLDERS.iter().any(|mark| folder.join(mark).exists())
}
