//! Finding orphans, the processes whose parents have died. This process is a subreaper, so they become its
//! children.

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::identity::{Process, ProcessId};

/// The flags with which `waitid` reports an exited child, but neither blocks nor reaps it.
const PEEK: WaitPidFlag = WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG).union(WaitPidFlag::WNOWAIT);

/// From now on, a descendant whose parent dies becomes a child of this process.
pub fn inherit_orphans() {
    if let Err(error) = nix::sys::prctl::set_child_subreaper(true) {
        log::debug!("orphans will be lost from sight, since ramjob cannot become a subreaper: {error}");
    }
}

/// Does nothing, since the kernel hands every orphan to this process.
pub fn keep_track() {}

/// Does nothing, since the kernel hands every orphan to this process.
pub fn list_before_signal() {}

/// All descendants of this process, which include the inherited orphans.
pub fn with_descendants() -> Vec<Process> {
    Process::current().descendants().into_iter().map(|info| info.process).collect()
}

/// The processes that descend from one command, including its orphans.
pub struct Family {
    /// The children that this process had before the command, as after `sleep 9 & exec g++ …`.
    earlier_children: Vec<ProcessId>,
}

impl Family {
    /// Must be called just before the command is started.
    pub fn expect() -> Self {
        inherit_orphans();
        Self { earlier_children: own_children() }
    }

    /// The roots of the family's process trees: the command, and its orphans other than daemons.
    pub fn tops(&self, group: Pid, _strays: &[Process]) -> Vec<ProcessId> {
        let mut tops = self.new_children();
        tops.retain(|pid| pid.raw() == group || !pid.is_detached());
        tops
    }

    /// Reaps the orphans that have exited, as init would have. A script may be waiting for such a process id to
    /// vanish.
    pub fn collect_orphans(&self, top: Pid) {
        while let Some(orphan) =
            waitid(Id::All, PEEK).ok().and_then(|status| status.pid()).filter(|&pid| pid != top)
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

/// This process's children. Most often there are none, which `waitid` shows far faster than /proc does.
fn own_children() -> Vec<ProcessId> {
    if waitid(Id::All, PEEK) == Err(Errno::ECHILD) { Vec::new() } else { ProcessId::current().children() }
}
