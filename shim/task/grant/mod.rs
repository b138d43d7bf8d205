//! Runs one task as the broker says: waits, starts, pauses, kills and tries again.

mod request;
mod signals;

use std::fs::File;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, GpuSpec, TaskSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::{Millis, Route};
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use jobserver_broker::tuning::shim::{LONGEST_TURNSTILE_WAIT, MOST_BROKERS};
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::contain::Finished;
use platform::events::Notices;
use platform::input::ReplayedInput;
use platform::process::{Control, EndRequest, Process, ProcessId};
use platform::terminal::Stream;
use platform::tokens::Jobserver;
use platform::{events, exit, files};

pub use self::request::{Request, without_arguments};
use self::signals::NinjaAbove;
use super::attempt::Attempt;
use super::capture::{OutputHandling, TaskOutput};
use super::temp_dir::AttemptTempDir;
use crate::compilers::{CompilerCall, Lean, Work};
use crate::console::{count, say};
use crate::context::Session;
use crate::tools::child::StallWatch;
use crate::tools::make;
use crate::tools::ninja::early_stop::{NinjaCommand, Parked};

/// How often a shim looks again at what sends it no event, such as a lock.
const RECHECK: Duration = Duration::from_millis(50);
/// A shorter time in the queue is no likely reason for a timeout.
const NOTABLE_WAIT: Duration = Duration::from_millis(500);

pub fn run(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    obey(session, call, Request::of_compile(session, call))
}

pub fn obey(session: &Session, call: &CompilerCall, request: Request) -> Result<ExitStatus> {
    let Request { mut task, input, lean, gpu } = request;
    task.traits.is_detached = super::is_detached(session);
    let has_own_stdout = call.work == Work::Command
        && task.route == Route::Shim
        && gpu.is_none()
        && !Stream::are_merged()
        && Stream::Stdout.is_own_empty_file();
    log::debug!("{}: asks for a grant, as {:?} by route {:?}", task.unit.source, task.unit.kind, task.route);
    let notices = match Notices::catch(true) {
        Ok(notices) => notices,
        Err(error) => return fail_open(call, &error.into()),
    };
    let mut runner = Runner {
        notices,
        ninja: (call.work != Work::Command && Stream::are_merged()).then(NinjaAbove::find).flatten(),
        session,
        call,
        input,
        task,
        lean,
        is_lean: false,
        gpu,
        gpu_variables: Vec::new(),
        output: TaskOutput::default(),
        has_own_stdout,
        has_started: false,
        waits_on: WaitsOn::None,
        connections: 0,
        silent_brokers: 0,
        attempt: None,
        threads_differ: false,
        has_repeated: false,
        holds: Holds { queued_at: Some(Instant::now()), ..Holds::default() },
        killed: false,
        kill_is_orphaned: false,
        interrupted: None,
        kill_at: None,
        may_park: true,
        warnings: Vec::new(),
    };
    runner.connect();
    let status = runner.run();
    if let (Err(error), false) = (&status, runner.has_started) {
        runner.send(&ToBroker::Leave);
        drop(runner);
        return fail_open(call, error);
    }
    runner.warnings.iter().for_each(say);
    status
}

/// A task needs a process and some open files more than its command does. The command may do without those.
fn fail_open(call: &CompilerCall, error: &anyhow::Error) -> Result<ExitStatus> {
    log::debug!("a command runs as no task, since it cannot be started as one: {error:#}");
    super::run_untouched(call)
}

/// What the compile waits on for its turn.
enum WaitsOn {
    Broker(Wire),
    /// With no broker, compiles run one at a time, by a lock on this file. It has waited since then.
    OneAtATime(File, Instant),
    /// The build has failed, and is about to be ended.
    Parked(Parked),
    None,
}

/// What the broker wants to stand still.
#[derive(Default)]
struct Holds {
    paused_at: Option<Instant>,
    steps: Vec<u32>,
    /// The length of all earlier pauses.
    paused_for: Duration,
    /// Since when it has been in the queue, and for how long it was there before.
    queued_at: Option<Instant>,
    waited_for: Duration,
}

