//! Pausing a tree of processes one by one, so that no parent reacts to the SIGSTOP of its child.
//!
//! Two kinds of process need care:
//! - An *observer* acts when a process stops. A shell with job control takes the stopped child for finished, `su`
//!   stops itself too, and a debugger halts its program. So an observer is paused before the process and resumed
//!   after it, and never sees the stop.
//! - A *follower* is any other parent that stops itself when its child stops, as `script` does. It cannot be known
//!   in advance, so a parent that is found stopped after its child's resume is resumed too.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::control::Control;
use crate::identity::{Process, ProcessId, ProcessInfo};

/// How many [`PausedProcesses`] have paused each process, by [`Process::number`]. Two commands may share an
/// observer, which is resumed only with the last of them.
static PAUSE_COUNTS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

fn pause_counts() -> MutexGuard<'static, BTreeMap<u64, u32>> {
    PAUSE_COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A parent that stops within this time after its child's resume is taken for a follower that has reacted late.
const FOLLOWER_LAG: Duration = Duration::from_secs(10);

/// The parents that may yet turn out to be followers, each with the time of its child's resume.
static PARENTS: Mutex<Vec<(Parenthood, Instant)>> = Mutex::new(Vec::new());

fn watched_parents() -> MutexGuard<'static, Vec<(Parenthood, Instant)>> {
    PARENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Parenthood {
    parent: Process,
    child: Process,
}

impl Parenthood {
    /// `None` if the parent is this process, or if either process has gone.
    fn of(child: Process) -> Option<Self> {
        let parent = Some(child.pid.info()?.parent).filter(|&pid| pid != ProcessId::current())?;
        Some(Self { parent: parent.info()?.process, child })
    }

    /// Whether the parent is stopped, although this process has not paused it.
    fn has_stopped(self) -> bool {
        self.parent.pid.is_stopped() && !pause_counts().contains_key(&self.parent.number())
    }

    fn watch(self, parents: &mut Vec<(Self, Instant)>) {
        parents.retain(|(watched, _)| *watched != self);
        parents.push((self, Instant::now()));
    }

    /// Resumes the parent if it is stopped while its child runs again or has ended. The grandparent may have
    /// followed the parent into its stop, so it is checked in turn.
    fn resume_follower(self, parents: &mut Vec<(Self, Instant)>) {
        if self.has_stopped() && !self.child.pid.is_stopped() {
            self.parent.control(Control::Resume);
            if let Some(above) = Self::of(self.parent) {
                above.watch(parents);
                above.resume_follower(parents);
            }
        }
    }
}

/// The processes that have been paused for one command, in the order of their pauses. Each comes with its parent,
/// if that may be a follower.
#[derive(Default)]
pub struct PausedProcesses(Vec<(Process, Option<Parenthood>)>);

impl PausedProcesses {
    /// Pauses `top` and its descendants. A process for which `admits` is false is skipped, with all below it. Each
    /// process is paused before its children are listed, so that it cannot start a child that the list misses.
    pub fn pause_tree(&mut self, top: &ProcessInfo, admits: &mut dyn FnMut(&ProcessInfo) -> bool) {
        // A process that refuses the pause still has children to list, which a kill must reach.
        if admits(top) && (self.pause(top.process) || top.process.is_alive()) {
            top.process.children().for_each(|child| self.pause_tree(&child, admits));
        }
    }

    /// Pauses `process`, after its observer if it has one. Returns `false` if `process` has gone.
    fn pause(&mut self, process: Process) -> bool {
        if let Some(observer) =
            process.stop_observer().filter(|observer| observer.pid != ProcessId::current())
        {
            self.pause(observer);
            observer.await_stop();
        }
        if self.processes().all(|paused| paused != process) {
            // A parent that somebody else has already stopped is no follower, and must stay stopped.
            let may_follow = |parenthood: &Parenthood| {
                !parenthood.has_stopped()
                    || watched_parents().iter().any(|(watched, _)| watched == parenthood)
            };
            self.0.push((process, Parenthood::of(process).filter(may_follow)));
            *pause_counts().entry(process.number()).or_default() += 1;
        }
        process.control(Control::Pause)
    }

    /// Resumes the processes, children first. Those in `kept_paused` are skipped, and the caller must resume them
    /// later.
    pub fn resume(&mut self, kept_paused: &[Process]) {
        let mut parents = watched_parents();
        for (process, parenthood) in self.0.drain(..).rev() {
            let count = pause_counts().remove(&process.number()).unwrap_or(1);
            if count > 1 {
                pause_counts().insert(process.number(), count - 1);
            } else if !kept_paused.contains(&process) {
                process.control(Control::Resume);
                if let Some(parenthood) = parenthood.filter(|link| !kept_paused.contains(&link.parent)) {
                    parenthood.watch(&mut parents);
                    parenthood.resume_follower(&mut parents);
                }
            }
        }
    }

    /// Resumes the followers that have stopped only after their children's resume. Returns `true` while more may
    /// still stop, and the caller must then call this again soon.
    pub fn resume_late_followers() -> bool {
        let mut parents = watched_parents();
        parents.clone().into_iter().for_each(|(parenthood, _)| parenthood.resume_follower(&mut parents));
        parents
            .retain(|(parenthood, since)| since.elapsed() < FOLLOWER_LAG && parenthood.parent.pid.exists());
        !parents.is_empty()
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.0.iter().map(|(process, _)| *process)
    }
}

impl ProcessId {
    /// Whether the kernel shows that a signal has reached the process, even if a long system call or a mask delays
    /// its effect. `false` proves nothing, since only Linux shows all of that.
    pub fn has_received(self, control: Control) -> bool {
        #[cfg(target_os = "linux")]
        if self.has_pending(crate::unix::events::signal_for(control)) {
            return true;
        }
        control == Control::Pause && self.is_stopped()
    }
}

impl Process {
    /// Resumes this process and its descendants, with their followers and observers. This is for when the ramjob
    /// process that paused them has died, and its list of them is lost.
    pub fn resume_with_watchers(self) {
        let tree: Vec<_> = self.with_descendants().collect();
        let observers = std::iter::successors(self.stop_observer(), |observer| observer.stop_observer());
        let above = self.pid.ancestry().skip(1).map(|info| info.process).filter(|_| self.is_alive());
        let followers = above.take_while(|parent| parent.pid.is_stopped());
        let all = tree.into_iter().rev().chain(followers).chain(observers);
        all.for_each(|process| _ = process.control(Control::Resume));
    }
}
