//! Whether a group of processes is making progress, or only waiting.

use std::fs;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

/// How often processor time is read.
const PERIOD: Duration = Duration::from_millis(400);
/// A loop that polls for a lock uses a little processor time, so progress takes this share of a core.
const BUSY_SHARE: f32 = 0.25;
/// On an overloaded machine, or a slow disk, a working process may get less. It counts as working if
/// this many readings in a row find it ready to run or waiting for the disk.
const READY_READINGS: u32 = 3;

/// Times are on the clock of [`crate::protocol::uptime`].
#[derive(Default)]
pub struct Activity {
    progressed_at: Duration,
    read_at: Duration,
    processor_time: Option<Duration>,
    ready_readings: u32,
}

impl Activity {
    /// Records progress that the caller has seen for itself, such as a change in memory.
    pub fn progress(&mut self, now: Duration) {
        *self = Self { progressed_at: now, read_at: now, ..Self::default() };
    }

    /// Looks at the processes, if it is time to. Returns whether it did.
    pub fn read(&mut self, now: Duration, pids: impl Iterator<Item = i32>) -> bool {
        let passed = now.saturating_sub(self.read_at);
        if passed < PERIOD {
            return false;
        }
        let (ticks, is_ready) =
            pids.filter_map(usage).fold((0, false), |sum, one| (sum.0 + one.0, sum.1 || one.1));
        let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
        let total = Duration::from_secs_f64(ticks as f64 / ticks_per_second as f64);
        let used = total.saturating_sub(self.processor_time.replace(total).unwrap_or(total));
        self.ready_readings = if is_ready { self.ready_readings + 1 } else { 0 };
        if used >= passed.mul_f32(BUSY_SHARE) || self.ready_readings >= READY_READINGS {
            self.progressed_at = now;
        }
        self.read_at = now;
        true
    }

    /// How long the processes had been idle at the last reading.
    pub fn idle_time(&self) -> Duration {
        self.read_at.saturating_sub(self.progressed_at)
    }
}

/// The clock ticks that a process and its finished children have used, and whether it is ready to run
/// or waiting for the disk.
fn usage(pid: i32) -> Option<(u64, bool)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let is_ready = ["R", "D"].contains(&fields.next()?);
    Some((fields.skip(10).take(4).flat_map(str::parse::<u64>).sum(), is_ready))
}

/// Whether a process has a socket open, other than as a standard stream.
pub(crate) fn has_connection(pid: i32) -> bool {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().any(|entry| {
        !["0", "1", "2"].iter().any(|standard| entry.file_name() == *standard)
            && fs::read_link(entry.path()).is_ok_and(|file| file.to_string_lossy().starts_with("socket:"))
    })
}
