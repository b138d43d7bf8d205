//! How much memory processes may use. Windows has two limits, and a build must keep within both: the RAM, past
//! which it pages, and the commit limit, past which allocations fail.

use std::fs::File;
use std::path::Path;

use super::sys::machine;
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitOrigin, LimitReading, Vitals};

/// The same for all processes that share a limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitId {
    Machine,
    Commit,
}

impl LimitId {
    /// A file that every process under the limit can lock. No limit here has one.
    pub fn lock_file(&self) -> Option<File> {
        None
    }
}

/// What sets a process's limits apart from the machine's. Nothing that ramjob can read does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {}

impl Placement {
    pub fn of(_: ProcessId) -> Option<Self> {
        None
    }
}

/// Every limit on one process.
pub struct Limits(());

impl Limits {
    pub fn own() -> Self {
        Self(())
    }

    pub fn of(_: ProcessId, _: Option<&Placement>) -> Self {
        Self(())
    }

    pub fn read(&self) -> impl Iterator<Item = LimitReading> {
        machine::memory().into_iter().flat_map(|status| {
            let reading = |id, origin, size, free| LimitReading {
                id,
                limit: Limit { size: Bytes(size), origin },
                used: Bytes(size) - Bytes(free),
                swap: Bytes::ZERO,
            };
            let page_file = LimitOrigin::Setting("the commit limit: RAM and page files".into());
            [
                reading(LimitId::Machine, LimitOrigin::Machine, status.ullTotalPhys, status.ullAvailPhys),
                reading(LimitId::Commit, page_file, status.ullTotalPageFile, status.ullAvailPageFile),
            ]
        })
    }

    /// The limit with the least memory available.
    pub fn tightest(&self) -> Option<LimitReading> {
        self.read().min_by_key(LimitReading::available)
    }

    /// The group whose processes are all killed at once. The system kills none for memory.
    pub fn oom_group(&self) -> Option<&Path> {
        None
    }

    /// So it keeps no count of kills.
    pub fn oom_kills(&self) -> Option<u64> {
        None
    }
}

/// Nor does it stop a service for one.
pub fn service_that_stops_on_oom(_: ProcessId) -> Option<String> {
    None
}

pub struct Monitor(Limits);

impl Monitor {
    /// Starts to watch the limits on a process.
    pub fn of(pid: ProcessId) -> Self {
        Self(Limits::of(pid, None))
    }

    pub fn read(&mut self) -> Option<Vitals> {
        Some(Vitals { available: self.0.tightest()?.available(), ..Vitals::default() })
    }
}
