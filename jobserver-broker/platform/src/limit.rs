//! A memory limit, and the state of the memory under it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::os::LimitId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub size: Bytes,
    pub origin: LimitOrigin,
}

/// `16.0 GiB (the machine's memory)`.
impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.size, self.origin)
    }
}

/// Who set a limit. It is stored as the text that people read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum LimitOrigin {
    Machine,
    /// A container's or a service's cgroup, with the file that holds the limit: `memory.max in /sys/…`.
    Cgroup(String),
    /// A Slurm job, with the variable that holds the limit.
    Slurm(String),
    /// A setting, by its name: ramjob's own `budget` with the flag, variable or file that set it, or the size of
    /// Windows' page files.
    Setting(String),
}

impl LimitOrigin {
    /// Whether a batch system enforces the limit by polling, and ends the whole job when it is passed. The
    /// reading of such a limit leaves the compilers' memory out.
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

/// The state of one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitReading {
    pub id: LimitId,
    pub limit: Limit,
    /// What cannot be reclaimed. Files on a tmpfs count, and the page cache does not.
    pub used: Bytes,
    pub swap: Bytes,
}

impl LimitReading {
    /// Whether going past it makes an allocation fail at once, in whichever process asks next.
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
