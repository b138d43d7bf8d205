//! The timeline of tasks, with their steps and pauses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::axis::{TimeAxis, WIDTH};
use crate::console::plain;
use crate::report::model::{LaneAttempt, LoggedBuild, LoggedTask, TimeSpan, lanes};

/// `page.css` has this many colours for the programs that steps run.
const COLOURS: usize = 5;
/// A lane's height in SVG units.
const LANE: usize = 10;
/// The least width of a bar in SVG units, which is about two pixels at the highest zoom.
const THINNEST: f64 = 0.25;

pub fn chart(build: &LoggedBuild, axis: TimeAxis) -> Markup {
    let (attempts, lanes) = lanes::lay_out(build);
    let tools = busiest_tools(build);
    let class = |task: &LoggedTask, span: &TimeSpan| match span
        .step
        .as_ref()
        .and_then(|step| tools.iter().position(|&tool| tool == step.tool))
    {
        _ if span.paused => "paused".to_owned(),
        _ if span.lost || task.has_failed() => "lost".to_owned(),
        Some(rank) => format!("t{rank}"),
        None => "other".to_owned(),
    };
    let shows =
        |wanted| build.tasks.iter().any(|task| task.spans.iter().any(|span| class(task, span) == wanted));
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
            style={ "height:" (pixels) "px" } role="img" aria-label="Each task's steps and pauses over time" {
            @for attempt in attempts {
                @let task = &build.tasks[attempt.task];
                g data-job=(attempt.task) {
                    @for (left, width, span) in bars(&attempt, build, axis) {
                        @let inset = if span.paused { 3 } else { 1 };
                        rect.(class(task, span)) x=(format!("{left:.2}")) width=(format!("{width:.2}"))
                            y=(attempt.lane * LANE + inset) height=(LANE - 2 * inset) data-tip=[tip(span)] {}
                    }
                }
            }
        }
    }
}

/// Each bar's left edge, its width, and the span that gives it its colour. Spans that are too short to see are joined
/// into one bar, with the colour of the longest.
fn bars<'a>(attempt: &LaneAttempt<'a>, build: &LoggedBuild, axis: TimeAxis) -> Vec<(f64, f64, &'a TimeSpan)> {
    let mut left = axis.x(attempt.from);
    // A thin gap is left between one attempt and the next.
    let end = axis.x(attempt.to) - ((axis.x(attempt.to) - left) / 8.0).min(2.0);
    let (mut bars, mut first) = (Vec::new(), 0);
    for (last, span) in attempt.spans.iter().enumerate() {
        let right = axis.x(span.end(build.now)).min(end);
        if right - left >= THINNEST || (right >= end && right > left) {
            let longest = attempt.spans[first..=last].iter().max_by_key(|span| span.length(build.now));
            bars.push((left, right - left, longest.unwrap_or(span)));
            (left, first) = (right, last + 1);
        }
    }
    bars
}

/// The programs whose steps ran longest in total, the longest first. Each gets a colour.
fn busiest_tools(build: &LoggedBuild) -> Vec<&str> {
    let mut times = BTreeMap::<&str, u64>::new();
    for span in build.tasks.iter().flat_map(|task| &task.spans).filter(|span| !span.paused) {
        if let Some(step) = &span.step {
            let time = times.entry(&step.tool).or_default();
            *time = time.saturating_add(span.length(build.now).0);
        }
    }
    let mut tools: Vec<_> = times.keys().copied().collect();
    tools.sort_by_key(|tool| Reverse(times[tool]));
    tools.truncate(COLOURS);
    tools
}

fn tip(span: &TimeSpan) -> Option<String> {
    let notes = [(span.paused, "paused"), (span.lost, "retried later")];
    let notes = notes.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.to_owned());
    let parts: Vec<_> = span.step.iter().map(ToString::to_string).chain(notes).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