impl Holds {
    fn end_pause(&mut self) {
        self.paused_for += self.paused_at.take().map_or(Duration::ZERO, |at| at.elapsed());
    }

    fn end_wait(&mut self) {
        self.waited_for += self.queued_at.take().map_or(Duration::ZERO, |at| at.elapsed());
    }
}

/// One compile, through all of its attempts.
struct Runner<'a> {
    session: &'a Session,
    call: &'a CompilerCall,
    input: Option<ReplayedInput>,
    task: TaskSpec,
    lean: Option<Lean>,
    /// The broker has said that its attempts are to be lean.
    is_lean: bool,
    /// What it asks of a GPU, and the variables that put its next attempt on one.
    gpu: Option<GpuSpec>,
    gpu_variables: Vec<(String, Option<String>)>,
    output: TaskOutput,
    /// See [`OutputHandling::has_own_stdout`].
    has_own_stdout: bool,
    has_started: bool,
    notices: Notices,
    ninja: Option<NinjaAbove>,
    waits_on: WaitsOn,
    /// How many connections there have been, and how many of the last ones said nothing.
    connections: u32,
    silent_brokers: u32,
    attempt: Option<Attempt>,
    /// This attempt has threads and the build asked for none, or the other way round.
    threads_differ: bool,
    /// A failed attempt has been run again with the build's own flags.
    has_repeated: bool,
    holds: Holds,
    /// The broker had this attempt killed.
    killed: bool,
    /// That broker is gone, and the present one would take the kill for an error.
    kill_is_orphaned: bool,
    /// The last request to end, and when it came.
    interrupted: Option<(EndRequest, Instant)>,
    kill_at: Option<Instant>,
    may_park: bool,
    warnings: Vec<String>,
}

