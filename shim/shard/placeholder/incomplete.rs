//! Telling whether a file is *incomplete*: whether it lacks code that only another shard compiles.
//!
//! A placeholder is incomplete, and so is a file that contains one. Under `shard_filter = source` the shard's own
//! objects count too, since the build links them without the other shards' objects.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jobserver_broker::model::digest;
use platform::files;

use super::file::Placeholders;
use super::search::{self, Finding};
use super::{archive, mark};
use crate::shard::shared::{ShardFact, SharedDir};

/// How far the clock of another file system may be behind.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

pub struct Incomplete<'a> {
    pub placeholders: Placeholders<'a>,
    pub shared: &'a SharedDir,
    /// When the shard began.
    pub began: SystemTime,
}

impl Incomplete<'_> {
    /// Notes one of the shard's own objects under `shard_filter = source`. The object has no mark, so it is known by
    /// its path, and within a static library by its digest.
    pub fn note_selected(&self, object: &Path) -> Result<()> {
        self.shared.put(ShardFact::AnySelectedObject, &())?;
        self.shared.put(ShardFact::SelectedObject(object.as_ref()), &())?;
        self.shared.put(ShardFact::SelectedObject(digest::hex([fs::read(object)?]).as_ref()), &())
    }

    /// Whether the file at `path` is incomplete.
    pub fn is(&self, path: &Path) -> bool {
        let is_marked = |path: &Path| search::in_file(path, self.placeholders.mark()) == Finding::Marked;
        // A path that cannot be resolved may be a placeholder that is a dangling link.
        let Ok(file) = files::resolve(path) else { return is_marked(path) };
        if !fs::metadata(&file).is_ok_and(|metadata| metadata.is_file() && self.is_recent(&metadata)) {
            return false;
        }
        is_marked(&file)
            || self.shared.has(ShardFact::SelectedObject(path.as_ref()))
            || self.has_incomplete_member(&file)
    }

    /// Whether a file is a placeholder as the shard wrote it. The date rules out nearly all other files unread.
    pub fn is_placeholder(&self, path: &Path, metadata: &Metadata) -> bool {
        mark::has_date(metadata) && self.is(path)
    }

    /// Whether `path` is a static library that is incomplete without containing a mark. A thin archive has only its
    /// members' paths, and the objects of [`Self::note_selected`] have no mark.
    pub fn has_incomplete_member(&self, path: &Path) -> bool {
        let head = search::head_of_file(path);
        let may_lack_a_mark = archive::is_thin(&head)
            || archive::is_archive(&head) && self.shared.has(ShardFact::AnySelectedObject);
        let is_incomplete = |content: &Vec<u8>| {
            self.placeholders.id_in(content).is_some()
                || self.shared.has(ShardFact::SelectedObject(digest::hex([content]).as_ref()))
        };
        may_lack_a_mark
            && archive::members(path, &fs::read(path).unwrap_or_default())
                .is_ok_and(|members| members.iter().any(is_incomplete))
    }

    /// Whether a file may have been written during the shard. A copy can keep a file's date, but not the time of its
    /// last change of status (ctime). Some file systems have no such time, so a placeholder's date counts too.
    pub fn is_recent(&self, metadata: &Metadata) -> bool {
        files::changed_at(metadata) + CLOCK_SLACK >= self.began || mark::has_date(metadata)
    }
}
