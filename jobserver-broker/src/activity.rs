//! Whether a group of processes is making progress, or only waiting.

use std::fs;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

use crate::gauge::field;

/// How often processor time is read.
const PERIOD: Duration = Duration::from_millis(400);
/// A loop that polls for a lock uses some processor time, so progress takes this share of a core.
const BUSY_SHARE: f32 = 0.5;
/// On an overloaded machine, or a slow disk, a working process may get less. It counts as working if
/// this many readings in a row find it ready to run or waiting for the disk.
const READY_READINGS: u32 = 3;

/// Times are on the clock of [`crate::protocol::uptime`].
#[derive(Default)]
pub struct Activity {
    progressed_at: Duration,
    /// When they last used any processor time, or read or wrote anything.
    stirred_at: Duration,
    read_at: Duration,
    last: Option<Usage>,
    ready_readings: u32,
}

impl Activity {
    /// Records progress that the caller has seen for itself, such as a change in memory.
    pub fn progress(&mut self, now: Duration) {
        *self = Self { progressed_at: now, stirred_at: now, read_at: now, ..Self::default() };
    }

    /// Looks at the processes, if it is time to. Returns whether it did.
    pub fn read(&mut self, now: Duration, pids: impl Iterator<Item = i32>) -> bool {
        let passed = now.saturating_sub(self.read_at);
        if passed < PERIOD {
            return false;
        }
        let usage = pids.filter_map(Usage::of).fold(Usage::default(), |sum, one| Usage {
            ticks: sum.ticks + one.ticks,
            bytes: sum.bytes + one.bytes,
            is_ready: sum.is_ready || one.is_ready,
        });
        let before = self.last.replace(usage).unwrap_or(usage);
        let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
        let used = usage.ticks.saturating_sub(before.ticks) as f32 / ticks_per_second as f32;
        self.ready_readings = if usage.is_ready { self.ready_readings + 1 } else { 0 };
        if used >= BUSY_SHARE * passed.as_secs_f32() || self.ready_readings >= READY_READINGS {
            self.progressed_at = now;
        }
        if usage != before || usage.is_ready {
            self.stirred_at = now;
        }
        self.read_at = now;
        true
    }

    /// How long the processes had made no progress, at the last reading.
    pub fn idle_time(&self) -> Duration {
        self.read_at.saturating_sub(self.progressed_at)
    }

    /// How long they had done nothing at all, not even polled.
    pub fn still_time(&self) -> Duration {
        self.read_at.saturating_sub(self.stirred_at)
    }
}

/// What processes and their finished children have used.
#[derive(Clone, Copy, Default, PartialEq)]
struct Usage {
    ticks: u64,
    /// Read and written.
    bytes: u64,
    /// Ready to run, or waiting for the disk.
    is_ready: bool,
}

impl Usage {
    fn of(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let is_ready = ["R", "D"].contains(&fields.next()?);
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
        let bytes = ["rchar", "wchar"].into_iter().filter_map(|name| field(&io, name)).sum();
        Some(Self { ticks: fields.skip(10).take(4).flat_map(str::parse::<u64>).sum(), bytes, is_ready })
    }
}

/// Whether a process has a socket open, other than as a standard stream.
pub(crate) fn has_connection(pid: i32) -> bool {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().any(|entry| {
        !["0", "1", "2"].iter().any(|standard| entry.file_name() == *standard)
            && fs::read_link(entry.path()).is_ok_and(|file| file.to_string_lossy().starts_with("socket:"))
    })
}
