//! Processes, named by their raw ids.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::process::{self as new, ProcessId, ProcessInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    started: u64,
}

pub struct Status {
    pub process: Process,
    pub name: String,
    pub parent: i32,
}

impl Status {
    pub fn of(pid: i32) -> Option<Self> {
        ProcessId(pid).info().map(Self::from_info)
    }

    fn from_info(ProcessInfo { process, name, parent }: ProcessInfo) -> Self {
        Self { process: Process::from_new(process), name, parent: parent.0 }
    }
}

impl Process {
    pub fn current() -> Self {
        Self::from_new(new::Process::current())
    }

    pub fn is_alive(self) -> bool {
        self.to_new().is_alive()
    }

    pub fn signal(self, signal: Signal) -> bool {
        self.to_new().signal(signal)
    }

    pub fn signal_tree(self, signal: Signal) {
        if self.signal(signal) {
            self.children().for_each(|child| child.process.signal_tree(signal));
        }
    }

    pub fn descendants(self) -> Vec<Process> {
        self.to_new().descendants().iter().map(|info| Self::from_new(info.process)).collect()
    }

    pub fn children(self) -> impl Iterator<Item = Status> {
        self.to_new().children().map(Status::from_info)
    }

    pub fn number(self) -> u64 {
        self.to_new().number()
    }

    fn from_new(process: new::Process) -> Self {
        Self { pid: process.pid.0, started: process.started }
    }

    fn to_new(self) -> new::Process {
        new::Process { pid: ProcessId(self.pid), started: self.started }
    }
}

pub fn lineage(pid: i32) -> impl Iterator<Item = Status> {
    ProcessId(pid).ancestry().map(Status::from_info)
}

pub fn arguments_of(pid: i32) -> Vec<OsString> {
    ProcessId(pid).arguments()
}

pub fn initial_variable(pid: i32, name: &str) -> Option<String> {
    ProcessId(pid).initial_variable(name)
}

pub fn link_of(pid: i32, link: &str) -> Option<PathBuf> {
    fs::read_link(ProcessId(pid).file(link)).ok()
}

pub fn children_of(pid: i32) -> Vec<i32> {
    ProcessId(pid).children().iter().map(|child| child.0).collect()
}
