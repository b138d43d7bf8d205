//! What a process that opens a GPU asks of its *companion*, the ramjob that is the broker's client for it.
//! `examples/exec_hook/gpu` is the process's side.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[allow(dead_code, reason = "only Linux has the hook")]
#[path = "../examples/exec_hook/gpu_protocol.rs"]
pub(crate) mod protocol;

pub use self::protocol::{COMMAND, LimitKeeper};
use crate::identity::ProcessId;

pub enum ProcessRequest {
    /// The process waits to open the device.
    Open(DeviceOpening),
    /// The process waits to exit, with the status that a shell would show.
    End { status: i32, can_restart: bool },
}

pub struct DeviceOpening {
    /// The driver has yet to read the variable that chooses a GPU.
    pub can_choose_gpu: bool,
    /// For how long the program has run.
    pub age: Duration,
    pub can_restart: bool,
    /// The pipes and sockets that the program has inherited, apart from its output.
    pub channels: Vec<u64>,
}

#[derive(Clone, Copy)]
pub enum ProcessOrder {
    /// Give back the GPU memory that torch or CuPy has only cached.
    EmptyCaches,
    /// Run no Python code until [`Self::UnlockPython`], which must be the next order.
    LockPython,
    UnlockPython,
    /// Free everything, and sleep until killed.
    GiveUp,
}

/// The directory in which one build's companions, hooks and supervisor find each other.
#[derive(Clone)]
pub struct GpuDir(pub PathBuf);

impl GpuDir {
    /// The socket of a process's companion.
    pub fn socket(&self, pid: ProcessId) -> PathBuf {
        self.0.join(pid.to_string())
    }

    pub fn has_companion(&self, pid: ProcessId) -> bool {
        self.socket(pid).exists()
    }

    /// The processes that have a file whose name is `prefix` and their id.
    pub fn listed(&self, prefix: &str) -> impl Iterator<Item = ProcessId> {
        let files = self.0.read_dir().into_iter().flatten().flatten();
        files.filter_map(move |file| file.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
    }

    /// The file that says for how long the time limits of `keeper` have stood still, as eight bytes of
    /// little-endian nanoseconds.
    pub fn clock(&self, keeper: ProcessId) -> PathBuf {
        self.0.join(format!("{}{keeper}", protocol::CLOCK_PREFIX))
    }

    /// The file that has the hook in a Python stop the time limits of `subprocess`.
    pub fn runner_mark(&self, python: ProcessId) -> PathBuf {
        self.0.join(format!("{}{python}", protocol::RUNNER_PREFIX))
    }

    /// A file that exists while nothing has been read from a pipe that the whole build has inherited.
    pub fn unread_mark(&self, pipe: u64) -> PathBuf {
        self.0.join(format!("unread-{pipe}"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Which program with time limits the command `words` is.
pub fn limit_keeper(words: &[OsString]) -> Option<LimitKeeper> {
    LimitKeeper::of(words.iter().map(|word| word.as_encoded_bytes()))
}
