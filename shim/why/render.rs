//! The findings as text.

use jobserver_broker::model::Millis;

use super::advice;
use super::findings::CompileFindings;
use super::measurement::CompilePeak;
use super::ranking::PartRanking;
use super::room::MemoryShortage;
use super::search::NOISE;
use super::trace::NamedCost;
use super::wording::{abridged, first_few, wrapped};
use crate::console::{plain, shortened, table};

const MOST_ROWS: usize = 8;
const WIDTH: usize = 100;
const LONGEST_NAME: usize = 86;

/// A size, and what it is the size of.
type CostRow = (String, String);

pub fn text(findings: &CompileFindings) -> String {
    let CompileFindings { file, compiler, whole, .. } = findings;
    let time = Millis::from(findings.time);
    let verdict = match &findings.shortage {
        Some(MemoryShortage { limit, others_use }) => {
            let (now, others) = match others_use {
                Some(others) => (" in the free memory", format!(", of which other programs use {others}")),
                None => ("", String::new()),
            };
            format!(
                "{file} does not fit{now}: {compiler} was stopped at {} after {time}. The limit is {limit}{others}.",
                whole.size
            )
        }
        None => format!("{file} needs {whole}, and {time} with {compiler}."),
    };
    let mut text: String = [&verdict]
        .into_iter()
        .chain(&findings.notes)
        .map(|line| wrapped(&plain(line), WIDTH, "") + "\n")
        .collect();

    let costs = |costs: &[NamedCost], name: fn(&str) -> String| {
        let listed = costs.iter().filter(|cost| findings.is_listed(cost.size)).take(MOST_ROWS);
        listed.map(|cost| (cost.size.to_string(), name(&cost.name))).collect::<Vec<_>>()
    };
    let peaks = |peaks: &[(String, CompilePeak)]| {
        peaks.iter().map(|(name, peak)| (peak.to_string(), name.clone())).collect::<Vec<_>>()
    };
    let step = findings.steps.first().map_or("the compiler", |step| &step.tool);
    text += &section("Steps", &steps(findings));
    text += &section("Members of the unity file, each compiled alone", &peaks(&findings.members));
    for ranking in findings.parts.iter().chain(&findings.header_parts) {
        text += &section(
            &format!("What each part of {} adds to the peak", ranking.file),
            &parts(findings, ranking),
        );
    }
    text += &section(
        "Headers while they are read, with all that they include",
        &costs(&findings.headers, |path| shortened(path, LONGEST_NAME)),
    );
    text += &section(
        "Includes after they are read, for their templates and inline functions",
        &costs(&findings.paid_later, str::to_owned),
    );
    text += &section("Templates and functions, with all that they instantiate", &templates(findings));
    let kernels = costs(&findings.kernels, |name| abridged(name, LONGEST_NAME));
    text += &section(&format!("Kernels and other GPU functions, in {step}"), &kernels);
    text += &section("The peak with other flags", &peaks(&findings.other_flags));

    text += "\nWhat would help most\n";
    for (remedy, number) in advice::remedies(findings).iter().zip(1..) {
        text += &format!("  {number}. {}\n", wrapped(&plain(remedy), WIDTH - 5, "     "));
    }
    text
}

/// Empty if there are no rows.
fn section(title: &str, rows: &[CostRow]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    // The sizes of all sections are in one column, which is as wide as `1000 MiB`.
    let rows: Vec<_> = rows.iter().map(|(size, name)| [format!("{size:>8}"), plain(name)]).collect();
    format!("\n{}\n{}", plain(title), table(&rows, &[0]))
}

fn steps(findings: &CompileFindings) -> Vec<CostRow> {
    let listed = findings.steps.iter().filter(|step| {
        findings.is_listed(step.peak.size) || (step.arch.is_some() && step.peak.size >= NOISE)
    });
    let mut rows: Vec<_> = listed
        .map(|step| {
            (
                step.peak.to_string(),
                step.arch.as_ref().map_or(step.tool.clone(), |arch| format!("{} for {arch}", step.tool)),
            )
        })
        .collect();
    if let (Some(front_end), Some((_, heaviest))) = (findings.front_end, rows.first_mut()) {
        *heaviest += &match front_end.min(findings.whole) {
            CompilePeak { is_cut_short: true, .. } => ", already while it parses and instantiates".into(),
            front_end if front_end.size >= findings.whole.size.scaled(0.95) => {
                ", reached before it optimises and generates code".into()
            }
            front_end => format!(", of which {front_end} before it optimises and generates code"),
        };
    }
    rows
}

fn parts(findings: &CompileFindings, ranking: &PartRanking) -> Vec<CostRow> {
    let listed = ranking
        .costs
        .iter()
        .filter(|cost| findings.is_listed(cost.run.adds.size) || cost.run.adds.is_cut_short);
    let listed: Vec<_> = listed.take(MOST_ROWS).collect();
    let width = listed.iter().map(|cost| cost.place().len()).max().unwrap_or(0);
    let mut rows = Vec::new();
    for cost in listed {
        rows.push((
            cost.run.adds.to_string(),
            format!("{:width$}  {}", cost.place(), abridged(&cost.heading, LONGEST_NAME - 16)),
        ));
        let uses =
            first_few(&cost.uses).filter(|_| cost.run.parts.len() == 1).map(|uses| format!("uses {uses}"));
        let sharing = cost
            .sharing
            .as_ref()
            .and_then(|sharing| first_few(&sharing.includes))
            .map(|others| format!("shared with {others}"));
        rows.extend(
            uses.into_iter()
                .chain(sharing)
                .map(|remark| (String::new(), format!("{:width$}    {remark}", ""))),
        );
    }
    let start = match (ranking.file == findings.file, first_few(&findings.forced_headers)) {
        (true, None) => "the compiler, on an empty file".into(),
        (true, Some(headers)) => format!("the compiler, on an empty file with {headers}"),
        (false, _) => "the compiler, and what comes before this file".into(),
    };
    rows.extend(ranking.empty.map(|empty| (empty.to_string(), start)));
    rows
}

fn templates(findings: &CompileFindings) -> Vec<CostRow> {
    let listed = findings.templates.iter().filter(|(cost, _)| findings.is_listed(cost.size)).take(MOST_ROWS);
    let row = |(cost, place): &(NamedCost, Option<String>)| {
        let place = place.as_ref().map(|place| format!(", from {place}")).unwrap_or_default();
        (cost.size.to_string(), abridged(&cost.name, LONGEST_NAME - 16) + &place)
    };
    listed.map(row).collect()
}
