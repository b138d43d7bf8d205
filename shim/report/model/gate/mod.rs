//! `--gate`, which fails a CI job whose build only just survived, compiled nothing, or has a file that is too heavy.
//!
//! The rules are in `survival` and `files`. Each gives a verdict, and the worst stands.

mod files;
mod finding;
mod survival;
mod thresholds;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use self::finding::GateFinding;
pub use self::finding::Verdict;
pub use self::thresholds::Thresholds;
use super::build::LoggedBuild;
use super::totals::Totals;
use crate::console::plain;

/// The exit status of a failed gate.
pub const GATE_FAILED: u8 = 3;

#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    pub verdict: Verdict,
    pub reason: String,
    /// The sources that have failed `gate_peak` or `gate_growth`.
    pub files: BTreeSet<String>,
    /// How many files one of those two rules had no figure for, such as cache hits.
    pub unjudged: usize,
}

impl GateResult {
    pub fn on(build: &LoggedBuild, thresholds: Thresholds) -> Self {
        let totals = Totals::of(build);
        let (verdict, text) = survival::judge(build, &totals, thresholds);
        let mut findings = vec![GateFinding::new(verdict, text)];
        findings.extend(survival::judge_status(build));
        findings.extend(files::judge(build, &totals, thresholds));
        findings.sort_by_key(|finding| Reverse(finding.verdict));
        let texts: Vec<_> = findings.iter().map(|finding| &*finding.text).collect();
        Self {
            verdict: findings[0].verdict,
            reason: format!("{} {}", plain(&build.header.label), texts.join(". It ")),
            unjudged: findings.iter().map(|finding| finding.unjudged).sum(),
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
