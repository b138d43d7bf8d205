//! The parts that the page of one build and the page of several have in common.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::console::count;
use crate::report::model::{BuildStatus, Verdict};
use crate::report::render::comparison;

/// The Content Security Policy, which forbids the page to load anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
/// Further notices are folded away.
const MOST_NOTICES: usize = 5;

/// A whole page. `aside` is the small print beside its heading.
pub fn document(label: &str, status: BuildStatus, aside: &str, body: Markup) -> String {
    let mood = match status {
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
                    span.chip.(mood) { (status) }
                    span.aside { (aside) }
                }
                (body)
                div #tip hidden {}
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
    .into_string()
}

/// A row of large figures, each between its name and a note.
pub fn tiles(tiles: &[(&str, String, String)]) -> Markup {
    html! {
        dl.tiles {
            @for (name, figure, note) in tiles { div { dt { (name) } dd { b { (figure) } " " (note) } } }
        }
    }
}

/// Each notice comes with the CSS class for its colour.
pub fn notices(all: &[(&str, String)]) -> Markup {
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

/// The CSS class for a verdict's colour.
pub fn mood_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "good",
        Verdict::Warn => "caution",
        Verdict::Fail => "bad",
    }
}
