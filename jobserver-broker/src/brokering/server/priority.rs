//! Decides which broker goes first, where several share one memory limit.
//!
//! Containers cannot see each other's processes, so each has a broker of its own. Each broker always lets one
//! task run, whatever that task needs, and two such tasks may not fit together. So only the broker that has a
//! lock on the limit's cgroup does that. The other brokers *yield*: they run only what fits. They stop
//! yielding when free memory has not changed for a minute.

use std::fs::{File, TryLockError};
use std::time::Duration;

use platform::memory::LimitId;

use crate::model::Bytes;
use crate::tuning::broker::{LONGEST_FOLLOWING, LONGEST_YIELD, YIELD_MOVEMENT};
use crate::tuning::stall::{FIRST_TURN, LONG_STALL};

#[derive(Default)]
pub struct Priority {
    lock: Option<(LimitId, File)>,
    has_lock: bool,
    /// When free memory last changed noticeably, and its size then.
    moved: (Duration, Bytes),
    /// Since when another broker has had the lock.
    taken_at: Option<Duration>,
}

impl Priority {
    /// Tries to take the lock of `limit`, which has `free` memory left. Returns `true` if this broker must
    /// yield. The broker also yields for a while if a task `awaits_memory` that another program has taken.
    pub fn must_yield(&mut self, now: Duration, limit: &LimitId, free: Bytes, awaits_memory: bool) -> bool {
        if self.lock.as_ref().is_none_or(|(locked, _)| locked != limit) {
            (self.lock, self.has_lock) = (limit.lock_file().map(|file| (limit.clone(), file)), false);
        }
        if let Some((_, file)) = self.lock.as_ref().filter(|_| !self.has_lock) {
            self.has_lock = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        }
        let is_taken = self.lock.is_some() && !self.has_lock;
        self.taken_at = is_taken.then(|| self.taken_at.unwrap_or(now));
        let (_, before) = self.moved;
        if !(is_taken || awaits_memory) || free.max(before) - free.min(before) > before.scaled(YIELD_MOVEMENT)
        {
            self.moved = (now, free);
        }
        let still = now - self.moved.0;
        (is_taken && still < LONGEST_YIELD) || (awaits_memory && still < LONG_STALL)
    }

    /// Whether another broker has the lock, and its tasks may be on their way to a peak.
    pub fn another_leads(&self, now: Duration) -> bool {
        self.taken_at
            .is_some_and(|at| now - at < LONGEST_FOLLOWING && now - self.moved.0.max(at) < FIRST_TURN)
    }

    pub fn release(&mut self) {
        (self.lock, self.has_lock, self.taken_at) = (None, false, None);
    }
}
