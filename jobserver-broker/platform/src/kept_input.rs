//! What a command has read from a pipe, kept for a later run of it.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A command that has read more than this cannot be run again. The copy is in memory, so that it takes no room
/// that the command may need in TMPDIR.
const MOST_KEPT: usize = 32 << 20;
/// So much more is kept, for a run that was killed just before it was found to have read too much.
const SLACK: usize = 1 << 20;

/// Writing to it never fails. It holds `None` once too much has been written.
#[derive(Clone)]
pub struct KeptInput(Arc<Mutex<Option<Vec<u8>>>>);

impl KeptInput {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::new()))))
    }

    pub fn has_room(&self) -> bool {
        self.bytes().as_ref().is_some_and(|kept| kept.len() <= MOST_KEPT)
    }

    /// Fails if a run could no longer be given all of the input.
    pub fn check(&self) -> io::Result<()> {
        self.bytes()
            .as_ref()
            .map(drop)
            .ok_or_else(|| io::Error::other("standard input is too long to replay"))
    }

    /// Fills `buffer` with what is kept from `offset` on, and returns how much that is.
    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> usize {
        let kept = self.bytes();
        let rest = kept.as_ref().and_then(|kept| kept.get(offset..)).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    }

    fn bytes(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for KeptInput {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let mut kept = self.bytes();
        kept.take_if(|kept| kept.len() + more.len() > MOST_KEPT + SLACK);
        kept.iter_mut().for_each(|kept| kept.extend_from_slice(more));
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
