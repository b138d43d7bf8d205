//! Finding the processes whose parents have died. This process is their subreaper, so they are its children.

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::identity::{Process, ProcessId};

/// Asks whether a child has exited, without waiting for it or collecting it.
const PEEK: WaitPidFlag = WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG).union(WaitPidFlag::WNOWAIT);

/// From now on, a descendant whose parent dies becomes a child of this process.
pub fn inherit_orphans() {
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// The kernel does that.
pub fn keep_track() {}

/// Nothing has to be done before a parent dies.
pub fn expect_some() {}

/// The inherited orphans, and all other descendants.
pub fn and_descendants() -> Vec<Process> {
    Process::current().descendants().into_iter().map(|info| info.process).collect()
}

/// The processes that stem from one command, which leads a group.
pub struct Family {
    /// The children that this process had before, as after `sleep 9 & exec g++ …`.
    earlier_children: Vec<ProcessId>,
}

impl Family {
    /// Must be called just before the command is started.
    pub fn expect() -> Self {
        inherit_orphans();
        Self { earlier_children: own_children() }
    }

    /// The command, and the orphans that it has left, but for daemons.
    pub fn tops(&self, group: Pid, _strays: &[Process]) -> Vec<ProcessId> {
        let mut tops = self.new_children();
        tops.retain(|pid| pid.raw() == group || !pid.is_detached());
        tops
    }

    /// Collects the orphans that have exited, as the system's first process would have. A script may be waiting for
    /// one's id to go.
    pub fn collect_orphans(&self, top: Pid) {
        while let Some(orphan) = waitid(Id::All, PEEK).ok().and_then(|it| it.pid()).filter(|&pid| pid != top)
        {
            let _ = waitid(Id::Pid(orphan), WaitPidFlag::WEXITED);
        }
    }

    pub fn has_survivors(&self, _group: Pid) -> bool {
        !self.new_children().is_empty()
    }

    fn new_children(&self) -> Vec<ProcessId> {
        own_children().into_iter().filter(|pid| !self.earlier_children.contains(pid)).collect()
    }
}

/// Most often there are none, which the kernel tells far quicker than /proc does.
fn own_children() -> Vec<ProcessId> {
    if waitid(Id::All, PEEK) == Err(Errno::ECHILD) { Vec::new() } else { ProcessId::current().children() }
}
