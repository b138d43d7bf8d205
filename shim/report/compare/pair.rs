//! One file in both builds: whether it has changed by more than noise, and what else was different.

use std::fmt;

use jobserver_broker::model::{Bytes, Millis, UnitKind};

use super::file::MeasuredFile;
use crate::compilers::RUSTC_PROGRAM;
use crate::console::plain;

/// A difference between two peaks is within the margin if it is at most `floor`, or `share` of the lower peak.
struct PeakMargin {
    floor: Bytes,
    share: f64,
}

/// This margin and the next two cover the noise in an unchanged file's peak.
///
/// The kernel's figure moves only with the layout of the address space, and with how much of the compiler's own program
/// is resident. `tests/bench/drift.py` measures that.
const COUNTED: PeakMargin = PeakMargin { floor: Bytes::mib(16), share: 0.02 };
/// Samples miss brief peaks, and a linker's figure includes whichever of its inputs are resident.
const SAMPLED_OR_LINKED: PeakMargin = PeakMargin { floor: Bytes::mib(32), share: 0.2 };
/// rustc generates code on as many threads as cargo has jobs to spare, all in one process.
const RUSTC: PeakMargin = PeakMargin { floor: Bytes::mib(64), share: 0.5 };

/// The kernel's figure includes the pages of the compiler's program and libraries, and samples do not. So it may be this
/// much above a sampled peak, beyond the noise. clang has the most such pages.
const PROGRAM_PAGES: Bytes = Bytes::mib(96);

/// Growth that is pointed out although nobody has asked for a comparison.
const MARKED: PeakMargin = PeakMargin { floor: Bytes::mib(32), share: 0.25 };

/// Processor time depends on what shares the cores and their caches, so it counts as changed only by this factor and
/// this much.
const TIME_FACTOR: f64 = 1.5;
const TIME_FLOOR_SECONDS: f64 = 1.0;
/// A shorter time is mostly that of starting the compiler, and a ratio to it means nothing.
pub const SHORTEST_TELLING_TIME: Millis = Millis(200);

impl PeakMargin {
    fn is_exceeded(&self, lower: &MeasuredFile, higher: &MeasuredFile) -> bool {
        let is_mixed = higher.counted.is_some() && lower.counted.is_none();
        let rise = higher.peak() - lower.peak() - if is_mixed { PROGRAM_PAGES } else { Bytes::ZERO };
        rise > self.floor.max(lower.peak().scaled(self.share))
    }
}

#[derive(Clone, Debug)]
pub struct FilePair {
    pub before: MeasuredFile,
    pub now: MeasuredFile,
    /// This is a unity file that may have taken over another's members.
    pub is_regrouped: bool,
}

/// Which way a figure has moved by more than noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Up,
    Down,
    Steady,
}

impl Shift {
    pub fn of_peaks(before: &MeasuredFile, now: &MeasuredFile) -> Self {
        let noise = match (now.unit.kind, before.counted.and(now.counted)) {
            _ if now.unit.compiler.starts_with(RUSTC_PROGRAM) => RUSTC,
            (UnitKind::Compile, Some(_)) => COUNTED,
            _ => SAMPLED_OR_LINKED,
        };
        // A killed run, or a lean one beside a usual one, shows only the least that the file needs.
        let is_lower_bound = |file: &MeasuredFile, other: &MeasuredFile| {
            file.was_killed || (file.unit.is_lean && !other.unit.is_lean)
        };
        if noise.is_exceeded(before, now) && !is_lower_bound(before, now) {
            Self::Up
        } else if noise.is_exceeded(now, before) && !is_lower_bound(now, before) {
            Self::Down
        } else {
            Self::Steady
        }
    }
}

/// A difference between the two runs, other than the source, that may explain a change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OtherCause {
    Compiler {
        before: String,
        now: String,
    },
    Architectures {
        before: String,
        now: String,
    },
    Flags,
    /// The peaks are sums over different numbers of threads.
    Threads,
    /// Only one of the runs was lean.
    Lean,
    Regrouped,
}

impl FilePair {
    pub fn new(before: MeasuredFile, now: MeasuredFile) -> Self {
        Self { before, now, is_regrouped: false }
    }

    /// The peaks before and now.
    pub fn peaks(&self) -> (Bytes, Bytes) {
        (self.before.peak(), self.now.peak())
    }

    pub fn is_counted(&self) -> bool {
        self.before.counted.is_some() && self.now.counted.is_some()
    }

    pub fn peak_shift(&self) -> Shift {
        Shift::of_peaks(&self.before, &self.now)
    }

    /// Whether the peak has grown by more than noise, and by more than the fraction `share`.
    pub fn has_grown_by(&self, share: f64) -> bool {
        self.has_grown_beyond(&PeakMargin { floor: Bytes::ZERO, share })
    }

