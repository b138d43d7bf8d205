//! One adopted process: a task that no shim has started, and for which the supervisor obeys the broker.
//!
//! An adopted process is measured and paused. It is never killed, since nobody could run it again. The broker hears of
//! the process before it is first paused, and resumes it if the supervisor dies.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, BuildSpec, TaskSpec, ToBroker};
use jobserver_broker::model::{Bytes, Route, Threads, Unit};
use jobserver_broker::tuning::shim::ADOPTION_LAG;
use platform::contain::PausedSteps;
use platform::events::EventSource;
use platform::exit;
use platform::process::{ExitWatch, PausedProcesses, Process, ProcessInfo};

use crate::compilers::CompilerCall;
use crate::context::{Session, queries, search};
use crate::task::client::{BrokerClient, ClientRole, ScheduledWork};
use crate::task::connection::BrokerConnection;
use crate::task::without_arguments;
use crate::tools::time_limit;

pub struct AdoptedTask {
    pub process: Process,
    pub found_at: Instant,
    client: BrokerClient<AdoptedProcess>,
    /// A compiler's output file.
    output: Option<PathBuf>,
    /// The process began no earlier than this.
    began: SystemTime,
    /// `None` after the process has exited.
    exit: Option<ExitWatch>,
}

impl AdoptedTask {
    /// Adopts a compiler, which runs on unless the broker pauses it.
    pub fn compiler(info: &ProcessInfo, call: &CompilerCall, session: &Session) -> Self {
        let task = TaskSpec {
            source_size: call.source_size(),
            threads: Threads::Exactly(call.sources_at_once()),
            ..spec(info, without_arguments(queries::unit_of(session, call), call), session)
        };
        Self::new(info.process, task, call.output.clone(), session)
    }

    /// Adopts any other heavy process. `parent_memory` is what its parent uses, if the parent is heavy too.
    pub fn command(info: &ProcessInfo, unit: Unit, parent_memory: Bytes, session: &Session) -> Self {
        let mut task = spec(info, unit, session);
        task.traits.parent_memory = parent_memory;
        Self::new(info.process, task, None, session)
    }

    fn new(process: Process, task: TaskSpec, output: Option<PathBuf>, session: &Session) -> Self {
        // Connecting may take a while, in which the process may exit. So the watch is made first.
        let (found_at, began) = (Instant::now(), SystemTime::now() - ADOPTION_LAG);
        let exit = Some(ExitWatch::new(process));
        let work = AdoptedProcess {
            process,
            build: session.build.clone(),
            task,
            other_tasks: Vec::new(),
            paused: PausedProcesses::default(),
            paused_steps: PausedSteps::default(),
        };
        let client = BrokerClient::new(ClientRole::Adopter, work, BrokerConnection::to(&session.address));
        Self { process, found_at, client, output, began, exit }
    }

    pub fn name(&self) -> &str {
        self.client.work.name()
    }

    pub fn is_command(&self) -> bool {
        self.client.work.task.unit.is_command()
    }

    pub fn sources(&self) -> [Option<EventSource<'_>>; 2] {
        [self.client.broker.source(), self.exit.as_ref().and_then(ExitWatch::source)]
    }

    /// Whether the process has exited, and [`Self::report_exit`] is yet to be called.
    pub fn has_exited(&self) -> bool {
        self.exit.as_ref().is_some_and(ExitWatch::has_exited)
    }

    /// Ctrl-Z. The process is stopped here, since the terminal's signal does not reach ninja's commands.
    pub fn suspend(&mut self) {
        if self.client.is_running() {
            self.client.work.other_tasks.clear();
            self.client.work.set_paused(true);
        }
        self.client.suspend();
    }

    /// The build goes on after Ctrl-Z.
    pub fn rejoin(&mut self) {
        self.client.rejoin();
    }

    /// Lets the process run on as no task.
    pub fn release(mut self) {
        self.client.release(&ToBroker::Leave);
    }

