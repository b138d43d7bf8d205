//! The sources that a package has on disk. Where each extension has a ninja of its own, no list shows the whole
//! package, and the lists may come in any order. These are what every shard can see from the start.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use platform::files::with_slashes;

use super::filter::Selection;
use super::listing::{ListedCompile, is_shardable};
use crate::project::package;

/// A directory with more entries than this is no single package.
const MOST_ENTRIES: usize = 200_000;
/// What a build or an installer makes differs between machines, and is left out.
const MADE_FOLDERS: [&str; 3] = ["build", "dist", "node_modules"];
const MARKS_OF_MADE_FOLDERS: [&str; 4] = ["CMakeCache.txt", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

pub struct SourceTree {
    root: PathBuf,
    /// Paths from the root.
    pub files: Vec<String>,
}

impl SourceTree {
    /// The tree that holds the `listed` compiles of a build that began in `start`, as it was at `began`.
    pub fn around(
        listed: &[ListedCompile],
        start: &Path,
        began: SystemTime,
        selection: &Selection,
    ) -> Option<Self> {
        let first = listed.iter().min_by_key(|it| &it.source)?;
        let is_part_of_more =
            package::declared_in(&first.project).is_none() && first.project.starts_with(start);
        let root = if is_part_of_more { start } else { &first.project };
        let (mut files, mut folders, mut entries) = (Vec::new(), vec![root.to_owned()], 0..MOST_ENTRIES);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                entries.next()?;
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.extend((!is_made(&path)).then_some(path));
                } else if is_shardable(&path)
                    && path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at <= began)
                {
                    files.push(with_slashes(&path.strip_prefix(root).ok()?.to_string_lossy()).into_owned());
                }
            }
        }
        files.retain(|file| selection.has(file));
        Some(Self { root: root.to_owned(), files })
    }

    /// What a compile's source is called in `files`, if it is there.
    pub fn name_of(&self, compile: &ListedCompile) -> String {
        let path = compile.project.join(&compile.source);
        with_slashes(&path.strip_prefix(&self.root).unwrap_or(&path).to_string_lossy()).into_owned()
    }
}

fn is_made(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || MADE_FOLDERS.contains(&&*name)
        || MARKS_OF_MADE_FOLDERS.iter().any(|mark| folder.join(mark).exists())
}
