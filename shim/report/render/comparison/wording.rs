//! What a comparison says: a title, a few sentences, and a row for each file that has changed.

use std::collections::BTreeMap;

use crate::console::count;
use crate::report::compare::{
    ComparedBaseline, Comparison, FilePair, MeasuredFile, OtherCause, Shift, SmallestMachine, time_change,
};

/// A drift in processor time is mentioned from this factor on.
const NOTABLE_DRIFT: f64 = 1.1;
const MOST_CAUSES: usize = 4;

/// What has happened to a file. A change of its peak goes before a change of its time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Grew,
    Slower,
    Shrank,
    Faster,
    New,
    Absent,
}

impl ChangeKind {
    /// `None` for a file that has not changed.
    pub fn of(comparison: &Comparison, pair: &FilePair) -> Option<Self> {
        match (pair.peak_shift(), comparison.time_shift(pair)) {
            (Shift::Up, _) => Some(Self::Grew),
            (Shift::Down, _) => Some(Self::Shrank),
            (Shift::Steady, Shift::Up) => Some(Self::Slower),
            (Shift::Steady, Shift::Down) => Some(Self::Faster),
            (Shift::Steady, Shift::Steady) => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Grew => "grew",
            Self::Slower => "slower",
            Self::Shrank => "shrank",
            Self::Faster => "faster",
            Self::New => "new",
            Self::Absent => "absent",
        }
    }
}

/// All text in here is safe to print.
pub struct WordedComparison {
    pub title: String,
    pub sentences: Vec<String>,
    rows: BTreeMap<ChangeKind, Vec<ChangeRow>>,
}

#[derive(Clone, Default)]
pub struct ChangeRow {
    pub name: String,
    /// What else was different, such as `other flags`.
    pub causes: Vec<String>,
    pub peak: String,
    pub time: String,
}

impl WordedComparison {
    /// Without a baseline, only the files that have grown markedly are shown, and this is `None` if there are none.
    pub fn of(comparison: &Comparison) -> Option<Self> {
        if let Some(baseline) = &comparison.baseline {
            let rows = rows(comparison);
            let sentences = sentences(comparison, baseline, &rows);
            return Some(Self { title: format!("Compared with {}", baseline.name), sentences, rows });
        }
        let grown: Vec<_> = comparison.markedly_grown().map(row).collect();
        (!grown.is_empty()).then(|| Self {
            title: "Grown since their last build".to_owned(),
            sentences: Vec::new(),
            rows: [(ChangeKind::Grew, grown)].into(),
        })
    }

    /// The first `most` rows of each kind of change, each kind followed by a row that counts the rest.
    pub fn rows(&self, most: usize) -> Vec<(ChangeKind, ChangeRow)> {
        let mut shown = Vec::new();
        for (&change, rows) in &self.rows {
            shown.extend(rows.iter().take(most).map(|row| (change, row.clone())));
            if rows.len() > most {
                let name = format!("and {} more", rows.len() - most);
                shown.push((change, ChangeRow { name, ..ChangeRow::default() }));
            }
        }
        shown
    }
}

fn rows(comparison: &Comparison) -> BTreeMap<ChangeKind, Vec<ChangeRow>> {
    let mut changed: Vec<_> =
        comparison.pairs.iter().filter_map(|pair| Some((ChangeKind::of(comparison, pair)?, pair))).collect();
    // The sort is stable, so the files whose peak has changed stay in the order of that change.
    changed.sort_by_key(|(change, pair)| {
        let times = pair.times().filter(|_| matches!(change, ChangeKind::Slower | ChangeKind::Faster));
        std::cmp::Reverse(times.map(|(before, now)| before.0.abs_diff(now.0)))
    });
    let paired = changed.into_iter().map(|(change, pair)| (change, row(pair)));
    let new = comparison.new.iter().map(|file| (ChangeKind::New, lone_row(file)));
    let absent = comparison.absent.iter().map(|file| (ChangeKind::Absent, lone_row(file)));
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    paired.chain(new).chain(absent).for_each(|(change, row)| rows.entry(change).or_default().push(row));
    rows
}

