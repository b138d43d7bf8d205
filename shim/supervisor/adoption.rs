//! Compilers that bypass every shim. The supervisor finds them among its descendants, stops them, and asks
//! for their grants itself. It cannot replay them, so they are paused but never killed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use jobserver_broker::event::Route;
use jobserver_broker::process::{self, Process, Status};
use jobserver_broker::protocol::{Exit, JobSpec, ToBroker, ToClient, Wire};
use jobserver_broker::quantity::Bytes;
use jobserver_broker::scheduler::Threads;
use jobserver_broker::{output, sys};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::leftovers::is_compile_shim;
use crate::device::compress;
use crate::invocation::{Invocation, Work};
use crate::search::Found;
use crate::session::Session;
use crate::shims::isolation;
use crate::tool::Tool;
use crate::{compile, search, settings};

/// Scans come this often, or slower if they would take more than a hundredth of a core.
const QUICKEST_SCAN: Duration = Duration::from_millis(15);
const SLOWEST_SCAN: Duration = Duration::from_millis(100);
/// A compiler is stopped some time after it began, and a quick one may have written its output by then.
const HEAD_START: Duration = Duration::from_millis(500);
const MOST_BROKERS: u32 = 8;

/// Says that every command below this process goes through a shim, so that scans can pass it over.
pub fn vouch(session: &Session) {
    let _ = voucher(session, Process::current()).and_then(File::create);
}

fn voucher(session: &Session, process: Process) -> io::Result<PathBuf> {
    Ok(session.scratch()?.join(format!("shimmed-{}", process.number())))
}

pub struct Adoption {
    pub scan_at: Instant,
    session: Session,
    wards: Vec<Ward>,
    /// Processes that need no look while the one they map to lives: a shim, or the `sh -c` above one.
    settled: HashMap<i32, i32>,
    /// The Pythons that have been looked at. Any may be an isolated build, with a ninja of its own.
    pythons: HashSet<Process>,
    found_any: bool,
}

struct Ward {
    compiler: Process,
    job: JobSpec,
    invocation: Invocation,
    found_at: SystemTime,
    wire: Option<Wire>,
    brokers: u32,
    /// Readable once it has exited.
    exit: Option<OwnedFd>,
}

impl Adoption {
    pub fn new(session: Session) -> Self {
        Self {
            scan_at: Instant::now() + QUICKEST_SCAN,
            session,
            wards: Vec::new(),
            settled: HashMap::new(),
            pythons: HashSet::new(),
            found_any: false,
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.wards
            .iter()
            .flat_map(|ward| ward.wire.iter().map(Wire::as_fd).chain(ward.exit.iter().map(OwnedFd::as_fd)))
    }

    /// Acts on what the broker has said and on exits, and looks for more compilers if it is time.
    pub fn attend(&mut self) {
        self.wards.retain_mut(|ward| ward.attend(&self.session));
        let began = Instant::now();
        if began >= self.scan_at {
            let before = mem::take(&mut self.settled);
            self.scan(Pid::this().as_raw(), &before);
            let patience = if self.found_any { 20 } else { 100 };
            self.scan_at = Instant::now() + (began.elapsed() * patience).clamp(QUICKEST_SCAN, SLOWEST_SCAN);
        }
    }

    /// Returns the shim that is `parent`'s only child, if it is.
    fn scan(&mut self, parent: i32, before: &HashMap<i32, i32>) -> Option<i32> {
        let children = process::children_of(parent);
        for &pid in &children {
            if let Some(&shim) = before.get(&pid).filter(|&&shim| kill(Pid::from_raw(shim), None).is_ok()) {
                self.settled.insert(pid, shim);
                continue;
            }
            let Some(status) = Status::of(pid).filter(|status| status.parent == parent) else { continue };
            let is_a_fork_of_ours = parent == Pid::this().as_raw()
                && search::runs_ramjob(pid)
                && process::arguments_of(pid) == process::arguments_of(parent);
            if status.name.starts_with("python") && self.pythons.insert(status.process) {
                process::initial_variable(pid, "PATH")
                    .iter()
                    .for_each(|path| isolation::intercept(path.as_ref()));
            }
            if is_a_fork_of_ours || self.wards.iter().any(|ward| ward.compiler == status.process) {
                continue;
            }
            if is_compile_shim(&status) || self.is_vouched_for(&status) {
                self.settled.insert(pid, pid);
            } else if !self.adopt(&status) {
                let shim = self.scan(pid, before).filter(|_| status.name == "sh");
                self.settled.extend(shim.map(|shim| (pid, shim)));
            }
        }
        children.first().copied().filter(|only| children.len() == 1 && self.settled.get(only) == Some(only))
    }

    fn is_vouched_for(&self, status: &Status) -> bool {
        (Tool::of(&status.name).is_some_and(Tool::is_build_tool) || search::runs_ramjob(status.process.pid))
            && voucher(&self.session, status.process).is_ok_and(|file| file.exists())
    }

    /// Says whether the process is a compiler.
    fn adopt(&mut self, status: &Status) -> bool {
        let Some(invocation) = invocation_of(status) else { return false };
        let compiler = status.process;
        // A wrapper script that has called a shim is scheduled already.
        let has_shim = || {
            compiler
                .descendants()
                .iter()
                .filter_map(|process| Status::of(process.pid))
                .any(|status| is_compile_shim(&status))
        };
        // A daemon that a compile has started, as sccache does, works under that compile's grant.
        let is_granted = || process::initial_variable(compiler.pid, compile::INSIDE).is_some();
        let is_disabled = || {
            process::initial_variable(compiler.pid, settings::DISABLE)
                .is_some_and(|value| settings::disables(&value))
        };
        if !matches!(invocation.work, Work::Compile | Work::Link)
            || is_granted()
            || is_disabled()
            || has_shim()
        {
            return true;
        }
        let job = JobSpec {
            unit: invocation.unit(&self.session),
            source_size: invocation.source_size(),
            route: Route::Adopted,
            threads: Threads::Exactly(1),
            running: false,
            adopted: Some(compiler),
            temp_dir: None,
            output: None,
        };
        let exit = sys::pidfd_open(Pid::from_raw(compiler.pid)).ok();
        let mut ward =
            Ward { compiler, job, invocation, found_at: SystemTime::now(), wire: None, brokers: 0, exit };
        // The broker hears of it first, so that somebody continues it if this process is killed.
        ward.connect(&self.session);
        if ward.wire.is_some() {
            compiler.signal_tree(Signal::SIGSTOP);
        }
        if has_shim() {
            compiler.signal_tree(Signal::SIGCONT);
            ward.leave();
            return true;
        }
        compress::bypassed(&self.session, &ward.invocation);
        self.wards.push(ward);
        self.found_any = true;
        true
    }

    pub fn suspend(&mut self) {
        for ward in &mut self.wards {
            ward.compiler.signal_tree(Signal::SIGSTOP);
            ward.leave();
        }
    }

    pub fn resume(&mut self) {
        for ward in &mut self.wards {
            ward.brokers = 0;
            ward.connect(&self.session);
        }
    }

    /// A build tool that is interrupted waits for its commands, so none may stay stopped.
    pub fn interrupt(&mut self, signal: Signal) {
        for ward in mem::take(&mut self.wards) {
            for process in [ward.compiler].into_iter().chain(ward.compiler.descendants()) {
                process.signal(signal);
                process.signal(Signal::SIGCONT);
            }
        }
        self.scan_at += Duration::from_secs(1 << 20);
    }

    /// Reports the last exits, and lets go of any compiler that outlives the command.
    pub fn finish(mut self) {
        self.wards.retain_mut(|ward| ward.attend(&self.session));
        self.wards.iter().for_each(|ward| ward.compiler.signal_tree(Signal::SIGCONT));
    }
}

impl Ward {
    fn connect(&mut self, session: &Session) {
        self.brokers += 1;
        let request = ToBroker::Acquire(session.build.clone(), self.job.clone());
        self.wire = (self.brokers <= MOST_BROKERS).then(|| session.address.connect().ok()).flatten();
        self.wire.iter().for_each(|wire| drop(wire.send(&request)));
        if self.job.running || self.wire.is_none() {
            self.compiler.signal_tree(Signal::SIGCONT);
        }
    }

