//! The report as one HTML page that loads nothing else.
//!
//! The charts are SVG drawn here, so the page is readable without its script, which only adds tooltips
//! and the filter. Text from the log enters only through `maud`, which escapes it.

mod axis;
mod critical_path;
mod files;
pub(super) mod frame;
mod memory;
mod palette;
mod timeline;

use jobserver_broker::model::Binding;
use maud::{Markup, html};

use self::axis::{TimeAxis, WIDTH, ZOOMS};
use self::palette::Palette;
use super::{comparison, summary, text};
use crate::console::{count, date, plain};
use crate::report::compare::Comparison;
use crate::report::model::{
    BINDINGS, CriticalPath, GateResult, LoggedBuild, Totals, Usage, advice, binding_name, totals,
};

pub fn render(build: &LoggedBuild, usage: &Usage, gate: Option<&GateResult>) -> String {
    let totals = Totals::of(build);
    let palette = Palette::of(build);
    let path = CriticalPath::of(build);
    let label =
        plain(&build.header.label) + &build.part.name().map(|name| format!(", {name}")).unwrap_or_default();
    let aside = format!("ramjob build {}, {}", build.header.build, date(build.header.unix_time));
    let body = html! {
        (tiles(build, &totals))
        (notices(build, &totals, gate))
        (comparison::page(&Comparison::of(build)))
        @if build.widest > 0 {
            (charts(build, usage, &totals, &palette, path.as_ref()))
            @if let Some(path) = &path { (critical_path::table(build, path, &palette)) }
            (files::slowest(build, &palette))
            (files::heaviest(build, &palette))
        }
        (files::all(build))
        footer { (text::machine(build).join("; ")) }
    };
    frame::document(&label, build.status, &aside, body)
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
        (totals.cache_hits, count(totals.cache_hits, build.part.cache_hit_noun())),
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
    frame::tiles(&tiles)
}

/// The gate's verdict, the advice and the warnings, each with the CSS class for its colour.
fn notices(build: &LoggedBuild, totals: &Totals, gate: Option<&GateResult>) -> Markup {
    let gate_result = gate.map(|gate_result| (frame::mood_of(gate_result.verdict), gate_result.line()));
    let nothing = (totals.compiled_nothing() && !totals.ran_only_commands())
        .then(|| ("caution", "Nothing was compiled.".to_owned()));
    // The advice begins with one entry for each task that ran out of memory.
    let errors = totals::out_of_memory(build).count();
    let advice = advice::all(build).into_iter().enumerate();
    let advice = advice.map(|(index, text)| (if index < errors { "bad" } else { "neutral" }, text));
    let warnings = summary::warnings(build, totals).into_iter().map(|text| ("caution", text));
    let all: Vec<_> = gate_result.into_iter().chain(nothing).chain(advice).chain(warnings).collect();
    frame::notices(&all)
}

/// The charts, which share one time axis and scroll together when zoomed.
fn charts(
    build: &LoggedBuild,
    usage: &Usage,
    totals: &Totals,
    palette: &Palette,
    path: Option<&CriticalPath>,
) -> Markup {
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
                    @if let Some(path) = path { (critical_path::strip(path, palette, axis)) }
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
