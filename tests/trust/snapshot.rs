//! The files of a tree, for comparing two builds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// Each file by its path in the tree, with its content and its time.
pub struct Snapshot(pub BTreeMap<String, (Vec<u8>, SystemTime)>);

impl Snapshot {
    pub fn of(tree: &Path) -> Self {
        let (mut files, mut dirs) = (BTreeMap::new(), vec![tree.to_owned()]);
        while let Some(dir) = dirs.pop() {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                let found = fs::symlink_metadata(&path).unwrap();
                if found.is_dir() {
                    dirs.push(path);
                } else {
                    let content = if found.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
                    files.insert(
                        path.strip_prefix(tree).unwrap().display().to_string(),
                        (content, found.modified().unwrap()),
                    );
                }
            }
        }
        Self(files)
    }

    /// The files that only one of the two has, or that have another content in each.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let content = |snapshot: &'a Self, name: &str| snapshot.0.get(name).map(|(content, _)| content);
        let mut names: Vec<_> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names.retain(|name| content(self, name) != content(other, name));
        names
    }

    /// The files that have been written since `earlier`.
    pub fn written_since(&self, earlier: &Self) -> Vec<&str> {
        let is_new = |(name, (_, time)): &(&String, &(_, SystemTime))| {
            earlier.0.get(*name).is_none_or(|(_, then)| then != time)
        };
        self.0.iter().filter(is_new).map(|(name, _)| name.as_str()).collect()
    }
}