    pub fn has_grown_markedly(&self) -> bool {
        self.has_grown_beyond(&MARKED)
    }

    fn has_grown_beyond(&self, margin: &PeakMargin) -> bool {
        self.peak_shift() == Shift::Up && margin.is_exceeded(&self.before, &self.now)
    }

    /// The processor times before and now. `None` if either is unknown, or only one run was lean.
    pub fn times(&self) -> Option<(Millis, Millis)> {
        self.before.cpu.zip(self.now.cpu).filter(|_| self.before.unit.is_lean == self.now.unit.is_lean)
    }

    /// `drift` is the factor by which the times of unchanged files have changed. It can only excuse a change.
    pub fn time_shift(&self, drift: f64) -> Shift {
        let Some((before, now)) = self.times() else { return Shift::Steady };
        let exceeds =
            |lower: f64, higher: f64| higher > (lower * TIME_FACTOR).max(lower + TIME_FLOOR_SECONDS);
        if exceeds(before.as_secs() * drift.max(1.0), now.as_secs()) {
            Shift::Up
        } else if exceeds(now.as_secs(), before.as_secs() * drift.min(1.0)) {
            Shift::Down
        } else {
            Shift::Steady
        }
    }

    pub fn causes(&self) -> Vec<OtherCause> {
        let (before, now) = (&self.before.unit, &self.now.unit);
        let threads = |file: &MeasuredFile| if file.counted.is_some() { 1 } else { file.threads };
        let archs = |archs: &[String]| if archs.is_empty() { "none".to_owned() } else { archs.join(" ") };
        let causes = [
            before
                .compiler
                .split_whitespace()
                .ne(now.compiler.split_whitespace())
                .then(|| OtherCause::Compiler { before: before.compiler.clone(), now: now.compiler.clone() }),
            (before.archs != now.archs)
                .then(|| OtherCause::Architectures { before: archs(&before.archs), now: archs(&now.archs) }),
            (before.flags != now.flags).then_some(OtherCause::Flags),
            (threads(&self.before) != threads(&self.now)).then_some(OtherCause::Threads),
            (before.is_lean != now.is_lean).then_some(OtherCause::Lean),
            self.is_regrouped.then_some(OtherCause::Regrouped),
        ];
        causes.into_iter().flatten().collect()
    }

    /// Whether a change may be the machine's or the build tool's doing, and not the project's. Flags and architectures are the project's.
    pub fn is_excused(&self) -> bool {
        use OtherCause::{Compiler, Regrouped, Threads};
        self.causes().iter().any(|cause| matches!(cause, Compiler { .. } | Threads | Regrouped))
    }

    /// `95 MiB to 212 MiB (+123%)`.
    pub fn peak_change(&self) -> String {
        let (before, now) = self.peaks();
        let percent = percent_change(before.as_mib(), now.as_mib());
        format!("{} to {}{percent}", self.before.shown_peak(), self.now.shown_peak())
    }

    /// `1.2s to 3.4s (+183%)`. `None` if the times cannot be compared.
    pub fn time_change(&self) -> Option<String> {
        self.times().map(|(before, now)| time_change(before, now))
    }

    /// `os.cc from 95 MiB to 212 MiB (+123%), with other flags`.
    pub fn description(&self) -> String {
        let causes: String = self.causes().iter().map(|cause| format!(", with {cause}")).collect();
        format!("{} from {}{causes}", self.now.short_name(), self.peak_change())
    }
}

/// `1.2s to 3.4s (+183%)`.
pub fn time_change(before: Millis, now: Millis) -> String {
    let percent = (before >= SHORTEST_TELLING_TIME).then(|| percent_change(before.as_secs(), now.as_secs()));
    format!("{before} to {now}{}", percent.unwrap_or_default())
}

/// ` (+25%)`, or nothing where that would say nothing.
fn percent_change(before: f64, now: f64) -> String {
    let percent = (100.0 * (now - before) / before).round();
    if percent.is_normal() { format!(" ({percent:+}%)") } else { String::new() }
}

impl OtherCause {
    /// The cause as JSON spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Compiler { .. } => "compiler",
            Self::Architectures { .. } => "architectures",
            Self::Flags => "flags",
            Self::Threads => "threads",
            Self::Lean => "lean",
            Self::Regrouped => "regrouped",
        }
    }
}

/// Words that can follow "with", made safe to print.
impl fmt::Display for OtherCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&plain(&match self {
            Self::Compiler { before, now } => format!("another compiler ({now}, was {before})"),
            Self::Architectures { before, now } => format!("other architectures ({now}, was {before})"),
            Self::Flags => "other flags".to_owned(),
            Self::Threads => "another number of threads".to_owned(),
            Self::Lean => "memory-saving settings in only one of the builds".to_owned(),
            Self::Regrouped => "members that another unity file seems to have lost".to_owned(),
        }))
    }
}
