//! Runs one task as the broker says: waits, starts, pauses, kills and tries again.

mod request;
mod signals;

use std::fs::File;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, GpuMessage, GpuSpec, TaskSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::Route;
use jobserver_broker::tuning::shim::MOST_BROKERS;
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::contain::Finished;
use platform::events::{Notice, Notices};
use platform::process::{Control, EndRequest, Process, ProcessId};
use platform::terminal::Stream;
use platform::tokens::Jobserver;
use platform::{events, exit, files};

pub use self::request::Request;
use super::attempt::{Attempt, AttemptInput};
use super::capture::{EarlyOutputs, OutputHandling};
use super::child::StallWatch;
use super::early_stop::{NinjaCommand, Parked};
use super::make_stop;
use super::temp_dir::AttemptTempDir;
use crate::console::{count, say};
use crate::context::Session;
use crate::toolchain::{CompilerCall, Lean, Work};

/// How often a shim looks again at what sends it no event, such as a lock.
const RECHECK: Duration = Duration::from_millis(50);

pub fn run(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    obey(session, call, Request::of_compile(session, call)?)
}

pub fn obey(session: &Session, call: &CompilerCall, request: Request) -> Result<ExitStatus> {
    let Request { task, input, lean, gpu } = request;
    log::debug!("{}: asks for a grant, as {:?} by route {:?}", task.unit.source, task.unit.kind, task.route);
    let mut runner = Runner {
        notices: Notices::catch(true)?,
        watches_reader: call.work != Work::Command && Stream::are_merged(),
        session,
        call,
        input,
        task,
        lean,
        is_lean: false,
        gpu,
        gpu_variables: Vec::new(),
        announced: EarlyOutputs::new(),
        waits_on: WaitsOn::None,
        connections: 0,
        silent_brokers: 0,
        attempt: None,
        threads_differ: false,
        has_repeated: false,
        is_paused: false,
        killed: false,
        kill_is_orphaned: false,
        interrupted: None,
        kill_at: None,
        may_park: true,
        warnings: Vec::new(),
    };
    runner.connect();
    let status = runner.run();
    runner.warnings.iter().for_each(say);
    status
}

/// What the compile waits on for its turn.
enum WaitsOn {
    Broker(Wire),
    /// With no broker, compiles run one at a time, by a lock on this file.
    OneAtATime(File),
    /// The build has failed, and is about to interrupt this compile.
    Parked(Parked),
    None,
}

