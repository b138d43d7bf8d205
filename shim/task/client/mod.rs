//! The client of the broker: a state machine that takes one piece of work from its request to its end.
//!
//! The client only decides. It talks through a [`BrokerLine`] and acts through a [`ScheduledWork`], so its tests need
//! no socket and no process. Its user owns the event loop, and calls a method here for each event.
//!
//! ```text
//!               Grant              failure                     Final
//!    Waiting ─────────▶ Running ───────────▶ AwaitingVerdict ─────────▶ Over
//!     │ ▲ ▲                │ success: Over          │
//!     │ │ └─────────────────────────────────────────┘ Again
//!     ▼ │ Withdraw, and back if the stop is called off
//!    Parked
//! ```
//!
//! The broker may die in any state. The client then resumes its work, and sends its request to a new broker.

mod effect;
#[cfg(test)]
mod tests;
mod work;

use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, StoppingTool, ToBroker, ToClient};
use jobserver_broker::model::{Mechanism, ShimmedStep};
use jobserver_broker::tuning::shim::{COMPILER_GRACE, MOST_BROKERS};
use platform::events::Notice;
use platform::process::{Control, EndRequest, ProcessId};

use self::effect::{Effect, EffectCheck};
pub use self::work::ScheduledWork;
use super::connection::{BrokerConnection, BrokerLine, NoBroker};
use super::stopwatch::Stopwatch;
use crate::tools::early_stop::{ParkStatus, ParkedCommand, Withdrawal};

/// How a client is related to its work, which limits the orders that it can obey.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientRole {
    /// The work is this process's child, or a process whose hook obeys this one. Only this role kills its work.
    Parent,
    /// The work was running before the client began. It is never killed, since nobody could run it again.
    Adopter,
    /// The work is one test in a worker process, which can be told to run the test again. If the broker goes, the
    /// test runs unscheduled.
    TestWorker,
    /// This process becomes the work as soon as it has a core, so the client ends with the grant.
    CoreWaiter {
        /// The process has left its build's session, and so runs even if the build is aborted.
        is_detached: bool,
    },
}

enum ClientState {
    /// No attempt exists. The request is in a broker's queue, unless no broker can be reached.
    Waiting,
    /// No attempt exists, and the client is disconnected. Another command of the build has failed, and the build
    /// tool is about to be ended. A client parks at most once.
    Parked(Box<dyn ParkedCommand>),
    /// An attempt has started, and its exit has not been seen. Only in this state can the work be paused. The client
    /// is disconnected if no broker can be reached, and during Ctrl-Z.
    Running(KillOrder),
    /// An attempt has failed, and the broker has been told. The client stays connected until that broker answers
    /// `Again` or `Final`, since no other broker could tell an OOM kill from an error.
    AwaitingVerdict(KillOrder),
    /// The client obeys no more messages.
    Over(TaskEnding),
}

/// Whether a broker has had the present attempt killed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KillOrder {
    None,
    ByPresentBroker,
    /// The present broker does not know of the kill, and would take the attempt's exit for an error.
    ByEarlierBroker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEnding {
    /// The result of the last attempt stands.
    AsLastAttempt,
    /// A request to end came while no attempt was running.
    Interrupted(EndRequest),
    /// The build is stopping, so the work must not start. The process is to end as if it had been terminated.
    Withdrawn,
    /// The work may run, with no further orders from a broker.
    Released,
}

/// A request to end, such as Ctrl-C. While one is in force, no attempt starts and no process stays paused.
#[derive(Clone, Copy)]
pub struct Interruption {
    request: EndRequest,
    pub at: Instant,
    /// When the attempt gets SIGKILL. `None` unless the whole build is aborted, since a command may handle a signal
    /// and go on.
    kill_at: Option<Instant>,
}

impl Interruption {
    pub fn is_abort(self) -> bool {
        self.kill_at.is_some()
    }
}

