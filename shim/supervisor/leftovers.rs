//! The processes below a supervisor.

use std::thread;
use std::time::{Duration, Instant};

use jobserver_broker::process::{self, Process, Status};
use jobserver_broker::sys;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getsid};

use crate::search;
use crate::tool::Tool;

/// A little longer than a shim gives its compiler.
const GRACE: Duration = Duration::from_secs(3);

/// Whether a process is ramjob, other than as a build tool's shim: what is below it is in good hands.
pub fn is_compile_shim(status: &Status) -> bool {
    let pid = status.process.pid;
    let is_build_tool =
        || process::arguments_of(pid).iter().take(2).filter_map(Tool::of).any(Tool::is_build_tool);
    search::runs_ramjob(pid) && !is_build_tool()
}

pub fn compile_shims(root: Process) -> Vec<Process> {
    let statuses = root.descendants().into_iter().filter_map(|process| Status::of(process.pid));
    statuses.filter(is_compile_shim).map(|status| status.process).collect()
}

/// Ends what an interrupted command has left running. A daemon has a session of its own, and is spared.
pub fn end() {
    let began = Instant::now();
    let mut asked = Vec::new();
    while began.elapsed() < 2 * GRACE {
        while sys::try_reap(None).is_some() {}
        let mut left = Process::current().descendants();
        left.retain(|process| getsid(Some(Pid::from_raw(process.pid))) == getsid(None));
        if left.is_empty() {
            return;
        }
        for process in left {
            if began.elapsed() > GRACE {
                process.signal(Signal::SIGKILL);
            } else if !asked.contains(&process) {
                process.signal(Signal::SIGTERM);
                process.signal(Signal::SIGCONT);
                asked.push(process);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}
