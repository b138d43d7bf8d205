//! A comparison in the HTML page and in GitHub's step summary. Text enters only through `maud`, which escapes it.

use maud::{Markup, html};

use super::wording::WordedComparison;
use crate::console::plain;
use crate::report::compare::Comparison;

pub const STYLE: &str = include_str!("comparison.css");

/// How many files are shown for each kind of change.
const MOST_IN_PAGE: usize = 50;
const MOST_IN_STEP_SUMMARY: usize = 10;

/// The page's section, which is empty if there is nothing to show.
pub fn page(comparison: &Comparison) -> Markup {
    html! {
        @if let Some(worded) = WordedComparison::of(comparison) {
            section #comparison { h2 { (worded.title) } (body(&worded, MOST_IN_PAGE)) }
        }
    }
}

/// HTML on one line. `None` without a baseline, and for a run that has compiled nothing, such as a test suite's.
pub fn step_summary(label: &str, comparison: &Comparison) -> Option<String> {
    let (baseline, worded) = (comparison.baseline.as_ref()?, WordedComparison::of(comparison)?);
    let summary = html! {
        h3 { "ramjob: " (plain(label)) " compared with " (baseline.name) }
        (body(&worded, MOST_IN_STEP_SUMMARY))
    };
    comparison.has_measurements.then(|| summary.into_string())
}

fn body(worded: &WordedComparison, most: usize) -> Markup {
    let rows = worded.rows(most);
    html! {
        @if !worded.sentences.is_empty() { ul { @for sentence in &worded.sentences { li { (sentence) } } } }
        @if !rows.is_empty() {
            table {
                thead { tr { @for heading in ["File", "Change", "Peak", "Processor time"] { th { (heading) } } } }
                tbody {
                    @for (change, row) in rows {
                        tr.(change.name()) {
                            td { code { (row.name) } @for cause in row.causes { " " small { "with " (cause) } } }
                            td { (change.name()) }
                            td { (row.peak) }
                            td { (row.time) }
                        }
                    }
                }
            }
        }
    }
}
