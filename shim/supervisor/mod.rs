//! Runs a build's command: holds it open at the broker, passes signals on, and leaves nothing behind.

mod adoption;
mod leftovers;
pub mod stored_paths;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs};

use adoption::Adoption;
pub use adoption::vouch;
use anyhow::Result;
use jobserver_broker::event::Ceiling;
use jobserver_broker::process::Process;
use jobserver_broker::protocol::{ToBroker, ToClient, Wire};
use jobserver_broker::runtime;
use jobserver_broker::sys::{self, Caught, Signals};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::notes::Notes;
use crate::reports::{Progress, Remark};
use crate::session::{self, Session};
use crate::{exit, headroom};

/// The ramjob of this build, for the launcher script in a CMake tree.
const LAUNCHER: &str = "_RAMJOB_LAUNCHER";
const TICK: Duration = Duration::from_millis(250);
/// How long to wait for the broker's answer. It may be saving history to a slow disk.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Supervisor {
    pub session: Session,
    pub log: Option<PathBuf>,
    wire: Option<Wire>,
    interrupted: Option<Signal>,
}

fn remarks(session: &Session) -> Notes<Remark> {
    Notes::for_supervisor(session, "remarks")
}

/// Called by a make shim that leaves make serial, so that the summary can say how to widen it.
pub fn note_serial_make(session: &Session) {
    remarks(session).add(&Remark::SerialMake);
}

impl Supervisor {
    pub fn new(mut session: Session) -> Result<Self> {
        session.supervisor = Some(Process::current());
        let affordable = (headroom::processes() / headroom::PROCESSES_PER_COMPILE).saturating_sub(1).max(1);
        if affordable < session.build.width().into() {
            session.cap = Some(affordable as u32);
            session.build.ceiling =
                Some(Ceiling { jobs: affordable as u32, origin: "the limit on processes".into() });
        }
        let mut supervisor = Self { session, log: None, wire: None, interrupted: None };
        supervisor.connect();
        runtime::sweep(&env::temp_dir());
        Ok(supervisor)
    }

    /// Runs `command` to the end. By then the log and the history are saved.
    pub fn run(&mut self, command: &mut Command, mut progress: Option<Progress>) -> Result<ExitStatus> {
        let status =
            self.start(command).and_then(|(child, signals)| self.watch(child, &signals, &mut progress));
        progress.iter_mut().for_each(Progress::clear);
        stored_paths::replace(&self.session);
        self.close(status.as_ref().map_or(127, |&status| exit::number(status)));
        if let Some((log, remark)) = self.log.as_ref().zip(remarks(&self.session).take().pop()) {
            remark.append_to(log);
        }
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

    fn start(&self, command: &mut Command) -> Result<(Pid, Signals)> {
        command.env(session::VARIABLE, self.session.encoded()?).env(LAUNCHER, env::current_exe()?);
        let signals = Signals::catch(&[
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
            Signal::SIGTSTP,
        ])?;
        // Orphans stay among our descendants, where they can be adopted, and ended with the build.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        sys::ending_with_us(command);
        let child = command.spawn().map_err(|error| exit::cannot_run(command, error))?;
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
        if self.session.build.owned_since.is_some() {
            let _ = self.session.scratch().and_then(fs::remove_dir_all);
        }
    }
}
