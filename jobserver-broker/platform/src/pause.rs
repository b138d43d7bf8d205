//! Pausing processes one by one, so that no parent notices.
//!
//! A shell with job control takes a stopped child for finished, `su` stops itself in turn, and a debugger halts its
//! program. So such a watcher is stopped before its child and resumed after it, when there is nothing left to see.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::control::Control;
use crate::identity::{Process, ProcessId, ProcessInfo};

/// By [`Process::number`]: how many [`PausedProcesses`] hold each process. Two may have one watcher.
static HOLDERS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

fn holders() -> MutexGuard<'static, BTreeMap<u64, u32>> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The processes that have been stopped for one command, in that order.
#[derive(Default)]
pub struct PausedProcesses(Vec<Process>);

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
        if !self.0.contains(&process) {
            self.0.push(process);
            *holders().entry(process.number()).or_default() += 1;
        }
        process.control(Control::Pause)
    }

    /// Resumes them, children first. Those in `held` stay stopped, and are the caller's to resume.
    pub fn resume(&mut self, held: &[Process]) {
        for process in self.0.drain(..).rev() {
            let count = holders().remove(&process.number()).unwrap_or(1);
            if count > 1 {
                holders().insert(process.number(), count - 1);
            } else if !held.contains(&process) {
                process.control(Control::Resume);
            }
        }
    }

    pub fn processes(&self) -> &[Process] {
        &self.0
    }
}

impl Process {
    /// Undoes a pause of this process's tree, for one that has died before it could.
    pub fn resume_with_watchers(self) {
        let tree: Vec<_> = self.with_descendants().collect();
        let watchers = std::iter::successors(self.stop_watcher(), |watcher| watcher.stop_watcher());
        tree.into_iter().rev().chain(watchers).for_each(|process| _ = process.control(Control::Resume));
    }
}
