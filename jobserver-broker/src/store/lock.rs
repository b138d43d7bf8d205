//! File locks that cannot hang a build.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Locks `file` until it is closed, or gives up: the holder may have been stopped with Ctrl-Z.
/// On a file system without locks it goes ahead.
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
