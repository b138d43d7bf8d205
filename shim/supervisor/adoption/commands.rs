//! Telling which of a build's other processes need enough memory to be tasks: generators, tests and the like.

use std::collections::HashMap;
use std::time::Duration;

use jobserver_broker::model::{Bytes, TaskTraits, Unit};
use jobserver_broker::tuning::shim::{FAULT_RATE, LEAST_HEAVY, LIGHT_SHARE, RISE_PER_SCAN, SURELY_HEAVY};
use platform::files::name_of;
use platform::process::{Process, ProcessId, ProcessInfo};

use super::compilers::call_of;
use crate::buildtool::BuildTool;
use crate::context::{Session, search};
use crate::exec::command;
use crate::toolchain::Work;

/// The programs that give each test a time limit, or may.
const TEST_RUNNERS: [&str; 4] = ["ctest", "pytest", "py.test", "cargo-nextest"];

pub struct HeavyCommands {
    memory: Bytes,
    width: u32,
    /// From this size on a process is a task.
    threshold: Bytes,
    /// How many lighter ones the present scan has met.
    light: u32,
    /// What each process held when it was last found to run tasks of its own. Only growth from there counts.
    runners: HashMap<Process, Bytes>,
}

impl HeavyCommands {
    pub fn new(session: &Session) -> Self {
        let (memory, width) = (session.memory(), session.build.width());
        Self { memory, width, threshold: SURELY_HEAVY, light: 0, runners: HashMap::new() }
    }

    /// How long the processes can go unseen before they could have taken a real part of the memory.
    pub fn safe_interval(&self) -> Duration {
        Duration::from_secs_f64(RISE_PER_SCAN * self.memory.0 as f64 / (FAULT_RATE * f64::from(self.width)))
    }

    pub fn begin_scan(&mut self) {
        let sharers = std::mem::take(&mut self.light).max(self.width);
        self.threshold =
            self.memory.scaled(LIGHT_SHARE / f64::from(sharers)).clamp(LEAST_HEAVY, SURELY_HEAVY);
        self.runners.retain(|runner, _| runner.pid.exists());
    }

    /// Whether a process that is no compiler should be adopted now.
    pub fn is_due(&mut self, info: &ProcessInfo) -> bool {
        if info.name == "sh" || BuildTool::of(&info.name).is_some() {
            return false;
        }
        let is_heavy = self.is_heavy(info);
        self.light += u32::from(!is_heavy);
        is_heavy && !self.runs_tasks(info)
    }

    /// Whether it is part of the build's machinery, as a setup.py or a pool of workers is: it has started a
    /// build tool, a compile, or several forks or heavy processes. Those are then the tasks, and it is none.
    pub fn runs_tasks(&mut self, info: &ProcessInfo) -> bool {
        let below = info.process.descendants();
        let is_scheduled = |it: &ProcessInfo| {
            BuildTool::of(&it.name).is_some()
                || (it.name == "bash"
                    && it.process.pid.arguments().iter().any(|word| name_of(word) == "conda_build.sh"))
                || search::runs_ramjob(it.process.pid)
                || call_of(it).is_some_and(|call| matches!(call.work, Work::Compile | Work::Link))
        };
        let runs_tasks = below.iter().chain([info]).any(is_scheduled)
            || below
                .iter()
                .filter(|it| self.is_heavy(it) || (it.parent == info.process.pid && is_a_fork(it)))
                .count()
                > 1;
        if runs_tasks {
            self.runners.insert(info.process, info.process.pid.memory());
        }
        runs_tasks
    }

    fn is_heavy(&self, info: &ProcessInfo) -> bool {
        let grown = info.process.pid.memory() - self.runners.get(&info.process).copied().unwrap_or_default();
        grown >= self.threshold && grown - inherited(info) >= self.threshold
    }
}

/// A fork has its parent's arguments, but not its needs.
pub fn unit(info: &ProcessInfo) -> Option<Unit> {
    let mut unit = command::unit(&info.process.pid.arguments(), &info.process.pid.working_dir()?);
    unit.source += if is_a_fork(info) { " (fork)" } else { "" };
    Some(unit)
}

/// What the broker must know of a command.
pub fn traits(info: &ProcessInfo) -> TaskTraits {
    let mut traits = TaskTraits::default();
    (traits.is_timed, traits.inherited) = (is_timed(info), inherited(info));
    traits
}

fn is_a_fork(info: &ProcessInfo) -> bool {
    info.process.pid.arguments() == info.parent.arguments()
}

/// A fork seems to hold all that it only shares with its parent.
fn inherited(info: &ProcessInfo) -> Bytes {
    if is_a_fork(info) { info.parent.memory() } else { Bytes::ZERO }
}

/// Whether a clock may end the process if it takes too long.
fn is_timed(info: &ProcessInfo) -> bool {
    let runs_tests = |it: &ProcessInfo| {
        let words = it.process.pid.arguments();
        words.iter().take(3).any(|word| TEST_RUNNERS.contains(&name_of(word)))
            || (it.name == "meson" && words.iter().any(|word| word == "test"))
            || (it.name == "timeout" && it.process.pid == info.parent)
    };
    info.process
        .pid
        .ancestry()
        .take_while(|it| it.process.pid != ProcessId::current())
        .any(|it| runs_tests(&it))
}
