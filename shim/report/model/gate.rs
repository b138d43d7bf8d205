//! `--gate`, which fails a CI job whose build only just survived, compiled nothing, or has a file that is too heavy.
//!
//! A build that swaps heavily may succeed today, and take down its runner tomorrow. A build that compiled nothing may
//! have shipped a stale wheel. The first rule that applies decides:
//!
//! | rule | verdict |
//! |---|---|
//! | Nothing was compiled. A cache hit counts as compiled; a link or another shard's file does not. | fail |
//! | The log has no readings of the machine. | warn |
//! | No swap was used. | pass |
//! | Swap grew only while the build was as narrow as it can be: one task, on one thread, and none paused. | warn |
//! | The peak of swap is above `gate_swap`, and the lowest available memory is below `gate_available`. | fail |
//! | Any other swap. | warn |
//!
//! Only swap beyond what was in use at the start counts. It is read on the host or in the container, whichever has
//! less memory available. Windows gives no figure for swap, so there only the first of these rules can fail a build.
//!
//! `gate_peak` and `gate_growth` add a rule each, and the worst verdict stands. Growth is only a warning if a file's
//! compiler has changed, or if the build has no file in common with its baseline. Neither rule can check a cache hit, so
//! the reason counts those, and a build that has only cache hits gets a warning.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jobserver_broker::model::Bytes;
use serde::Serialize;

use super::advice;
use super::build::LoggedBuild;
use super::part::BuildPart;
use super::totals::Totals;
use crate::console::{count, plain};
use crate::report::compare::{self, Comparison, FilePair};
use crate::settings::{DEFAULT_GATE_AVAILABLE, DEFAULT_GATE_SWAP, Settings};

/// The exit status of a failed gate.
pub const GATE_FAILED: u8 = 3;

/// A reason names at most this many files for each rule. `GateResult::files` has them all.
const MOST_NAMED: usize = 10;

/// The gate fails if swap rose above `swap` and available memory fell below `available`, even at different moments.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub swap: Bytes,
    pub available: Bytes,
    /// The gate also fails if a file's peak has grown by more than this fraction, or is above `peak`.
    pub growth: Option<f64>,
    pub peak: Option<Bytes>,
}

impl From<&Settings> for Thresholds {
    fn from(settings: &Settings) -> Self {
        Self {
            swap: settings.gate_swap.unwrap_or(DEFAULT_GATE_SWAP),
            available: settings.gate_available.unwrap_or(DEFAULT_GATE_AVAILABLE),
            growth: settings.gate_growth,
            peak: settings.gate_peak,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    pub verdict: Verdict,
    pub reason: String,
    /// The sources that have failed `gate_peak` or `gate_growth`.
    pub files: BTreeSet<String>,
}

/// What one rule has found.
struct GateFinding {
    verdict: Verdict,
    /// The rest of a sentence that begins with the build's label.
    text: String,
    /// The sources that have failed the rule.
    files: Vec<String>,
}

impl GateResult {
    pub fn on(build: &LoggedBuild, thresholds: Thresholds) -> Self {
        let totals = Totals::of(build);
        let (verdict, text) = judge_survival(build, &totals, thresholds);
        let mut findings = vec![GateFinding::without_files(verdict, text)];
        findings.extend(thresholds.peak.and_then(|most| judge_peaks(build, most)));
        findings.extend(thresholds.growth.into_iter().flat_map(|most| judge_growth(build, &totals, most)));
        if thresholds.peak.is_some() || thresholds.growth.is_some() {
            findings.extend(judge_cache_hits(build, &totals));
        }
        findings.sort_by_key(|finding| Reverse(finding.verdict));
        let texts: Vec<_> = findings.iter().map(|finding| &*finding.text).collect();
        Self {
            verdict: findings[0].verdict,
            reason: format!("{} {}", plain(&build.header.label), texts.join(". It ")),
            files: findings.into_iter().flat_map(|finding| finding.files).collect(),
        }
    }

    pub fn title(&self) -> &'static str {
        match self.verdict {
            Verdict::Pass => "gate passed",
            Verdict::Warn => "gate warning",
            Verdict::Fail => "gate failed",
        }
    }

    pub fn line(&self) -> String {
        format!("{}: {}", self.title(), self.reason)
    }
}

impl GateFinding {
    fn without_files(verdict: Verdict, text: String) -> Self {
        Self { verdict, text, files: Vec::new() }
    }

