//! Process ids, and the relations between processes. The `process.rs` of each system adds the methods that query
//! it.

use std::ffi::OsStr;
use std::num::ParseIntError;
use std::time::Duration;
use std::{env, fmt, iter};

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

/// A process id. The system may reuse it once the process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub(crate) i32);

/// A process id and a start time. Together they identify one process, even after the id has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: ProcessId,
    pub(crate) started: u64,
}

pub struct ProcessInfo {
    pub process: Process,
    /// The file name of the process's program or script. Linux gives only the first fifteen bytes.
    pub name: String,
    pub parent: ProcessId,
}

/// How much a process and its finished children have done so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WorkDone {
    pub cpu_time: Duration,
    pub bytes_read_or_written: u64,
    /// The process is running, ready to run, or waiting for the disk.
    pub is_runnable: bool,
}

/// How sure it is that a person is using a process. The variants are in rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attention {
    #[default]
    Unattended,
    /// The process could read the keyboard. A program under `make run` can, but so can many a generator.
    Foreground,
    /// The process reads the keyboard, or is connected to a display.
    Interactive,
}

impl ProcessId {
    /// The process with this id, then its parent, and so on upwards. Each is read only when it is asked for.
    pub fn ancestry(self) -> impl Iterator<Item = ProcessInfo> {
        let mut next = Some(self);
        iter::from_fn(move || next.take()?.info().inspect(|info| next = Some(info.parent)))
    }

    /// Whether `word`, one of the process's arguments, names a file in its PATH or relative to its working
    /// directory. ramjob shows an argument only if this is true, since a process may write anything over its
    /// arguments, even a secret.
    pub fn names_a_program(self, word: &OsStr) -> bool {
        let (cwd, file) = (self.working_dir().unwrap_or_default(), std::path::Path::new(word));
        let path = (file.components().count() == 1).then(|| self.initial_variable("PATH")).flatten();
        let mut dirs = path.iter().flat_map(env::split_paths).chain([cwd.clone()]);
        dirs.any(|dir| cwd.join(dir).join(file).is_file())
    }
}

/// From a [`Leaf::id`], or from the result of [`std::process::id`].
impl From<u32> for ProcessId {
    fn from(id: u32) -> Self {
        Self(id as i32)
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

    pub fn is_older_than(self, other: Self) -> bool {
        self.started < other.started
    }

    /// A number that identifies the process until the machine restarts. Linux's process ids fit in 22 bits.
    pub fn number(self) -> u64 {
        (self.started << 22) ^ self.pid.0 as u64
    }

    pub fn children(self) -> impl Iterator<Item = ProcessInfo> {
        let listed = self.pid.children().into_iter().filter_map(ProcessId::info);
        listed.filter(move |child| child.parent == self.pid)
    }

    /// All descendants, each parent before its children.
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
    /// Tells this leaf from the other processes of the tree.
    pub id: u32,
    pub name: &'a str,
    /// The result of the sampler's `label_of` for the leaf's arguments.
    pub label: Option<&'a str>,
    pub memory: Bytes,
    pub has_had_children: bool,
}
