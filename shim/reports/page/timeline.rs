//! The timeline of jobs, with their phases and pauses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jobserver_broker::event::Outcome;
use maud::{Markup, html};

use super::axis::{Clock, WIDTH};
use crate::reports::build::Build;
use crate::reports::job::{Job, Span};
use crate::reports::lanes;
use crate::reports::wording::plain;

/// The style sheet has this many colours for tools.
const COLOURS: usize = 5;
/// A lane's height in the chart's units.
const LANE: usize = 10;

pub fn chart(build: &Build, clock: Clock) -> Markup {
    let (attempts, lanes) = lanes::lay_out(build);
    let tools = busiest_tools(build);
    let class = |job: &Job, span: &Span| {
        let failed = matches!(job.outcome(), Some(Outcome::Failed | Outcome::OutOfMemory));
        match span.phase.as_ref().and_then(|phase| tools.iter().position(|&tool| tool == phase.tool)) {
            _ if span.paused => "paused".to_owned(),
            _ if span.lost || failed => "lost".to_owned(),
            Some(rank) => format!("t{rank}"),
            None => "other".to_owned(),
        }
    };
    let shows = |wanted| build.jobs.iter().any(|job| job.spans.iter().any(|span| class(job, span) == wanted));
    let pixels = lanes * (260 / lanes.max(1)).clamp(3, 18);
    html! {
        div.heading {
            h2 { "Timeline" }
            @for (rank, tool) in tools.iter().enumerate() { span.key { i.{ "t" (rank) } {} (plain(tool)) } }
            @for (name, words) in [("other", "other"), ("paused", "paused"), ("lost", "retried or failed")] {
                @if shows(name) { span.key { i.(name) {} (words) } }
            }
        }
        svg #timeline viewBox={ "0 0 " (WIDTH) " " (lanes * LANE) } preserveAspectRatio="none"
            style={ "height:" (pixels) "px" } role="img" aria-label="Each job's phases and pauses over time" {
            @for attempt in attempts {
                @let job = &build.jobs[attempt.job];
                // A sliver is left between one attempt and the next, unless that would hide the attempt.
                @let length = clock.x(attempt.to) - clock.x(attempt.from);
                @let end = clock.x(attempt.to) - (length / 8.0).min(2.0);
                g data-job=(attempt.job) {
                    @for span in attempt.spans {
                        @let left = clock.x(span.from);
                        @let width = clock.x(span.end(build.now)).min(end) - left;
                        @let inset = if span.paused { 3 } else { 1 };
                        @if width >= 0.005 {
                            rect.(class(job, span)) x=(format!("{left:.2}")) width=(format!("{width:.2}"))
                                y=(attempt.lane * LANE + inset) height=(LANE - 2 * inset) data-tip=[tip(span)] {}
                        }
                    }
                }
            }
        }
    }
}

fn busiest_tools(build: &Build) -> Vec<&str> {
    let mut times = BTreeMap::<&str, u64>::new();
    for span in build.jobs.iter().flat_map(|job| &job.spans).filter(|span| !span.paused) {
        if let Some(phase) = &span.phase {
            let time = times.entry(&phase.tool).or_default();
            *time = time.saturating_add(span.length(build.now).0);
        }
    }
    let mut tools: Vec<_> = times.keys().copied().collect();
    tools.sort_by_key(|tool| Reverse(times[tool]));
    tools.truncate(COLOURS);
    tools
}

fn tip(span: &Span) -> Option<String> {
    let notes = [(span.paused, "paused"), (span.lost, "retried later")];
    let notes = notes.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
    let parts: Vec<_> = span.phase.iter().map(ToString::to_string).chain(notes).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