impl Runner<'_> {
    fn run(&mut self) -> Result<ExitStatus> {
        let mut stall = StallWatch::default();
        loop {
            // Without a broker, a compile that has stalled may be waiting for one that waits for the lock.
            if self.is_running()
                && matches!(self.waits_on, WaitsOn::OneAtATime(..))
                && stall.length() >= SHORT_STALL
            {
                self.waits_on = WaitsOn::None;
            }
            match &self.waits_on {
                WaitsOn::Parked(parked) if parked.is_over() => {
                    return Ok(exit::on_request(EndRequest::Terminate));
                }
                WaitsOn::Parked(parked) if parked.is_called_off() => self.connect(),
                _ => {}
            }
            if self.attempt.is_none() && self.may_start_alone() {
                self.start(1)?;
            }
            let broker_spoke = self.wait();
            let connections = self.connections;
            while let Some(notice) = { self.notices.take().next() } {
                match notice.request {
                    Control::End(_) => self.interrupt(&notice),
                    _ => self.suspend(&notice),
                }
            }
            self.forget_handled_interruption();
            self.check_retry();
            if self.attempt.as_mut().is_some_and(|attempt| attempt.collect(&mut self.output))
                && !self.repeat_failure()?
                && self.report_exit()
            {
                return Ok(self.conclude());
            }
            let runs_on = self.call.work == Work::Command && self.is_running() && !self.killed;
            self.attempt.iter_mut().for_each(|attempt| attempt.pass_closing_on(runs_on));
            // A connection made since the wait may have nothing to read.
            if broker_spoke
                && connections == self.connections
                && let Some(status) = self.hear()?
            {
                return Ok(status);
            }
            if let WaitsOn::Broker(wire) = &mut self.waits_on
                && wire.has_fallen_silent()
            {
                self.session.address.desert(wire);
                if let Some(status) = self.replace_broker() {
                    return Ok(status);
                }
            }
            if let Some((request, _)) = self.interrupted.filter(|_| !self.is_running()) {
                self.send(&ToBroker::Leave);
                if self.attempt.is_some() {
                    self.conclude();
                } else {
                    self.warn_of_holds();
                }
                return Ok(exit::on_request(request));
            }
        }
    }

    fn is_running(&self) -> bool {
        self.attempt.is_some() && self.finished().is_none()
    }

    fn finished(&self) -> Option<Finished> {
        self.attempt.as_ref()?.container.finished()
    }

    fn was_killed(&self) -> bool {
        self.killed || self.attempt.as_ref().is_some_and(Attempt::looks_killed)
    }

    fn kill(&mut self) {
        self.attempt.iter_mut().for_each(|attempt| attempt.container.control(Control::Kill));
    }

    /// Stops or resumes the processes, as the broker last said. Nothing stands still after a request to end.
    fn obey_holds(&mut self) {
        let (Some(attempt), obeys) = (&mut self.attempt, self.interrupted.is_none()) else { return };
        attempt.container.hold(if obeys { &self.holds.steps } else { &[] });
        attempt.container.control(if obeys && self.holds.paused_at.is_some() {
            Control::Pause
        } else {
            Control::Resume
        });
    }

    /// A task whose input or output has grown too long to keep track of runs only once. So does a compile that has
    /// begun to write its result to stdout, since the rest of another attempt's may not fit on to that. The broker
    /// hears of it as of a new task.
    fn check_retry(&mut self) {
        let can_repeat = self.input.as_ref().is_none_or(ReplayedInput::can_replay)
            && self.output.can_be_skipped()
            && (!self.writes_its_result_to_stdout() || self.output.stdout.is_empty());
        if !can_repeat && self.may_repeat() && self.is_running() && !self.killed {
            log::debug!("{}: runs only once, since it has read or written too much", self.task.unit.source);
            self.task.route = Route::Once;
            self.gpu.iter_mut().for_each(|gpu| gpu.may_retry = false);
            if matches!(self.waits_on, WaitsOn::Broker(_)) {
                self.send(&ToBroker::Leave);
                self.connect();
            }
        }
    }

    fn writes_its_result_to_stdout(&self) -> bool {
        self.call.work == Work::Compile && self.call.args.windows(2).any(|pair| pair == ["-o", "-"])
    }

    fn may_repeat(&self) -> bool {
        self.task.route != Route::Once || self.gpu.as_ref().is_some_and(|gpu| gpu.may_retry)
    }

    fn send(&self, message: &ToBroker) {
        if let WaitsOn::Broker(wire) = &self.waits_on {
            // A broker that has died shows as the end of the connection.
            let _ = wire.send(message);
        }
    }

    fn connect(&mut self) {
        // The next broker does not know what the last one held.
        self.holds.end_pause();
        self.holds.steps.clear();
        self.obey_holds();
        self.task.running = self.is_running();
        self.kill_is_orphaned = self.killed && self.task.running;
        self.connections += 1;
        self.silent_brokers += 1;
        let wire = match self.silent_brokers {
            ..=MOST_BROKERS => self.session.address.connect(),
            _ => Err(io::Error::other("it keeps dying")),
        };
        self.waits_on = wire.map(WaitsOn::Broker).unwrap_or_else(|error| {
            self.warnings
                .push(format!("the broker cannot be reached ({error}), so compiles run one at a time"));
            let private = self.session.address.runtime.path().join("turnstile");
            let file = self.session.address.runtime.ensure().and_then(|()| File::create(private));
            file.or_else(|_| File::open(files::own_program()?))
                .map_or(WaitsOn::None, |file| WaitsOn::OneAtATime(file, Instant::now()))
        });
        let gpu =
            self.gpu.clone().map(|gpu| GpuSpec { placed: gpu.placed.filter(|_| self.task.running), ..gpu });
        self.send(&ToBroker::Acquire(self.session.build.clone(), TaskSpec { gpu, ..self.task.clone() }));
    }

    fn may_start_alone(&self) -> bool {
        match &self.waits_on {
            WaitsOn::Broker(_) | WaitsOn::Parked(_) => false,
            WaitsOn::OneAtATime(file, since) => {
                !matches!(files::try_lock(file), Err(std::fs::TryLockError::WouldBlock))
                    || self.task.traits.is_timed
                    || since.elapsed() > LONGEST_TURNSTILE_WAIT
            }
            WaitsOn::None => true,
        }
    }

    fn start(&mut self, threads: u32) -> Result<()> {
        let mut call = self.call.on_threads(threads, self.session.scratch.path());
        call.env
            .extend(self.gpu_variables.drain(..).map(|(name, value)| (name.into(), value.map(Into::into))));
        let mut empty_pool = None;
        match self.lean.as_ref().filter(|_| self.is_lean) {
            Some(Lean::Flags(flags)) => call = call.with_more(flags),
            Some(Lean::NoTokens(variable)) => {
                let path = self.session.scratch.path().join(format!("pool-{}", ProcessId::current()));
                let pool = empty_pool.insert(Jobserver::create(&path, 1)?);
                call.env.push((variable.into(), Some(format!("-j --jobserver-auth={}", pool.auth()).into())));
            }
            Some(Lean::Advice(_)) | None => {}
        }
        log::debug!("{}: starts on {}", self.task.unit.source, count(threads as usize, "thread"));
        self.threads_differ = (threads > 1) != self.call.asks_for_threads();
        self.holds.end_pause();
        self.holds.steps.clear();
        self.run_attempt(&call)
    }

    /// nvcc has another exit status and other messages with threads than without. So a compile that has just
    /// failed with threads of ramjob's choosing is run once more, under the same grant, as the build wrote it.
    /// Returns whether it is.
    fn repeat_failure(&mut self) -> Result<bool> {
        let is_an_error = self.finished().is_some_and(|it| it.status.code().is_some_and(|code| code != 0))
            && !self.was_killed();
        if !(is_an_error && self.would_repeat_an_error() && self.interrupted.is_none()) {
            return Ok(false);
        }
        log::debug!("{}: has failed, and runs again on the build's own threads", self.task.unit.source);
        self.has_repeated = true;
        self.discard();
        self.run_attempt(self.call)?;
        if self.holds.paused_at.is_some() {
            self.obey_holds();
        }
        Ok(true)
    }

    fn would_repeat_an_error(&self) -> bool {
        self.threads_differ && self.task.route == Route::Shim && !self.has_repeated
    }

    fn run_attempt(&mut self, call: &CompilerCall) -> Result<()> {
        let temp_dir =
            self.task.temp_dir.as_deref().and_then(|real| AttemptTempDir::make(real, &call.compiler));
        let handling = (self.may_repeat() || self.gpu.is_some()).then(|| OutputHandling {
            keeps_back_kills: self.task.route != Route::Once,
            keeps_back_errors: self.would_repeat_an_error(),
            keeps_back_gpu_shortages: self.gpu.as_ref().is_some_and(|gpu| gpu.may_retry),
            is_scanned: self.gpu.is_some(),
            has_own_stdout: self.has_own_stdout,
        });
        if self.has_own_stdout && self.has_started {
            Stream::Stdout.start_again()?;
        }
        self.holds.end_wait();
        self.output.begin_attempt();
        self.attempt = Some(Attempt::start(call, self.input.as_mut(), temp_dir, handling)?);
        (self.killed, self.has_started) = (false, true);
        Ok(())
    }

    /// The command of a watched ninja that fails with this compile.
    fn ninja_command(&self) -> Option<NinjaCommand> {
        self.may_stop_the_build().then(NinjaCommand::current).flatten()
    }

    /// ccache runs the compiler again if its preprocessing fails, and `ramjob exec` tells no ninja of a failure.
    fn may_stop_the_build(&self) -> bool {
        matches!(self.call.work, Work::Compile | Work::Link)
    }

    /// The build tool that runs ahead, and stops when this compile fails.
    fn stopping_tool(&self) -> Option<Process> {
        let make = || self.may_stop_the_build().then(make::early_stop::stopping_make).flatten();
        self.ninja_command().map(|command| command.ninja).or_else(make)
    }

    /// Sleeps until something happens, and says whether the broker has spoken.
    fn wait(&mut self) -> bool {
        let patience = self.attempt.as_mut().and_then(Attempt::patience);
        let broker = if let WaitsOn::Broker(wire) = &self.waits_on { Some(wire.source()) } else { None };
        let own = [broker, self.ninja.as_ref().and_then(NinjaAbove::source), Some(self.notices.source())];
        let rechecks = self.interrupted.is_some()
            || self.ninja.as_ref().is_some_and(|ninja| ninja.is_pipe_closed)
            || matches!(self.waits_on, WaitsOn::OneAtATime(..) | WaitsOn::Parked(_));
        let ready = events::wait(
            own.into_iter().chain(self.attempt.iter().flat_map(Attempt::sources)),
            patience.into_iter().chain([if rechecks { RECHECK } else { PULSE_PERIOD }]).min(),
        );

        self.attempt.iter_mut().for_each(|attempt| attempt.drain(&mut self.output));
        if self.ninja.take_if(|ninja| ninja.has_died(ready[1])).is_some() {
            self.abort();
        }
        if self.kill_at.is_some_and(|deadline| Instant::now() > deadline) {
            self.kill();
        }
        ready[0]
    }

    /// Acts on what the broker says. A status means that the compile is over.
    fn hear(&mut self) -> Result<Option<ExitStatus>> {
        let WaitsOn::Broker(wire) = &mut self.waits_on else { return Ok(None) };
        let Ok(messages) = wire.receive() else { return Ok(self.replace_broker()) };
        self.silent_brokers = 0;
        for message in messages {
            match message {
                ToClient::Grant { threads } if self.attempt.is_none() && self.interrupted.is_none() => {
                    self.start(threads)?
                }
                ToClient::Inside => {
                    log::debug!(
                        "{}: runs at once, as part of a task that has its grant",
                        self.task.unit.source
                    );
                    return super::run_untouched(self.call).map(Some);
                }
                ToClient::Reason(text) => log::debug!("{}: {text}", self.task.unit.source),
                ToClient::Withdraw(stopping)
                    if self.attempt.is_none()
                        && self.call.work != Work::Command
                        && make::early_stop::stopping_make() == Some(stopping.tool) =>
                {
                    self.send(&ToBroker::Leave);
                    return Ok(Some(make::early_stop::give_way(self.session, stopping.tool)));
                }
                ToClient::Withdraw(stopping) if self.attempt.is_none() && self.may_park => {
                    let park = || NinjaCommand::park(self.session, stopping);
                    if let Some(parked) = self.may_stop_the_build().then(park).flatten() {
                        log::debug!(
                            "{}: leaves the queue, since another command has failed",
                            self.task.unit.source
                        );
                        self.send(&ToBroker::Leave);
                        (self.waits_on, self.may_park) = (WaitsOn::Parked(parked), false);
                        break;
                    }
                }
                ToClient::Pause => {
                    self.holds.paused_at.get_or_insert_with(Instant::now);
                    self.obey_holds();
                }
                ToClient::Resume => {
                    self.holds.end_pause();
                    self.obey_holds();
                }
                ToClient::Kill => {
                    self.killed = true;
                    self.kill();
                }
                ToClient::PauseSteps(steps) => {
                    self.holds.steps = steps;
                    let running = self.attempt.iter_mut().filter(|_| self.interrupted.is_none());
                    running.for_each(|attempt| attempt.container.hold(&self.holds.steps));
                }
                ToClient::BeLean => self.is_lean = true,
                ToClient::UseGpu { gpu, variables } => {
                    log::debug!("{}: is placed on {gpu}", self.task.unit.source);
                    self.gpu.iter_mut().for_each(|spec| spec.placed = Some(gpu.clone()));
                    self.gpu_variables = variables;
                }
                ToClient::Tell(text) => say(text),
                ToClient::Again => self.discard(),
                ToClient::AskAgain => return Ok(self.replace_broker()),
                ToClient::Final => return Ok(Some(self.conclude())),
                ToClient::Warn(text) => self.warnings.push(text),
                ToClient::Abort => self.abort(),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Finds or starts another broker, which takes the compile over as it is.
    fn replace_broker(&mut self) -> Option<ExitStatus> {
        if self.attempt.is_some() && !self.is_running() {
            // It has failed, and nobody will say why. One more try tells a kill from an error.
            let is_an_error = self.call.work == Work::Command && !self.was_killed();
            if self.task.route != Route::Shim || is_an_error || self.silent_brokers > 1 {
                return Some(self.conclude());
            }
            self.discard();
        }
        self.connect();
        None
    }

    /// Tells the broker that the compiler has exited, and says whether that is the end of it.
    fn report_exit(&mut self) -> bool {
        let Some(Finished { status, largest }) = self.finished() else { return false };
        let (success, looks_killed) =
            (status.success(), self.attempt.as_ref().is_some_and(Attempt::looks_killed));
        if success && self.call.work != Work::Command && self.has_outrun_an_interruption() {
            self.discard();
            return false;
        }
        if looks_killed && !self.killed {
            self.await_cancellation();
        }
        if !success && self.interrupted.is_some() {
            self.send(&ToBroker::Leave);
            return true;
        }
        if !success && self.kill_is_orphaned {
            self.send(&ToBroker::Leave);
            self.discard();
            self.connect();
            return false;
        }
        if self.was_killed() && !success && self.may_repeat() {
            // The broker takes its memory to be free from now on.
            self.attempt.iter_mut().for_each(|attempt| attempt.container.kill_survivors());
        }
        let gpu_shortage = self.attempt.as_ref().filter(|_| !success).and_then(Attempt::gpu_shortage);
        let stops = if success { None } else { self.stopping_tool() };
        self.send(&ToBroker::Exited(AttemptExit {
            success,
            is_seen: true,
            looks_killed,
            largest,
            stops,
            gpu_shortage,
            gpu_peak: None,
        }));
        success || !matches!(self.waits_on, WaitsOn::Broker(_))
    }

    fn discard(&mut self) {
        self.attempt.take().iter_mut().for_each(Attempt::clear_away);
        self.holds.queued_at.get_or_insert_with(Instant::now);
    }

    fn conclude(&mut self) -> ExitStatus {
        let Some(mut attempt) = self.attempt.take() else { return exit::with_code(1) };
        let status = attempt.container.finished().map_or(exit::with_code(1), |ended| ended.status);
        let was_cut_short = !status.success() && (attempt.looks_killed() || self.interrupted.is_some());
        // What a command leaves behind is its own affair, unless its whole build is being ended.
        if (was_cut_short && self.call.work != Work::Command) || self.kill_at.is_some() {
            attempt.clear_away();
        }
        if let (Some(Lean::Advice(advice)), true) =
            (&self.lean, attempt.looks_killed() && self.interrupted.is_none())
        {
            self.warnings.push((*advice).to_owned());
        }
        let released = attempt.release(self.call, &mut self.output);
        self.warn_of_side_effects(status);
        match released {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && status.success() => {
                exit::on_broken_pipe()
            }
            Ok(())
                if self.output.stdout.has_differed
                    && self.writes_its_result_to_stdout()
                    && status.success() =>
            {
                exit::with_code(1)
            }
            Err(error) if status.success() => {
                say(format_args!("cannot write the output of {}: {error}", self.call.compiler.display()));
                exit::with_code(1)
            }
            _ => status,
        }
    }

    /// Says what ramjob has done that may have changed how the task ended.
    fn warn_of_side_effects(&mut self, status: ExitStatus) {
        let name = &self.task.unit.source;
        if self.output.stdout.has_differed && status.success() {
            self.warnings
                .push(format!("{name} ran again and wrote other output than before, so stdout has both"));
        }
        if !status.success() {
            self.warn_of_holds();
        }
    }

    /// A task may have failed because ramjob held it.
    fn warn_of_holds(&mut self) {
        self.holds.end_pause();
        self.holds.end_wait();
        let Holds { paused_for, waited_for, .. } = self.holds;
        // A supervisor tells of pauses itself.
        let was_paused = !paused_for.is_zero() && self.session.supervisor.is_none();
        let is_limited = self.task.traits.is_timed || self.task.traits.time_limit.is_some();
        if was_paused || (is_limited && waited_for >= NOTABLE_WAIT) {
            let (name, time) = (&self.task.unit.source, Millis::from(paused_for + waited_for));
            self.warnings.push(format!(
                "{name} had to wait or pause for {time}; any time limit ran on, and a pause may interrupt a system \
                 call (EINTR). If it failed for that, run fewer at once, add memory or raise its time limit"
            ));
        }
    }
}
