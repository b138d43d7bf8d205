//! A comparison in the summary and in the text report.

use std::iter::once;

use super::wording::{ChangeKind, ChangeRow, WordedComparison};
use crate::console::table;
use crate::report::compare::{Comparison, FilePair};

/// How many files are shown for each kind of change.
const MOST_IN_SUMMARY: usize = 3;
const MOST_IN_REPORT: usize = 10;

/// The summary's lines: the comparison with the baseline, or without one a line on the files that have grown markedly.
pub fn summary(comparison: &Comparison) -> Vec<String> {
    let Some(baseline) = &comparison.baseline else { return grown(comparison).into_iter().collect() };
    if !comparison.has_measurements {
        return vec![format!("no compile was measured, so nothing is compared with {}", baseline.name)];
    }
    let lines =
        WordedComparison::of(comparison).map(|worded| body(&worded, MOST_IN_SUMMARY)).unwrap_or_default();
    once(format!("compared with {}:", baseline.name)).chain(lines.lines().map(String::from)).collect()
}

/// The title and the body of the text report's section. The body is empty if there is nothing to show.
pub fn text(comparison: &Comparison) -> (String, String) {
    let section = |worded: WordedComparison| (worded.title.clone(), body(&worded, MOST_IN_REPORT));
    WordedComparison::of(comparison).map(section).unwrap_or_default()
}

fn grown(comparison: &Comparison) -> Option<String> {
    let grown: Vec<_> = comparison.markedly_grown().collect();
    let mut parts: Vec<_> = grown.iter().take(MOST_IN_SUMMARY).map(|pair| pair.description()).collect();
    if grown.len() > MOST_IN_SUMMARY {
        parts.push(format!("and {} more", grown.len() - MOST_IN_SUMMARY));
    }
    let can_be_explained =
        |pair: &&FilePair| pair.now.unit.why_command().is_some() && pair.causes().is_empty();
    parts.extend(grown.iter().any(can_be_explained).then(|| "`ramjob why FILE` shows the cause".to_owned()));
    (!grown.is_empty()).then(|| format!("grown since the last build: {}", parts.join("; ")))
}

fn body(worded: &WordedComparison, most: usize) -> String {
    let cells = |(change, row): (ChangeKind, ChangeRow)| {
        let causes: String = row.causes.iter().map(|cause| format!(", with {cause}")).collect();
        [change.name().to_owned(), row.peak, row.time, row.name + &causes]
    };
    let mut rows: Vec<_> = worded.rows(most).into_iter().map(cells).collect();
    if !rows.is_empty() {
        rows.insert(0, ["", "peak", "processor time", "file"].map(String::from));
    }
    worded.sentences.iter().map(|sentence| format!("  {sentence}\n")).chain([table(&rows, &[])]).collect()
}
