//! The critical path in words, for the text and for the page.

use std::cmp::Reverse;
use std::iter::once;

use jobserver_broker::model::{Binding, Millis};

use crate::console::{count, plain, table};
use crate::report::model::{CriticalPath, LoggedBuild, PathBasis, PathEntry, Waits, binding_name};

/// A shorter wait would be shown as `0.0s`.
const SHORTEST_WAIT: Millis = Millis(50);
const MOST_ROWS: usize = 10;

/// `42.0s of 1m40s, from ninja's graph`.
pub fn headline(build: &LoggedBuild, path: &CriticalPath) -> String {
    let basis = match path.basis() {
        PathBasis::Graph => "from ninja's graph",
        PathBasis::PartlyInferred => "from ninja's graph, except where marked as inferred",
        PathBasis::Inferred => "inferred from what started after what",
    };
    format!("{} of {}, {basis}", path.ran, build.now)
}

/// The path's own dependencies are no wait, so what the build's binding calls "dependencies" is "other" here.
pub fn wait_name(binding: Binding) -> &'static str {
    if binding == Binding::Dependencies { "other" } else { binding_name(binding) }
}

/// `memory 5.0s, cores 1.2s`. Empty if there was no wait worth showing.
pub fn waits(waits: Waits) -> String {
    let shown = waits.by_binding().filter(|&(_, time)| time >= SHORTEST_WAIT);
    shown.map(|(binding, time)| format!("{} {time}", wait_name(binding))).collect::<Vec<_>>().join(", ")
}

/// The `most` entries that ran longest, in the path's order.
pub fn longest<'a>(path: &'a CriticalPath, most: usize) -> Vec<&'a PathEntry<'a>> {
    let mut entries: Vec<_> = path.entries.iter().enumerate().collect();
    entries.sort_by_key(|(_, entry)| Reverse(entry.ran));
    entries.truncate(most);
    entries.sort_by_key(|&(at, _)| at);
    entries.into_iter().map(|(_, entry)| entry).collect()
}

/// Whether an entry needs a mark of its own, because the headline does not cover it.
pub fn is_marked(path_basis: PathBasis, entry: &PathEntry) -> bool {
    entry.is_inferred && path_basis == PathBasis::PartlyInferred
}

/// The lines below a table that has only the `shown` entries.
pub fn footnotes(path: &CriticalPath, shown: &[&PathEntry]) -> Vec<String> {
    let left_out = path.entries.len() - shown.len();
    let their_time = Millis(path.ran.0 - shown.iter().map(|entry| entry.ran.0).sum::<u64>());
    let shorter =
        (left_out > 0).then(|| format!("and {}, in {their_time}", count(left_out, "shorter command")));
    let rest = Some(waits(path.waits)).filter(|rest| !rest.is_empty());
    shorter.into_iter().chain(rest.map(|rest| format!("the rest of the build's time: {rest}"))).collect()
}

/// The section of the text report, as its first line and its body.
pub fn section(build: &LoggedBuild, title: &str) -> (String, String) {
    let Some(path) = CriticalPath::of(build) else { return Default::default() };
    let (shown, basis) = (longest(&path, MOST_ROWS), path.basis());
    let rows = shown.iter().map(|entry| {
        let waited = Some(waits(entry.waits)).filter(|waited| !waited.is_empty());
        let mark = if is_marked(basis, entry) { " (inferred)" } else { "" };
        [
            entry.started.to_string(),
            entry.ran.to_string(),
            waited.unwrap_or_else(|| "-".to_owned()),
            plain(entry.source) + mark,
        ]
    });
    let heading = ["start", "ran", "waited for", "file"].map(str::to_owned);
    let mut body = table(&once(heading).chain(rows).collect::<Vec<_>>(), &[0, 1]);
    body.extend(footnotes(&path, &shown).into_iter().map(|line| format!("  {line}\n")));
    (format!("{title}: {}", headline(build, &path)), body)
}
