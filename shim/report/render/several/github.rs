//! Several builds in GitHub's step summary.

use maud::html;

use super::wording;
use crate::report::model::{BuildSet, GateResult};

/// HTML on one line.
pub fn step_summary(set: &BuildSet, gate: &GateResult) -> String {
    let rows = wording::build_rows(set);
    html! {
        h3 { "ramjob " (gate.title()) }
        p { (gate.reason) }
        ul { @for line in wording::figures(set) { li { (line) } } }
        table {
            tr { @for heading in &rows[0] { th { (heading) } } }
            @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
        }
    }
    .into_string()
}
