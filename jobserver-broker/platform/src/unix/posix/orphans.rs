//! Finding orphans, the processes whose parents have died, without Linux's subreaper.
//!
//! An orphan becomes a child of launchd or init. So it can be recognised only by its process group, or from an
//! earlier listing of this process's descendants. An orphan is neither measured nor adopted, but it is paused and
//! killed with its command while it stays in the command's group.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid};

use super::watcher::is_watcher;
use crate::identity::{Process, ProcessId, ProcessInfo};

/// How often the descendants are listed after [`inherit_orphans`]. Each listing takes a millisecond or two.
const LISTING_PERIOD: Duration = Duration::from_millis(250);

/// The last listing. `None` unless [`inherit_orphans`] has been called.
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

/// Lists the descendants again, if [`LISTING_PERIOD`] has passed.
pub fn keep_track() {
    if seen().as_ref().is_some_and(|seen| seen.at.elapsed() >= LISTING_PERIOD) {
        with_descendants();
    }
}

/// Lists the descendants now, since the caller is about to signal a parent of some of them.
pub fn list_before_signal() {
    if seen().is_some() {
        with_descendants();
    }
}

/// This process's descendants, the orphans that earlier listings have seen, and the descendants of those.
pub fn with_descendants() -> Vec<Process> {
    let mut seen = seen();
    let was_seen = |process| seen.as_ref().is_some_and(|seen| seen.processes.contains(&process));
    let (mut found, mut parents) = (Vec::new(), vec![ProcessId::current()]);
    let mut others: Vec<_> = ProcessId::all().filter_map(ProcessId::kernel_info).collect();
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
    members.filter_map(ProcessId::kernel_info).map(|info| info.process)
}

fn is_in(group: Pid, pid: ProcessId) -> bool {
    getpgid(Some(pid.raw())) == Ok(group)
}

/// The processes that descend from one command, including its orphans.
pub struct Family {
    /// This process. No member of the family is older.
    founder: Process,
}

impl Family {
    /// Must be called just before the command is started.
    pub fn expect() -> Self {
        Self { founder: Process::current() }
    }

    /// The roots of the family's process trees: the command, and the orphans that are still in its `group` or are
    /// among `strays`.
    pub fn tops(&self, group: Pid, strays: &[Process]) -> Vec<ProcessId> {
        let leader = ProcessId(group.as_raw());
        let mut known: Vec<_> = members_of(group).map(|member| member.pid).collect();
        known.extend(strays.iter().filter(|stray| stray.is_alive()).map(|stray| stray.pid));
        // The command itself may have joined another group.
        known.push(leader);
        known.sort_by_key(|pid| pid.0);
        known.dedup();
        let parent_of =
            |pid: &ProcessId| Some(pid.kernel_info()?.parent).filter(|&parent| parent != self.founder.pid);
        let is_top = |pid: &ProcessId| {
            !std::iter::successors(parent_of(pid), parent_of).any(|above| known.contains(&above))
        };
        known.iter().copied().filter(is_top).collect()
    }

    /// Does nothing, since launchd or init reaps the orphans.
    pub fn collect_orphans(&self, _top: Pid) {}

    /// Whether a process may have outlived the command. Nothing shows who has started a daemon, so any daemon that
    /// is younger than the command counts.
    pub fn has_survivors(&self, group: Pid) -> bool {
        // Ids are assigned in sequence, so those between this process's and the command's are older than the
        // command.
        let mut young = ProcessId::all()
            .filter(|pid| !(self.founder.pid.0..group.as_raw()).contains(&pid.0))
            .filter_map(ProcessId::kernel_info)
            .filter(|info| info.process.started >= self.founder.started);
        young.any(|ProcessInfo { process: Process { pid, .. }, .. }| {
            is_in(group, pid) || (pid.is_detached() && !is_watcher(pid))
        })
    }
}
