//! Following the log of a build that is still running.

use std::path::Path;

use super::build::LoggedBuild;
use super::log::LogReader;

/// An open log, and the build as far as the log has been read. Each entry is read only once.
pub struct FollowedLog {
    reader: LogReader,
    pub build: LoggedBuild,
}

impl FollowedLog {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (reader, header) = LogReader::open(path)?;
        Ok(Self { reader, build: LoggedBuild::new(header) })
    }

    /// Applies the entries that have been written since the last call.
    pub fn catch_up(&mut self) -> anyhow::Result<()> {
        self.build.catch_up(&mut self.reader, |_, _| {})
    }
}
