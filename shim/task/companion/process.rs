//! A process that has opened a GPU, as the work of its companion's client.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::{BuildSpec, GpuSpec, TaskSpec, ToBroker, ToClient};
use jobserver_broker::model::{FrameworkSwitches, Route, TaskTraits, Unit};
use jobserver_broker::tuning::gpu::TEARDOWN;
use platform::companion::{GpuDir, HookLine, ProcessOrder};
use platform::process::{Control, PausedProcesses, Process, ProcessInfo};

use crate::context::{Session, naming, search};
use crate::task::client::ScheduledWork;
use crate::task::gpu;
use crate::task::request::Request;
use crate::tools::time_limit;

/// How an argument of a worker of `multiprocessing`, joblib or loky begins.
const PYTHONS_WORKERS: [&str; 3] = ["from multiprocessing.", "joblib.externals.loky.", "loky.backend."];

/// The time that the hook is given to take Python's lock, before its process is stopped. An idle Python needs far less.
const LOCKING_TIME: Duration = Duration::from_millis(20);

pub struct GpuProcess {
    pub line: HookLine,
    process: Process,
    dir: GpuDir,
    build: BuildSpec,
    task: TaskSpec,
    paused: PausedProcesses,
    pub is_paused: bool,
    /// The `NAME=VALUE` that puts the process on its GPU, if there is a choice.
    pub variable: Option<String>,
}

/// What is known of a process when it first asks for the GPU.
#[derive(Clone, Copy, Default)]
pub struct ProcessAbilities {
    pub may_retry: bool,
    pub can_choose_gpu: bool,
    /// No time limit runs while the process waits.
    pub stops_clocks: bool,
    /// The process may well get its jobs from another, and report their errors to that.
    pub is_in_a_pool: bool,
}

impl GpuProcess {
    pub fn new(session: &Session, info: &ProcessInfo, line: HookLine, abilities: ProcessAbilities) -> Self {
        let unit = unit_of(info).unwrap_or_else(|| Unit::command(info.name.clone(), String::new()));
        let timed = match abilities.stops_clocks {
            true => TaskTraits::default(),
            false => time_limit::traits_below(info.parent, session),
        };
        let task = TaskSpec {
            adopted: Some(info.process),
            // Like a pipeline's later stage, the process needs no core: its runner has chosen how many share them.
            traits: TaskTraits { is_later_stage: true, ..timed },
            gpu: Some(GpuSpec {
                is_held_at_device: true,
                is_in_a_pool: abilities.is_in_a_pool,
                // The hook has set them.
                switches: FrameworkSwitches::default(),
                // A worker may have been told which GPU to use, and could not be retried after a wrong choice.
                keeps_first_gpu: !(abilities.can_choose_gpu && abilities.may_retry),
                ..gpu::spec(&session.settings, abilities.may_retry)
            }),
            ..Request::of_command(unit.in_package(session.package.as_deref()), Route::Once, None).task
        };
        Self {
            line,
            process: info.process,
            dir: session.scratch.gpu_dir(),
            build: session.build.clone(),
            task,
            paused: PausedProcesses::default(),
            is_paused: false,
            variable: None,
        }
    }

    pub fn is_in_a_pool(&self) -> bool {
        self.task.gpu.as_ref().is_some_and(|gpu| gpu.is_in_a_pool)
    }

    /// Stops a paused process again if another program has continued it, as a shell's `fg` does.
    pub fn renew_pause(&mut self) {
        if self.is_paused && !self.process.pid.has_received(Control::Pause) {
            self.stop();
        }
    }

    /// A shim or another GPU task below the process is scheduled by itself, and so is left running.
    fn stop(&mut self) {
        let Some(top) = self.process.pid.info().filter(|top| top.process == self.process) else { return };
        self.paused.pause_tree(&top, &mut |ProcessInfo { process, .. }| {
            *process == top.process
                || !(self.dir.has_companion(process.pid) || search::runs_ramjob(process.pid))
        });
    }

    /// Kills the processes that the attempt has started, and waits until they have gone.
    pub fn kill_descendants(&self) {
        let below = self.process.descendants();
        below.iter().for_each(|info| _ = info.process.control(Control::Kill));
        let began = Instant::now();
        while below.iter().any(|info| info.process.is_alive()) && began.elapsed() < TEARDOWN {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The arguments of a worker that Python has spawned differ from its siblings', and are the same in every pool. So
/// such a worker is named for the program that has the pool.
fn unit_of(info: &ProcessInfo) -> Option<Unit> {
    let is_a_worker = |info: &ProcessInfo| {
        let words = info.process.pid.arguments();
        words.iter().any(|word| PYTHONS_WORKERS.iter().any(|start| word.to_string_lossy().starts_with(start)))
    };
    if !is_a_worker(info) {
        return naming::unit_of_process(info);
    }
    let mut unit = naming::unit_of_process(&info.parent.ancestry().find(|above| !is_a_worker(above))?)?;
    unit.source += " (worker)";
    Some(unit)
}

impl ScheduledWork for GpuProcess {
    fn name(&self) -> &str {
        &self.task.unit.source
    }

    fn request(&self, is_running: bool) -> ToBroker {
        let mut task = TaskSpec { running: is_running, ..self.task.clone() };
        if let Some(gpu) = task.gpu.as_mut().filter(|_| !is_running) {
            gpu.placed = None;
        }
        ToBroker::Acquire(self.build.clone(), task)
    }

    fn start(&mut self, _: u32) -> Result<()> {
        self.set_paused(false);
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool) {
        let has_changed = std::mem::replace(&mut self.is_paused, is_paused) != is_paused;
        let order = if is_paused { ProcessOrder::LockPython } else { ProcessOrder::UnlockPython };
        let is_ordered = has_changed && self.is_in_a_pool() && self.line.order(order);
        if is_ordered && is_paused {
            thread::sleep(LOCKING_TIME);
        }
        if is_paused { self.stop() } else { self.paused.resume(&[]) }
    }

    fn note(&mut self, message: ToClient) {
        match message {
            ToClient::UseGpu { gpu, variables } => {
                log::debug!("{}: is placed on {gpu}", self.name());
                self.task.gpu.iter_mut().for_each(|spec| spec.placed = Some(gpu.clone()));
                let mut choosing =
                    variables.into_iter().filter(|(name, _)| name.ends_with("VISIBLE_DEVICES"));
                self.variable = choosing.find_map(|(name, value)| Some(format!("{name}={}", value?)));
            }
            // The build's summary has these too, and a test's output may be compared with what is expected.
            ToClient::Tell(text) | ToClient::Warn(text) => log::debug!("{text}"),
            _ => {}
        }
    }
}