/// One compile, through all of its attempts.
struct Runner<'a> {
    session: &'a Session,
    call: &'a CompilerCall,
    input: AttemptInput,
    task: TaskSpec,
    lean: Option<Lean>,
    /// The broker has said that its attempts are to be lean.
    is_lean: bool,
    /// What it asks of a GPU, and the variables that put its next attempt on one.
    gpu: Option<GpuSpec>,
    gpu_variables: Vec<(String, Option<String>)>,
    announced: EarlyOutputs,
    notices: Notices,
    /// ninja gives each command one pipe and a group of its own, so the pipe's closing is the only sign
    /// that ninja was killed.
    watches_reader: bool,
    waits_on: WaitsOn,
    /// How many connections there have been, and how many of the last ones said nothing.
    connections: u32,
    silent_brokers: u32,
    attempt: Option<Attempt>,
    /// This attempt has threads and the build asked for none, or the other way round.
    threads_differ: bool,
    /// A failed attempt has been run again with the build's own flags.
    has_repeated: bool,
    is_paused: bool,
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
                && matches!(self.waits_on, WaitsOn::OneAtATime(_))
                && stall.length() >= SHORT_STALL
            {
                self.waits_on = WaitsOn::None;
            }
            if matches!(&self.waits_on, WaitsOn::Parked(parked) if parked.is_called_off()) {
                self.connect();
            }
            if self.attempt.is_none() && self.may_start_alone() {
                self.start(1)?;
            }
            let broker_spoke = self.wait();
            let connections = self.connections;
            while let Some(Notice { request, .. }) = { self.notices.take().next() } {
                match request {
                    Control::End(request) => self.interrupt(request),
                    _ => self.suspend(),
                }
            }
            if self.attempt.as_mut().is_some_and(Attempt::collect)
                && !self.repeat_failure()?
                && self.report_exit()
            {
                return Ok(self.conclude());
            }
            // A connection made since the wait may have nothing to read.
            if broker_spoke
                && connections == self.connections
                && let Some(status) = self.hear()?
            {
                return Ok(status);
            }
            if let Some((request, _)) = self.interrupted.filter(|_| !self.is_running()) {
                self.send(&ToBroker::Leave);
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

    fn control(&mut self, control: Control) {
        self.is_paused = control == Control::Pause;
        self.attempt.iter_mut().for_each(|attempt| attempt.container.control(control));
    }

    fn hold(&mut self, steps: &[u32]) {
        self.attempt.iter_mut().for_each(|attempt| attempt.container.hold(steps));
    }

    fn send(&self, message: &ToBroker) {
        if let WaitsOn::Broker(wire) = &self.waits_on {
            // A broker that has died shows as the end of the connection.
            let _ = wire.send(message);
        }
    }

    fn connect(&mut self) {
        // The next broker does not know what the last one held.
        self.hold(&[]);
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
            file.or_else(|_| File::open(files::own_program()?)).map_or(WaitsOn::None, WaitsOn::OneAtATime)
        });
        if let Some(gpu) = &self.gpu {
            let placed = gpu.placed.clone().filter(|_| self.task.running);
            self.send(&ToBroker::Gpu(GpuMessage::Wanted(GpuSpec { placed, ..gpu.clone() })));
            if self.session.settings.gpu_pause {
                self.send(&ToBroker::Gpu(GpuMessage::MayMove));
            }
        }
        self.send(&ToBroker::Acquire(self.session.build.clone(), self.task.clone()));
    }

    fn may_start_alone(&self) -> bool {
        match &self.waits_on {
            WaitsOn::Broker(_) | WaitsOn::Parked(_) => false,
            WaitsOn::OneAtATime(file) => {
                !matches!(files::try_lock(file), Err(std::fs::TryLockError::WouldBlock))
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
        (self.threads_differ, self.is_paused) = ((threads > 1) != self.call.asks_for_threads(), false);
        self.run_attempt(&call)
    }

    /// nvcc has another exit status and other messages with threads than without. So a compile that has just
    /// failed with threads of ramjob's choosing is run once more, under the same grant, as the build wrote it.
    /// Returns whether it is.
    fn repeat_failure(&mut self) -> Result<bool> {
        let is_an_error = self.finished().is_some_and(|it| it.status.code().is_some_and(|code| code != 0))
            && !self.was_killed();
        let may_repeat = self.task.route == Route::Shim && !self.has_repeated && self.interrupted.is_none();
        if !(is_an_error && self.threads_differ && may_repeat) {
            return Ok(false);
        }
        log::debug!("{}: has failed, and runs again on the build's own threads", self.task.unit.source);
        self.has_repeated = true;
        self.discard();
        self.run_attempt(self.call)?;
        if self.is_paused {
            self.control(Control::Pause);
        }
        Ok(true)
    }

    fn run_attempt(&mut self, call: &CompilerCall) -> Result<()> {
        let temp_dir = self.task.temp_dir.as_deref().and_then(AttemptTempDir::make);
        let handling = OutputHandling {
            is_held: self.task.route != Route::Once || self.gpu.as_ref().is_some_and(|gpu| gpu.may_retry),
            is_scanned: self.gpu.is_some(),
        };
        self.attempt = Some(Attempt::start(call, &mut self.input, temp_dir, handling)?);
        self.killed = false;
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
        let make = || self.may_stop_the_build().then(make_stop::stopping_make).flatten();
        self.ninja_command().map(|command| command.ninja).or_else(make)
    }

    /// Sleeps until something happens, and says whether the broker has spoken.
    fn wait(&mut self) -> bool {
        let next_resume = self.attempt.as_mut().and_then(|attempt| attempt.container.repeat_resume());
        let broker = if let WaitsOn::Broker(wire) = &self.waits_on { Some(wire.source()) } else { None };
        let own =
            [broker, self.watches_reader.then(|| Stream::Stdout.closing()), Some(self.notices.source())];
        let rechecks =
            self.kill_at.is_some() || matches!(self.waits_on, WaitsOn::OneAtATime(_) | WaitsOn::Parked(_));
        let ready = events::wait(
            own.into_iter().chain(self.attempt.iter().flat_map(Attempt::sources)),
            rechecks.then_some(RECHECK).or(next_resume),
        );

        if let Some(attempt) = &mut self.attempt {
            attempt.drain();
            attempt.announce(&mut self.announced);
        }
        self.watches_reader &= !ready[1];
        if ready[1] && Stream::Stdout.has_lost_its_reader() {
            self.abort();
        }
        if self.kill_at.is_some_and(|deadline| Instant::now() > deadline) {
            self.control(Control::Kill);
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
                ToClient::Withdraw(make)
                    if self.attempt.is_none()
                        && self.call.work != Work::Command
                        && make_stop::stopping_make() == Some(make) =>
                {
                    self.send(&ToBroker::Leave);
                    return Ok(Some(make_stop::give_way(self.session, make)));
                }
                ToClient::Withdraw(ninja) if self.attempt.is_none() && self.may_park => {
                    let command = self.ninja_command().filter(|command| command.ninja == ninja);
                    if let Some(parked) = command.and_then(|command| command.park(self.session)) {
                        log::debug!(
                            "{}: leaves the queue, since another command has failed",
                            self.task.unit.source
                        );
                        self.send(&ToBroker::Leave);
                        (self.waits_on, self.may_park) = (WaitsOn::Parked(parked), false);
                        break;
                    }
                }
                ToClient::Pause if self.interrupted.is_none() => self.control(Control::Pause),
                ToClient::Resume => self.control(Control::Resume),
                ToClient::Kill => {
                    self.killed = true;
                    self.control(Control::Kill);
                }
                ToClient::Hold(steps) if self.interrupted.is_none() => self.hold(&steps),
                ToClient::BeLean => self.is_lean = true,
                ToClient::UseGpu { gpu, variables } => {
                    log::debug!("{}: is placed on {gpu}", self.task.unit.source);
                    self.gpu.iter_mut().for_each(|spec| spec.placed = Some(gpu.clone()));
                    self.gpu_variables = variables;
                }
                ToClient::Tell(text) => say(text),
                ToClient::Again => self.discard(),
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
        self.control(Control::Resume);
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
        if let Some(shortage) = self.attempt.as_ref().filter(|_| !success).and_then(Attempt::gpu_shortage) {
            self.send(&ToBroker::Gpu(GpuMessage::Shortage(shortage)));
        }
        let stops = if success { None } else { self.stopping_tool() };
        self.send(&ToBroker::Exited(AttemptExit { success, looks_killed, largest, stops }));
        success || !matches!(self.waits_on, WaitsOn::Broker(_))
    }

    fn discard(&mut self) {
        self.attempt.take().iter().for_each(|attempt| attempt.discard_output(self.call));
    }

    fn conclude(&mut self) -> ExitStatus {
        let Some(mut attempt) = self.attempt.take() else { return exit::with_code(1) };
        let status = attempt.container.finished().map_or(exit::with_code(1), |ended| ended.status);
        if exit::is_abnormal(status)
            || attempt.looks_killed()
            || (!status.success() && self.interrupted.is_some())
        {
            attempt.discard_output(self.call);
        }
        if let (Some(Lean::Advice(advice)), true) =
            (&self.lean, attempt.looks_killed() && self.interrupted.is_none())
        {
            self.warnings.push((*advice).to_owned());
        }
        attempt.announce(&mut self.announced);
        match attempt.release(self.call) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && status.success() => {
                exit::on_broken_pipe()
            }
            Err(error) if status.success() => {
                say(format_args!("cannot write the output of {}: {error}", self.call.compiler.display()));
                exit::with_code(1)
            }
            _ => status,
        }
    }
}
