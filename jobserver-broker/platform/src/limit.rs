//! A memory limit, and the state of the memory under it.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub size: Bytes,
    pub origin: LimitOrigin,
}

/// For example, `16.0 GiB (the machine's memory)`.
impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.size, self.origin)
    }
}

/// Where a limit comes from. Logs store this as its `Display` text, so that text must not change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum LimitOrigin {
    Machine,
    /// The cgroup of a container or a service, with the file that sets the limit: `memory.max in /sys/…`.
    Cgroup(String),
    /// A Slurm job, with the variable that gives the limit.
    Slurm(String),
    /// A setting, by its description. That is ramjob's own `budget` with the flag, variable or file that set it, or
    /// the commit limit of Windows.
    Setting(String),
}

impl LimitOrigin {
    /// Whether a batch system enforces the limit by polling, and ends the whole job if it is exceeded. For such a
    /// limit, [`LimitReading::used`] does not include the compilers' memory.
    pub fn is_polled(&self) -> bool {
        match self {
            Self::Slurm(_) => true,
            Self::Machine | Self::Cgroup(_) | Self::Setting(_) => false,
        }
    }
}

const MACHINE: &str = "the machine's memory";

impl fmt::Display for LimitOrigin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine => out.write_str(MACHINE),
            Self::Cgroup(file) => write!(out, "cgroup {file}"),
            Self::Slurm(name) | Self::Setting(name) => out.write_str(name),
        }
    }
}

impl From<String> for LimitOrigin {
    fn from(stored: String) -> Self {
        match stored.strip_prefix("cgroup ") {
            Some(file) => Self::Cgroup(file.to_owned()),
            None if stored == MACHINE => Self::Machine,
            None if stored.starts_with("SLURM_") => Self::Slurm(stored),
            None => Self::Setting(stored),
        }
    }
}

impl From<LimitOrigin> for String {
    fn from(origin: LimitOrigin) -> Self {
        origin.to_string()
    }
}

/// Identifies a limit. All processes that share a limit get the same id for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitId {
    /// The machine's RAM.
    Machine,
    /// A cgroup on Linux, by its directory.
    Cgroup(PathBuf),
    /// A Slurm job on Linux, by its job id.
    SlurmJob(String),
    /// The commit limit of Windows: RAM and page files together.
    Commit,
}

impl LimitId {
    /// A file that every process under the limit can lock, even from another container. Only a cgroup has one.
    pub fn lock_file(&self) -> Option<File> {
        let Self::Cgroup(dir) = self else { return None };
        File::open(dir).inspect_err(|error| log::debug!("{} cannot be locked: {error}", dir.display())).ok()
    }
}

/// The state of one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitReading {
    pub id: LimitId,
    pub limit: Limit,
    /// The memory that the kernel cannot reclaim. Files on a tmpfs count, and the page cache does not.
    pub used: Bytes,
    pub swap: Bytes,
}

impl LimitReading {
    /// Whether exceeding the limit makes the next allocation fail, in any process. Only the commit limit of Windows
    /// does.
    pub fn is_hard(&self) -> bool {
        crate::conventions::REFUSES_ALLOCATIONS && self.id != LimitId::Machine
    }

    pub fn available(&self) -> Bytes {
        self.limit.size - self.used
    }
}

/// One reading of the machine, or of the container if that has less memory available.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    /// How much more swap is in use than when the build began.
    pub swap: Bytes,
    pub available: Bytes,
    /// The share of the last ten seconds in which some process waited for memory, in percent.
    pub pressure: Option<f32>,
}
