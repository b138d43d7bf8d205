//! Drives the real scheduler over recorded curves, beside the simpler policies that it is measured against.

mod baselines;
mod bound;
mod build_tool;
mod compiler;
mod estimate;
mod plain;
mod random;
mod replay;
mod world;

use std::time::Duration;

pub use self::baselines::{best_fixed, best_fixed_flags, fixed, floor, reserving_peaks};
pub use self::bound::bound;
pub use self::estimate::Estimate;
pub(crate) use self::plain::{PlainTask, plain_peak};
pub use self::random::Random;
pub use self::world::simulate;
use crate::model::{Bytes, Record, Recording, Route, Threads};

/// One task of a simulated build.
#[derive(Clone, Debug)]
pub struct SimulatedTask {
    /// What really happens when the task runs.
    pub actual: Record,
    /// The history that the scheduler is given for the task.
    pub known: Vec<Record>,
    pub route: Route,
    pub threads: Threads,
    /// The tasks that must succeed before this one begins, by their places in the list.
    pub needs: Vec<usize>,
}

impl SimulatedTask {
    /// A task with no history that needs no other, through a shim, on one thread.
    pub fn new(actual: Record) -> Self {
        Self {
            actual,
            known: Vec::new(),
            route: Route::Shim,
            threads: Threads::Exactly(1),
            needs: Vec::new(),
        }
    }
}

/// The machine that a build runs on, and how far it is from ideal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SimulatedMachine {
    /// Using more than this causes an OOM kill.
    pub memory: Bytes,
    pub cores: u32,
    /// How many tasks the build tool has begun at once, waiting or started.
    pub window: usize,
    /// The build tool first begins the task that the most commands in a row follow, as ninja does from 1.12 on.
    /// Otherwise, and among equals, it goes by the order of the list.
    pub begins_deepest_first: bool,
    /// The scheduler is told each task's chain.
    pub shows_graph: bool,
    /// The memory that other programs use at each of these times. Between two times it changes in a straight
    /// line.
    pub others: Vec<(Duration, Bytes)>,
    /// The memory that each waiting or started task uses besides its compiler.
    pub shim: Bytes,
    /// The time that starting a process takes.
    pub spawn: Duration,
    /// How late the scheduler is woken, typically. One time in a hundred it is ten times as late.
    pub lateness: Duration,
    /// The work that a pause loses.
    pub pause_cost: Duration,
    pub seed: u64,
}

impl SimulatedMachine {
    /// A machine with no delays and no other programs.
    pub fn new(memory: Bytes, cores: u32) -> Self {
        Self {
            memory,
            cores,
            window: (cores as usize).saturating_mul(8).max(64),
            begins_deepest_first: true,
            shows_graph: true,
            others: Vec::new(),
            shim: Bytes::ZERO,
            spawn: Duration::ZERO,
            lateness: Duration::ZERO,
            pause_cost: Duration::ZERO,
            seed: 0,
        }
    }
}

/// How a simulated build went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SimulatedBuild {
    pub time: Duration,
    /// The most memory that the tasks used together.
    pub peak: Bytes,
    /// The most cores in use at once.
    pub widest: u32,
    pub pauses: u32,
    /// How many attempts the scheduler killed.
    pub retries: u32,
    pub kernel_kills: u32,
    /// How often the tasks were sampled.
    pub looks: u64,
    /// In the order of the tasks.
    pub tasks: Vec<TaskResult>,
}

/// How one task went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TaskResult {
    /// When the task's last attempt began.
    pub started: Duration,
    pub threads: u32,
    /// `None` if the task never finished.
    pub finished: Option<Duration>,
    /// The recording that the task left for history.
    pub taught: Option<Recording>,
}

impl SimulatedBuild {
    pub fn finished(&self) -> bool {
        self.tasks.iter().all(|result| result.finished.is_some())
    }
}
