//! Runs a build's command: owns its pool, holds it open at the broker, passes signals on, and leaves
//! nothing behind.

mod adoption;
mod leftovers;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs};

use adoption::Adoption;
pub use adoption::vouch;
use anyhow::{Context, Result};
use jobserver_broker::pool::Pool;
use jobserver_broker::process::Process;
use jobserver_broker::protocol::{ToBroker, ToClient, Wire};
use jobserver_broker::raw_path::RawPath;
use jobserver_broker::runtime;
use jobserver_broker::sys::{self, Caught, Signals};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::environment::{self, Variables};
use crate::makeflags::Makeflags;
use crate::reports::Progress;
use crate::session::{self, PoolAddress, Session};
use crate::shims::Shims;
use crate::spool::Spool;
use crate::tool::Tool;
use crate::{exit, search};

/// The pid of the supervisor that started a build tool's shim.
pub const RELAUNCHED: &str = "_RAMJOB_SUPERVISOR";
const TICK: Duration = Duration::from_millis(250);
/// How long to wait for the broker's answer. It may be saving history to a slow disk.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Supervisor {
    pub session: Session,
    pub log: Option<PathBuf>,
    variables: Variables,
    launcher: PathBuf,
    wire: Option<Wire>,
    /// A pool of the build's own, unless it runs under somebody else's.
    pool: Option<Pool>,
    _spool: Option<Spool>,
    interrupted: Option<Signal>,
}

impl Supervisor {
    pub fn new(mut session: Session) -> Result<Self> {
        // A build tool's shim may be running in pip's short-lived PATH, which deserves no directory of its own.
        let existing = Shims::in_path().filter(|_| session.build.owned_since.is_none());
        let shims = existing.map_or_else(|| Shims::make(&session.address), Ok)?;
        let mut variables = environment::variables(&shims, &session.build)?;

        let foreign = Makeflags::foreign_pool();
        let fifo = session.scratch()?.join(format!("pool-{}", process::id()));
        let width = session.build.width();
        let pool = foreign
            .is_none()
            .then(|| Pool::create(&fifo, width))
            .transpose()
            .context("cannot make the jobserver")?;
        if let Some(pool) = &pool {
            // A build tree may name a make by its path, and one before 4.4 exits at the sight of a FIFO.
            let makes = search::real("make".as_ref())
                .map(|found| found.path)
                .into_iter()
                .chain(["/usr/bin/make".into()]);
            let has_old_make =
                makes.filter(|make| make.exists()).any(|make| !session.is_at_least(&make, [4, 4]));
            let descriptors = has_old_make.then(|| pool.descriptors());
            variables.push((
                "MAKEFLAGS",
                Makeflags::inherited().joined(width, fifo.to_str(), descriptors.as_deref()).into(),
            ));
        }
        session.pool =
            Some(PoolAddress { foreign: foreign.is_some(), fifo: RawPath(foreign.unwrap_or(fifo)) });
        let spool = Some(env::temp_dir()).filter(|dir| dir.is_absolute()).and_then(|dir| Spool::make(&dir));
        session.spool = spool.as_ref().map(|spool| RawPath(spool.path().to_owned()));
        variables.push((session::VARIABLE, session.encoded()?.into()));
        variables.push((RELAUNCHED, process::id().to_string().into()));

        let mut supervisor = Self {
            session,
            log: None,
            variables,
            launcher: shims.launcher(),
            wire: None,
            pool,
            _spool: spool,
            interrupted: None,
        };
        supervisor.connect();
        runtime::sweep(&env::temp_dir());
        Ok(supervisor)
    }

    /// Runs `words` to the end, with `more` in its environment. By then the log and the history are saved.
    pub fn run(
        &mut self,
        words: &[OsString],
        more: Variables,
        mut progress: Option<Progress>,
    ) -> Result<ExitStatus> {
        let status =
            self.start(words, more).and_then(|(child, signals)| self.watch(child, &signals, &mut progress));
        progress.iter_mut().for_each(Progress::clear);
        self.close(status.as_ref().map_or(127, |&status| exit::number(status)));
        status
    }

    /// Ends the build at the broker.
    pub fn close(&mut self, status: i32) {
        let request = ToBroker::Close { status };
        if self.ask(&request).is_none() {
            self.connect();
            self.ask(&request);
        }
        self.wire = None;
    }

