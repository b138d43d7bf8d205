//! File locks that cannot hang a build.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Locks `file` until it is closed. Fails after `patience`, since the process that has the lock may be
/// suspended. On a file system without locks it succeeds without a lock.
pub fn within(file: &File, patience: Duration) -> io::Result<()> {
    let began = Instant::now();
    while let Err(TryLockError::WouldBlock) = platform::files::try_lock(file) {
        if began.elapsed() > patience {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "another process has the lock"));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