pub struct BrokerClient<W, L = BrokerConnection> {
    pub work: W,
    pub broker: L,
    role: ClientRole,
    state: ClientState,
    interruption: Option<Interruption>,
    /// Runs while the broker wants the whole task paused.
    pause: Stopwatch,
    /// The steps that the broker wants paused.
    paused_steps: Vec<u32>,
    /// The steps with shims that the present broker knows of.
    reported_steps: Vec<ShimmedStep>,
    /// How many connections in a row, up to and including the present one, have brought no message.
    unanswered_connections: u32,
    has_parked: bool,
    /// `None` unless a pause or a kill has just been applied.
    effect: Option<EffectCheck>,
}

impl<W: ScheduledWork, L: BrokerLine> BrokerClient<W, L> {
    /// Connects, and sends the work's request.
    pub fn new(role: ClientRole, work: W, broker: L) -> Self {
        let is_running = role == ClientRole::Adopter;
        let mut client = Self {
            work,
            broker,
            role,
            state: if is_running { ClientState::Running(KillOrder::None) } else { ClientState::Waiting },
            interruption: None,
            pause: Stopwatch::default(),
            paused_steps: Vec::new(),
            reported_steps: Vec::new(),
            unanswered_connections: 0,
            has_parked: false,
            effect: None,
        };
        client.connect();
        client
    }