    fn start(&self, words: &[OsString], more: Variables) -> Result<(Pid, Signals)> {
        let [program, args @ ..] = words else { anyhow::bail!("there is no command to run") };
        let mut command = match Tool::of(program) {
            // Through ramjob, so that one given by its path is scheduled too.
            Some(_) => {
                let mut command = Command::new(if self.launcher.exists() {
                    self.launcher.clone()
                } else {
                    env::current_exe()?
                });
                search::real(program)?;
                command.arg(program);
                command
            }
            None => Command::new(program),
        };
        command.args(args).envs(self.variables.iter().cloned()).envs(more);
        let signals = Signals::catch(&[
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
            Signal::SIGTSTP,
        ])?;
        // Orphans stay among our descendants, where they can be adopted, and ended with the build.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        sys::ending_with_us(&mut command);
        let child = command.spawn().map_err(|error| exit::cannot_run(&command, error))?;
        Ok((Pid::from_raw(child.id() as i32), signals))
    }

    fn watch(
        &mut self,
        child: Pid,
        signals: &Signals,
        progress: &mut Option<Progress>,
    ) -> Result<ExitStatus> {
        let mut adoption = Adoption::new(self.session.clone());
        let mut tick_at = Instant::now() + TICK;
        let status = loop {
            let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
            let mut fds: Vec<_> = self
                .wire
                .iter()
                .map(Wire::as_fd)
                .chain([signals.as_fd()])
                .chain(adoption.fds())
                .map(readable)
                .collect();
            let _ = ppoll(
                &mut fds,
                Some(tick_at.min(adoption.scan_at).saturating_duration_since(Instant::now()).into()),
                None,
            );
            if fds[0].any() == Some(true)
                && self.wire.as_mut().is_some_and(|wire| wire.receive::<ToClient>().is_err())
            {
                // The next tick finds or starts another.
                self.wire = None;
            }
            while let Some(caught) = signals.next() {
                self.on_signal(caught, child, &mut adoption, progress);
            }
            // As a subreaper, or as PID 1, we collect more than our own child.
            if let Some(ended) =
                std::iter::from_fn(|| sys::try_reap(None)).filter(|ended| ended.pid == child).last()
            {
                break ended.status;
            }
            if self.interrupted.is_none() {
                adoption.attend();
            }
            if Instant::now() >= tick_at {
                if self.wire.is_none() {
                    self.connect();
                }
                progress.iter_mut().for_each(Progress::tick);
                tick_at = Instant::now() + TICK;
            }
        };
        adoption.finish();
        if self.interrupted.is_some() || status.code().is_none() {
            self.send(&ToBroker::Abort);
            leftovers::end();
        }
        Ok(status)
    }

    fn on_signal(
        &mut self,
        Caught { signal, from_terminal }: Caught,
        child: Pid,
        adoption: &mut Adoption,
        progress: &mut Option<Progress>,
    ) {
        if signal != Signal::SIGCHLD && !from_terminal {
            // It is not reaped yet, so the pid is still its own.
            let _ = kill(child, signal);
        }
        match signal {
            Signal::SIGCHLD => {}
            Signal::SIGTSTP => {
                progress.iter_mut().for_each(Progress::clear);
                // ninja's commands are in groups of their own, which the terminal does not reach.
                let shims = leftovers::compile_shims(Process::current());
                shims.iter().for_each(|shim| _ = shim.signal(Signal::SIGTSTP));
                adoption.suspend();
                sys::yield_to(Signal::SIGTSTP);
                adoption.resume();
                shims.iter().for_each(|shim| _ = shim.signal(Signal::SIGCONT));
                let _ = kill(child, Signal::SIGCONT);
            }
            _ => {
                self.interrupted = Some(signal);
                adoption.interrupt(signal);
                self.send(&ToBroker::Abort);
            }
        }
    }

    /// Without a broker the shims still run their compiles, and say so themselves.
    fn connect(&mut self) {
        // The first may be a broker that was just leaving.
        for _ in 0..3 {
            self.wire = self.session.address.connect().ok();
            if let Some(ToClient::Opened { log }) = self.ask(&ToBroker::Open(self.session.build.clone())) {
                self.log = log.map(|log| log.0);
                return self.interrupted.iter().for_each(|_| self.send(&ToBroker::Abort));
            }
        }
        self.wire = None;
    }

    fn send(&self, message: &ToBroker) {
        self.wire.iter().for_each(|wire| drop(wire.send(message)));
    }

    fn ask(&mut self, message: &ToBroker) -> Option<ToClient> {
        let wire = self.wire.as_mut()?;
        wire.send(message).ok()?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left = deadline.checked_duration_since(Instant::now())?;
            if ppoll(&mut [PollFd::new(wire.as_fd(), PollFlags::POLLIN)], Some(left.into()), None) == Ok(1)
                && let Some(answer) = wire.receive().ok()?.pop()
            {
                return Some(answer);
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let own_fifo = self.session.pool.as_ref().filter(|_| self.pool.is_some());
        own_fifo.iter().for_each(|pool| drop(fs::remove_file(&pool.fifo)));
        if self.session.build.owned_since.is_some() {
            let _ = self.session.scratch().and_then(fs::remove_dir_all);
        }
    }
}
