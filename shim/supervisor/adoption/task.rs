//! One adopted process, and its connection to the broker.

use std::collections::HashSet;
use std::time::{Instant, SystemTime};

use jobserver_broker::brokering::{AttemptExit, BuildSpec, TaskSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::{Bytes, RawPath, Route, TaskTraits, Threads, Unit};
use jobserver_broker::store::output;
use jobserver_broker::tuning::shim::{ADOPTION_LAG, MOST_BROKERS};
use platform::contain::HeldSteps;
use platform::events::EventSource;
use platform::process::{Control, ExitWatch, Process};

use crate::context::{Session, queries};
use crate::toolchain::CompilerCall;

pub struct AdoptedTask {
    pub process: Process,
    pub task: TaskSpec,
    pub found_at: Instant,
    /// The limits of its package.
    build: BuildSpec,
    output: Option<RawPath>,
    /// It began no earlier than this.
    began: SystemTime,
    wire: Option<Wire>,
    brokers: u32,
    held: HeldSteps,
    /// The processes that may have been stopped since it was last continued as a whole. One whose parent is
    /// killed meanwhile can no longer be found from the task's own process.
    stopped: HashSet<Process>,
    /// Nothing once it has failed, and only the broker's verdict is awaited.
    exit: Option<ExitWatch>,
}

impl AdoptedTask {
    /// It runs on, unless the broker pauses it.
    pub fn compiler(process: Process, call: &CompilerCall, session: &Session) -> Self {
        let mut adopted = Self::new(process, queries::unit_of(session, call), session);
        (adopted.task.source_size, adopted.output) = (call.source_size(), call.output.clone().map(RawPath));
        adopted.task.threads = Threads::Exactly(call.sources_at_once());
        adopted.connect(session);
        adopted
    }

    pub fn command(process: Process, unit: Unit, traits: TaskTraits, session: &Session) -> Self {
        let mut adopted = Self::new(process, unit, session);
        adopted.task.traits = traits;
        adopted.connect(session);
        adopted
    }

    fn new(process: Process, unit: Unit, session: &Session) -> Self {
        let task = TaskSpec {
            unit,
            source_size: 0,
            route: Route::Adopted,
            threads: Threads::Exactly(1),
            traits: TaskTraits::default(),
            running: false,
            adopted: Some(process),
            temp_dir: None,
            output: None,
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
            held: HeldSteps::default(),
            stopped: HashSet::new(),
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
            self.pause();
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

    fn pause(&mut self) {
        self.pause_from(self.process);
    }

    /// A process is stopped before its children are listed, so that it cannot start one that the list misses.
    fn pause_from(&mut self, process: Process) {
        if process.control(Control::Pause) {
            self.stopped.insert(process);
            process.children().for_each(|child| self.pause_from(child.process));
        }
    }

    fn resume(&mut self) {
        self.stopped.drain().for_each(|process| _ = process.control(Control::Resume));
    }

    fn connect(&mut self, session: &Session) {
        self.brokers += 1;
        self.held = HeldSteps::default();
        self.wire = (self.brokers <= MOST_BROKERS).then(|| session.address.connect().ok()).flatten();
        let request = ToBroker::Acquire(self.build.clone(), self.task.clone());
        self.wire.iter().for_each(|wire| drop(wire.send(&request)));
        self.resume();
    }

    fn leave(&mut self) {
        self.wire.take().iter().for_each(|wire| drop(wire.send(&ToBroker::Leave)));
    }

    /// Tells the broker how it has ended. Only its parent can see its status, so that is judged by its output,
    /// and by any `kill` that the kernel has just made. Returns whether a verdict is to come.
    pub fn report_exit(&mut self, kill: Option<Instant>) -> bool {
        let looks_killed = kill.is_some_and(|at| at > self.found_at);
        let success =
            !looks_killed && self.output.as_ref().is_none_or(|it| output::written_since(it, self.began));
        self.send_exit(success, looks_killed);
        self.exit = None;
        // What it has left behind may hold its build tool's pipe open.
        self.resume();
        !success && self.wire.is_some()
    }

    fn send_exit(&mut self, success: bool, looks_killed: bool) {
        let exit = ToBroker::Exited(AttemptExit { success, looks_killed, largest: Bytes::ZERO, stops: None });
        self.wire.iter().for_each(|wire| drop(wire.send(&exit)));
    }

    /// Obeys the broker. Returns whether it is still a task.
    pub fn attend(&mut self, session: &Session) -> bool {
        let Some(wire) = self.wire.as_mut().filter(|wire| wire.source().is_ready()) else { return true };
        let Ok(messages) = wire.receive() else {
            if self.exit.is_some() {
                self.connect(session);
            }
            return self.exit.is_some();
        };
        for message in messages {
            self.brokers = 0;
            self.task.running |= matches!(message, ToClient::Grant { .. });
            match message {
                ToClient::Resume => self.held.resume_others(self.stopped.iter().copied()),
                ToClient::Grant { .. } | ToClient::Inside | ToClient::Abort => self.resume(),
                ToClient::Reason(text) => log::debug!("{}: {text}", self.task.unit.source),
                ToClient::Hold(steps) => {
                    self.stopped.extend(self.process.with_descendants());
                    self.stopped.retain(|process| process.pid.exists());
                    self.held.replace(self.stopped.iter().copied(), &steps);
                }
                ToClient::Pause => self.pause(),
                ToClient::Final => return false,
                _ => {}
            }
        }
        true
    }
}
