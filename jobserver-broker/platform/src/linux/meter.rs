//! The memory that is charged to one process: its own pages, and its share of shared memory.
//!
//! Three files in /proc are used, from the cheapest to the dearest:
//! - `statm` is read at every sample. It does not tell shared memory from mapped files, and it counts all the pages
//!   that a fork has inherited. (A *fork* here is a child that has not called exec.)
//! - `status` gives the shared memory. It is read when the mapped size in `statm` has changed.
//! - `smaps_rollup` gives the pages that are really the process's own. It is read now and then, and only for a fork
//!   or a user of shared memory.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use nix::unistd::{SysconfVar, sysconf};

use super::kernel_file::{KernelFile, field};
use super::stat;
use crate::bytes::Bytes;
use crate::identity::ProcessId;

/// An amount below this does not justify reading one of the dearer files.
const NEGLIGIBLE: Bytes = Bytes::mib(4);
/// Reading `smaps_rollup` walks every page. All meters together spend at most one part in this many of the time on
/// it.
const ROLLUP_TIME_DIVISOR: u32 = 10;
/// The kernel's flag, in `stat`, for a process that has not called exec since it was forked.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// How many meters read `smaps_rollup`, and so divide that time among them.
static ROLLUP_READERS: AtomicU32 = AtomicU32::new(0);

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
    /// The shared memory that `status` last showed.
    shared: Bytes,
    /// [`Resident::mapped`] when `status` was last read.
    mapped_then: Bytes,
    /// For a fork, the shared memory that its parent has mapped.
    inherited: Bytes,
    /// The process's own memory by the last rollup. Any growth of the cheap estimate since then is added in full.
    own_then: Bytes,
    /// The cheap estimate at the last rollup.
    estimate_then: Bytes,
    /// For a fork, the memory that it had faulted in by the last rollup.
    faulted_then: Bytes,
    /// When the next rollup is due. `None` if there has been none yet.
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
            estimate_then: zero,
            faulted_then: zero,
            rollup_at: None,
        }
    }

    /// The process's memory, or `None` once it has exited. `is_fork` is called only if the answer matters.
    pub fn read(&mut self, is_fork: impl FnOnce() -> bool) -> Option<Bytes> {
        let resident = Resident::of(&self.statm)?;
        if resident.mapped.max(self.mapped_then) - resident.mapped.min(self.mapped_then) >= NEGLIGIBLE {
            (self.shared, self.mapped_then) = (self.pid.shared_memory(), resident.mapped);
        }
        let is_fork = resident.anonymous + self.shared >= NEGLIGIBLE && is_fork();
        let faulted = if is_fork { self.pid.faulted() } else { Bytes::ZERO };
        if !is_fork && self.shared < NEGLIGIBLE {
            (self.inherited, self.own_then, self.estimate_then) = Default::default();
        } else if self.rollup_at.is_none_or(|at| Instant::now() >= at) {
            ROLLUP_READERS.fetch_add(self.rollup_at.is_none().into(), Ordering::Relaxed);
            let began = Instant::now();
            self.faulted_then = faulted;
            let parent = is_fork.then(|| self.pid.kernel_info()).flatten().map(|info| info.parent);
            self.inherited = parent.map_or(Bytes::ZERO, ProcessId::shared_memory);
            (self.own_then, self.estimate_then) =
                (self.read_rollup(resident, parent), self.estimate(resident));
            self.rollup_at =
                Some(began + began.elapsed() * ROLLUP_TIME_DIVISOR * ROLLUP_READERS.load(Ordering::Relaxed));
        }
        // A fork's write to an inherited page copies the page. Until the next rollup, only the fault count shows
        // that.
        let by_faults = (self.own_then + (faulted - self.faulted_then)).min(resident.anonymous);
        let by_growth = self.own_then + self.estimate(resident) - self.estimate_then;
        Some(if is_fork { by_growth.max(by_faults) } else { by_growth })
    }

    /// The estimate that `statm` and `status` give.
    fn estimate(&self, resident: Resident) -> Bytes {
        resident.anonymous + (self.shared - self.inherited)
    }

    /// Reads `smaps_rollup` for the memory to charge to this process. The pages that a parent shares with its forks
    /// are charged to the parent. Other shared memory is divided among the processes that map it. `forked_from` is
    /// the parent, if this process is a fork.
    fn read_rollup(&self, resident: Resident, forked_from: Option<ProcessId>) -> Bytes {
        let parent = forked_from.and_then(|parent| Resident::of(&KernelFile::open(parent.file("statm"))));
        // Between `vfork` and `exec`, a child uses its parent's address space, and has had almost no faults.
        if parent == Some(resident) && self.faulted_then < NEGLIGIBLE {
            return Bytes::ZERO;
        }
        let has_forks = || self.pid.children().into_iter().any(ProcessId::is_fork);
        let measured = KernelFile::open(self.pid.file("smaps_rollup")).read(|text| {
            let size = |name| field(text, name).map(Bytes::kib);
            let (private, shared_part) = (size("Private_Dirty")?, size("Pss_Shmem").unwrap_or(self.shared));
            let written = private.min(size("Pss_Anon").unwrap_or(resident.anonymous));
            Some(match forked_from {
                Some(_) => written + (shared_part - self.inherited).max((private - written).min(self.shared)),
                None => resident.anonymous + if has_forks() { self.shared } else { shared_part },
            })
        });
        measured.unwrap_or(self.estimate(resident) - parent.map_or(Bytes::ZERO, |parent| parent.anonymous))
    }
}

impl Drop for MemoryMeter {
    fn drop(&mut self) {
        ROLLUP_READERS.fetch_sub(self.rollup_at.is_some().into(), Ordering::Relaxed);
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
    /// The process's own resident memory, and its share of shared memory. What a fork has only inherited is charged
    /// to its parent.
    pub fn memory(self) -> Bytes {
        MemoryMeter::new(self).read(|| self.is_fork()).unwrap_or_default()
    }

    fn shared_memory(self) -> Bytes {
        KernelFile::open(self.file("status"))
            .read(|text| field(text, "RssShmem"))
            .map_or(Bytes::ZERO, Bytes::kib)
    }

    /// An estimate of the memory that the process has touched: one page for each minor fault so far.
    fn faulted(self) -> Bytes {
        Bytes(self.stat_field(stat::MINOR_FAULTS).unwrap_or(0) * page_size())
    }

    /// Whether the process has not called exec since it was forked.
    pub(crate) fn is_fork(self) -> bool {
        self.stat_field(stat::FLAGS).is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
    }

    fn stat_field(self, place: usize) -> Option<u64> {
        self.stat()?.number(place)
    }
}

fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64
}