    /// Lets the process run on, because the build is ending. A command still counts as a task, whose end is unknown.
    pub fn release_at_the_end(mut self) {
        if self.is_command() && self.client.is_running() {
            self.client.release(&ToBroker::Exited(AttemptExit { is_seen: false, ..AttemptExit::default() }));
        } else {
            self.release();
        }
    }

    /// Tells the broker how the process has ended, and returns whether the broker's verdict on a failure is to come.
    ///
    /// Some systems show an exit status only to the parent. There the result is guessed from whether the output file
    /// was written, and from `oom_kill`, which is the time of a recent OOM kill by the kernel.
    pub fn report_exit(&mut self, oom_kill: Option<Instant>) -> bool {
        let status = self.exit.take().and_then(|watch| watch.status());
        let follows_a_kill = oom_kill.is_some_and(|killed_at| killed_at > self.found_at);
        let is_written = |file: &PathBuf| {
            file.metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|written| written >= self.began)
        };
        let success = match status {
            Some(status) => status.success(),
            None => !follows_a_kill && self.output.iter().all(is_written),
        };
        // When one of its steps is killed, a compiler exits with the same status as for an error.
        let looks_killed =
            !success && follows_a_kill && (status.is_none_or(exit::is_kill) || !self.is_command());
        let is_seen = status.is_some();
        self.client.attempt_ended(AttemptExit { success, is_seen, looks_killed, ..AttemptExit::default() });
        self.client.ending().is_none()
    }

    /// Obeys the broker, and returns whether the process is still a task. `all_tasks` are the processes of all
    /// adopted tasks.
    pub fn attend(&mut self, all_tasks: &[Process]) -> bool {
        all_tasks.clone_into(&mut self.client.work.other_tasks);
        self.client.broker.poll();
        self.client.hear().is_ok() && self.client.ending().is_none()
    }
}

fn spec(info: &ProcessInfo, unit: Unit, session: &Session) -> TaskSpec {
    TaskSpec {
        unit,
        source_size: 0,
        route: Route::Adopted,
        threads: Threads::Exactly(1),
        traits: time_limit::traits_below(info.parent, session),
        running: false,
        adopted: Some(info.process),
        temp_dir: None,
        output: None,
        gpu: None,
    }
}

/// Pauses and resumes the process for the client.
struct AdoptedProcess {
    process: Process,
    /// The build, with the limits of the process's own package.
    build: BuildSpec,
    task: TaskSpec,
    /// The processes of the adopted tasks, some of which may be this one's descendants.
    other_tasks: Vec<Process>,
    paused: PausedProcesses,
    paused_steps: PausedSteps,
}

impl AdoptedProcess {
    /// Pauses the process and its descendants. A shim or an adopted task below a command is scheduled by itself, and so
    /// is left running.
    fn pause(&mut self) {
        let Some(top) = self.process.pid.info().filter(|info| info.process == self.process) else { return };
        let is_command = self.task.unit.is_command();
        let is_another_task = |process: Process| {
            process != self.process
                && (self.other_tasks.contains(&process) || search::runs_ramjob(process.pid))
        };
        self.paused.pause_tree(&top, &mut |info| !(is_command && is_another_task(info.process)));
    }
}

impl ScheduledWork for AdoptedProcess {
    fn name(&self) -> &str {
        &self.task.unit.source
    }

    /// The process runs from the start, but counts as running for a broker only once it has had a grant.
    fn request(&self, _: bool) -> ToBroker {
        ToBroker::Acquire(self.build.clone(), self.task.clone())
    }

    fn start(&mut self, _: u32) -> Result<()> {
        self.task.running = true;
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool) {
        if is_paused { self.pause() } else { self.paused.resume(self.paused_steps.processes()) }
    }

    fn processes(&self) -> Vec<Process> {
        self.paused.processes().chain(self.paused_steps.processes().iter().copied()).collect()
    }

    fn pause_steps(&mut self, steps: &[u32]) {
        // Listing the descendants is costly, and is needless where no step is named.
        let members = (!steps.is_empty()).then(|| self.process.with_descendants());
        self.paused_steps.replace(members.into_iter().flatten(), steps);
    }
}
