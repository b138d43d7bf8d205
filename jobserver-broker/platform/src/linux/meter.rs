//! The memory that one process is answerable for: its own pages, and its part of shared mappings.
//!
//! `statm` is cheap, but hides shared mappings among mapped files, and shows a fork as holding all that it
//! inherited. `status` corrects the first, and `smaps_rollup` the second, so each is read only when it matters.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use nix::unistd::{SysconfVar, sysconf};

use super::kernel_file::{KernelFile, field};
use crate::bytes::Bytes;
use crate::identity::ProcessId;

/// Less than this is not worth a dearer reading.
const NEGLIGIBLE: Bytes = Bytes::mib(4);
/// Reading `smaps_rollup` walks every page. All such readings together take one part in this many of the time.
const ROLLUP_PATIENCE: u32 = 10;
/// The kernel's flag, in `stat`, for a process that has not called exec since it was forked.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// How many meters take turns at those readings.
static SHARERS: AtomicU32 = AtomicU32::new(0);

/// What `statm` shows.
#[derive(Clone, Copy, PartialEq)]
struct Resident {
    anonymous: Bytes,
    /// Mapped files and shared memory.
    mapped: Bytes,
}

pub struct MemoryMeter {
    pid: ProcessId,
    statm: KernelFile,
    /// The shared memory among what was mapped, and how much that was in all when it was read.
    shared: Bytes,
    mapped_then: Bytes,
    /// How much of its resident memory others answer for, and when that is next read.
    others_part: Bytes,
    rollup_at: Option<Instant>,
}

impl MemoryMeter {
    pub fn new(pid: ProcessId) -> Self {
        let (statm, zero) = (KernelFile::open(pid.file("statm")), Bytes::ZERO);
        Self { pid, statm, shared: zero, mapped_then: zero, others_part: zero, rollup_at: None }
    }

    /// `None` once the process has exited.
    pub fn read(&mut self, is_fork: impl FnOnce() -> bool) -> Option<Bytes> {
        let resident = Resident::of(&self.statm)?;
        if resident.mapped.max(self.mapped_then) - resident.mapped.min(self.mapped_then) >= NEGLIGIBLE {
            let status = KernelFile::open(self.pid.file("status"));
            self.shared = status.read(|text| field(text, "RssShmem")).map_or(Bytes::ZERO, Bytes::kib);
            self.mapped_then = resident.mapped;
        }
        let all = resident.anonymous + self.shared;
        let is_fork = all >= NEGLIGIBLE && is_fork();
        if !is_fork && self.shared < NEGLIGIBLE {
            self.others_part = Bytes::ZERO;
        } else if self.rollup_at.is_none_or(|at| Instant::now() >= at) {
            SHARERS.fetch_add(self.rollup_at.is_none().into(), Ordering::Relaxed);
            let began = Instant::now();
            self.others_part = all - self.own_part(resident, is_fork);
            self.rollup_at =
                Some(began + began.elapsed() * ROLLUP_PATIENCE * SHARERS.load(Ordering::Relaxed));
        }
        Some(all - self.others_part)
    }

    /// A parent answers for the pages that its forks still share, and each mapper for its part of shared memory.
    fn own_part(&self, resident: Resident, is_fork: bool) -> Bytes {
        let parent = || Resident::of(&KernelFile::open(self.pid.record()?.parent.file("statm")));
        let parent = is_fork.then(parent).flatten();
        // Between `vfork` and `exec` a child has its parent's very memory.
        if parent == Some(resident) {
            return Bytes::ZERO;
        }
        let measured = KernelFile::open(self.pid.file("smaps_rollup")).read(|text| {
            let size = |name| field(text, name).map(Bytes::kib);
            let written = size("Private_Dirty")?.min(size("Pss_Anon").unwrap_or(resident.anonymous));
            Some(
                if is_fork { written } else { resident.anonymous } + size("Pss_Shmem").unwrap_or(self.shared),
            )
        });
        measured.unwrap_or(resident.anonymous - parent.map_or(Bytes::ZERO, |it| it.anonymous) + self.shared)
    }
}

impl Drop for MemoryMeter {
    fn drop(&mut self) {
        SHARERS.fetch_sub(self.rollup_at.is_some().into(), Ordering::Relaxed);
    }
}

impl Resident {
    fn of(statm: &KernelFile) -> Option<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64;
        statm.read(|text| {
            let mut sizes = text.split(' ').map(|pages| Some(Bytes(pages.parse::<u64>().ok()? * page)));
            let (size, resident, mapped) = (sizes.next()??, sizes.next()??, sizes.next()??);
            (size > Bytes::ZERO).then(|| Self { anonymous: resident - mapped, mapped })
        })
    }
}

impl ProcessId {
    /// Its own resident memory, and its part of what it shares. What a fork has only inherited is its parent's.
    pub fn memory(self) -> Bytes {
        MemoryMeter::new(self).read(|| self.is_fork()).unwrap_or_default()
    }

    pub(crate) fn is_fork(self) -> bool {
        let flags = || self.read("stat")?.rsplit_once(") ")?.1.split(' ').nth(6)?.parse::<u64>().ok();
        flags().is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
    }
}
