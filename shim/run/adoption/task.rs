//! One adopted process, and its connection to the broker.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use jobserver_broker::brokering::{AttemptExit, BuildSpec, TaskSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::{Bytes, Route, Threads, Unit};
use jobserver_broker::tuning::shim::{ADOPTION_LAG, MOST_BROKERS};
use platform::contain::PausedSteps;
use platform::events::EventSource;
use platform::exit;
use platform::process::{ExitWatch, PausedProcesses, Process, ProcessInfo};

use crate::compilers::CompilerCall;
use crate::context::{Session, queries, search};
use crate::task::without_arguments;
use crate::tools::time_limit;

pub struct AdoptedTask {
    pub process: Process,
    pub task: TaskSpec,
    pub found_at: Instant,
    /// The limits of its package.
    build: BuildSpec,
    output: Option<PathBuf>,
    /// It began no earlier than this.
    began: SystemTime,
    wire: Option<Wire>,
    brokers: u32,
    held: PausedSteps,
    paused: PausedProcesses,
    /// `None` after the process has failed, while the broker's verdict is awaited.
    exit: Option<ExitWatch>,
}

impl AdoptedTask {
    /// It runs on, unless the broker pauses it.
    pub fn compiler(info: &ProcessInfo, call: &CompilerCall, session: &Session) -> Self {
        let mut adopted = Self::new(info, without_arguments(queries::unit_of(session, call), call), session);
        (adopted.task.source_size, adopted.output) = (call.source_size(), call.output.clone());
        adopted.task.threads = Threads::Exactly(call.sources_at_once());
        adopted.connect(session);
        adopted
    }

    pub fn command(info: &ProcessInfo, unit: Unit, held_above: Bytes, session: &Session) -> Self {
        let mut adopted = Self::new(info, unit, session);
        adopted.task.traits.held_above = held_above;
        adopted.connect(session);
        adopted
    }

    fn new(info: &ProcessInfo, unit: Unit, session: &Session) -> Self {
        let process = info.process;
        let task = TaskSpec {
            unit,
            source_size: 0,
            route: Route::Adopted,
            threads: Threads::Exactly(1),
            traits: time_limit::traits_below(info.parent, session),
            running: false,
            adopted: Some(process),
            temp_dir: None,
            output: None,
            gpu: None,
        };
        Self {
            process,
            task,
            found_at: Instant::now(),
            build: session.build.clone(),
            output: None,
            began: SystemTime::now() - ADOPTION_LAG,
            wire: None,
            brokers: 0,
            held: PausedSteps::default(),
            paused: PausedProcesses::default(),
            exit: Some(ExitWatch::new(process)),
        }
    }

    pub fn is_command(&self) -> bool {
        self.task.unit.is_command()
    }

    pub fn sources(&self) -> [Option<EventSource<'_>>; 2] {
        [self.wire.as_ref().map(Wire::source), self.exit.as_ref().and_then(ExitWatch::source)]
    }

    pub fn has_exited(&self) -> bool {
        self.exit.as_ref().is_some_and(ExitWatch::has_exited)
    }

    /// Ctrl-Z. The task leaves the broker meanwhile, so that other builds do not wait for it.
    pub fn suspend(&mut self) {
        if self.exit.is_some() {
            self.pause(&[]);
            self.leave();
        }
    }

    pub fn rejoin(&mut self, session: &Session) {
        if self.exit.is_some() {
            self.brokers = 0;
            self.connect(session);
        }
    }

    /// Lets it run on as no task.
    pub fn release(mut self) {
        self.resume();
        self.leave();
    }

    /// Lets it run on, because the build is ending. A command has been a task all the same, whose end is unknown.
    pub fn release_at_the_end(mut self) {
        if self.is_command() && self.exit.is_some() {
            let unseen = AttemptExit { is_seen: false, ..AttemptExit::default() };
            self.wire.take().iter().for_each(|wire| drop(wire.send(&ToBroker::Exited(unseen.clone()))));
        }
        self.release();
    }

    /// What a command has started is left running, if that is a shim or among the tasks at `roots`.
    fn pause(&mut self, roots: &[Process]) {
        let (own, is_command) = (self.process, self.is_command());
        let is_another_task =
            |it: &ProcessInfo| roots.contains(&it.process) || search::runs_ramjob(it.process.pid);
        let mut is_part = |it: &ProcessInfo| it.process == own || !(is_command && is_another_task(it));
        own.pid
            .info()
            .filter(|it| it.process == own)
            .iter()
            .for_each(|top| self.paused.pause_tree(top, &mut is_part));
    }

    fn resume(&mut self) {
        self.held.replace(std::iter::empty(), &[]);
        self.paused.resume(&[]);
    }

    fn connect(&mut self, session: &Session) {
        self.brokers += 1;
        self.wire = (self.brokers <= MOST_BROKERS).then(|| session.address.connect().ok()).flatten();
        let request = ToBroker::Acquire(self.build.clone(), self.task.clone());
        self.wire.iter().for_each(|wire| drop(wire.send(&request)));
        self.resume();
    }

    fn leave(&mut self) {
        self.wire.take().iter().for_each(|wire| drop(wire.send(&ToBroker::Leave)));
    }

    /// Tells the broker how it has ended. Where only its parent can see that, it is guessed from its output, and
    /// from any `kill` that the kernel has just made. Returns whether a verdict is to come.
    pub fn report_exit(&mut self, kill: Option<Instant>) -> bool {
        let (status, follows_a_kill) =
            (self.exit.take().and_then(|it| it.status()), kill.is_some_and(|at| at > self.found_at));
        let is_written =
            |file: &PathBuf| file.metadata().and_then(|it| it.modified()).is_ok_and(|at| at >= self.began);
        let success =
            status.map_or_else(|| !follows_a_kill && self.output.iter().all(is_written), |it| it.success());
        // A compiler fails as for an error when one of its steps is killed.
        let looks_killed =
            !success && follows_a_kill && (status.is_none_or(exit::is_kill) || !self.is_command());
        let exit = AttemptExit { success, is_seen: status.is_some(), looks_killed, ..AttemptExit::default() };
        self.wire.iter().for_each(|wire| drop(wire.send(&ToBroker::Exited(exit.clone()))));
        // What it has left behind may hold its build tool's pipe open.
        self.resume();
        !success && self.wire.is_some()
    }

    /// Obeys the broker. `roots` are the processes of all adopted tasks. Returns whether it is still a task.
    pub fn attend(&mut self, session: &Session, roots: &[Process]) -> bool {
        let Some(wire) = &mut self.wire else { return true };
        let messages = if wire.source().is_ready() { wire.receive().ok() } else { Some(Vec::new()) };
        let is_silent = wire.has_fallen_silent();
        if is_silent {
            session.address.desert(wire);
        }
        let Some(messages) = messages.filter(|_| !is_silent) else {
            if self.exit.is_some() {
                self.connect(session);
            }
            return self.exit.is_some();
        };
        for message in messages {
            self.brokers = 0;
            match message {
                ToClient::Grant { .. } => self.task.running = true,
                ToClient::Pause if self.exit.is_some() => self.pause(roots),
                ToClient::Resume => self.paused.resume(self.held.processes()),
                ToClient::PauseSteps(steps) => self.held.replace(self.process.with_descendants(), &steps),
                ToClient::Inside | ToClient::Abort => self.resume(),
                ToClient::Reason(text) => log::debug!("{}: {text}", self.task.unit.source),
                ToClient::Final => return false,
                _ => {}
            }
        }
        true
    }
}
