//! Parsing and arithmetic on what macOS's kernel returns. This file makes no system call, so it is tested on Linux
//! too.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use crate::bytes::Bytes;

/// The same window as Linux's `avg10` figure for memory pressure.
const PRESSURE_WINDOW: Duration = Duration::from_secs(10);

/// xnu keeps this share of the pageable, uncompressed memory as file cache, and compresses programs rather than go
/// below it. See `vps_calculate_filecache_min` in its `vm_pageout.c`. The kernel's own figure is not read, since it is
/// brought up to date only while memory is being reclaimed.
const KEPT_AS_FILE_CACHE: f64 = 10.0 / 27.0;

/// The pages that the kernel can hand out without compressing or swapping anything.
///
/// Inactive pages are not counted as a class, since many of them are programs' own memory. The compressor's pages
/// are not counted either.
pub struct SparePages {
    /// Free pages, without the speculative ones, which contain files that were read ahead.
    pub free: u32,
    /// The file cache: active, inactive and speculative.
    pub file_backed: u32,
    /// Pages that programs have marked as safe to discard.
    pub purgeable: u32,
    /// Programs' own pages that are neither wired nor compressed. They decide how much file cache is kept.
    pub anonymous: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PressureLevel {
    Normal,
    Warning,
    Critical,
}

impl PressureLevel {
    /// From `kern.memorystatus_vm_pressure_level`.
    pub fn numbered(level: u32) -> Self {
        match level {
            ..2 => Self::Normal,
            2..4 => Self::Warning,
            4.. => Self::Critical,
        }
    }
}

impl SparePages {
    /// The memory that counts as available, which leaves out the file cache that the kernel keeps. Under pressure the
    /// kernel is already compressing, so half of the spare pages count at the warning level, and none at the critical
    /// one.
    pub fn available(&self, page: Bytes, pressure: PressureLevel) -> Bytes {
        let [free, file_backed, purgeable, anonymous] =
            [self.free, self.file_backed, self.purgeable, self.anonymous].map(u64::from);
        let kept = ((free + file_backed + anonymous) as f64 * KEPT_AS_FILE_CACHE) as u64;
        let pages = free + purgeable + file_backed.saturating_sub(kept);
        match pressure {
            PressureLevel::Normal => Bytes(pages * page.0),
            PressureLevel::Warning => Bytes(pages * page.0 / 2),
            PressureLevel::Critical => Bytes::ZERO,
        }
    }
}

/// The levels that have been read lately, with their times.
#[derive(Default)]
pub struct PressureHistory(VecDeque<(Duration, PressureLevel)>);

impl PressureHistory {
    /// Adds a reading, and returns the percentage of the last ten seconds' readings that were above normal.
    pub fn add(&mut self, now: Duration, level: PressureLevel) -> f32 {
        self.0.retain(|&(at, _)| at + PRESSURE_WINDOW > now);
        self.0.push_back((now, level));
        let raised = self.0.iter().filter(|(_, level)| *level != PressureLevel::Normal).count();
        100.0 * raised as f32 / self.0.len() as f32
    }
}

/// What a process was started with.
#[derive(Default)]
pub struct StartStrings {
    pub arguments: Vec<OsString>,
    /// Empty for a program that the system protects.
    pub environment: Vec<OsString>,
}

impl StartStrings {
    /// Parses the block of `KERN_PROCARGS2`. It has the number of arguments, the program's path, zeros for
    /// alignment, the arguments and the variables. More zeros and some strings for the loader may follow.
    pub fn parse(block: &[u8]) -> Option<Self> {
        let (count, strings) = block.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let after_path = strings.split(|&byte| byte == 0).skip(1).skip_while(|word| word.is_empty());
        let mut words = after_path.map(|word| OsString::from_vec(word.to_vec()));
        let arguments: Vec<_> = words.by_ref().take(count).collect();
        let environment = words.take_while(|word| !word.is_empty()).collect();
        (arguments.len() == count).then_some(Self { arguments, environment })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_tightens_what_is_available() {
        let pages =
            SparePages { free: 3 << 16, file_backed: 1 << 16, purgeable: 1 << 16, anonymous: 4 << 16 };
        let at_level = |level| pages.available(Bytes::kib(16), PressureLevel::numbered(level));
        assert_eq!([1, 2, 4].map(at_level), [4, 2, 0].map(Bytes::gib));
    }

    /// A model of xnu's reclaiming, in pages of 1 MiB: free pages go first, then the file cache down to its floor.
    #[test]
    fn what_is_available_runs_out_just_when_the_kernel_begins_to_compress() {
        let mut pages = SparePages { free: 2000, file_backed: 8500, purgeable: 0, anonymous: 3000 };
        let available = |pages: &SparePages| pages.available(Bytes::mib(1), PressureLevel::Normal);
        let (promised, mut taken) = (available(&pages), 0);
        while pages.free > 0
            || pages.file_backed > (pages.free + pages.file_backed + pages.anonymous) * 10 / 27
        {
            *if pages.free > 0 { &mut pages.free } else { &mut pages.file_backed } -= 1;
            (pages.anonymous, taken) = (pages.anonymous + 1, taken + 1);
        }
        assert_eq!((promised, available(&pages), pages.file_backed), (Bytes::mib(taken), Bytes::ZERO, 5000));
    }

    #[test]
    fn pressure_is_forgotten_after_ten_seconds() {
        let mut history = PressureHistory::default();
        let readings = [(0, 2), (1, 1), (2, 1), (3, 4), (12, 1), (30, 1)];
        let shares =
            readings.map(|(at, level)| history.add(Duration::from_secs(at), PressureLevel::numbered(level)));
        assert_eq!(shares.map(|share| share as u32), [100, 50, 33, 50, 50, 0]);
    }

    #[test]
    fn arguments_are_told_from_variables_by_their_number() {
        let parse =
            |count: i32, strings: &[u8]| StartStrings::parse(&[&count.to_ne_bytes(), strings].concat());
        let whole = parse(3, b"/usr/bin/make\0\0\0make\0\0V=1\0CC=cc\0\0\0ptr_munge=\0").unwrap();
        assert_eq!(whole.arguments, ["make", "", "V=1"]);
        assert_eq!(whole.environment, ["CC=cc"]);

        let protected = parse(1, b"/bin/sh\0sh\0").unwrap();
        assert_eq!((protected.arguments.len(), protected.environment.len()), (1, 0));
        assert!(parse(4, b"/bin/sh\0sh\0").is_none());
    }
}
