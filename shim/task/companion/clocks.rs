//! Stopping the time limits above a process while it waits for GPU memory.
//!
//! A test runner has one clock for all of its tests, which stands still while any of them waits. The hook in the
//! runner reads from a file for how long the clock has stood still, and each waiting companion raises that figure.
//! Python's `subprocess` has such a clock for each child.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jobserver_broker::tuning::gpu::{LONGEST_STANDSTILL, OVERDUE_GRACE};
use platform::companion::GpuDir;

use crate::tools::time_limit::StoppableLimit;

struct RunnerClock {
    limit: StoppableLimit,
    file: PathBuf,
    /// For how long the clock had stood still when the present attempt was first seen, and when the present wait
    /// began.
    at_attempt: Duration,
    at_wait: Duration,
    /// The figure at the last check for an overdue test.
    at_check: Option<Duration>,
}

impl RunnerClock {
    /// Raises the standstill to at least `least`, and returns it.
    fn raise(&self, least: Duration) -> Duration {
        let raise = || -> io::Result<Duration> {
            let mut file =
                File::options().read(true).write(true).create(true).truncate(false).open(&self.file)?;
            file.lock()?;
            let mut nanos = [0; 8];
            // A new file is empty.
            let _ = file.read_exact(&mut nanos);
            let standstill = Duration::from_nanos(u64::from_le_bytes(nanos)).max(least);
            file.rewind()?;
            file.write_all(&(standstill.as_nanos() as u64).to_le_bytes()).map(|()| standstill)
        };
        raise().inspect_err(|error| log::debug!("a time limit runs on: {error}")).unwrap_or_default()
    }
}

pub struct RunnerClocks {
    clocks: Vec<RunnerClock>,
    attempt_began: Instant,
    /// `None` while the process runs.
    wait_began: Option<Instant>,
    /// For how long the present attempt has waited before the present wait.
    waited: Duration,
}

impl RunnerClocks {
    pub fn new(dir: &GpuDir, limits: Vec<StoppableLimit>) -> Self {
        for python in limits.iter().filter(|limit| limit.child_of_python.is_some()) {
            if let Err(error) = File::create(dir.runner_mark(python.keeper.pid)) {
                log::debug!("the time limits of a Python run on: {error}");
            }
        }
        let clock = |limit: StoppableLimit| RunnerClock {
            file: dir.clock(limit.child_of_python.unwrap_or(limit.keeper.pid)),
            limit,
            at_attempt: Duration::ZERO,
            at_wait: Duration::ZERO,
            at_check: None,
        };
        let clocks = limits.into_iter().map(clock).collect();
        let mut all =
            Self { clocks, attempt_began: Instant::now(), wait_began: None, waited: Duration::ZERO };
        all.begin_attempt();
        all
    }

    /// Whether the process's time limit is known to be one that stands still. A Python may keep time in other ways.
    pub fn stop_its_limit(&self) -> bool {
        self.clocks.iter().any(|clock| clock.limit.child_of_python.is_none())
    }

    pub fn have_a_known_limit(&self) -> bool {
        self.clocks.iter().any(|clock| clock.limit.length.is_some())
    }

    pub fn have_lost_a_runner(&self) -> bool {
        self.clocks.iter().any(|clock| !clock.limit.keeper.is_alive())
    }

    fn begin_attempt(&mut self) {
        (self.attempt_began, self.wait_began, self.waited) = (Instant::now(), None, Duration::ZERO);
        self.clocks.iter_mut().for_each(|clock| clock.at_attempt = clock.raise(Duration::ZERO));
    }

    /// The first attempt had run for `age` before it had a companion.
    pub fn backdate(&mut self, age: Duration) {
        self.attempt_began = self.attempt_began.checked_sub(age).unwrap_or(self.attempt_began);
    }

    /// Gives the next attempt all the time that the failed one has had.
    pub fn restart(&mut self) {
        self.clocks.iter().for_each(|clock| _ = clock.raise(clock.at_attempt + self.attempt_began.elapsed()));
        self.begin_attempt();
    }

    /// For how long the present attempt has waited for GPU memory.
    pub fn time_waited(&self) -> Duration {
        self.waited + self.wait_began.map(|began| began.elapsed()).unwrap_or_default()
    }

    /// Call this often while the process waits, and whenever that changes.
    pub fn tick(&mut self, is_waiting: bool) {
        if let Some(length) = self.wait_began.map(|began| began.elapsed()) {
            for clock in &self.clocks {
                // Where limits are unknown, a test that hangs on the GPU is not found overdue, and must still time out.
                let most = if clock.limit.length.is_some() { Duration::MAX } else { LONGEST_STANDSTILL };
                clock.raise(clock.at_wait + length.min(most));
            }
            if !is_waiting {
                (self.wait_began, self.waited) = (None, self.waited + length);
            }
        } else if is_waiting {
            self.wait_began = Some(Instant::now());
            self.clocks.iter_mut().for_each(|clock| clock.at_wait = clock.raise(Duration::ZERO));
        }
    }

    /// The limit that the process has used up by its own running, if its runner cannot notice that, because another
    /// test keeps the clock stopped. That test may well be waiting for this one's memory.
    pub fn overdue(&mut self) -> Option<Duration> {
        let run_time = self.attempt_began.elapsed().saturating_sub(self.waited);
        self.clocks.iter_mut().filter(|_| self.wait_began.is_none()).find_map(|clock| {
            let limit = clock.limit.length.filter(|&limit| run_time.saturating_sub(OVERDUE_GRACE) > limit)?;
            let standstill = clock.raise(Duration::ZERO);
            clock.at_check.replace(standstill).is_some_and(|before| standstill > before).then_some(limit)
        })
    }
}
