//! Which broker goes first, where several share one memory limit.
//!
//! Containers cannot see each other's processes, so each has a broker of its own. Each broker always
//! lets one job run, whatever it needs, and two such jobs may not fit together. So only the broker that
//! holds a lock on the limit's cgroup does that. The others yield: they run only what fits.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::quantity::Bytes;
use crate::scheduler::LONG_STALL;

/// A broker stops yielding to the lock's holder when free memory has stood still for this long, as it
/// does if that container is frozen.
const HOLDER_PATIENCE: Duration = Duration::from_secs(60);
/// Free memory has moved when it has changed by this share.
const MOVEMENT: f64 = 0.03;

#[derive(Default)]
pub struct Priority {
    cgroup: Option<(PathBuf, File)>,
    is_held: bool,
    /// When free memory last moved, and to what.
    moved: (Duration, Bytes),
}

impl Priority {
    /// Tries to take the lock on `cgroup`, which has `free` memory left, and says whether this broker
    /// must yield. It also yields for a while if a job `awaits_memory` that another program took.
    pub fn must_yield(
        &mut self,
        now: Duration,
        cgroup: Option<&Path>,
        free: Bytes,
        awaits_memory: bool,
    ) -> bool {
        if self.cgroup.as_ref().map(|(dir, _)| dir.as_path()) != cgroup {
            self.release();
            self.cgroup = cgroup.and_then(|dir| Some((dir.to_owned(), File::open(dir).ok()?)));
        }
        if let Some((_, file)) = self.cgroup.as_ref().filter(|_| !self.is_held) {
            self.is_held = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        }
        let is_taken = self.cgroup.is_some() && !self.is_held;
        let (_, before) = self.moved;
        if !(is_taken || awaits_memory) || free.max(before) - free.min(before) > before.scaled(MOVEMENT) {
            self.moved = (now, free);
        }
        let still = now - self.moved.0;
        (is_taken && still < HOLDER_PATIENCE) || (awaits_memory && still < LONG_STALL)
    }

    pub fn release(&mut self) {
        (self.cgroup, self.is_held) = (None, false);
    }
}
