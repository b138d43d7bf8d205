//! The fallback for a shim that can reach no broker: tasks run one at a time, each with a lock on one file.

use std::fs::{File, TryLockError};
use std::io;
use std::time::Instant;

use jobserver_broker::store::RuntimeDir;
use jobserver_broker::tuning::shim::LONGEST_TURNSTILE_WAIT;
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::files;

use crate::tools::child::StallWatch;

/// Dropping the turnstile releases its lock.
pub struct Turnstile {
    file: File,
    /// From this time on the task runs even without the lock.
    wait_until: Instant,
    stall: StallWatch,
}

impl Turnstile {
    /// A task that `is_timed` never waits, since its time limit would run on.
    pub fn open(runtime: &RuntimeDir, is_timed: bool) -> io::Result<Self> {
        let private = runtime.ensure().and_then(|()| File::create(runtime.path().join("turnstile")));
        // Without a runtime directory, ramjob's own binary is the one file that every shim can find.
        let file = private.or_else(|_| File::open(files::own_program()?))?;
        let wait_until = if is_timed { Instant::now() } else { Instant::now() + LONGEST_TURNSTILE_WAIT };
        Ok(Self { file, wait_until, stall: StallWatch::default() })
    }

    /// Takes the lock if it is free, and returns whether the task may start. On a file system without locks it may.
    pub fn try_pass(&self) -> bool {
        !matches!(files::try_lock(&self.file), Err(TryLockError::WouldBlock))
            || Instant::now() >= self.wait_until
    }

    /// Whether the running task has stopped making progress. It may be waiting for a task that waits for the lock.
    pub fn has_stalled(&mut self) -> bool {
        self.stall.length() >= SHORT_STALL
    }
}
