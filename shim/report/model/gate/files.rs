//! The gate's rules for single files: `gate_peak` and `gate_growth`.
//!
//! Growth is only a warning if a file's compiler has changed, if unity files have been regrouped, or if the build has no
//! file in common with its baseline.
//!
//! A file with no figure passes both rules, so the gate says how many there are, and warns if no compile has a figure.
//! History cannot stand in for a cache hit: it has the version of the file that was compiled last, while the cache may
//! serve any version.

use std::cmp::Reverse;

use jobserver_broker::model::{Bytes, Outcome, UnitKind};

use super::finding::{GateFinding, Verdict};
use super::thresholds::Thresholds;
use crate::console::count;
use crate::report::compare::{Comparison, FilePair, measured};
use crate::report::model::build::LoggedBuild;
use crate::report::model::totals::Totals;

/// A reason names at most this many files for each rule. `GateResult::files` has them all.
const MOST_NAMED: usize = 10;

/// Empty unless `thresholds` turn on one of the two rules.
pub fn judge(build: &LoggedBuild, totals: &Totals, thresholds: Thresholds) -> Vec<GateFinding> {
    let mut findings = Vec::from_iter(thresholds.peak.and_then(|most| judge_peaks(build, most)));
    let mut without_earlier_figure = 0;
    if let Some(most) = thresholds.growth {
        let comparison = Comparison::of(build);
        findings.extend(judge_growth(&comparison, totals, most));
        without_earlier_figure = comparison.unpaired;
    }
    if thresholds.peak.is_some() || thresholds.growth.is_some() {
        findings.extend(count_unjudged(build, totals, without_earlier_figure, &findings));
    }
    findings
}

/// `None` if no task was measured.
fn judge_peaks(build: &LoggedBuild, most: Bytes) -> Option<GateFinding> {
    let mut heavy = measured::tasks(build);
    if heavy.is_empty() {
        return None;
    }
    heavy.retain(|file| file.peak() > most);
    heavy.sort_by_key(|file| Reverse(file.peak()));
    let found = heavy.iter().map(|file| (file.unit.source.clone(), file.with_peak()));
    Some(of_files(Verdict::Fail, &format!("above {most} (gate_peak)"), found.collect()))
}

fn judge_growth(comparison: &Comparison, totals: &Totals, most: f64) -> Vec<GateFinding> {
    let baseline = comparison.baseline.as_ref().map(|baseline| &*baseline.name);
    if comparison.pairs.is_empty() {
        let baseline = baseline.unwrap_or("any earlier build");
        let text = format!("has no measured file in common with {baseline}, so gate_growth was not checked");
        // Other rules speak for a build with no compile.
        return Vec::from_iter((totals.compiles > 0).then(|| GateFinding::new(Verdict::Warn, text)));
    }
    let grown = |is_excused: bool| -> Vec<_> {
        let wanted = |pair: &&FilePair| pair.has_grown_by(most) && pair.is_excused() == is_excused;
        let pairs = comparison.pairs.iter().filter(wanted);
        pairs.map(|pair| (pair.now.unit.source.clone(), pair.description())).collect()
    };
    let (percent, since) = ((most * 1e4).round() / 100.0, baseline.unwrap_or("its last build"));
    let rule = format!("that grew by over {percent}% since {since} (gate_growth)");
    let (blamed, excused) = (grown(false), grown(true));
    let mut findings = Vec::new();
    if !blamed.is_empty() || excused.is_empty() {
        findings.push(of_files(Verdict::Fail, &rule, blamed));
    }
    if !excused.is_empty() {
        findings.push(of_files(Verdict::Warn, &format!("{rule}, for a cause other than its code"), excused));
    }
    findings
}

/// `found` has the source and a description of each file that `rule` applies to. With none, the rule passes.
fn of_files(verdict: Verdict, rule: &str, found: Vec<(String, String)>) -> GateFinding {
    if found.is_empty() {
        return GateFinding::new(Verdict::Pass, format!("has no file {rule}"));
    }
    let (sources, mut named): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    if named.len() > MOST_NAMED {
        named.splice(MOST_NAMED.., [format!("and {} more", sources.len() - MOST_NAMED)]);
    }
    let text = format!("has {} {rule}: {}", count(sources.len(), "file"), named.join("; "));
    let files = if verdict == Verdict::Fail { sources } else { Vec::new() };
    GateFinding { files, ..GateFinding::new(verdict, text) }
}

/// How many compiles and links a rule had no figure for, and why. `None` if there are none.
fn count_unjudged(
    build: &LoggedBuild,
    totals: &Totals,
    without_earlier_figure: usize,
    findings: &[GateFinding],
) -> Option<GateFinding> {
    let hits = measured::unmeasured_hits(build, totals);
    let (unseen, unfinished): (Vec<_>, Vec<_>) = measured::unmeasured_tasks(build)
        .partition(|task| matches!(task.outcome(), Some(Outcome::Succeeded | Outcome::Unknown)));
    // A file that ran out of memory needs more than it reached, so it can fail a rule but cannot pass one.
    let has_failed = |source: &String| findings.iter().any(|finding| finding.files.contains(source));
    let killed = build.tasks.iter().filter(|task| task.outcome() == Some(Outcome::OutOfMemory));
    let killed = killed.filter(|task| {
        !has_failed(&task.unit.source) && unfinished.iter().all(|other| other.unit != task.unit)
    });
    let reasons = [
        (killed.count(), "killed for lack of memory"),
        (hits, "served by ccache (CCACHE_RECACHE=1 prevents that)"),
        (unseen.len(), "with no memory seen, as when served by sccache (SCCACHE_RECACHE=1 prevents that)"),
        (unfinished.len(), "failed or unfinished"),
        (without_earlier_figure, "with no earlier figure for gate_growth"),
    ];
    let unjudged = reasons.iter().map(|&(files, _)| files).sum();
    let reasons = reasons.iter().filter(|&&(files, _)| files > 0);
    let reasons: Vec<_> = reasons.map(|(files, reason)| format!("{files} {reason}")).collect();
    let text = format!("has {} that could not be judged: {}", count(unjudged, "file"), reasons.join("; "));

    let has_compiles = hits + totals.compiles > 0;
    let has_measured_one = measured::tasks(build).iter().any(|file| file.unit.kind == UnitKind::Compile);
    let verdict = if has_compiles && !has_measured_one { Verdict::Warn } else { Verdict::Pass };
    (unjudged > 0).then(|| GateFinding { unjudged, ..GateFinding::new(verdict, text) })
}
