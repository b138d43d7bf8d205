//! The critical path on the page: a strip among the charts, and a table.

use maud::{Markup, html};

use super::axis::{TimeAxis, WIDTH};
use super::palette::Palette;
use crate::console::plain;
use crate::report::model::{CriticalPath, LoggedBuild, PathEntry};
use crate::report::render::critical_path::{footnotes, headline, is_marked, longest, waits};

const MOST_ROWS: usize = 20;

/// When each entry of the path ran.
pub fn strip(path: &CriticalPath, palette: &Palette, axis: TimeAxis) -> Markup {
    html! {
        div.heading { h2 { "Critical path" } span.key { b { (path.ran) } " of running" } }
        svg #path-strip viewBox={ "0 0 " (WIDTH) " 1" } preserveAspectRatio="none" role="img"
            aria-label="When each command of the critical path ran" {
            @for entry in &path.entries {
                @let (left, right) = (axis.x(entry.started), axis.x(entry.ended));
                rect.(colour(entry, palette)) x=(format!("{left:.2}")) width=(format!("{:.2}", right - left)) height="1"
                    data-job=[entry.task] data-tip=[entry.task.is_none().then(|| plain(entry.source))] {}
            }
        }
    }
}

pub fn table(build: &LoggedBuild, path: &CriticalPath, palette: &Palette) -> Markup {
    let (shown, basis, axis) = (longest(path, MOST_ROWS), path.basis(), TimeAxis::new(build.now));
    html! {
        section #path {
            h2 { "Critical path " span.key { (headline(build, path)) } }
            table {
                thead { tr { th { "File" } th { "Ran" } th { "Start" } th { "Waited for" } th.bar {} } }
                tbody {
                    @for entry in &shown {
                        @let (left, right) = (axis.percent(entry.started), axis.percent(entry.ended));
                        tr data-job=[entry.task] {
                            td {
                                code { (plain(entry.source)) }
                                @if entry.kind != "compile" { " " small { (entry.kind) } }
                                @if is_marked(basis, entry) { " " small { "inferred" } }
                            }
                            td { (entry.ran) }
                            td { (entry.started) }
                            td.words { (waits(entry.waits)) }
                            td.bar {
                                i.(colour(entry, palette))
                                    style=(format!("margin-left:{left:.1}%;width:{:.1}%", right - left)) {}
                            }
                        }
                    }
                }
            }
            @for line in footnotes(path, &shown) { p.key { (line) } }
        }
    }
}

fn colour(entry: &PathEntry, palette: &Palette) -> String {
    entry.task.map_or("other".to_owned(), |task| palette.class(task))
}