    fn leave(&mut self) {
        self.wire.take().iter().for_each(|wire| drop(wire.send(&ToBroker::Leave)));
    }

    /// Says whether it is still alive.
    fn attend(&mut self, session: &Session) -> bool {
        let is_readable =
            |fd: BorrowedFd<'_>| poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
        if self.exit.as_ref().map_or_else(|| !self.compiler.is_alive(), |exit| is_readable(exit.as_fd())) {
            // Only its parent can see its exit status.
            let success = self
                .invocation
                .output
                .as_ref()
                .is_none_or(|file| output::written_since(file, self.found_at - HEAD_START));
            let exit =
                ToBroker::Exited(Exit { success, by_sigkill: false, largest: Bytes::ZERO, stops: None });
            self.wire.iter().for_each(|wire| drop(wire.send(&exit)));
            return false;
        }
        let Some(wire) = self.wire.as_mut().filter(|wire| is_readable(wire.as_fd())) else { return true };
        let Ok(messages) = wire.receive() else {
            self.connect(session);
            return true;
        };
        for message in messages {
            self.brokers = 0;
            self.job.running |= matches!(message, ToClient::Grant { .. });
            match message {
                ToClient::Grant { .. } | ToClient::Resume | ToClient::Inside | ToClient::Abort => {
                    self.compiler.signal_tree(Signal::SIGCONT)
                }
                ToClient::Pause => self.compiler.signal_tree(Signal::SIGSTOP),
                _ => {}
            }
        }
        true
    }
}

/// The call that a process is, if it is a compiler or a script by a compiler's name.
fn invocation_of(status: &Status) -> Option<Invocation> {
    let pid = status.process.pid;
    let words = process::arguments_of(pid);
    // A process's name is the first fifteen bytes of its file's, which for a script is the second word.
    let is_its_name = |word| crate::tool::name_of(word).starts_with(&status.name);
    let start = words
        .iter()
        .take(3)
        .position(|word| matches!(Tool::of(word), Some(Tool::Compiler(_))) && is_its_name(word))?;
    let cwd = process::link_of(pid, "cwd")?;
    let exe = process::link_of(pid, "exe")?;
    // ccache under a compiler's name starts the real one on a miss.
    (Tool::of(&exe) != Some(Tool::Ccache)).then_some(())?;
    let named = &words[start];
    let path = if named.as_encoded_bytes().contains(&b'/') {
        cwd.join(named)
    } else {
        crate::search::real(named).map_or(exe, |found| found.path)
    };
    Some(Invocation::new(Found { path, cache: None }, words[start + 1..].to_vec(), &cwd))
}
