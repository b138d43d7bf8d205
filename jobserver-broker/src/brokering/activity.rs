//! Whether some processes are making progress, or only waiting.

use std::time::Duration;

use platform::process::{ProcessId, WorkDone};

use crate::tuning::stall::{ACTIVITY_PERIOD, BUSY_SHARE, LONGEST_ACTIVITY_PERIOD, RUNNABLE_READINGS};

/// Times are on the clock of [`platform::events::uptime`].
#[derive(Default)]
pub struct Activity {
    progressed_at: Duration,
    /// When the processes last used any processor time, or read or wrote anything.
    moved_at: Duration,
    read_at: Duration,
    last: Option<WorkDone>,
    runnable_readings: u32,
}

impl Activity {
    /// Records progress that the caller has seen for itself, such as a change in memory.
    pub fn progress(&mut self, now: Duration) {
        *self = Self { progressed_at: now, moved_at: now, read_at: now, ..Self::default() };
    }

    /// Reads the processes' counters, if a reading is due. Returns `true` if one was.
    pub fn read(&mut self, now: Duration, processes: impl Iterator<Item = ProcessId>) -> bool {
        let passed = now.saturating_sub(self.read_at);
        if passed < (self.still_time() / 2).clamp(ACTIVITY_PERIOD, LONGEST_ACTIVITY_PERIOD) {
            return false;
        }
        let counters: Vec<_> = processes.map(ProcessId::work_done).collect();
        // Processes whose counters cannot be read are taken to be working.
        if !counters.is_empty() && counters.iter().all(Option::is_none) {
            self.progress(now);
            return true;
        }
        let work = counters.into_iter().flatten().fold(WorkDone::default(), |sum, one| WorkDone {
            cpu_time: sum.cpu_time + one.cpu_time,
            bytes_read_or_written: sum.bytes_read_or_written + one.bytes_read_or_written,
            is_runnable: sum.is_runnable || one.is_runnable,
        });
        let before = self.last.replace(work).unwrap_or(work);
        self.runnable_readings = if work.is_runnable { self.runnable_readings + 1 } else { 0 };
        let is_busy = work.cpu_time.saturating_sub(before.cpu_time) >= passed.mul_f32(BUSY_SHARE);
        if is_busy || self.runnable_readings >= RUNNABLE_READINGS {
            self.progressed_at = now;
        }
        if work != before || work.is_runnable {
            self.moved_at = now;
        }
        self.read_at = now;
        true
    }

    /// How long the processes had made no progress, at the last reading.
    pub fn idle_time(&self) -> Duration {
        self.read_at.saturating_sub(self.progressed_at)
    }

    /// How long the processes had done nothing at all, not even polled, at the last reading.
    pub fn still_time(&self) -> Duration {
        self.read_at.saturating_sub(self.moved_at)
    }
}
