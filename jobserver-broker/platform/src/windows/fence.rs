//! *Fences*: job objects that no process can leave.
//!
//! MSYS2, Git Bash and Cygwin take every child out of each job that allows it. They also imitate `exec` by starting
//! a new process and ending the old one, which leaves the new process with a dead parent. A fence keeps such
//! processes together. It is named after the process that it was put around, its *keeper*, so any ramjob can find
//! the keeper of an orphan. The keeper then counts as the orphan's parent, as a subreaper does on Linux.

use std::collections::HashMap;
use std::io;
use std::os::windows::io::BorrowedHandle;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::sys::job::JobObject;
use super::sys::process::{self as sys, ListedProcess, ProcessHandle};
use crate::identity::{Process, ProcessId};

/// A process can have two fences: one from the ramjob that has started it, and one of its own if it is a ramjob.
const FENCES_PER_KEEPER: u32 = 2;
const MOST_REMEMBERED: usize = 1024;

/// Puts a new fence around `process`, which is `keeper` and has no children yet. The fence can be found by others
/// for as long as the result is kept.
pub fn around(process: BorrowedHandle<'_>, keeper: Process) -> io::Result<JobObject> {
    let fence =
        names(keeper).find_map(|name| JobObject::named(&name).ok()).map_or_else(JobObject::new, Ok)?;
    fence.set_rules(false, false)?;
    fence.add(process)?;
    // A program that asks to leave its innermost job fails to start unless that job allows it. So there is a job
    // inside the fence that does. Windows keeps it for as long as it has members.
    if let Err(error) = JobObject::new().and_then(|inner| inner.add(process)) {
        log::debug!("a program that insists on leaving its job will fail to start: {error}");
    }
    Ok(fence)
}

/// Calls `start` while the fences around this process may be left, so that it can start a daemon outside them.
pub fn opened<T>(start: impl FnOnce() -> T) -> T {
    let own = Process::current();
    let fences: Vec<_> =
        sys::list().iter().map(process_of).flat_map(fences_of).filter(|fence| has(fence, own)).collect();
    // A fence that cannot be opened only keeps the daemon in the build.
    let allow = |may_leave| fences.iter().for_each(|fence| _ = fence.set_rules(may_leave, false));
    allow(true);
    let started = start();
    allow(false);
    started
}

/// The processes inside the fences of `keeper`, at any depth.
pub fn members(keeper: Process) -> Vec<ProcessId> {
    // The first fence is the outer one.
    let ids = fences_of(keeper).next().map(|fence| fence.process_ids()).unwrap_or_default();
    ids.into_iter().map(ProcessId::from).collect()
}

/// The keeper of the innermost fence around `orphan`, whose handle is `handle`. `None` if no fence is around it.
pub fn keeper_of(orphan: Process, handle: &ProcessHandle) -> Option<Process> {
    static KNOWN: LazyLock<Mutex<HashMap<Process, Option<Process>>>> = LazyLock::new(Mutex::default);
    if !handle.may_be_in_a_job() {
        return None;
    }
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&keeper) = known.get(&orphan).filter(|keeper| keeper.is_none_or(Process::runs)) {
        return keeper;
    }
    let mut elders: Vec<_> = sys::list().iter().map(process_of).collect();
    elders.retain(|elder| *elder != orphan && elder.started <= orphan.started);
    // An inner fence has a younger keeper.
    elders.sort_by_key(|elder| elder.started);
    let keeper =
        elders.into_iter().rfind(|&elder| fences_of(elder).any(|fence| has(&fence, orphan)) && elder.runs());
    if known.len() >= MOST_REMEMBERED {
        known.clear();
    }
    known.insert(orphan, keeper);
    keeper
}

pub fn process_of(row: &ListedProcess) -> Process {
    Process { pid: row.pid.into(), started: row.started }
}

impl Process {
    /// [`Self::is_alive`] without looking for the parent.
    fn runs(self) -> bool {
        let handle = ProcessHandle::open(self.pid.0 as u32, sys::Purpose::Look);
        handle.is_some_and(|handle| {
            !super::sys::sync::is_signalled(handle.handle()) && handle.started() == Some(self.started)
        })
    }
}

fn has(fence: &JobObject, process: Process) -> bool {
    fence.process_ids().contains(&(process.pid.0 as u32))
}

fn fences_of(keeper: Process) -> impl Iterator<Item = JobObject> {
    names(keeper).map_while(|name| JobObject::open(&name).ok())
}

fn names(keeper: Process) -> impl Iterator<Item = String> {
    (0..FENCES_PER_KEEPER)
        .map(move |number| format!("ramjob-fence-{}-{:x}-{number}", keeper.pid, keeper.started))
}
