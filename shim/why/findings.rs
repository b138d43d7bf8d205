//! All that has been learnt about one compile. Each list has the heaviest first.

use std::time::Duration;

use jobserver_broker::model::Bytes;

use super::measurement::CompilePeak;
use super::ranking::PartRanking;
use super::room::MemoryShortage;
use super::trace::NamedCost;

/// A cost below this share of the peak is not listed.
const LISTED_SHARE: f64 = 0.02;

#[derive(Default)]
pub struct CompileFindings {
    pub file: String,
    /// The compiler's name and version.
    pub compiler: String,
    pub whole: CompilePeak,
    pub time: Duration,
    /// Why the compile was stopped, if it was.
    pub shortage: Option<MemoryShortage>,
    /// Experiments were left out, for lack of time or after Ctrl-C.
    pub is_incomplete: bool,
    /// Sentences on which command was measured, and on what could not be.
    pub notes: Vec<String>,
    pub steps: Vec<StepPeak>,
    /// The build's own command runs several architectures at once.
    pub has_threads: bool,
    /// The headers that the command line includes.
    pub forced_headers: Vec<String>,
    /// The peak of parsing and instantiation alone.
    pub front_end: Option<CompilePeak>,
    /// Each member of a unity file, compiled alone.
    pub members: Vec<(String, CompilePeak)>,
    /// No member is missing from `members`, so its first is the heaviest of all.
    pub has_all_members: bool,
    /// The parts of the file, or of a unity file's member.
    pub parts: Option<PartRanking>,
    /// The parts of the header that adds most to `parts`.
    pub header_parts: Option<PartRanking>,
    /// From the time trace: what each header takes while it is read.
    pub headers: Vec<NamedCost>,
    /// From the time trace: what each include takes later, for its templates and inline functions.
    pub paid_later: Vec<NamedCost>,
    /// Each template, with the include or the line that defines it.
    pub templates: Vec<(NamedCost, Option<String>)>,
    pub kernels: Vec<NamedCost>,
    /// Each change of flags that was tried, in words.
    pub other_flags: Vec<(String, CompilePeak)>,
}

pub struct StepPeak {
    pub tool: String,
    pub arch: Option<String>,
    pub peak: CompilePeak,
}

impl CompileFindings {
    pub fn is_listed(&self, size: Bytes) -> bool {
        size >= self.whole.size.scaled(LISTED_SHARE).max(Bytes::mib(2))
    }
}
