//! How processes are named, and how they are related. Each system adds what only it can tell of one.

use std::ffi::OsStr;
use std::num::ParseIntError;
use std::time::Duration;
use std::{env, fmt, iter};

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

/// The system's name for a process. Another process may get the same id once this one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub(crate) i32);

/// An id and a start time, which together name one process for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: ProcessId,
    pub(crate) started: u64,
}

pub struct ProcessInfo {
    pub process: Process,
    /// Its program's file name, or its script's. Linux gives only the first fifteen bytes.
    pub name: String,
    pub parent: ProcessId,
}

/// How much a process and its finished children have done so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WorkDone {
    pub cpu_time: Duration,
    pub bytes_read_or_written: u64,
    /// It is ready to run, or waiting for the disk.
    pub is_runnable: bool,
}

impl ProcessId {
    /// This process, its parent, and so on.
    pub fn ancestry(self) -> impl Iterator<Item = ProcessInfo> {
        iter::successors(self.info(), |info| info.parent.info())
    }

    /// Whether one of its words is the name of a file, as a shell would find that. A process may write anything
    /// over its arguments, secrets too, so no other word may be shown.
    pub fn names_a_program(self, word: &OsStr) -> bool {
        let (cwd, file) = (self.working_dir().unwrap_or_default(), std::path::Path::new(word));
        let path = (file.components().count() == 1).then(|| self.initial_variable("PATH")).flatten();
        let mut dirs = path.iter().flat_map(env::split_paths).chain([cwd.clone()]);
        dirs.any(|dir| cwd.join(dir).join(file).is_file())
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::str::FromStr for ProcessId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl Process {
    pub fn current() -> Self {
        let pid = ProcessId::current();
        pid.info().map_or(Self { pid, started: 0 }, |info| info.process)
    }

    pub fn is_alive(self) -> bool {
        self.pid.info().is_some_and(|info| info.process == self)
    }

    /// A number that no other process has had since the machine started.
    pub fn number(self) -> u64 {
        (self.started << 22) ^ self.pid.0 as u64
    }

    pub fn children(self) -> impl Iterator<Item = ProcessInfo> {
        let listed = self.pid.children().into_iter().filter_map(ProcessId::info);
        listed.filter(move |child| child.parent == self.pid)
    }

    /// Parents come before their children.
    pub fn descendants(self) -> Vec<ProcessInfo> {
        let with_descendants = |child: ProcessInfo| {
            let below = child.process.descendants();
            iter::once(child).chain(below)
        };
        self.children().flat_map(with_descendants).collect()
    }

    pub fn with_descendants(self) -> impl Iterator<Item = Self> {
        iter::once(self).chain(self.descendants().into_iter().map(|info| info.process))
    }
}

/// A process of a sampled tree that has no children just now.
pub struct Leaf<'a> {
    /// Tells it from the other processes of the tree.
    pub id: u32,
    pub name: &'a str,
    /// What the sampler's `label_of` made of its arguments.
    pub label: Option<&'a str>,
    pub memory: Bytes,
    pub has_had_children: bool,
}
