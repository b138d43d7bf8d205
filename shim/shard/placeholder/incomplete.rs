//! Telling whether an input of a link lacks something that only another shard builds.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

use jobserver_broker::model::digest;
use platform::files;

use super::file::{self, Placeholders};
use super::search::{self, Finding};
use crate::context::SharedMap;

/// How far another file system's clock may be behind.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

/// By path and by content: the objects of a build that selects its own sources. The empty key is there if any is.
const SELECTED: SharedMap<bool> = SharedMap::new("selected");

pub struct Incomplete<'a> {
    pub placeholders: Placeholders<'a>,
    pub shared: &'a Path,
    pub began: SystemTime,
}

impl Incomplete<'_> {
    /// Notes an object of a build that selects its own sources. What is linked from it lacks the others.
    pub fn note_selected(&self, object: &Path) -> anyhow::Result<()> {
        SELECTED.put(self.shared, "", &true)?;
        SELECTED.put(self.shared, object, &true)?;
        SELECTED.put(self.shared, digest::hex([fs::read(object)?]), &true)
    }

    pub fn is(&self, path: &Path) -> bool {
        let is_marked = |path: &Path| search::in_file(path, self.placeholders.mark()) == Finding::Marked;
        let Ok(file) = files::resolve(path) else { return is_marked(path) };
        if !fs::metadata(&file).is_ok_and(|facts| facts.is_file() && self.is_recent(&facts)) {
            return false;
        }
        is_marked(&file) || SELECTED.has(self.shared, path) || self.is_by_its_parts(&file)
    }

    /// Whether a file is a placeholder as the shard wrote it. Its date rules nearly all others out unread.
    pub fn is_placeholder(&self, path: &Path, facts: &Metadata) -> bool {
        facts.modified().ok() == Some(file::date()) && self.is(path)
    }

    /// For archives that hold no mark: a thin one has only its members' names, and a selected object is unmarked.
    pub fn is_by_its_parts(&self, path: &Path) -> bool {
        let (head, selects) = (search::head_of_file(path), SELECTED.has(self.shared, ""));
        let is_incomplete = |content: &Vec<u8>| {
            self.placeholders.id_in(content).is_some() || SELECTED.has(self.shared, digest::hex([content]))
        };
        (head.starts_with(file::THIN_ARCHIVE_START) || selects && file::is_archive(&head))
            && file::members(path, &fs::read(path).unwrap_or_default())
                .is_ok_and(|members| members.iter().any(is_incomplete))
    }

    /// Copying can keep a file's date, but not the time of its last change of status. Some file systems keep no
    /// such time, so a placeholder's own date counts too.
    pub fn is_recent(&self, facts: &Metadata) -> bool {
        files::changed_at(facts) + CLOCK_SLACK >= self.began || facts.modified().ok() == Some(file::date())
    }
}
