//! The machine's memory, which is the only limit that macOS sets, and the pressure on it.

use std::path::Path;

use super::events::uptime;
use super::figures::{PressureHistory, PressureLevel, SparePages};
use super::sys::{self, sysctl};
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading, Vitals};

/// The cgroup that a process is in. This type has no values, since macOS has no cgroups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {}

impl Placement {
    pub fn of(_: ProcessId) -> Option<Self> {
        None
    }
}

/// Always `None`: launchd never stops a service because one of its descendants has died.
pub fn service_that_stops_on_oom(_: ProcessId) -> Option<String> {
    None
}

/// Every limit on one process.
pub struct Limits {
    memory: Option<Bytes>,
    /// The kernel's page size. Under Rosetta, this process's page size differs from it.
    page: Option<Bytes>,
}

impl Limits {
    pub fn own() -> Self {
        let page = sysctl::<u32>(c"vm.pagesize").map(u64::from).or_else(|| sysctl(c"hw.pagesize"));
        Self { memory: sysctl(c"hw.memsize").map(Bytes), page: page.map(Bytes) }
    }

    pub fn of(_: ProcessId, _: Option<&Placement>) -> Self {
        Self::own()
    }

    pub fn read(&self) -> impl Iterator<Item = LimitReading> {
        self.tightest().into_iter()
    }

    /// The limit with the least memory available.
    pub fn tightest(&self) -> Option<LimitReading> {
        self.under(pressure_level().unwrap_or(PressureLevel::Normal))
    }

    /// Always `None`: macOS kills one process at a time.
    pub fn oom_group(&self) -> Option<&Path> {
        None
    }

    /// Always `None`: macOS does not count its OOM kills.
    pub fn oom_kills(&self) -> Option<u64> {
        None
    }

    fn under(&self, pressure: PressureLevel) -> Option<LimitReading> {
        let (size, pages) = (self.memory?, pages_from_sysctl().or_else(pages_from_host_statistics)?);
        Some(LimitReading {
            id: LimitId::Machine,
            limit: Limit { size, origin: LimitOrigin::Machine },
            used: size - pages.available(self.page?, pressure),
            swap: Bytes(sysctl::<libc::xsw_usage>(c"vm.swapusage").map_or(0, |swap| swap.xsu_used)),
        })
    }
}

/// Reads the kernel's counters directly. They are always current, but Apple does not promise to keep their names.
fn pages_from_sysctl() -> Option<SparePages> {
    Some(SparePages {
        free: sysctl(c"vm.page_free_count")?,
        file_backed: sysctl(c"vm.page_pageable_external_count")?,
        purgeable: sysctl(c"vm.page_purgeable_count")?,
        anonymous: sysctl(c"vm.page_pageable_internal_count")?,
    })
}

/// Reads the same counters through the documented call, as a fallback. All programs but Apple's share as few as two
/// fresh answers a second, and otherwise get a cached one. A compile can allocate a gigabyte in that time.
fn pages_from_host_statistics() -> Option<SparePages> {
    sys::vm_statistics().map(|pages| SparePages {
        free: pages.free_count.saturating_sub(pages.speculative_count),
        file_backed: pages.external_page_count,
        purgeable: pages.purgeable_count,
        anonymous: pages.internal_page_count,
    })
}

fn pressure_level() -> Option<PressureLevel> {
    sysctl(c"kern.memorystatus_vm_pressure_level").map(PressureLevel::numbered)
}

/// Swap, available memory and memory pressure.
pub struct Monitor {
    limits: Limits,
    swap_at_start: Bytes,
    history: PressureHistory,
}

impl Monitor {
    /// Starts to watch the limits on a process.
    pub fn of(_: ProcessId) -> Self {
        let limits = Limits::own();
        let swap_at_start = limits.tightest().map_or(Bytes::ZERO, |reading| reading.swap);
        Self { limits, swap_at_start, history: PressureHistory::default() }
    }

    pub fn read(&mut self) -> Option<Vitals> {
        let level = pressure_level();
        let reading = self.limits.under(level.unwrap_or(PressureLevel::Normal))?;
        let pressure = level.map(|level| self.history.add(uptime(), level));
        Some(Vitals { swap: reading.swap - self.swap_at_start, available: reading.available(), pressure })
    }
}
