//! The report as one HTML page that loads nothing else.
//!
//! The charts are SVG drawn here, so the page is readable without its script, which only adds tooltips
//! and the filter. Text from the log enters only through `maud`, which escapes it.

mod axis;
mod files;
mod memory;
mod palette;
mod timeline;

use jobserver_broker::model::Binding;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::axis::{TimeAxis, WIDTH, ZOOMS};
use self::palette::Palette;
use super::{comparison, summary, text};
use crate::console::{count, date, plain};
use crate::report::model::{
    BINDINGS, BuildStatus, GateResult, LoggedBuild, Totals, Usage, Verdict, advice, binding_name, totals,
};

/// The Content Security Policy, which forbids the page to load anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
/// Further notices are folded away.
const MOST_NOTICES: usize = 5;

pub fn render(build: &LoggedBuild, usage: &Usage, gate: Option<&GateResult>) -> String {
    let totals = Totals::of(build);
    let palette = Palette::of(build);
    let label = plain(&build.header.label);
    let mood = match build.status {
        BuildStatus::Ended(Some(0)) => "good",
        BuildStatus::Running | BuildStatus::Ended(None) => "neutral",
        BuildStatus::CutShort | BuildStatus::Ended(Some(_)) => "bad",
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (label) " - ramjob report" }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(comparison::STYLE)) }
            }
            body {
                header {
                    h1 { (label) }
                    span.chip.(mood) { (build.status) }
                    span.aside { "ramjob build " (build.header.build) ", " (date(build.header.unix_time)) }
                }
                (tiles(build, &totals))
                (notices(build, &totals, gate))
                (comparison::page(build))
                @if build.widest > 0 {
                    (charts(build, usage, &totals, &palette))
                    (files::heaviest(build, &palette))
                }
                (files::all(build))
                footer { (text::machine(build).join("; ")) }
                div #tip hidden {}
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
    .into_string()
}

/// The row of large figures at the top of the page.
fn tiles(build: &LoggedBuild, totals: &Totals) -> Markup {
    let (work, done) = if totals.ran_only_commands() {
        ("Commands", totals.commands)
    } else {
        ("Compiles", totals.compiles)
    };
    let extras = [
        (totals.links, count(totals.links, "link")),
        (totals.failed, format!("{} failed", totals.failed)),
        (totals.unfinished, format!("{} unfinished", totals.unfinished)),
        (totals.adopted, format!("{} adopted", totals.adopted)),
        (totals.cache_hits, count(totals.cache_hits, "cache hit")),
        (totals.other_shards, format!("{} in other shards", totals.other_shards)),
    ];
    let extras: Vec<_> = extras.into_iter().filter(|&(number, _)| number > 0).map(|(_, text)| text).collect();
    let extras = if extras.is_empty() && done > 0 { "none failed".to_owned() } else { extras.join(", ") };
    let budget = totals.budget.map(|budget| format!("of a {budget} budget"));
    let tiles = [
        ("Time", build.now.to_string(), format!("on {}", count(build.header.cores as usize, "core"))),
        (work, done.to_string(), extras),
        (
            "Tasks at once",
            format!("{:.1}", build.mean_width()),
            format!("on average, and at most {}", build.widest),
        ),
        ("Peak memory", totals.peak.to_string(), budget.unwrap_or_default()),
        ("Pauses", totals.pauses.to_string(), format!("and {}", count(totals.retries, "retry"))),
    ];
    html! {
        dl.tiles {
            @for (name, figure, note) in tiles { div { dt { (name) } dd { b { (figure) } " " (note) } } }
        }
    }
}

/// The gate's verdict, the advice and the warnings, each with the CSS class for its colour.
fn notices(build: &LoggedBuild, totals: &Totals, gate: Option<&GateResult>) -> Markup {
    let gate_result = gate.map(|gate_result| match gate_result.verdict {
        Verdict::Pass => ("good", gate_result.line()),
        Verdict::Warn => ("caution", gate_result.line()),
        Verdict::Fail => ("bad", gate_result.line()),
    });
    let nothing = (totals.compiled_nothing() && !totals.ran_only_commands())
        .then(|| ("caution", "Nothing was compiled.".to_owned()));
    // The advice begins with one entry for each task that ran out of memory.
    let errors = totals::out_of_memory(build).count();
    let advice = advice::all(build).into_iter().enumerate();
    let advice = advice.map(|(index, text)| (if index < errors { "bad" } else { "neutral" }, text));
    let warnings = summary::warnings(build, totals).into_iter().map(|text| ("caution", text));
    let all: Vec<_> = gate_result.into_iter().chain(nothing).chain(advice).chain(warnings).collect();
    let (first, rest) = all.split_at(all.len().min(MOST_NOTICES));
    html! {
        @for (mood, text) in first { p.notice.(mood) { (text) } }
        @if !rest.is_empty() {
            details {
                summary { (count(rest.len(), "more notice")) }
                @for (mood, text) in rest { p.notice.(mood) { (text) } }
            }
        }
    }
}

/// The charts, which share one time axis and scroll together when zoomed.
fn charts(build: &LoggedBuild, usage: &Usage, totals: &Totals, palette: &Palette) -> Markup {
    let axis = TimeAxis::new(build.now);
    html! {
        section.charts {
            div.zoom role="radiogroup" aria-label="Zoom" {
                @for zoom in ZOOMS {
                    label { input type="radio" name="zoom" value=(zoom) checked[zoom == 1]; (zoom) "×" }
                }
            }
            div.scroller {
                div.plots {
                    (memory::charts(build, usage, totals, palette, axis))
                    (limits(build, axis))
                    (timeline::chart(build, axis))
                    (axis.ticks())
                }
            }
        }
    }
}

/// The strip that shows what limited the build at each moment.
fn limits(build: &LoggedBuild, axis: TimeAxis) -> Markup {
    let outline = |binding: Binding| -> String {
        let stretches = build.stretches().filter(|&(from, to, by)| by == binding && from < to);
        stretches.map(|(from, to, _)| format!("M{:.1} 0H{:.1}V1H{0:.1}z", axis.x(from), axis.x(to))).collect()
    };
    let times = BINDINGS.map(|binding| (binding, build.time_bound_by(binding)));
    let times = times.iter().filter(|(_, time)| time.0 > 0);
    html! {
        div.heading {
            h2 { "Limited by" }
            @for &(binding, time) in times.clone() {
                span.key {
                    i.(binding_name(binding)) {}
                    (binding_name(binding)) " " b { (time) } (format!(" ({:.0}%)", axis.percent(time)))
                }
            }
        }
        svg #limits viewBox={ "0 0 " (WIDTH) " 1" } preserveAspectRatio="none" role="img"
            aria-label="What limited the build over time" {
            @for &(binding, _) in times {
                path.(binding_name(binding)) d=(outline(binding)) data-tip={ "limited by " (binding_name(binding)) } {}
            }
        }
    }
}