    pub fn ending(&self) -> Option<TaskEnding> {
        if let ClientState::Over(ending) = self.state { Some(ending) } else { None }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, ClientState::Running(_))
    }

    /// Whether an attempt is running, and no broker has had it killed.
    pub fn is_running_unkilled(&self) -> bool {
        matches!(self.state, ClientState::Running(KillOrder::None))
    }

    pub fn awaits_verdict(&self) -> bool {
        matches!(self.state, ClientState::AwaitingVerdict(_))
    }

    /// Whether the work waits for a grant that no broker will send. The user then chooses when to [`Self::start`].
    pub fn waits_without_broker(&self) -> bool {
        matches!(self.state, ClientState::Waiting) && !self.broker.is_connected()
    }

    /// Whether the client waits for a change that sends no event, so that its user must poll.
    pub fn must_be_polled(&self) -> bool {
        self.interruption.is_some() || self.effect.is_some() || matches!(self.state, ClientState::Parked(_))
    }

    pub fn interruption(&self) -> Option<Interruption> {
        self.interruption
    }

    pub fn time_paused(&self) -> Duration {
        self.pause.total()
    }

    /// Obeys the messages that have arrived, and replaces a broker that has died or frozen. An error means that an
    /// attempt could not be started.
    pub fn hear(&mut self) -> Result<()> {
        if self.ending().is_some() {
            return Ok(());
        }
        let messages = self.broker.receive().unwrap_or_else(|reason| {
            self.lose_broker(reason);
            Vec::new()
        });
        for message in messages {
            self.unanswered_connections = 0;
            if message == ToClient::AskAgain && self.role == ClientRole::Parent {
                self.replace_broker();
                break;
            }
            self.obey(message)?;
            if matches!(self.state, ClientState::Parked(_) | ClientState::Over(_)) {
                break;
            }
        }
        self.check_effect();
        Ok(())
    }

    fn obey(&mut self, message: ToClient) -> Result<()> {
        use ClientRole::{Adopter, CoreWaiter, Parent, TestWorker};
        let is_waiting = matches!(self.state, ClientState::Waiting);
        match (message, self.role) {
            (ToClient::Grant { .. }, CoreWaiter { .. }) => self.end(TaskEnding::Released),
            (ToClient::Grant { threads }, Adopter) => self.work.start(threads)?,
            // A broker that takes over a running attempt sends a grant too, which starts nothing.
            (ToClient::Grant { threads }, _) if is_waiting && self.interruption.is_none() => {
                self.start(threads)?
            }
            (ToClient::Inside | ToClient::Abort, Adopter) => self.end_pauses(),
            (ToClient::Abort, Parent) => self.abort(),
            (ToClient::Abort, CoreWaiter { is_detached: false }) => self.end(TaskEnding::Withdrawn),
            (ToClient::Inside | ToClient::Abort, _) => self.end(TaskEnding::Released),
            (ToClient::Withdraw(stopping), _) if is_waiting => self.withdraw(stopping),
            (ToClient::Pause, _) => {
                self.pause.start();
                self.apply_pauses();
            }
            (ToClient::Resume, _) => {
                self.pause.stop();
                self.apply_pauses();
            }
            (ToClient::PauseSteps(steps), _) => {
                self.paused_steps = steps;
                if self.is_running() && self.interruption.is_none() {
                    self.work.pause_steps(&self.paused_steps);
                    self.expect_pauses();
                }
            }
            (ToClient::OrderStep { step, order }, Parent) => self.work.order_step(step, order),
            (ToClient::Kill, Parent) => self.obey_kill(),
            (ToClient::Again, Parent | TestWorker) => self.discard(),
            (ToClient::Final, _) => self.end(TaskEnding::AsLastAttempt),
            (ToClient::Reason(text), _) => log::debug!("{}: {text}", self.work.name()),
            (
                note @ (ToClient::BeLean
                | ToClient::UseGpu { .. }
                | ToClient::FreeGpuMemory
                | ToClient::Warn(_)
                | ToClient::Tell(_)),
                _,
            ) => self.work.note(note),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, ending: TaskEnding) {
        self.state = ClientState::Over(ending);
    }

    // Attempts.

    /// Starts an attempt. The client must be waiting.
    pub fn start(&mut self, threads: u32) -> Result<()> {
        self.end_pauses();
        self.reported_steps.clear();
        self.work.start(threads)?;
        self.state = ClientState::Running(KillOrder::None);
        Ok(())
    }

    /// The user has replaced the running attempt with another, under the same grant. A pause goes on.
    pub fn attempt_replaced(&mut self) {
        if self.pause.is_running() {
            self.apply_pauses();
        }
    }

    /// Tells the broker of any change in the steps that have shims. No step is held while there is no broker to
    /// start it, or after a request to end.
    pub fn report_steps(&mut self) {
        let steps = if !self.broker.is_connected() || self.interruption.is_some() {
            self.work.release_steps();
            Vec::new()
        } else {
            self.work.shimmed_steps()
        };
        if self.is_running_unkilled() && steps != self.reported_steps {
            self.broker.send(&ToBroker::Steps(steps.clone()));
            self.reported_steps = steps;
            // A step may have started just after the attempt was paused.
            if self.pause.is_running() {
                self.apply_pauses();
            }
        }
    }

    /// The running attempt has exited.
    pub fn attempt_ended(&mut self, exit: AttemptExit) {
        let kill = if let ClientState::Running(kill) = self.state { kill } else { KillOrder::None };
        // A pause must not outlast its attempt. What the attempt has left behind may keep a build tool's pipe open.
        self.end_pauses();
        if exit.success {
            self.broker.send(&ToBroker::Exited(exit));
            self.end(TaskEnding::AsLastAttempt);
        } else if self.interruption.is_some() {
            // The broker would take the signal for an OOM kill, and retry the task.
            self.broker.send(&ToBroker::Leave);
            self.end(TaskEnding::AsLastAttempt);
        } else if kill == KillOrder::ByEarlierBroker {
            self.broker.send(&ToBroker::Leave);
            self.discard();
            self.connect();
        } else {
            if exit.looks_killed || kill != KillOrder::None {
                self.work.kill_survivors();
            }
            self.broker.send(&ToBroker::Exited(exit));
            self.state = match self.broker.is_connected() {
                true => ClientState::AwaitingVerdict(kill),
                false => ClientState::Over(TaskEnding::AsLastAttempt),
            };
        }
    }

    /// Throws away the attempt that has just exited, and waits again.
    pub fn discard(&mut self) {
        self.work.discard();
        self.state = ClientState::Waiting;
    }

    fn obey_kill(&mut self) {
        // The order may have crossed the report of the attempt's exit.
        if let ClientState::Running(kill) | ClientState::AwaitingVerdict(kill) = &mut self.state
            && *kill == KillOrder::None
        {
            *kill = KillOrder::ByPresentBroker;
        }
        self.work.kill();
        self.effect = Some(EffectCheck::of(Mechanism::Killing));
    }

    /// Tells the broker if the last pause or kill has had no effect.
    fn check_effect(&mut self) {
        let is_watched = self.is_running() && self.interruption.is_none();
        let Some(mut check) = self.effect.take().filter(|_| is_watched) else { return };
        let is_whole =
            self.pause.is_running() || matches!(self.state, ClientState::Running(KillOrder::ByPresentBroker));
        let is_target =
            |pid: &ProcessId| is_whole || self.paused_steps.iter().any(|&step| *pid == step.into());
        match check
            .read(|| self.work.processes().iter().map(|process| process.pid).filter(is_target).collect())
        {
            Effect::NotYetKnown => self.effect = Some(check),
            Effect::AsOrdered => {}
            Effect::Failed(mechanism) => self.broker.send(&ToBroker::Lost(mechanism)),
        }
    }

    // Pauses.

    /// Pauses or resumes the running attempt and its steps, as the broker last said. An interrupted attempt always
    /// runs, since a stopped process cannot handle its signal.
    fn apply_pauses(&mut self) {
        if self.is_running() {
            let obeys = self.interruption.is_none();
            self.work.pause_steps(if obeys { &self.paused_steps } else { &[] });
            self.work.set_paused(obeys && self.pause.is_running());
            self.expect_pauses();
        }
    }

    /// Begins to check the pauses that are in force. The check of a kill goes on until another broker takes over.
    fn expect_pauses(&mut self) {
        if !matches!(self.state, ClientState::Running(KillOrder::ByPresentBroker)) {
            let has_any = self.pause.is_running() || !self.paused_steps.is_empty();
            self.effect = has_any.then(|| EffectCheck::of(Mechanism::Pausing));
        }
    }

    fn end_pauses(&mut self) {
        self.pause.stop();
        self.paused_steps.clear();
        self.apply_pauses();
    }

    // Connections.

    /// Sends the work's request on a new connection.
    fn connect(&mut self) {
        // The next broker does not know what the last one has paused or killed.
        self.end_pauses();
        self.reported_steps.clear();
        self.effect = None;
        if let ClientState::Running(kill @ KillOrder::ByPresentBroker) = &mut self.state {
            *kill = KillOrder::ByEarlierBroker;
        }
        self.unanswered_connections += 1;
        let connected = match self.unanswered_connections {
            ..=MOST_BROKERS => self.broker.connect(),
            _ => Err(NoBroker::KeepsDying),
        };
        match connected {
            Ok(()) => {
                let request = self.work.request(self.is_running());
                self.broker.send(&request);
            }
            Err(reason) => self.go_without_broker(reason),
        }
    }

    fn go_without_broker(&mut self, reason: NoBroker) {
        log::debug!("{}: goes on without a broker ({reason})", self.work.name());
        self.broker.disconnect();
        self.work.go_without_broker(reason);
        if matches!(self.role, ClientRole::TestWorker | ClientRole::CoreWaiter { .. }) {
            self.end(TaskEnding::Released);
        }
    }

    fn lose_broker(&mut self, reason: NoBroker) {
        if self.role == ClientRole::TestWorker {
            self.go_without_broker(reason);
        } else {
            log::debug!("{}: has lost its broker ({reason})", self.work.name());
            self.replace_broker();
        }
    }

    /// Finds or starts another broker, which takes the work over as it is.
    fn replace_broker(&mut self) {
        if let ClientState::AwaitingVerdict(kill) = self.state {
            // Nobody will say why the attempt has failed. One more attempt tells an OOM kill from an error, unless
            // brokers keep dying.
            if self.unanswered_connections > 1
                || !self.work.may_retry_without_verdict(kill != KillOrder::None)
            {
                return self.end(TaskEnding::AsLastAttempt);
            }
            self.discard();
        }
        self.connect();
    }

    /// The work's request has changed. The broker hears of the work as of a new task.
    pub fn renew_request(&mut self) {
        if self.broker.is_connected() {
            self.broker.send(&ToBroker::Leave);
            self.connect();
        }
    }

    fn leave(&mut self) {
        self.broker.send(&ToBroker::Leave);
        self.broker.disconnect();
    }

    /// Resumes the work and lets it go on as no task. `farewell` is the last message to the broker.
    pub fn release(&mut self, farewell: &ToBroker) {
        self.end_pauses();
        self.broker.send(farewell);
        self.broker.disconnect();
        self.end(TaskEnding::Released);
    }

    // Stopping early, after another command's failure.

    fn withdraw(&mut self, stopping: StoppingTool) {
        let Some(withdrawal) = self.work.withdraw(stopping, !self.has_parked) else { return };
        log::debug!("{}: leaves the queue, since another command has failed", self.work.name());
        self.leave();
        match withdrawal {
            Withdrawal::EndNow => self.end(TaskEnding::Withdrawn),
            Withdrawal::Park(parked) => (self.state, self.has_parked) = (ClientState::Parked(parked), true),
        }
    }

    /// Ends a parked client whose build tool has ended, or queues it again if the stop is called off.
    pub fn check_parking(&mut self) {
        let ClientState::Parked(parked) = &self.state else { return };
        match parked.status() {
            ParkStatus::Pending => {}
            ParkStatus::ToolHasEnded => self.end(TaskEnding::Withdrawn),
            ParkStatus::CalledOff => {
                self.state = ClientState::Waiting;
                self.connect();
            }
        }
    }

    // Ctrl-C and Ctrl-Z.

    /// Forwards a termination signal, such as SIGINT or SIGTERM, to the running attempt. The attempt may catch
    /// the signal and keep running.
    pub fn interrupt(&mut self, notice: &Notice) {
        let Control::End(request) = notice.request else { return };
        let kill_at = self.interruption.and_then(|earlier| earlier.kill_at);
        self.interruption = Some(Interruption { request, at: Instant::now(), kill_at });
        self.work.forward(notice);
        self.apply_pauses();
    }

    /// The whole build is ending. The attempt is asked to end, and is killed after [`COMPILER_GRACE`].
    pub fn abort(&mut self) {
        if self.interruption.is_none() {
            self.interrupt(&Notice { request: Control::End(EndRequest::Terminate), from_terminal: false });
        }
        if let Some(interruption) = &mut self.interruption {
            interruption.kill_at.get_or_insert_with(|| Instant::now() + COMPILER_GRACE);
        }
    }

    /// Deals with an attempt that has outlived a request to end by [`COMPILER_GRACE`]. In an aborted build the attempt
    /// is killed. Otherwise it has handled the signal, and is scheduled like any other task again.
    pub fn check_grace(&mut self, now: Instant) {
        let Some(Interruption { at, kill_at, .. }) = self.interruption else { return };
        match kill_at {
            Some(deadline) if now > deadline => self.work.kill(),
            None if self.is_running() && now > at + COMPILER_GRACE => {
                self.interruption = None;
                self.apply_pauses();
            }
            _ => {}
        }
    }

    /// Ends an interrupted client that has no running attempt to wait for.
    pub fn end_if_interrupted(&mut self) {
        if let Some(Interruption { request, .. }) = self.interruption
            && !matches!(self.state, ClientState::Running(_) | ClientState::Over(_))
        {
            self.broker.send(&ToBroker::Leave);
            self.end(TaskEnding::Interrupted(request));
        }
    }

    /// Ctrl-Z. The client leaves the broker until [`Self::rejoin`], so that other builds do not wait for its work.
    pub fn suspend(&mut self) {
        if self.leaves_while_suspended() {
            self.leave();
        }
    }

    /// The build goes on after Ctrl-Z.
    pub fn rejoin(&mut self) {
        if self.leaves_while_suspended() {
            self.unanswered_connections = 0;
            self.connect();
        }
    }

    /// A verdict would be lost with the connection, and a parked client has left already.
    fn leaves_while_suspended(&self) -> bool {
        matches!(self.state, ClientState::Waiting | ClientState::Running(_))
    }
}
