//! The memory limits of Windows. A build must keep within both:
//! - Past the RAM, Windows pages.
//! - Past the commit limit, which is RAM and page files together, the next allocation fails in whichever process
//!   makes it. Memory is charged when it is committed, touched or not, and a pause gives none back. The limit
//!   counts as what it will be once the page files have grown.
//!
//! The limit of a container or of an enclosing job object is not read. Nor are swap and memory pressure.

use std::path::Path;
use std::sync::OnceLock;

use super::page_files::{self, Volume};
use super::sys::machine;
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading, Vitals};

/// The cgroup that a process is in. This type has no values, since Windows has no cgroups.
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
            let growth = room_to_grow(Bytes(status.ullTotalPhys), Bytes(status.ullTotalPageFile)).0;
            [
                reading(LimitId::Machine, LimitOrigin::Machine, status.ullTotalPhys, status.ullAvailPhys),
                reading(
                    LimitId::Commit,
                    page_file,
                    status.ullTotalPageFile + growth,
                    status.ullAvailPageFile + growth,
                ),
            ]
        })
    }

    /// The limit with the least memory available.
    pub fn tightest(&self) -> Option<LimitReading> {
        self.read().min_by_key(LimitReading::available)
    }

    /// Always `None`: Windows has no OOM killer.
    pub fn oom_group(&self) -> Option<&Path> {
        None
    }

    /// Always `None`: Windows has no OOM killer.
    pub fn oom_kills(&self) -> Option<u64> {
        None
    }
}

/// By how much the commit limit can still rise. The settings and the disks are read only once, since the thread that
/// samples memory must not wait for a disk.
fn room_to_grow(ram: Bytes, commit_limit: Bytes) -> Bytes {
    static LARGEST: OnceLock<Bytes> = OnceLock::new();
    let present = commit_limit - ram;
    let volume = |drive| {
        let (size, free) = machine::disk_space(if drive == '?' { machine::system_drive()? } else { drive })?;
        Some(Volume { size: Bytes(size), free: Bytes(free) })
    };
    let read =
        || page_files::largest_size(&machine::page_file_settings().unwrap_or_default(), ram, present, volume);
    *LARGEST.get_or_init(read) - present
}

/// Always `None`: Windows stops no service for lack of memory.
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
