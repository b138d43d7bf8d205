//! A copy of what a command has read from its standard input, so that a retry can be given the same bytes.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A command that has read more than this runs on, but cannot be retried. The copy is kept in memory, so that it
/// takes no space in TMPDIR that the command may need.
const MOST_KEPT: usize = 32 << 20;
/// This much is kept beyond [`MOST_KEPT`]. A run may be killed just after it has passed that limit, and before
/// ramjob has noticed. It must still be possible to retry that run.
const SLACK: usize = 1 << 20;

/// The bytes read so far, shared between threads. Writes never fail: past the limit, the bytes are replaced by
/// `None`.
#[derive(Clone)]
pub struct KeptInput(Arc<Mutex<Option<Vec<u8>>>>);

impl KeptInput {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::new()))))
    }

    /// Whether the input is still within [`MOST_KEPT`].
    pub fn has_room(&self) -> bool {
        self.bytes().as_ref().is_some_and(|kept| kept.len() <= MOST_KEPT)
    }

    /// Fails if the bytes have been dropped, so that a retry could not be given all of the input.
    pub fn check(&self) -> io::Result<()> {
        if self.bytes().is_none() {
            return Err(io::Error::other("standard input is too long to replay"));
        }
        Ok(())
    }

    /// Copies the kept bytes from `offset` on into `buffer`, and returns how many were copied.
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
        if let Some(kept) = kept.as_mut() {
            kept.extend_from_slice(more);
        }
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
