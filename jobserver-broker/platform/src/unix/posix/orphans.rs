//! Finding the processes whose parents have died. They have gone to the system's first process, so they are
//! known only by their group, or from having been seen before.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid};

use super::watcher::is_watcher;
use crate::identity::{Process, ProcessId, ProcessInfo};

/// How often a process that looks after orphans notes its descendants. Each time takes a millisecond or two.
const LOOK_PERIOD: Duration = Duration::from_millis(250);

/// Nothing, unless this process looks after orphans.
static SEEN: Mutex<Option<SeenDescendants>> = Mutex::new(None);

struct SeenDescendants {
    processes: Vec<Process>,
    at: Instant,
}

fn seen() -> MutexGuard<'static, Option<SeenDescendants>> {
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, a descendant that has been seen still counts as one after its parent has died.
pub fn inherit_orphans() {
    seen().get_or_insert_with(|| SeenDescendants { processes: Vec::new(), at: Instant::now() });
}

/// Notes the descendants, if it is time to.
pub fn keep_track() {
    if seen().as_ref().is_some_and(|seen| seen.at.elapsed() >= LOOK_PERIOD) {
        and_descendants();
    }
}

/// Notes the descendants now, since one of their parents may be about to die.
pub fn expect_some() {
    if seen().is_some() {
        and_descendants();
    }
}

/// The orphans that have been seen, and all descendants of theirs and of this process.
pub fn and_descendants() -> Vec<Process> {
    let mut seen = seen();
    let was_seen = |process| seen.as_ref().is_some_and(|seen| seen.processes.contains(&process));
    let (mut found, mut parents) = (Vec::new(), vec![ProcessId::current()]);
    let mut others: Vec<_> = ProcessId::all().filter_map(ProcessId::record).collect();
    while !parents.is_empty() {
        let is_next = |info: &mut ProcessInfo| parents.contains(&info.parent) || was_seen(info.process);
        let generation: Vec<_> = others.extract_if(.., is_next).map(|info| info.process).collect();
        parents = generation.iter().map(|process| process.pid).collect();
        found.extend(generation);
    }
    if let Some(seen) = seen.as_mut() {
        *seen = SeenDescendants { processes: found.clone(), at: Instant::now() };
    }
    found
}

fn members_of(group: Pid) -> impl Iterator<Item = Process> {
    let members = ProcessId::all().filter(move |pid| is_in(group, *pid));
    members.filter_map(ProcessId::record).map(|info| info.process)
}

fn is_in(group: Pid, pid: ProcessId) -> bool {
    getpgid(Some(pid.raw())) == Ok(group)
}

/// The processes that stem from one command, which leads a group.
pub struct Family {
    /// None of them is older than this process.
    founder: Process,
}

impl Family {
    /// Must be called just before the command is started.
    pub fn expect() -> Self {
        Self { founder: Process::current() }
    }

    /// The command, and the orphans that are still in its group, or are known as `strays`.
    pub fn tops(&self, group: Pid, strays: &[Process]) -> Vec<ProcessId> {
        let leader = ProcessId(group.as_raw());
        let mut known: Vec<_> = members_of(group).map(|member| member.pid).collect();
        known.extend(strays.iter().filter(|stray| stray.is_alive()).map(|stray| stray.pid));
        // The command itself may have joined another group.
        known.push(leader);
        known.sort_by_key(|pid| pid.0);
        known.dedup();
        let parent_of = |pid: &ProcessId| Some(pid.record()?.parent).filter(|&it| it != self.founder.pid);
        let is_top = |pid: &ProcessId| {
            !std::iter::successors(parent_of(pid), parent_of).any(|above| known.contains(&above))
        };
        known.iter().copied().filter(is_top).collect()
    }

    /// The system's first process does that.
    pub fn collect_orphans(&self, _top: Pid) {}

    /// A daemon keeps no trace of who started it, so any that is young enough counts.
    pub fn has_survivors(&self, group: Pid) -> bool {
        // Ids are handed out in turn, so those between the two were taken before the command began.
        let mut young = ProcessId::all()
            .filter(|pid| !(self.founder.pid.0..group.as_raw()).contains(&pid.0))
            .filter_map(ProcessId::record)
            .filter(|info| info.process.started >= self.founder.started);
        young.any(|ProcessInfo { process: Process { pid, .. }, .. }| {
            is_in(group, pid) || (pid.is_detached() && !is_watcher(pid))
        })
    }
}
