//! The page's tables of files.

use std::cmp::Reverse;

use jobserver_broker::model::{Millis, Outcome, Route, UnitKind};
use maud::{Markup, html};

use super::palette::Palette;
use crate::console::count;
use crate::report::model::{LoggedBuild, LoggedState, LoggedTask, totals};

const MOST_SLOW: usize = 10;

pub fn heaviest(build: &LoggedBuild, palette: &Palette) -> Markup {
    let Some(first) = palette.heaviest.first().map(|&index| &build.tasks[index]) else { return html! {} };
    html! {
        section #heaviest {
            h2 { "Heaviest files" }
            table {
                thead { tr { (headings()) th.bar {} } }
                tbody {
                    @for &index in &palette.heaviest {
                        @let task = &build.tasks[index];
                        @let percent = 100.0 * task.peak.as_mib() / first.peak.as_mib();
                        tr data-job=(index) {
                            (cells(build, task))
                            td.bar { i.(palette.class(index)) style=(format!("width:{percent:.0}%")) {} }
                        }
                    }
                }
            }
        }
    }
}

pub fn slowest(build: &LoggedBuild, palette: &Palette) -> Markup {
    let tasks = totals::slowest(build, MOST_SLOW);
    let Some(longest) = tasks.first().map(|task| task.run_time(build.now).max(Millis(1))) else {
        return html! {};
    };
    html! {
        section #slowest {
            h2 { "Slowest files" }
            table {
                thead { tr { @for heading in ["File", "Ran", "Waited", "Peak", "Longest in"] { th { (heading) } } th.bar {} } }
                tbody {
                    @for (index, task) in tasks.into_iter().filter_map(|task| Some((build.index_of(task)?, task))) {
                        @let percent = 100.0 * task.run_time(build.now).as_secs() / longest.as_secs();
                        tr data-job=(index) {
                            (name_cell(task))
                            td { (task.run_time(build.now)) }
                            td { (task.waiting_time(build.now)) }
                            td { @if task.is_measured() { (task.peak) } }
                            td { @if let Some(step) = task.slowest_step(build.now) { (step) } }
                            td.bar { i.(palette.class(index)) style=(format!("width:{percent:.0}%")) {} }
                        }
                    }
                }
            }
        }
    }
}

/// Every task, the heaviest first. `page.js` takes its tooltips from these rows.
pub fn all(build: &LoggedBuild) -> Markup {
    let mut tasks: Vec<_> = build.tasks.iter().enumerate().collect();
    tasks.sort_by_key(|(_, task)| Reverse(task.peak));
    html! {
        @if !tasks.is_empty() {
            details #all {
                summary { "All " (count(tasks.len(), "task")) }
                input #filter type="search" placeholder="Filter by name or note" aria-label="Filter the tasks";
                table {
                    thead { tr { (headings()) } }
                    tbody { @for (index, task) in tasks { tr #{ "job" (index) } { (cells(build, task)) } } }
                }
            }
        }
    }
}

fn headings() -> Markup {
    html! { @for heading in ["File", "Ran", "Paused", "Peak", "Peak in"] { th { (heading) } } }
}

fn cells(build: &LoggedBuild, task: &LoggedTask) -> Markup {
    let paused = task.paused_time(build.now);
    html! {
        (name_cell(task))
        td { (task.run_time(build.now)) }
        td { @if paused >= Millis(50) { (paused) } }
        td { @if task.is_measured() { (task.peak) } }
        td { @if let Some(step) = &task.peak_step { (step) } }
    }
}

fn name_cell(task: &LoggedTask) -> Markup {
    html! { td { code { (task.name()) } @for note in notes(task) { " " small { (note) } } } }
}

fn notes(task: &LoggedTask) -> impl Iterator<Item = String> {
    let notes = [
        (task.unit.kind == UnitKind::Link, "link".to_owned()),
        (task.unit.kind == UnitKind::Command, "command".to_owned()),
        (task.unit.kind == UnitKind::Preprocess, "cache look-up".to_owned()),
        (task.route == Route::Adopted, "adopted".to_owned()),
        (!task.is_measured(), "memory not watched".to_owned()),
        (
            task.threads > 1,
            format!("{} threads, using {} together", task.threads, task.most_used.max(task.peak)),
        ),
        (task.gpu.is_used(), task.gpu.peak.map_or("on a GPU".to_owned(), |peak| format!("{peak} on a GPU"))),
        (task.retries > 0, count(task.retries, "retry")),
        (task.state != LoggedState::Over(Outcome::Succeeded), task.state.name().replace('_', " ")),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}
