//! What the supervisor and the shims of one shard all know about it.

use std::time::SystemTime;

use jobserver_broker::model::RawPath;
use platform::process::Process;
use serde::{Deserialize, Serialize};

use crate::shard::placeholder::{Incomplete, Journal, Placeholders};
use crate::shard::shared::SharedDir;
use crate::shard::store::{Ccache, ManifestHeader, ObjectStore, delivery};

/// One `ramjob run --shard M/N`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShardRun {
    pub header: ManifestHeader,
    /// When the shard began, by the clock that dates files.
    pub began: SystemTime,
    pub supervisor: Process,
    pub ccache: Ccache,
    /// This shard's folder in the shard directory.
    pub folder: RawPath,
    /// Whether the supervisor sees which files the build reads and writes.
    pub is_watched: bool,
}

impl ShardRun {
    pub fn placeholders<'a>(&self, shared: &'a SharedDir) -> Placeholders<'a> {
        Placeholders::new(shared, &self.header.run, (!self.is_watched).then(|| self.journal()))
    }

    pub fn journal(&self) -> Journal {
        Journal::of(&self.folder)
    }

    pub fn incomplete<'a>(&self, shared: &'a SharedDir) -> Incomplete<'a> {
        Incomplete { placeholders: self.placeholders(shared), shared, began: self.began }
    }

    pub fn store<'a>(&'a self, shared: &'a SharedDir) -> ObjectStore<'a> {
        ObjectStore { ccache: &self.ccache, folder: self.folder.join(delivery::OBJECTS), scratch: shared }
    }
}
