//! Several builds as one HTML page. Each build's own page is inside it, in a frame that opens on a click.

use jobserver_broker::model::Millis;
use maud::{Markup, html};

use super::wording;
use crate::console::{count, plain};
use crate::report::model::{BuildSet, GateResult, LoggedTask, SetMember, Verdict};
use crate::report::render::comparison;
use crate::report::render::page::{self, frame};

pub fn render(set: &BuildSet, gate: &GateResult) -> String {
    let aside = format!("{}, by ramjob", count(set.members.len(), "build"));
    let body = html! {
        (tiles(set))
        (notices(set, gate))
        (comparison::page(&set.comparison()))
        (builds(set))
        (files("slowest", "Slowest files", wording::slowest(set)))
        (files("heaviest", "Heaviest files", wording::heaviest(set)))
        @for member in &set.members {
            details.build {
                summary { "The report of " (member.name) }
                iframe title=(member.name) srcdoc=(page::render(&member.build, &member.usage, Some(&member.gate))) {}
            }
        }
    };
    frame::document(&plain(&set.label), set.status(), &aside, body)
}

fn tiles(set: &BuildSet) -> Markup {
    let (slowest, fullest) = (&set.members[set.slowest()], &set.members[set.fullest()]);
    let retries = count(set.sum(|totals| totals.retries), "retry");
    frame::tiles(&[
        (
            &format!("Slowest {}", wording::slowest_noun(set)),
            slowest.build.now.to_string(),
            format!("{}; the mean is {}", slowest.name, wording::mean_time(set)),
        ),
        ("Machine time", set.machine_time().to_string(), format!("in {}", count(set.members.len(), "build"))),
        ("Compiles", set.sum(|totals| totals.compiles).to_string(), wording::extras(set).join(", ")),
        ("Highest peak", fullest.totals.peak.to_string(), format!("in {}", fullest.name)),
        ("Pauses", set.sum(|totals| totals.pauses).to_string(), format!("and {retries}")),
    ])
}

fn notices(set: &BuildSet, gate: &GateResult) -> Markup {
    let doubts = set.members.iter().map(|member| &member.gate).filter(|gate| gate.verdict != Verdict::Pass);
    let gates = [gate].into_iter().chain(doubts).map(|gate| (frame::mood_of(gate.verdict), gate.line()));
    // The gate has given some of the warnings as its reasons.
    let warnings = wording::warnings(set).into_iter().filter(|text| !gate.reason.contains(text));
    let advice = wording::advice(set).into_iter().map(|text| ("neutral", text));
    frame::notices(&gates.chain(warnings.map(|text| ("caution", text))).chain(advice).collect::<Vec<_>>())
}

fn builds(set: &BuildSet) -> Markup {
    let longest = set.members.iter().map(|member| member.build.now).fold(Millis(1), Millis::max);
    let slowest = set.slowest();
    html! {
        section #builds {
            h2 { "Builds" }
            table {
                thead {
                    tr {
                        @for heading in ["Build", "Time", "Compiles", "Peak", "Status", "Gate"] { th { (heading) } }
                        th.bar {}
                    }
                }
                tbody {
                    @for (at, SetMember { name, build, totals, gate, .. }) in set.members.iter().enumerate() {
                        @let percent = 100.0 * build.now.as_secs() / longest.as_secs();
                        tr {
                            td { (name) @if at == slowest { " " small { "slowest" } } }
                            td { (build.now) }
                            td { (totals.compiles) }
                            td { (totals.peak) }
                            td { (build.status) }
                            td { span.chip.(frame::mood_of(gate.verdict)) { (wording::verdict_name(gate.verdict)) } }
                            td.bar { i.(if at == slowest { "c0" } else { "g0" }) style=(format!("width:{percent:.0}%")) {} }
                        }
                    }
                }
            }
        }
    }
}

fn files(id: &str, title: &str, tasks: Vec<(&SetMember, &LoggedTask)>) -> Markup {
    html! {
        @if !tasks.is_empty() {
            section #(id) {
                h2 { (title) }
                table {
                    thead { tr { @for heading in ["File", "Ran", "Build", "Peak"] { th { (heading) } } } }
                    tbody {
                        @for (member, task) in tasks {
                            tr {
                                td { code { (task.name()) } }
                                td { (task.run_time(member.build.now)) }
                                td.words { (member.name) }
                                td { @if task.is_measured() { (task.peak) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
