//! Runs one compile as the broker says: waits, starts, pauses, kills and tries again.

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jobserver_broker::event::Route;
use jobserver_broker::protocol::{Exit, JobSpec, ToBroker, ToClient, Wire};
use jobserver_broker::raw_path::RawPath;
use jobserver_broker::scheduler::SHORT_STALL;
use jobserver_broker::sys::{self, Signals};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use super::attempt::Attempt;
use super::capture;
use crate::exit;
use crate::invocation::{Invocation, Work};
use crate::session::Session;
use crate::spool::Spool;
use crate::tool::Tool;
use crate::wrappers::child::Stall;
use crate::wrappers::early_stop::{NinjaCommand, Parked};

/// How many brokers in a row may die without a word before the shim does without one.
const MOST_BROKERS: u32 = 8;
/// How long a compiler has to clean up when its build is gone.
const GRACE: Duration = Duration::from_secs(2);
const RECHECK_MS: u16 = 50;
/// When a build is cancelled, its compilers may be signalled a little before their shims are.
const CANCELLATION_LAG_MS: u16 = 200;

pub fn run(session: &Session, invocation: &Invocation) -> Result<ExitStatus> {
    let input = invocation.sources.iter().any(|source| is_stdin(source)).then(save_stdin).transpose()?;
    let names_a_descriptor = |arg: &std::ffi::OsString| {
        let names = ["/dev/fd/", "/proc/self/fd/", "/dev/stdout", "/dev/stderr"];
        arg.to_str().is_some_and(|arg| names.iter().any(|name| arg.contains(name)))
    };
    // What has been read from a pipe, or written to one, cannot be had back.
    let is_special = |file: &std::path::PathBuf| {
        !is_stdin(file) && file != Path::new("/dev/null") && file.metadata().is_ok_and(|file| !file.is_file())
    };
    let has_stream = invocation.args.iter().any(names_a_descriptor)
        || invocation.sources.iter().chain(&invocation.output).any(is_special);
    let route = match invocation.cache() {
        Some(Tool::Sccache) => Route::Unwatched,
        _ if has_stream => Route::Once,
        _ => Route::Shim,
    };
    let job = JobSpec {
        unit: invocation.unit(session),
        source_size: invocation.source_size(),
        route,
        threads: session.threads,
        running: false,
        adopted: None,
        // A daemon that this compile starts needs its TMPDIR for longer than the compile.
        temp_dir: (route != Route::Unwatched).then(|| RawPath(invocation.cwd.join(env::temp_dir()))),
        output: invocation.output.clone().map(RawPath),
    };
    let caught = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP];
    let mut grant = Grant {
        signals: Signals::catch(&caught)?,
        watches_reader: capture::streams_are_one(),
        session,
        invocation,
        input,
        job,
        link: Link::None,
        links: 0,
        silent_brokers: 0,
        attempt: None,
        killed: false,
        kill_is_orphaned: false,
        interrupted: None,
        kill_at: None,
        may_park: true,
        warnings: Vec::new(),
    };
    grant.connect();
    let status = grant.see_through();
    grant.warnings.iter().for_each(exit::say);
    status
}

fn is_stdin(source: &Path) -> bool {
    ["-", "/dev/stdin"].iter().any(|name| source == Path::new(name))
}

/// gcc given a drained stdin makes an empty object and exits 0, so a retry needs the text again.
fn save_stdin() -> Result<File> {
    let mut file = tempfile::tempfile().context("cannot save standard input; check TMPDIR")?;
    io::copy(&mut io::stdin(), &mut file)?;
    Ok(file)
}

enum Link {
    Broker(Wire),
    /// With no broker, compiles run one at a time, by a lock on this file.
    Turnstile(File),
    /// The build has failed, and is about to interrupt this compile.
    Parked(Parked),
    None,
}

struct Grant<'a> {
    session: &'a Session,
    invocation: &'a Invocation,
    input: Option<File>,
    job: JobSpec,
    signals: Signals,
    /// ninja gives each command one pipe and a group of its own, so the pipe's closing is the only sign
    /// that ninja was killed.
    watches_reader: bool,
    link: Link,
    /// How many connections there have been, and how many of the last ones said nothing.
    links: u32,
    silent_brokers: u32,
    attempt: Option<Attempt>,
    /// The broker had this attempt killed.
    killed: bool,
    /// That broker is gone, and the present one would take the kill for an error.
    kill_is_orphaned: bool,
    interrupted: Option<Signal>,
    kill_at: Option<Instant>,
    may_park: bool,
    warnings: Vec<String>,
}