    /// `found` has the source and a description of each file that `rule` applies to. With none, the rule passes.
    fn of_files(verdict: Verdict, rule: &str, found: Vec<(String, String)>) -> Self {
        if found.is_empty() {
            return Self::without_files(Verdict::Pass, format!("has no file {rule}"));
        }
        let (sources, mut named): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        if named.len() > MOST_NAMED {
            named.splice(MOST_NAMED.., [format!("and {} more", sources.len() - MOST_NAMED)]);
        }
        let text = format!("has {} {rule}: {}", count(sources.len(), "file"), named.join("; "));
        Self { verdict, text, files: if verdict == Verdict::Fail { sources } else { Vec::new() } }
    }
}

/// `None` if no task was measured.
fn judge_peaks(build: &LoggedBuild, most: Bytes) -> Option<GateFinding> {
    let mut heavy = compare::measured::tasks(build);
    if heavy.is_empty() {
        return None;
    }
    heavy.retain(|file| file.peak() > most);
    heavy.sort_by_key(|file| Reverse(file.peak()));
    let found = heavy.iter().map(|file| (file.unit.source.clone(), file.with_peak()));
    Some(GateFinding::of_files(Verdict::Fail, &format!("above {most} (gate_peak)"), found.collect()))
}

/// An assembly's objects count as cache hits, but the shards have measured those.
fn judge_cache_hits(build: &LoggedBuild, totals: &Totals) -> Option<GateFinding> {
    let verdict = if totals.compiles == 0 { Verdict::Warn } else { Verdict::Pass };
    let text = format!("has {}, whose memory could not be checked", count(totals.cache_hits, "cache hit"));
    (totals.cache_hits > 0 && build.part != BuildPart::Assembly)
        .then(|| GateFinding::without_files(verdict, text))
}

fn judge_growth(build: &LoggedBuild, totals: &Totals, most: f64) -> Vec<GateFinding> {
    let comparison = Comparison::of(build);
    let baseline = build.baseline.as_ref().map_or("any earlier build", |baseline| &baseline.name);
    if comparison.pairs.is_empty() {
        let text = format!("has no measured file in common with {baseline}, so gate_growth was not checked");
        // Other rules speak for a build with no compile.
        return Vec::from_iter(
            (totals.compiles > 0).then(|| GateFinding::without_files(Verdict::Warn, text)),
        );
    }
    let grown = |is_excused: bool| -> Vec<_> {
        let wanted = |pair: &&FilePair| pair.has_grown_by(most) && pair.is_excused() == is_excused;
        let pairs = comparison.pairs.iter().filter(wanted);
        pairs.map(|pair| (pair.now.unit.source.clone(), pair.description())).collect()
    };
    let since = build.baseline.as_ref().map_or("its last build", |baseline| &baseline.name);
    let rule = format!("that grew by over {}% since {since} (gate_growth)", (most * 1e4).round() / 100.0);
    let (blamed, excused) = (grown(false), grown(true));
    let mut findings = Vec::new();
    if !blamed.is_empty() || excused.is_empty() {
        findings.push(GateFinding::of_files(Verdict::Fail, &rule, blamed));
    }
    if !excused.is_empty() {
        let rule = format!("{rule}, for a cause outside the project");
        findings.push(GateFinding::of_files(Verdict::Warn, &rule, excused));
    }
    findings
}

/// The verdict of the rules in the table, and its reason as the rest of a sentence that begins with the build's label.
fn judge_survival(build: &LoggedBuild, totals: &Totals, thresholds: Thresholds) -> (Verdict, String) {
    if totals.compiled_nothing() {
        let hint = match totals.other_shards {
            0 => "Check that it was not up to date, and did not download a prebuilt wheel",
            _ => "Every file belongs to another shard, so use fewer shards",
        };
        return (Verdict::Fail, format!("compiled nothing. {hint}"));
    }
    let Some(worst) = build.machine.worst else {
        return (Verdict::Warn, "has no readings of swap and available memory in its log".to_owned());
    };
    let low = format!("available memory fell to {}", worst.available);
    if worst.swap == Bytes::ZERO {
        return (Verdict::Pass, format!("touched no swap; {low}"));
    }
    let swap = if worst.swap < Bytes::mib(1) { "under 1 MiB".to_owned() } else { worst.swap.to_string() };
    let advice = advice::swapping(build);
    if !build.machine.swapped_while_parallel {
        let advice =
            if advice::swapped_for_want_of_memory(build) { format!(". {advice}") } else { String::new() };
        (Verdict::Warn, format!("swapped {swap} while already at one compile and one thread; {low}{advice}"))
    } else if worst.swap > thresholds.swap && worst.available < thresholds.available {
        let (most, least) = (thresholds.swap, thresholds.available);
        (
            Verdict::Fail,
            format!("swapped {swap} (gate_swap is {most}) and {low} (gate_available is {least}). {advice}"),
        )
    } else {
        (Verdict::Warn, format!("swapped {swap}; {low}"))
    }
}
