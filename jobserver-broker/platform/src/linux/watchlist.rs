//! Waiting for thousands of event sources, at a cost that does not grow with their number.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::sys;
use crate::unix::events::EventSource;

/// A set of event sources that the kernel keeps between waits. A source leaves the set when its file is closed.
pub struct Watchlist(OwnedFd);

impl Watchlist {
    pub fn new() -> io::Result<Self> {
        sys::epoll_create().map(Self)
    }

    /// Adds a source that is ready when there is something to read. [`Self::ready`] names it by `key`.
    pub fn add(&self, key: u64, source: EventSource<'_>) -> io::Result<()> {
        sys::epoll_add(&self.0, source.0.as_fd(), key)
    }

    /// A source that is ready while any member is.
    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.0.as_fd())
    }

    /// The keys of the members that are ready just now. Pass the number of members as `most`.
    pub fn ready(&self, most: usize) -> Vec<u64> {
        sys::epoll_ready(&self.0, most)
    }
}
