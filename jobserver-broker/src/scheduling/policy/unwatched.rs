//! Admits the tasks whose work happens in a server, such as sccache's. They cannot be paused, so each counts
//! at its peak throughout. Tasks with no history start one at a time, and more widely as they finish.

use super::accounts::Accounts;
use crate::model::{Route, Threads};
use crate::scheduling::task::Task;
use crate::tuning::admission::{MEASURED_SHARE, UNWATCHED_MARGIN, UNWATCHED_SHARE};

/// What has been measured of the server's finished tasks.
#[derive(Clone, Copy, Default)]
pub struct ServedTasks {
    finished: u32,
    largest_peak: f32,
}

impl ServedTasks {
    /// Counts a task that has ended. A task that the server answered from its cache was never sampled, and
    /// does not count.
    pub fn note(&mut self, task: &Task) {
        if task.is_in_sight {
            (self.finished, self.largest_peak) = (self.finished + 1, self.largest_peak.max(task.reached));
        }
    }
}

/// The server's tasks that are running now.
#[derive(Default)]
pub struct UnwatchedLoad {
    seen: ServedTasks,
    /// The sum of the peaks of the tasks that have history.
    known_peaks: f32,
    /// How many of the tasks have no history.
    unknown: u32,
    used: f32,
}

impl UnwatchedLoad {
    pub fn new(seen: ServedTasks) -> Self {
        Self { seen, ..Self::default() }
    }

    pub fn count(&mut self, task: &Task) {
        if task.route == Route::Unwatched {
            let peak = known_peak(task);
            self.known_peaks += peak.unwrap_or(0.0);
            self.unknown += u32::from(peak.is_none());
            self.seen.largest_peak = self.seen.largest_peak.max(task.reached);
            self.used += task.used();
        }
    }

    /// Whether the task may start. A task with no history counts as somewhat more than the largest so far.
    /// One more such task may run for each that has finished, so that a few small files or cache hits do not
    /// let a crowd of large ones in.
    pub fn allows(&self, task: &Task, accounts: &Accounts) -> bool {
        if task.route != Route::Unwatched || (self.unknown == 0 && self.known_peaks == 0.0) {
            return true;
        }
        let (peak, ServedTasks { finished, largest_peak }) = (known_peak(task), self.seen);
        let unknown = (self.unknown + u32::from(peak.is_none())) as f32;
        accounts.of(task.group).all(|account| {
            let share = if finished > 0 { MEASURED_SHARE } else { UNWATCHED_SHARE };
            let room = share * (account.memory - account.used + self.used);
            let guess = (UNWATCHED_MARGIN * largest_peak).max(room / (finished + 1) as f32);
            self.known_peaks + peak.unwrap_or(0.0) + unknown * guess <= room
        })
    }
}

fn known_peak(task: &Task) -> Option<f32> {
    let threads = match task.threads {
        Threads::Exactly(count) => count,
        Threads::UpTo(_) => 1,
    };
    task.history.as_ref().map(|guide| guide.shape.peak_on(threads, &task.unit.archs).max(task.reached))
}
