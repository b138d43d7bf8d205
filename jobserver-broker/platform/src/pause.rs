//! Pausing processes one by one, so that no parent notices.
//!
//! A shell with job control takes a stopped child for finished, `su` stops itself in turn, and a debugger halts its
//! program. So such a watcher is stopped before its child and resumed after it, when there is nothing left to see.
//! Any other parent may follow its child into a stop, as `script` does, and is then resumed with it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::control::Control;
use crate::identity::{Process, ProcessId, ProcessInfo};

/// By [`Process::number`]: how many [`PausedProcesses`] hold each process. Two may have one watcher.
static HOLDERS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

fn holders() -> MutexGuard<'static, BTreeMap<u64, u32>> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For so long after a resume, a parent's stop is taken for its late answer to the pause.
const FOLLOWING_LAG: Duration = Duration::from_secs(10);

/// The parents of resumed processes, each with the time of that resume.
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
    /// `None` for a child of this process.
    fn of(child: Process) -> Option<Self> {
        let parent = Some(child.pid.info()?.parent).filter(|&pid| pid != ProcessId::current())?;
        Some(Self { parent: parent.info()?.process, child })
    }

    /// Whether the parent is stopped, but not by this process.
    fn has_stopped(self) -> bool {
        self.parent.pid.is_stopped() && !holders().contains_key(&self.parent.number())
    }

    fn watch(self, parents: &mut Vec<(Self, Instant)>) {
        parents.retain(|(watched, _)| *watched != self);
        parents.push((self, Instant::now()));
    }

    /// Resumes a parent that has stopped itself for a child that runs again, or has ended. Its own parent may have
    /// followed it in turn.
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

/// The processes that have been stopped for one command, in that order, each with its parent.
#[derive(Default)]
pub struct PausedProcesses(Vec<(Process, Option<Parenthood>)>);

impl PausedProcesses {
    /// Pauses `top` and its descendants, but for those that `admits` turns down and all below them. Each is
    /// stopped before its children are listed, so that it cannot start one that the list misses.
    pub fn pause_tree(&mut self, top: &ProcessInfo, admits: &mut dyn FnMut(&ProcessInfo) -> bool) {
        if admits(top) && self.pause(top.process) {
            top.process.children().for_each(|child| self.pause_tree(&child, admits));
        }
    }

    /// Returns whether the process was there.
    fn pause(&mut self, process: Process) -> bool {
        if let Some(watcher) = process.stop_watcher().filter(|it| it.pid != ProcessId::current()) {
            self.pause(watcher);
            watcher.await_stop();
        }
        if self.processes().all(|paused| paused != process) {
            // A parent that somebody else has stopped stays so.
            let may_follow = |parenthood: &Parenthood| {
                !parenthood.has_stopped()
                    || watched_parents().iter().any(|(watched, _)| watched == parenthood)
            };
            self.0.push((process, Parenthood::of(process).filter(may_follow)));
            *holders().entry(process.number()).or_default() += 1;
        }
        process.control(Control::Pause)
    }

    /// Resumes them, children first. Those in `held` stay stopped, and are the caller's to resume.
    pub fn resume(&mut self, held: &[Process]) {
        let mut parents = watched_parents();
        for (process, parenthood) in self.0.drain(..).rev() {
            let count = holders().remove(&process.number()).unwrap_or(1);
            if count > 1 {
                holders().insert(process.number(), count - 1);
            } else if !held.contains(&process) {
                process.control(Control::Resume);
                if let Some(parenthood) = parenthood.filter(|it| !held.contains(&it.parent)) {
                    parenthood.watch(&mut parents);
                    parenthood.resume_follower(&mut parents);
                }
            }
        }
    }

    /// Resumes the parents that have followed their children into a stop only after the resume. Returns whether it
    /// must soon be called again.
    pub fn resume_late_followers() -> bool {
        let mut parents = watched_parents();
        parents.clone().into_iter().for_each(|(parenthood, _)| parenthood.resume_follower(&mut parents));
        parents
            .retain(|(parenthood, since)| since.elapsed() < FOLLOWING_LAG && parenthood.parent.pid.exists());
        !parents.is_empty()
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.0.iter().map(|(process, _)| *process)
    }
}

impl Process {
    /// Undoes a pause of this process's tree, for one that has died before it could.
    pub fn resume_with_watchers(self) {
        let tree: Vec<_> = self.with_descendants().collect();
        let watchers = std::iter::successors(self.stop_watcher(), |watcher| watcher.stop_watcher());
        let above = self.pid.ancestry().skip(1).map(|info| info.process).filter(|_| self.is_alive());
        let followers = above.take_while(|parent| parent.pid.is_stopped());
        let all = tree.into_iter().rev().chain(followers).chain(watchers);
        all.for_each(|process| _ = process.control(Control::Resume));
    }
}