impl Grant<'_> {
    fn see_through(&mut self) -> Result<ExitStatus> {
        let mut stall = Stall::default();
        loop {
            // It may be waiting for a compile that waits for its turn.
            if self.is_running() && matches!(self.link, Link::Turnstile(_)) && stall.length() >= SHORT_STALL {
                self.link = Link::None;
            }
            if matches!(&self.link, Link::Parked(parked) if parked.is_called_off()) {
                self.connect();
            }
            if self.attempt.is_none() && self.may_start_alone() {
                self.start(1)?;
            }
            let broker_spoke = self.wait();
            let links = self.links;
            let mut has_suspended = false;
            while let Some(caught) = self.signals.next() {
                match caught.signal {
                    Signal::SIGCHLD => {}
                    // One Ctrl-Z can come twice: from the terminal, and from the supervisor.
                    Signal::SIGTSTP if has_suspended => {}
                    Signal::SIGTSTP => {
                        has_suspended = true;
                        self.suspend();
                    }
                    signal => self.interrupt(signal),
                }
            }
            if self.attempt.as_mut().is_some_and(Attempt::collect) && self.report() {
                return Ok(self.conclude());
            }
            // A connection made since the wait may have nothing to read.
            if broker_spoke
                && links == self.links
                && let Some(status) = self.hear()?
            {
                return Ok(status);
            }
            if let Some(signal) = self.interrupted.filter(|_| !self.is_running()) {
                self.send(&ToBroker::Leave);
                return Ok(exit::killed_by(signal));
            }
        }
    }

    fn is_running(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.ended.is_none())
    }

    fn signal(&mut self, signal: Signal) {
        self.attempt.iter_mut().for_each(|attempt| attempt.signal(signal));
    }

    fn send(&self, message: &ToBroker) {
        if let Link::Broker(wire) = &self.link {
            // A broker that has died shows as the end of the connection.
            let _ = wire.send(message);
        }
    }

    fn connect(&mut self) {
        self.job.running = self.is_running();
        self.kill_is_orphaned = self.killed && self.job.running;
        self.links += 1;
        self.silent_brokers += 1;
        let wire = match self.silent_brokers {
            ..=MOST_BROKERS => self.session.address.connect(),
            _ => Err(io::Error::other("it keeps dying")),
        };
        self.link = wire.map(Link::Broker).unwrap_or_else(|error| {
            self.warnings
                .push(format!("the broker cannot be reached ({error}), so compiles run one at a time"));
            let private = self.session.address.runtime.path().join("turnstile");
            let file = self.session.address.runtime.ensure().and_then(|()| File::create(private));
            file.or_else(|_| File::open("/proc/self/exe")).map_or(Link::None, Link::Turnstile)
        });
        self.send(&ToBroker::Acquire(self.session.build.clone(), self.job.clone()));
    }

    fn may_start_alone(&self) -> bool {
        match &self.link {
            Link::Broker(_) | Link::Parked(_) => false,
            Link::Turnstile(file) => !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)),
            Link::None => true,
        }
    }

    fn start(&mut self, threads: u32) -> Result<()> {
        let invocation = self.invocation.on_threads(threads, self.session.scratch_path());
        let spool = self.job.temp_dir.as_deref().and_then(Spool::make);
        let may_be_discarded = self.job.route != Route::Once;
        self.attempt = Some(Attempt::start(&invocation, self.input.as_ref(), spool, may_be_discarded)?);
        self.killed = false;
        Ok(())
    }

    /// The command of a watched ninja that fails with this compile.
    fn ninja_command(&self) -> Option<NinjaCommand> {
        // ccache runs the compiler again if its preprocessing fails.
        (self.invocation.work != Work::Preprocess).then(NinjaCommand::current).flatten()
    }

    /// Sleeps until something happens, and says whether the broker has spoken.
    fn wait(&mut self) -> bool {
        let stdout = io::stdout();
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        // The slots that are not in use watch for nothing on a descriptor that never fails.
        let idle = || PollFd::new(self.signals.as_fd(), PollFlags::empty());
        let mut fds = vec![
            if let Link::Broker(wire) = &self.link { readable(wire.as_fd()) } else { idle() },
            if self.watches_reader { PollFd::new(stdout.as_fd(), PollFlags::empty()) } else { idle() },
            readable(self.signals.as_fd()),
        ];
        fds.extend(self.attempt.iter().flat_map(Attempt::fds).map(readable));
        let rechecks = self.kill_at.is_some() || matches!(self.link, Link::Turnstile(_) | Link::Parked(_));
        let _ = poll(&mut fds, if rechecks { RECHECK_MS.into() } else { PollTimeout::NONE });
        let [broker, reader] = [0, 1].map(|slot| fds[slot].revents().unwrap_or(PollFlags::empty()));

        self.attempt.iter_mut().for_each(Attempt::drain);
        self.watches_reader &= reader.is_empty();
        if reader.contains(PollFlags::POLLERR) {
            self.abort();
        }
        if self.kill_at.is_some_and(|deadline| Instant::now() > deadline) {
            self.signal(Signal::SIGKILL);
        }
        !broker.is_empty()
    }

    /// Acts on what the broker says. A status means that the compile is over.
    fn hear(&mut self) -> Result<Option<ExitStatus>> {
        let Link::Broker(wire) = &mut self.link else { return Ok(None) };
        let Ok(messages) = wire.receive() else { return Ok(self.outlive_broker()) };
        self.silent_brokers = 0;
        for message in messages {
            match message {
                ToClient::Grant { threads } if self.attempt.is_none() && self.interrupted.is_none() => {
                    self.start(threads)?
                }
                ToClient::Inside => return super::run_untouched(self.invocation).map(Some),
                ToClient::Withdraw(ninja) if self.attempt.is_none() && self.may_park => {
                    let command = self.ninja_command().filter(|command| command.ninja == ninja);
                    if let Some(parked) = command.and_then(|command| command.park(self.session)) {
                        self.send(&ToBroker::Leave);
                        (self.link, self.may_park) = (Link::Parked(parked), false);
                        break;
                    }
                }
                ToClient::Pause if self.interrupted.is_none() => self.signal(Signal::SIGSTOP),
                ToClient::Resume => self.signal(Signal::SIGCONT),
                ToClient::Kill => {
                    self.killed = true;
                    self.signal(Signal::SIGKILL);
                }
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
    fn outlive_broker(&mut self) -> Option<ExitStatus> {
        if self.attempt.is_some() && !self.is_running() {
            // It has failed, and nobody will say why. One more try tells a kill from an error.
            if self.job.route != Route::Shim || self.silent_brokers > 1 {
                return Some(self.conclude());
            }
            self.discard();
        }
        self.connect();
        self.signal(Signal::SIGCONT);
        None
    }

    /// Tells the broker that the compiler has exited, and says whether that is the end of it.
    fn report(&mut self) -> bool {
        let Some((attempt, ended)) =
            self.attempt.as_ref().and_then(|attempt| Some((attempt, attempt.ended.as_ref()?)))
        else {
            return false;
        };
        let (success, largest, by_sigkill) = (ended.status.success(), ended.largest, attempt.looks_killed());
        if by_sigkill && !self.killed {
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
        let stops = if success { None } else { self.ninja_command().map(|command| command.ninja) };
        self.send(&ToBroker::Exited(Exit { success, by_sigkill, largest, stops }));
        success || !matches!(self.link, Link::Broker(_))
    }

    /// Waits a moment for the signal that would show a kill to be a cancellation, which is not retried.
    fn await_cancellation(&mut self) {
        let deadline = Instant::now() + Duration::from_millis(CANCELLATION_LAG_MS.into());
        while self.interrupted.is_none() && Instant::now() < deadline {
            let _ = poll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], CANCELLATION_LAG_MS);
            let mut caught = std::iter::from_fn(|| self.signals.next()).map(|caught| caught.signal);
            self.interrupted = caught.find(|signal| ![Signal::SIGCHLD, Signal::SIGTSTP].contains(signal));
        }
    }

    fn discard(&mut self) {
        self.attempt.take().iter().for_each(|attempt| attempt.discard_output(self.invocation));
    }

    fn conclude(&mut self) -> ExitStatus {
        let Some(mut attempt) = self.attempt.take() else { return exit::status(1) };
        let status = attempt.ended.as_ref().map_or(exit::status(1), |ended| ended.status);
        if attempt.died_of_a_signal()
            || attempt.looks_killed()
            || (!status.success() && self.interrupted.is_some())
        {
            attempt.discard_output(self.invocation);
        }
        match attempt.release(self.invocation) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && status.success() => {
                exit::killed_by(Signal::SIGPIPE)
            }
            Err(error) if status.success() => {
                exit::say(format_args!(
                    "cannot write the output of {}: {error}",
                    self.invocation.compiler.display()
                ));
                exit::status(1)
            }
            _ => status,
        }
    }

    fn interrupt(&mut self, signal: Signal) {
        self.interrupted = Some(signal);
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    fn abort(&mut self) {
        if self.interrupted.is_none() {
            self.interrupt(Signal::SIGTERM);
        }
        self.kill_at = self.kill_at.or(Some(Instant::now() + GRACE));
    }

    /// Ctrl-Z. The job leaves the broker meanwhile, so that other builds do not wait for it.
    fn suspend(&mut self) {
        self.signal(Signal::SIGSTOP);
        if matches!(self.link, Link::Parked(_)) || (self.attempt.is_some() && !self.is_running()) {
            // The verdict on a failure is on its way, and would be lost with the connection.
            return sys::yield_to(Signal::SIGTSTP);
        }
        self.send(&ToBroker::Leave);
        self.link = Link::None;
        sys::yield_to(Signal::SIGTSTP);
        self.silent_brokers = 0;
        self.connect();
        self.signal(Signal::SIGCONT);
    }
}
