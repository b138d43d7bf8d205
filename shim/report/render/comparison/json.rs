//! A comparison in the JSON report. Its fields are an interface: add to them, but change none.

use serde_json::{Value, json};

use super::wording::ChangeKind;
use crate::report::compare::{Comparison, FilePair, MeasuredFile, OtherCause, SmallestMachine};
use crate::report::model::LoggedBuild;

/// The comparison with the baseline, with every file of either side. `None` without a baseline.
pub fn json(comparison: &Comparison) -> Option<Value> {
    let baseline = comparison.baseline.as_ref()?;
    let paired = comparison.pairs.iter().map(|pair| of_pair(comparison, pair));
    let new = comparison.new.iter().map(|file| entry(file, ChangeKind::New.name(), None, Some(of_run(file))));
    let absent =
        comparison.absent.iter().map(|file| entry(file, ChangeKind::Absent.name(), Some(of_run(file)), None));
    let uncompared = comparison.uncompared.iter().map(|file| entry(file, "uncompared", None, None));
    let heaviest = |file: &MeasuredFile| json!({ "source": file.unit.source, "peak_bytes": file.peak(), "lower_bound": file.was_killed });
    let smallest_machine =
        |SmallestMachine { before, now, without_absent, heavier_command }: &SmallestMachine| {
            let without_absent = without_absent.as_ref().unwrap_or(now);
            json!({
                "before": heaviest(before),
                "now": heaviest(now),
                "without_absent": heaviest(without_absent),
                "heavier_command": heavier_command.as_ref().map(heaviest),
            })
        };
    let times = comparison.total_times();
    Some(json!({
        "baseline": baseline.name,
        "baseline_damaged": baseline.is_damaged,
        "smallest_machine": comparison.smallest_machine.as_ref().map(smallest_machine),
        "cpu_seconds": times.map(|(before, now)| json!({ "before": before.as_secs(), "now": now.as_secs() })),
        "cpu_drift": comparison.drift,
        "files": paired.chain(new).chain(absent).chain(uncompared).collect::<Vec<_>>(),
    }))
}

/// The files that have grown markedly since their last build.
pub fn json_of_grown(builds: &[&LoggedBuild]) -> Vec<Value> {
    let comparison = Comparison::with_last_builds(builds);
    comparison.markedly_grown().map(|pair| of_pair(&comparison, pair)).collect()
}

fn of_pair(comparison: &Comparison, pair: &FilePair) -> Value {
    let change = ChangeKind::of(comparison, pair).map_or("unchanged", ChangeKind::name);
    let mut entry = entry(&pair.now, change, Some(of_run(&pair.before)), Some(of_run(&pair.now)));
    entry["causes"] = pair.causes().iter().map(OtherCause::name).collect();
    entry
}

fn entry(file: &MeasuredFile, change: &str, before: Option<Value>, now: Option<Value>) -> Value {
    json!({
        "source": file.unit.source,
        "package": file.unit.package,
        "change": change,
        "causes": [],
        "before": before,
        "now": now,
    })
}

fn of_run(file: &MeasuredFile) -> Value {
    json!({
        "peak_bytes": file.peak(),
        "sampled": file.counted.is_none(),
        "lower_bound": file.was_killed,
        "cpu_seconds": file.cpu.map(|time| time.as_secs()),
        "compiler": file.unit.compiler,
        "archs": file.unit.archs,
    })
}
