//! The page's tables of files.

use std::cmp::Reverse;

use jobserver_broker::event::{Outcome, Route};
use jobserver_broker::quantity::Millis;
use jobserver_broker::unit::Kind;
use maud::{Markup, html};

use super::palette::Palette;
use crate::reports::build::Build;
use crate::reports::job::{Job, State};
use crate::wording::count;

pub fn heaviest(build: &Build, palette: &Palette) -> Markup {
    let Some(first) = palette.heaviest.first().map(|&index| &build.jobs[index]) else { return html! {} };
    html! {
        section #heaviest {
            h2 { "Heaviest files" }
            table {
                thead { tr { (headings()) th.bar {} } }
                tbody {
                    @for &index in &palette.heaviest {
                        @let job = &build.jobs[index];
                        @let percent = 100.0 * job.peak.as_mib() / first.peak.as_mib();
                        tr data-job=(index) {
                            (cells(build, job))
                            td.bar { i.(palette.class(index)) style=(format!("width:{percent:.0}%")) {} }
                        }
                    }
                }
            }
        }
    }
}

/// Every job, the heaviest first. The script takes its tooltips from these rows.
pub fn all(build: &Build) -> Markup {
    let mut jobs: Vec<_> = build.jobs.iter().enumerate().collect();
    jobs.sort_by_key(|(_, job)| Reverse(job.peak));
    html! {
        @if !jobs.is_empty() {
            details #all {
                summary { "All " (count(jobs.len(), "job")) }
                input #filter type="search" placeholder="Filter by name or note" aria-label="Filter the jobs";
                table {
                    thead { tr { (headings()) } }
                    tbody { @for (index, job) in jobs { tr #{ "job" (index) } { (cells(build, job)) } } }
                }
            }
        }
    }
}

fn headings() -> Markup {
    html! { @for heading in ["File", "Ran", "Paused", "Peak", "Peak in"] { th { (heading) } } }
}

fn cells(build: &Build, job: &Job) -> Markup {
    let paused = job.paused_time(build.now);
    html! {
        td { code { (job.name()) } @for note in notes(job) { " " small { (note) } } }
        td { (job.run_time(build.now)) }
        td { @if paused >= Millis(50) { (paused) } }
        td { @if job.route != Route::Unwatched { (job.peak) } }
        td { @if let Some(phase) = &job.peak_phase { (phase) } }
    }
}

fn notes(job: &Job) -> impl Iterator<Item = String> {
    let notes = [
        (job.unit.kind == Kind::Link, "link".to_owned()),
        (job.unit.kind == Kind::Preprocess, "cache look-up".to_owned()),
        (job.route == Route::Adopted, "adopted".to_owned()),
        (job.route == Route::Unwatched, "not watched".to_owned()),
        (job.threads > 1, count(job.threads as usize, "thread")),
        (job.retries > 0, count(job.retries, "retry")),
        (job.state != State::Over(Outcome::Succeeded), job.state.name().replace('_', " ")),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}