fn row(pair: &FilePair) -> ChangeRow {
    ChangeRow {
        name: pair.now.name(),
        causes: pair.causes().iter().map(ToString::to_string).collect(),
        peak: pair.peak_change(),
        time: pair.time_change().unwrap_or_default(),
    }
}

fn lone_row(file: &MeasuredFile) -> ChangeRow {
    let time = file.cpu.map(|time| time.to_string()).unwrap_or_default();
    ChangeRow { name: file.name(), causes: Vec::new(), peak: file.shown_peak(), time }
}

fn sentences(
    comparison: &Comparison,
    baseline: &ComparedBaseline,
    rows: &BTreeMap<ChangeKind, Vec<ChangeRow>>,
) -> Vec<String> {
    let tally = |(&change, rows): (&ChangeKind, &Vec<_>)| {
        let meaning = if change == ChangeKind::Absent { " (gone, or up to date)" } else { "" };
        format!("{} {}{meaning}", rows.len(), change.name())
    };
    let tallies: Vec<_> = rows.iter().map(tally).collect();
    let tallies = if tallies.is_empty() { "no change".to_owned() } else { tallies.join(", ") };
    let mut sentences = vec![format!("{} in both builds; {tallies}", count(comparison.pairs.len(), "file"))];
    sentences.extend(comparison.smallest_machine.as_ref().map(smallest_machine));
    sentences.extend(processor_time(comparison));

    let mut causes = BTreeMap::<OtherCause, usize>::new();
    comparison
        .pairs
        .iter()
        .flat_map(FilePair::causes)
        .for_each(|cause| *causes.entry(cause).or_default() += 1);
    let causes = causes.iter().take(MOST_CAUSES);
    sentences.extend(causes.map(|(cause, &files)| format!("{} built with {cause}", count(files, "file"))));

    let sampled = comparison.pairs.iter().filter(|pair| !pair.is_counted()).count();
    let doubts = [
        (
            comparison.uncompared.len(),
            "measured in only one build, as after a cache hit or in a shard, and not compared",
        ),
        (sampled, "compared by sampled peaks, which show only large changes"),
    ];
    let doubts = doubts.into_iter().filter(|&(files, _)| files > 0);
    sentences.extend(doubts.map(|(files, doubt)| format!("{} {doubt}", count(files, "file"))));
    if baseline.is_damaged {
        sentences
            .push("the baseline's log is cut short or damaged, so a file may be missing from it".to_owned());
    }
    sentences
}

fn smallest_machine(machine: &SmallestMachine) -> String {
    let SmallestMachine { before, now, without_absent, heavier_command } = machine;
    let size = |file: &MeasuredFile| format!("{}, for {}", file.shown_peak(), file.short_name());
    let pair = FilePair::new(before.clone(), now.clone());
    let is_exact = !before.was_killed && !now.was_killed && before.unit.is_lean == now.unit.is_lean;
    let change = match pair.peak_shift() {
        Shift::Steady if is_exact => "stays at".to_owned(),
        _ => format!("goes from {} to", before.shown_peak()),
    };
    let otherwise =
        without_absent.as_ref().map(|file| format!("; without the absent files it is {}", size(file)));
    let command =
        heavier_command.as_ref().map(|command| format!("; with the other commands it is {}", size(command)));
    let asides: String = otherwise.into_iter().chain(command).collect();
    format!("the smallest machine that fits {change} {}{asides}", size(now))
}

fn processor_time(comparison: &Comparison) -> Option<String> {
    let (before, now) = comparison.total_times()?;
    let drift = comparison.drift.filter(|drift| drift.max(1.0 / drift) >= NOTABLE_DRIFT).map(|drift| {
        let percent = 100.0 * (drift - 1.0);
        format!("; even files with a steady peak moved by {percent:+.0}%, so the machine's speed or load may differ")
    });
    Some(format!("processor time goes from {}{}", time_change(before, now), drift.unwrap_or_default()))
}
