//! Telling which of a build's other processes use enough memory to be tasks: generators, tests and the like.
//!
//! Such a *heavy* process may have side effects, so it is never killed or run again. It is paused for memory,
//! but never for cores. The next build knows it again by its program, its first file and a digest of its
//! arguments.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jobserver_broker::model::Bytes;
use jobserver_broker::tuning::shim::*;
use platform::process::{Process, ProcessId, ProcessInfo};

use crate::context::{BuildTool, Session};

/// A process that grows by this much is doing work of its own, and not only waiting for its children.
const GROWTH: Bytes = Bytes::mib(2);

/// The most significant kind of process below a given one. The variants are in rising order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offspring {
    #[default]
    NoTask,
    Compile,
    /// A build tool, or another heavy process.
    Work,
}

pub struct HeavyCommands {
    /// The memory that the build had when it began.
    memory: Bytes,
    width: u32,
    /// A process that uses this much memory becomes a task.
    threshold: Bytes,
    /// How many processes below the threshold the current scan has met.
    light: u32,
    /// For each task that has started other tasks: when it last grew, and how much memory it used then.
    parents: HashMap<Process, (Instant, Bytes)>,
    /// The *runners*: former tasks that turned out only to run others, with the memory that each used then.
    /// Only growth beyond that counts towards the threshold.
    runners: HashMap<Process, Bytes>,
}

impl HeavyCommands {
    pub fn new(session: &Session) -> Self {
        let (memory, width) = (session.memory(), session.build.width());
        Self {
            memory,
            width,
            threshold: SURELY_HEAVY,
            light: 0,
            parents: HashMap::new(),
            runners: HashMap::new(),
        }
    }

    /// The longest time between scans in which the processes cannot take a significant part of the memory
    /// unseen.
    pub fn safe_interval(&self) -> Duration {
        Duration::from_secs_f64(RISE_PER_SCAN * self.memory.0 as f64 / (FAULT_RATE * f64::from(self.width)))
    }

    /// Sets the threshold so that the light processes of the last scan could together use only a small share
    /// of the memory.
    pub fn begin_scan(&mut self) {
        let sharers = std::mem::take(&mut self.light).max(self.width);
        self.threshold =
            self.memory.scaled(LIGHT_SHARE / f64::from(sharers)).clamp(LEAST_HEAVY, SURELY_HEAVY);
        self.parents.retain(|parent, _| parent.pid.exists());
        self.runners.retain(|runner, _| runner.pid.exists());
    }

    /// Whether a process that is no compiler should be adopted now. A *worker* is a fork of a heavy process.
    /// Workers come several at once and are likely to be heavy too, so they have a lower threshold.
    pub fn is_due(&mut self, info: &ProcessInfo, is_a_worker: bool) -> bool {
        if info.name == "sh" || BuildTool::of(&info.name).is_some() {
            return false;
        }
        let grown = info.process.pid.memory() - self.runners.get(&info.process).copied().unwrap_or_default();
        let threshold =
            if is_a_worker { LEAST_HEAVY.max(self.threshold.scaled(WORKER_SHARE)) } else { self.threshold };
        self.light += u32::from(grown < threshold);
        grown >= threshold
    }

    /// Whether the process `pid` was a task until it was found only to run others.
    pub fn is_a_runner(&self, pid: ProcessId) -> bool {
        self.runners.keys().any(|runner| runner.pid == pid)
    }

    /// Whether a task has turned out to be a runner, such as a setup.py or the master of a process pool. A
    /// runner has stopped growing, and only waits for its `offspring`. It becomes a task again if it grows.
    pub fn only_runs_others(&mut self, process: Process, offspring: Offspring) -> bool {
        let patience = match offspring {
            Offspring::NoTask => {
                self.parents.remove(&process);
                return false;
            }
            Offspring::Compile => CALLER_PATIENCE,
            Offspring::Work => RUNNER_PATIENCE,
        };
        let (now, used) = (Instant::now(), process.pid.memory());
        let (since, before) = self.parents.entry(process).or_insert((now, used));
        if used > *before + GROWTH {
            (*since, *before) = (now, used);
        }
        let is_a_runner = now - *since >= patience;
        if is_a_runner {
            self.parents.remove(&process);
            self.runners.insert(process, used);
        }
        is_a_runner
    }
}
