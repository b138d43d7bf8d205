//! A task that runs as this process's child, through all of its attempts: how each attempt is started, and what the
//! last one's result means for the build tool.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, StoppingTool, TaskSpec, ToBroker, ToClient};
use jobserver_broker::model::{Millis, Route, ShimmedStep, StepOrder};
use platform::contain::Finished;
use platform::events::Notice;
use platform::exit;
use platform::input::ReplayedInput;
use platform::process::{Control, Process, ProcessId};
use platform::terminal::Stream;
use platform::tokens::Jobserver;

use super::fallback;
use super::turnstile::Turnstile;
use crate::compilers::{CompilerCall, Lean, Work};
use crate::console::{count, say};
use crate::context::Session;
use crate::task::attempt::Attempt;
use crate::task::capture::{GpuScanning, KeptBack, OutputHandling, TaskOutput};
use crate::task::client::{Interruption, ScheduledWork};
use crate::task::connection::NoBroker;
use crate::task::is_detached;
use crate::task::request::Request;
use crate::task::steps::StepRelay;
use crate::task::stopwatch::Stopwatch;
use crate::task::temp_dir::AttemptTempDir;
use crate::tools::early_stop::{self, Withdrawal};

/// A task that has waited in the queue for less than this is unlikely to have missed a time limit because of that.
const NOTABLE_WAIT: Duration = Duration::from_millis(500);

/// Whether the present attempt uses threads as the build's own command line says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Threading {
    AsCalled,
    /// The attempt has threads and the build asked for none, or the other way round.
    Changed,
    /// An error has been repeated with the build's own flags. That is done only once for a task.
    ErrorRepeated,
}

/// What the broker has said about attempts that are yet to start.
#[derive(Default)]
struct NextAttempt {
    is_lean: bool,
    /// The variables that put the attempt on its GPU. `None` removes a variable.
    gpu_variables: Vec<(String, Option<String>)>,
}

pub struct ChildTask<'a> {
    session: &'a Session,
    pub call: &'a CompilerCall,
    task: TaskSpec,
    input: Option<ReplayedInput>,
    output: TaskOutput,
    lean: Option<Lean>,
    next: NextAttempt,
    /// The attempt that is running, or that has exited and is neither discarded nor concluded.
    pub attempt: Option<Attempt>,
    attempts_started: u32,
    threading: Threading,
    /// Runs while the task has no attempt.
    queued: Stopwatch,
    /// `None` while there is a broker.
    pub turnstile: Option<Turnstile>,
    /// Shown when the task is over, so that they do not mix with its output.
    pub warnings: Vec<String>,
}

