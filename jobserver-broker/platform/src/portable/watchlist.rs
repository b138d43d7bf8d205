//! Only Linux has a watchlist. Elsewhere the caller waits for each of its event sources.

use std::io;

use crate::events::EventSource;

/// This type has no values.
pub enum Watchlist {}

impl Watchlist {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _key: u64, _source: EventSource<'_>) -> io::Result<()> {
        match *self {}
    }

    pub fn source(&self) -> EventSource<'_> {
        match *self {}
    }

    pub fn ready(&self, _most: usize) -> Vec<u64> {
        match *self {}
    }
}
