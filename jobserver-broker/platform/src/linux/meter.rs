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
/// Places in `stat`, counted from the field after the name.
const FLAGS_FIELD: usize = 6;
const MINOR_FAULTS_FIELD: usize = 7;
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
    /// How much shared memory its parent had mapped, if it is a fork.
    inherited: Bytes,
    /// What the last rollup gave, and what the cheap figures showed then. Their growth since counts in full.
    own_then: Bytes,
    all_then: Bytes,
    /// How much a fork had faulted in by then.
    faulted_then: Bytes,
    rollup_at: Option<Instant>,
}

impl MemoryMeter {
    pub fn new(pid: ProcessId) -> Self {
        let (statm, zero) = (KernelFile::open(pid.file("statm")), Bytes::ZERO);
        Self {
            pid,
            statm,
            shared: zero,
            mapped_then: zero,
            inherited: zero,
            own_then: zero,
            all_then: zero,
            faulted_then: zero,
            rollup_at: None,
        }
    }

    /// `None` once the process has exited.
    pub fn read(&mut self, is_fork: impl FnOnce() -> bool) -> Option<Bytes> {
        let resident = Resident::of(&self.statm)?;
        if resident.mapped.max(self.mapped_then) - resident.mapped.min(self.mapped_then) >= NEGLIGIBLE {
            (self.shared, self.mapped_then) = (self.pid.shared_memory(), resident.mapped);
        }
        let is_fork = resident.anonymous + self.shared >= NEGLIGIBLE && is_fork();
        let faulted = if is_fork { self.pid.faulted() } else { Bytes::ZERO };
        if !is_fork && self.shared < NEGLIGIBLE {
            (self.inherited, self.own_then, self.all_then) = Default::default();
        } else if self.rollup_at.is_none_or(|at| Instant::now() >= at) {
            SHARERS.fetch_add(self.rollup_at.is_none().into(), Ordering::Relaxed);
            let began = Instant::now();
            self.faulted_then = faulted;
            let parent = is_fork.then(|| self.pid.record()).flatten().map(|info| info.parent);
            self.inherited = parent.map_or(Bytes::ZERO, ProcessId::shared_memory);
            (self.own_then, self.all_then) = (self.own_part(resident, parent), self.all(resident));
            self.rollup_at =
                Some(began + began.elapsed() * ROLLUP_PATIENCE * SHARERS.load(Ordering::Relaxed));
        }
        // A write to an inherited page copies it, which only the count of faults shows before the next rollup.
        let by_faults = (self.own_then + (faulted - self.faulted_then)).min(resident.anonymous);
        let by_growth = self.own_then + self.all(resident) - self.all_then;
        Some(if is_fork { by_growth.max(by_faults) } else { by_growth })
    }

    fn all(&self, resident: Resident) -> Bytes {
        resident.anonymous + (self.shared - self.inherited)
    }

    /// A parent answers for the pages that its forks share with it, and any other mapper for its part of shared
    /// memory. `forked_from` is the parent of a fork.
    fn own_part(&self, resident: Resident, forked_from: Option<ProcessId>) -> Bytes {
        let parent = forked_from.and_then(|parent| Resident::of(&KernelFile::open(parent.file("statm"))));
        // Between `vfork` and `exec` a child has its parent's very memory, and has faulted next to nothing in.
        if parent == Some(resident) && self.faulted_then < NEGLIGIBLE {
            return Bytes::ZERO;
        }
        let has_forks = || self.pid.children().into_iter().any(ProcessId::is_fork);
        let measured = KernelFile::open(self.pid.file("smaps_rollup")).read(|text| {
            let size = |name| field(text, name).map(Bytes::kib);
            let (private, its_share) = (size("Private_Dirty")?, size("Pss_Shmem").unwrap_or(self.shared));
            let written = private.min(size("Pss_Anon").unwrap_or(resident.anonymous));
            Some(match forked_from {
                Some(_) => written + (its_share - self.inherited).max((private - written).min(self.shared)),
                None => resident.anonymous + if has_forks() { self.shared } else { its_share },
            })
        });
        measured.unwrap_or(self.all(resident) - parent.map_or(Bytes::ZERO, |it| it.anonymous))
    }
}

impl Drop for MemoryMeter {
    fn drop(&mut self) {
        SHARERS.fetch_sub(self.rollup_at.is_some().into(), Ordering::Relaxed);
    }
}

impl Resident {
    fn of(statm: &KernelFile) -> Option<Self> {
        let page = page_size();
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

    fn shared_memory(self) -> Bytes {
        KernelFile::open(self.file("status"))
            .read(|text| field(text, "RssShmem"))
            .map_or(Bytes::ZERO, Bytes::kib)
    }

    /// A page for each of its minor faults so far.
    fn faulted(self) -> Bytes {
        Bytes(self.stat_field(MINOR_FAULTS_FIELD).unwrap_or(0) * page_size())
    }

    pub(crate) fn is_fork(self) -> bool {
        self.stat_field(FLAGS_FIELD).is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
    }

    fn stat_field(self, at: usize) -> Option<u64> {
        self.read("stat")?.rsplit_once(") ")?.1.split(' ').nth(at)?.parse().ok()
    }
}

fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64
}
