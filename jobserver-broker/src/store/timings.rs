//! Timings: how long each command of a build tree took, and what it waited for.
//!
//! History has only tasks, and is looked up one source at a time. A chain needs all of a tree's commands at once,
//! generators and archivers included. ninja's own log will not do, since its times include the waits for a grant.
//!
//! # Format, version 1
//!
//! Each tree has a file in `timings` in the state directory, named for a digest of the tree's path. The file is
//! one JSON object, as in `{"version":1,"commands":{"7":{"ms":1500,"needs":[9]},"9":{"ms":20}}}`. A command is
//! named by its [`CommandKey`](crate::model::CommandKey), which is a digest too. A file of a newer version is
//! neither read nor replaced.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{fs, io};

use platform::files;
use serde::{Deserialize, Serialize};

use super::contents;
use super::state::StateDir;
use crate::model::{Timings, digest};

const VERSION: u32 = 1;
/// Packagers build in a new directory each time, so only the files of this many trees are kept.
const MOST_TREES: usize = 256;

#[derive(Serialize, Deserialize)]
struct StoredTimings<C> {
    version: u32,
    #[serde(default)]
    commands: C,
}

#[derive(Clone, PartialEq, Eq)]
pub struct TimingsFile {
    state: StateDir,
    path: PathBuf,
}

impl TimingsFile {
    /// `tool` tells apart the build tools that work in one `tree`.
    pub fn new(state: &StateDir, tool: &str, tree: &Path) -> Self {
        let name = format!("{}.json", digest::hex([tool.as_bytes(), tree.as_os_str().as_encoded_bytes()]));
        Self { state: state.clone(), path: state.path().join("timings").join(name) }
    }

    /// Empty if the file is missing, damaged or of a newer version.
    pub fn read(&self) -> Timings {
        self.parse()
            .filter(|stored| stored.version == VERSION)
            .map(|stored| stored.commands)
            .unwrap_or_default()
    }

    pub fn write(&self, commands: &Timings) -> io::Result<()> {
        match self.parse::<serde::de::IgnoredAny>() {
            Some(stored) if stored.version > VERSION => return Ok(()),
            Some(_) => {}
            None => self.make_room()?,
        }
        let text = serde_json::to_vec(&StoredTimings { version: VERSION, commands })?;
        files::replace(&self.path, |draft| fs::write(draft, text))
    }

    fn parse<C: Default + serde::de::DeserializeOwned>(&self) -> Option<StoredTimings<C>> {
        serde_json::from_slice(&fs::read(&self.path).ok()?).ok()
    }

    /// Removes the timings of the trees that were built longest ago.
    fn make_room(&self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), files::make_private)?;
        let mut stored = contents::timings_files(&self.state);
        stored.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|file| file.modified()).ok()));
        // Another broker may have removed the same file.
        stored.iter().skip(MOST_TREES - 1).for_each(|oldest| _ = fs::remove_file(oldest));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CommandKey, Millis, Timing};

    fn file_with(state: &Path, text: &str) -> TimingsFile {
        let file = TimingsFile::new(&StateDir::at(state).unwrap(), "make", "/tree".as_ref());
        fs::create_dir_all(state.join("timings")).unwrap();
        fs::write(&file.path, text).unwrap();
        file
    }

    #[test]
    fn version_1_is_read_damage_is_replaced_and_a_newer_version_is_left_intact() {
        let state = tempfile::tempdir().unwrap();
        let text = r#"{"version":1,"commands":{"7":{"ms":1500,"needs":[9]},"9":{"ms":20}}}"#;
        let timings = file_with(state.path(), text).read();
        assert_eq!(timings[&CommandKey(7)], Timing { length: Millis(1500), needs: vec![CommandKey(9)] });

        let newer = r#"{"version":2,"shape":[]}"#;
        for (before, after) in [(&text[..30], text), (newer, newer)] {
            let file = file_with(state.path(), before);
            assert!(file.read().is_empty());
            file.write(&timings).unwrap();
            assert_eq!(fs::read_to_string(&file.path).unwrap(), after);
        }
    }

    #[test]
    fn only_so_many_trees_are_kept_beside_the_users_files() {
        let dir = tempfile::tempdir().unwrap();
        let file = |tree: usize| {
            TimingsFile::new(&StateDir::at(dir.path()).unwrap(), "make", tree.to_string().as_ref())
        };
        let folder = dir.path().join("timings");
        fs::create_dir(&folder).unwrap();
        let users = ["race.csv", "0123456789abcdef.json"].map(|name| folder.join(name));
        users.iter().for_each(|path| fs::write(path, "{}").unwrap());
        (0..MOST_TREES + 3).for_each(|tree| file(tree).write(&Timings::new()).unwrap());
        assert!(users.iter().all(|path| path.exists()));
        assert_eq!(fs::read_dir(folder).unwrap().count(), MOST_TREES + users.len());
    }
}
