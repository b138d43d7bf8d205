//! The processes of one attempt.
//!
//! The compiler leads a process group, which one signal reaches at once. A wrapper such as `timeout` or
//! `setsid` may move the real work out of that group, so the shim signals its other descendants too.

use std::thread;
use std::time::{Duration, Instant};

use jobserver_broker::process::{self, Process, Status};
use jobserver_broker::sys::Lifeline;
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid, getsid};

/// How long a killed process outside the group is given to free its memory.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Processes {
    /// The compiler. It is not reaped until the group has had its last signal, so the number stays ours.
    pub group: Pid,
    /// The children that this process had before, as after `sleep 9 & exec g++ …`.
    earlier_children: Vec<i32>,
    /// The processes outside the group that have been stopped or killed.
    strays: Vec<Process>,
    /// One for each group with a process that may be stopped, so that none is left so if the shim is killed.
    lifelines: Vec<(Pid, Lifeline)>,
}

impl Processes {
    /// Runs `spawn`, which starts the compiler in a group of its own and returns its pid.
    pub fn start(spawn: impl FnOnce() -> anyhow::Result<u32>) -> anyhow::Result<Self> {
        // What outlives the compiler comes to us, so that we can tell when its memory is free.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let (earlier_children, lifeline) = (own_children(), Lifeline::new()?);
        let group = Pid::from_raw(spawn()? as i32);
        lifeline.tie(group);
        Ok(Self { group, earlier_children, strays: Vec::new(), lifelines: vec![(group, lifeline)] })
    }

    pub fn signal(&mut self, signal: Signal) {
        // Children whose parent dies cannot be told from daemons, so all are listed, standing still, first.
        if signal == Signal::SIGKILL {
            self.signal(Signal::SIGSTOP);
        }
        let _ = killpg(self.group, signal);
        if signal == Signal::SIGKILL || signal == Signal::SIGCONT {
            return self.strays.iter().for_each(|stray| _ = stray.signal(signal));
        }
        // An orphan in another session is a daemon, such as sccache's server, and serves others too.
        let is_work =
            |&pid: &i32| pid == self.group.as_raw() || getsid(Some(Pid::from_raw(pid))) == getsid(None);
        let mut pending: Vec<_> = self.new_children().into_iter().filter(is_work).collect();
        while let Some(pid) = pending.pop() {
            let group = getpgid(Some(Pid::from_raw(pid))).ok().filter(|&group| group != self.group);
            if let Some((group, Status { process, .. })) =
                group.and_then(|group| Some((group, Status::of(pid)?)))
            {
                self.keep(process, group);
                process.signal(signal);
            }
            pending.extend(process::children_of(pid));
        }
    }

    fn keep(&mut self, stray: Process, group: Pid) {
        if !self.strays.contains(&stray) {
            self.strays.push(stray);
        }
        // The shim's own group holds the build tool too.
        let is_new = Ok(group) != getpgid(None) && self.lifelines.iter().all(|(tied, _)| *tied != group);
        if let Some(lifeline) = is_new.then(Lifeline::new).and_then(Result::ok) {
            lifeline.tie(group);
            self.lifelines.push((group, lifeline));
        }
    }

    /// Lets whatever is left outlive this process.
    pub fn untie(&mut self) {
        self.lifelines.drain(..).for_each(|(_, lifeline)| lifeline.untie());
    }

    /// Waits until the killed have freed their memory.
    pub fn await_the_killed(&self) {
        while matches!(waitid(Id::PGid(self.group), WaitPidFlag::WEXITED), Ok(_) | Err(Errno::EINTR)) {}
        let began = Instant::now();
        while self.strays.iter().any(|stray| stray.is_alive()) && began.elapsed() < TEARDOWN_PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// The compiler, until it is reaped, and the processes that have outlived their parents.
    pub fn new_children(&self) -> Vec<i32> {
        own_children().into_iter().filter(|pid| !self.earlier_children.contains(pid)).collect()
    }
}

fn own_children() -> Vec<i32> {
    process::children_of(Pid::this().as_raw())
}