impl<'a> ChildTask<'a> {
    pub fn new(session: &'a Session, call: &'a CompilerCall, request: Request) -> Self {
        let Request { mut task, input, lean } = request;
        task.traits.is_detached = is_detached(session);
        let has_own_stdout = call.work == Work::Command
            && task.route == Route::Shim
            && task.gpu.is_none()
            && !Stream::are_merged()
            && Stream::Stdout.is_own_empty_file();
        let mut queued = Stopwatch::default();
        queued.start();
        Self {
            session,
            call,
            task,
            input,
            output: TaskOutput::new(has_own_stdout),
            lean,
            next: NextAttempt::default(),
            attempt: None,
            attempts_started: 0,
            threading: Threading::AsCalled,
            queued,
            turnstile: None,
            warnings: Vec::new(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.attempts_started > 0
    }

    fn run_attempt(&mut self, call: &CompilerCall) -> Result<()> {
        let temp_dir =
            self.task.temp_dir.as_deref().and_then(|real| AttemptTempDir::make(real, &call.compiler));
        let handling = self.output_handling();
        if self.output.has_own_stdout && self.has_started() {
            Stream::Stdout.truncate()?;
        }
        self.queued.stop();
        self.output.begin_attempt();
        let relay = |command: &mut _| StepRelay::attach(self.session, call, self.task.route, command);
        self.attempt = Some(Attempt::start(call, self.input.as_mut(), temp_dir, handling, relay)?);
        self.attempts_started += 1;
        Ok(())
    }

    /// `None` if nobody needs to read the attempt's output, which then goes straight to this process's streams.
    fn output_handling(&self) -> Option<OutputHandling> {
        let kept_back = match self.task.route {
            Route::Once if self.task.gpu.is_none() => return None,
            Route::Once => KeptBack::Nothing,
            _ if self.would_repeat_an_error() => KeptBack::KillsAndErrors,
            _ => KeptBack::Kills,
        };
        let gpu = match &self.task.gpu {
            None => GpuScanning::Off,
            Some(gpu) if gpu.may_retry => GpuScanning::KeepBackShortages,
            Some(_) => GpuScanning::FindShortages,
        };
        Some(OutputHandling { kept_back, gpu, has_own_stdout: self.output.has_own_stdout })
    }

    /// Forwards what the attempt has written so far.
    pub fn drain(&mut self) {
        if let Some(attempt) = &mut self.attempt {
            attempt.drain(&mut self.output);
        }
    }

    /// Lets the reader of stdout see the end of the stream, if a command has closed its stdout and `is_running` still.
    pub fn forward_closed_stdout(&mut self, is_running: bool) {
        if let Some(attempt) = &mut self.attempt {
            attempt.forward_closed_stdout(is_running && self.call.work == Work::Command);
        }
    }

    /// Reaps the attempt if it has exited, and returns whether this call did so.
    pub fn collect(&mut self) -> bool {
        let Some(attempt) = &mut self.attempt else { return false };
        let has_exited = attempt.collect(&mut self.output);
        if let Some(mut relay) = attempt.relay.take_if(|_| has_exited) {
            // Whatever the compiler has left behind runs on, as it would without ramjob.
            relay.release_all();
            if !relay.has_had_steps() {
                log::debug!("{}: has started no step that could be retried by itself", self.name());
            }
        }
        has_exited
    }

    fn relay(&mut self) -> Option<&mut StepRelay> {
        self.attempt.as_mut()?.relay.as_mut()
    }

    fn looks_killed(&self) -> bool {
        self.attempt.as_ref().is_some_and(Attempt::looks_killed)
    }

    fn may_run_again(&self) -> bool {
        self.task.route != Route::Once || self.task.gpu.as_ref().is_some_and(|gpu| gpu.may_retry)
    }

    /// Makes the task one that runs only once, if a retry has become impossible. Returns whether this call did so.
    ///
    /// A retry is impossible once the input or the output is too long to keep track of. It is also impossible once a
    /// compile has begun to write its result to stdout, since the rest of another attempt's result may not match.
    pub fn give_up_impossible_retries(&mut self) -> bool {
        let is_possible = self.input.as_ref().is_none_or(ReplayedInput::can_replay)
            && self.output.can_be_skipped()
            && (!self.writes_result_to_stdout() || self.output.stdout.is_empty());
        if is_possible || !self.may_run_again() {
            return false;
        }
        log::debug!("{}: runs only once, since it has read or written too much", self.name());
        self.task.route = Route::Once;
        if let Some(gpu) = &mut self.task.gpu {
            gpu.may_retry = false;
        }
        true
    }

    fn writes_result_to_stdout(&self) -> bool {
        self.call.work == Work::Compile && self.call.args.windows(2).any(|pair| pair == ["-o", "-"])
    }

    /// nvcc reports an error with other messages and another exit status when it has threads. So a compile that has
    /// just failed on threads of ramjob's choosing runs once more as the build wrote it, under the same grant. Returns
    /// whether such an attempt has been started.
    pub fn repeat_error_as_called(&mut self) -> Result<bool> {
        let code = self.attempt.as_ref().and_then(|attempt| attempt.container.finished()?.status.code());
        if !self.would_repeat_an_error() || code.is_none_or(|code| code == 0) || self.looks_killed() {
            return Ok(false);
        }
        log::debug!("{}: has failed, and runs again on the build's own threads", self.name());
        self.threading = Threading::ErrorRepeated;
        self.discard();
        self.run_attempt(self.call)?;
        Ok(true)
    }

    fn would_repeat_an_error(&self) -> bool {
        self.threading == Threading::Changed && self.task.route == Route::Shim
    }

    /// Whether a failure of the task is a failure of its build tool's command. ccache runs the compiler again if
    /// preprocessing fails, and `ramjob exec` takes no part in stopping early.
    fn may_stop_the_build(&self) -> bool {
        matches!(self.call.work, Work::Compile | Work::Link)
    }

    /// How the attempt has ended, for the broker. `None` until the attempt has been reaped.
    pub fn exit_report(&self) -> Option<AttemptExit> {
        let attempt = self.attempt.as_ref()?;
        let Finished { status, largest, cpu } = attempt.container.finished()?;
        let (success, cpu) = (status.success(), cpu.into());
        let mut exit = AttemptExit { success, is_seen: true, largest, cpu, ..AttemptExit::default() };
        if !exit.success {
            exit.looks_killed = attempt.looks_killed();
            exit.gpu_shortage = attempt.gpu_shortage();
            if self.may_stop_the_build() {
                exit.stops = early_stop::tool_stopped_by_failure();
            }
        }
        Some(exit)
    }

    /// Makes the last attempt count: shows the rest of its output, and returns the status for the build tool. That is
    /// success only if the attempt has succeeded and its output could be written.
    pub fn conclude(&mut self, interruption: Option<Interruption>, time_paused: Duration) -> ExitStatus {
        let Some(mut attempt) = self.attempt.take() else {
            self.warn_of_delays(time_paused);
            return exit::with_code(1);
        };
        let status = attempt.container.finished().map_or(exit::with_code(1), |finished| finished.status);
        let looks_killed = attempt.looks_killed();
        let was_cut_short = !status.success() && (looks_killed || interruption.is_some());
        // What a command of `ramjob exec` leaves behind is its own affair, unless its whole build is aborted.
        if (was_cut_short && self.call.work != Work::Command)
            || interruption.is_some_and(Interruption::is_abort)
        {
            attempt.clear_away();
        }
        if let Some(Lean::Advice(advice)) = self.lean
            && looks_killed
            && interruption.is_none()
        {
            self.warnings.push(advice.to_owned());
        }
        let written = attempt.release(self.call, &mut self.output);
        if !status.success() {
            self.warn_of_delays(time_paused);
            return status;
        }
        let is_mixed = self.output.stdout.has_differed;
        if is_mixed {
            let name = self.name();
            self.warnings
                .push(format!("{name} ran again and wrote other output than before, so stdout has both"));
        }
        match written {
            Ok(()) if is_mixed && self.writes_result_to_stdout() => exit::with_code(1),
            Ok(()) => status,
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => exit::on_broken_pipe(),
            Err(error) => {
                say(format_args!("cannot write the output of {}: {error}", self.call.compiler.display()));
                exit::with_code(1)
            }
        }
    }

    /// A task may have failed because ramjob held or paused it, so the user is told of those delays.
    fn warn_of_delays(&mut self, time_paused: Duration) {
        let time_queued = self.queued.total();
        // A supervisor mentions pauses in its own summary.
        let was_paused = !time_paused.is_zero() && self.session.supervisor.is_none();
        let has_time_limit = self.task.traits.is_timed || self.task.traits.time_limit.is_some();
        if was_paused || (has_time_limit && time_queued >= NOTABLE_WAIT) {
            let (name, time) = (self.name(), Millis::from(time_paused + time_queued));
            self.warnings.push(format!(
                "{name} had to wait or pause for {time}; any time limit ran on, and a pause may interrupt a system \
                 call (EINTR). If it failed for that, run fewer at once, add memory or raise its time limit"
            ));
        }
    }

    fn control(&mut self, control: Control) {
        if let Some(attempt) = &mut self.attempt {
            attempt.container.control(control);
        }
    }
}

impl ScheduledWork for ChildTask<'_> {
    fn name(&self) -> &str {
        &self.task.unit.source
    }

    fn request(&self, is_running: bool) -> ToBroker {
        let mut task = TaskSpec { running: is_running, ..self.task.clone() };
        // Only a running attempt is tied to its GPU.
        if !is_running && let Some(gpu) = &mut task.gpu {
            gpu.placed = None;
        }
        ToBroker::Acquire(self.session.build.clone(), task)
    }

    fn start(&mut self, threads: u32) -> Result<()> {
        let mut call = self.call.on_threads(threads, self.session.scratch.path());
        let gpu_variables = self.next.gpu_variables.drain(..);
        call.env.extend(gpu_variables.map(|(name, value)| (name.into(), value.map(Into::into))));
        // The jobserver must stay open until the child has inherited it.
        let mut empty_pool = None;
        match self.lean.as_ref().filter(|_| self.next.is_lean) {
            Some(Lean::Flags(flags)) => call = call.with_more(flags),
            Some(Lean::NoTokens(variable)) => {
                let path = self.session.scratch.path().join(format!("pool-{}", ProcessId::current()));
                let pool = empty_pool.insert(Jobserver::create(&path, 1)?);
                call.env.push((variable.into(), Some(format!("-j --jobserver-auth={}", pool.auth()).into())));
            }
            Some(Lean::Advice(_)) | None => {}
        }
        log::debug!("{}: starts on {}", self.name(), count(threads as usize, "thread"));
        self.threading = match self.threading {
            Threading::ErrorRepeated => Threading::ErrorRepeated,
            _ if (threads > 1) == self.call.asks_for_threads() => Threading::AsCalled,
            _ => Threading::Changed,
        };
        self.run_attempt(&call)
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.control(if is_paused { Control::Pause } else { Control::Resume });
        if let Some(relay) = self.relay().filter(|_| is_paused) {
            relay.resume_shims();
        }
    }

    fn pause_steps(&mut self, steps: &[u32]) {
        if let Some(attempt) = &mut self.attempt {
            attempt.container.pause_steps(steps);
        }
    }

    fn processes(&self) -> Vec<Process> {
        self.attempt.iter().flat_map(|attempt| attempt.container.members()).collect()
    }

    fn shimmed_steps(&mut self) -> Vec<ShimmedStep> {
        self.relay().map(StepRelay::steps).unwrap_or_default()
    }

    fn order_step(&mut self, step: u32, order: StepOrder) {
        let Some(ShimmedStep { tool, arch, .. }) = self.relay().and_then(|relay| relay.order(step, order))
        else {
            return;
        };
        let what = match order {
            StepOrder::Start => "starts",
            StepOrder::Retry => "is killed, and will run again",
            StepOrder::Release => "goes on, and will not be retried by itself",
        };
        let arch = arch.map(|arch| format!(" for {arch}")).unwrap_or_default();
        log::debug!("{}: {tool}{arch} {what}", self.name());
    }

    fn release_steps(&mut self) {
        if let Some(relay) = self.relay() {
            relay.release_all();
        }
    }

    fn forward(&mut self, notice: &Notice) {
        if let Some(attempt) = &mut self.attempt {
            attempt.container.pass_on(notice);
        }
    }

    fn kill(&mut self) {
        self.control(Control::Kill);
    }

    fn kill_survivors(&mut self) {
        if self.may_run_again()
            && let Some(attempt) = &mut self.attempt
        {
            attempt.container.kill_survivors();
        }
    }

    fn discard(&mut self) {
        if let Some(mut attempt) = self.attempt.take() {
            attempt.clear_away();
        }
        self.queued.start();
    }

    /// Repeating a compile is harmless. A command is repeated only if there is a sign that it was killed.
    fn may_retry_without_verdict(&self, was_killed_by_broker: bool) -> bool {
        self.task.route == Route::Shim
            && (self.call.work != Work::Command || was_killed_by_broker || self.looks_killed())
    }

    fn withdraw(&mut self, stopping: StoppingTool, may_park: bool) -> Option<Withdrawal> {
        if self.call.work == Work::Command {
            return None;
        }
        early_stop::withdraw(self.session, stopping, may_park && self.may_stop_the_build())
    }

    fn note(&mut self, message: ToClient) {
        match message {
            ToClient::BeLean => self.next.is_lean = true,
            ToClient::UseGpu { gpu, variables } => {
                log::debug!("{}: is placed on {gpu}", self.name());
                if let Some(spec) = &mut self.task.gpu {
                    spec.placed = Some(gpu);
                }
                self.next.gpu_variables = variables;
            }
            ToClient::Tell(text) => say(text),
            ToClient::Warn(text) => self.warnings.push(text),
            _ => {}
        }
    }

    fn go_without_broker(&mut self, reason: NoBroker) {
        if fallback::is_first_to_warn(self.session, "no-broker") {
            self.warnings
                .push(format!("the broker cannot be reached ({reason}), so compiles run one at a time"));
        }
        self.turnstile = Turnstile::open(&self.session.address.runtime, self.task.traits.is_timed)
            .inspect_err(|error| {
                log::debug!("{}: waits for no other task, with no file to lock: {error}", self.name())
            })
            .ok();
    }
}
