//! The rule that keeps a build from waiting for ever.
//!
//! A job that counts as running may really be waiting for one that the scheduler holds back: through a
//! pipe, a file lock or a nested call. The scheduler does not try to find out which. When none of a
//! build's running jobs makes progress, it lets a held job go: past the limit on cores soon, and past
//! the limit on memory only after a long time, because a job may sleep and still need its memory.

use std::time::Duration;

use super::job::{Job, State};

/// How long all of a build's running jobs must be idle before one of them gives up its cores.
pub const SHORT_STALL: Duration = Duration::from_secs(2);
/// How long they must stand still, with no processor time or I/O, before their claim on memory is ignored too.
pub const LONG_STALL: Duration = Duration::from_secs(12);
/// Jobs that poll never stand still. They are given this many times as long.
const POLLING_FACTOR: u32 = 5;

/// For how long a running job has made no progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Idleness {
    pub time: Duration,
    /// For how much of that it has not even polled.
    pub still: Duration,
    /// It has a connection open, so a server such as distcc's may be doing its work.
    pub has_connection: bool,
}

/// What the rule has made of one attempt.
#[derive(Clone, Copy, Default)]
pub struct Stall {
    idleness: Idleness,
    /// It counts against no core. That lasts to the end of the attempt, or the two ends of a pipe would
    /// take turns, with a stall between any two turns.
    pub gave_up_cores: bool,
    /// It does not count as running, until it makes progress again.
    pub is_blocked: bool,
    was_blocked: bool,
}

impl Stall {
    pub fn observe(&mut self, idleness: Idleness) {
        self.is_blocked &= idleness.time >= self.idleness.time && idleness.still >= self.idleness.still;
        self.idleness = idleness;
    }
}

/// Applies the rule to each build. It is for when some job is paused or waiting.
pub fn relieve(started: &mut [&mut Job]) {
    let mut running: Vec<_> = started.iter_mut().filter(|job| job.state == State::Running).collect();
    if running.iter().all(|job| job.attempt.stall.idleness.time < SHORT_STALL) {
        return;
    }
    running.sort_by_key(|job| job.build);
    for jobs in running.chunk_by_mut(|a, b| a.build == b.build) {
        let is_long = jobs.iter().all(|job| has_stalled_long(job));
        let is_short = jobs
            .iter()
            .map(|job| job.attempt.stall.idleness)
            .all(|idleness| idleness.time >= SHORT_STALL && !idleness.has_connection);
        let mut stalls: Vec<_> = jobs.iter_mut().map(|job| &mut job.attempt.stall).collect();
        if is_long {
            stalls.iter_mut().for_each(|stall| (stall.is_blocked, stall.was_blocked) = (true, true));
        }
        // One at a time: the job that is let go for it ends the stall.
        if let Some(stall) = stalls.into_iter().find(|stall| (is_long || is_short) && !stall.gave_up_cores) {
            stall.gave_up_cores = true;
        }
    }
}

/// A blocked job may be killed for its memory. If it was only asleep, it gets longer the next time, so
/// that sleepers cannot kill each other for ever. One that woke when another was let go is known to wait.
fn has_stalled_long(job: &Job) -> bool {
    let Stall { idleness, was_blocked, .. } = job.attempt.stall;
    let long = if was_blocked && !idleness.has_connection {
        SHORT_STALL
    } else {
        LONG_STALL * (1 << job.kills.min(16))
    };
    idleness.still >= long || idleness.time >= long * POLLING_FACTOR
}
