//! What would help most, from what has been measured.

use std::cmp::Reverse;

use jobserver_broker::model::Bytes;

use super::findings::CompileFindings;
use super::measurement::CompilePeak;
use super::ranking::{PartCost, PartRanking, SharedHeaders};
use super::search::NOISE;
use super::trace::NamedCost;
use super::wording::{abridged, first_few};
use crate::console::some;

const MOST_REMEDIES: usize = 4;
/// A change that would save less than this share of the peak is not suggested.
const WORTHWHILE: f64 = 0.1;

struct Remedy {
    /// What the change saves. For one that was not tried, the most that it can save.
    saves: Bytes,
    text: String,
}

/// Sentences, with the most helpful first. Never empty.
pub fn remedies(findings: &CompileFindings) -> Vec<String> {
    let of_parts = findings.parts.iter().flat_map(|ranking| {
        let each = ranking.costs.iter().filter_map(|cost| for_part(findings, ranking, cost));
        each.chain(for_spread_code(ranking)).chain(for_command_line(findings, ranking))
    });
    let of_flags =
        findings.other_flags.iter().filter(|(_, peak)| !peak.is_cut_short).map(|(change, peak)| Remedy {
            saves: findings.whole.size - peak.size,
            text: format!("Compile this file {change}. It then needs {peak}."),
        });
    let others =
        [for_members(findings), for_template(findings), for_kernels(findings), for_architectures(findings)];
    let mut remedies: Vec<_> = of_parts.chain(of_flags).chain(others.into_iter().flatten()).collect();
    // For a file that does not fit, any change that makes it fit is worth knowing.
    let least = if findings.whole.is_cut_short {
        NOISE
    } else {
        findings.whole.size.scaled(WORTHWHILE).max(NOISE + NOISE)
    };
    remedies.retain(|remedy| remedy.saves >= least);
    remedies.sort_by_key(|remedy| Reverse(remedy.saves));
    let mut texts: Vec<_> = remedies.into_iter().take(MOST_REMEDIES).map(|remedy| remedy.text).collect();
    if texts.is_empty() {
        texts.push(no_remedy(findings));
    }
    if let Some(others) = findings.shortage.as_ref().and_then(|shortage| shortage.others_use) {
        texts.insert(0, format!("End other programs, which use {others}. The file may then fit as it is."));
    }
    texts
}

/// Why nothing can be suggested.
fn no_remedy(findings: &CompileFindings) -> String {
    let of_the_file = findings.parts.as_ref().filter(|ranking| ranking.file == findings.file);
    let empty = of_the_file.and_then(|ranking| ranking.empty);
    match empty.filter(|empty| empty.size >= findings.whole.size.scaled(1.0 - WORTHWHILE)) {
        Some(empty) if empty.is_cut_short => {
            "Give the compiler more memory: even an empty file does not fit.".into()
        }
        Some(empty) => format!("Nothing in the file stands out: even an empty file needs {empty}."),
        None if findings.is_incomplete => "Too little was tried to tell.".into(),
        None if findings.whole.is_cut_short => {
            "No change that was tried makes the file fit. Give it more memory, or split it.".into()
        }
        None => "Nothing stands out: no change that was tried saves much.".into(),
    }
}

fn for_part(findings: &CompileFindings, ranking: &PartRanking, cost: &PartCost) -> Option<Remedy> {
    if cost.run.parts.len() > 1 {
        return None;
    }
    let (adds, part) = (cost.run.adds, named(ranking, cost));
    // A unity file's member is measured without the other members, which may need the same memory.
    let file = if ranking.file == findings.file { "the file" } else { "this member" };
    let tried = cost.without.filter(|without| !without.is_cut_short);
    let helpful = tried.filter(|without| ranking.whole.size - without.size >= adds.size.scaled(0.5));
    let is_this_include = |later: &&NamedCost| cost.has_only_includes && cost.heading.ends_with(&later.name);
    let later = findings
        .paid_later
        .iter()
        .find(is_this_include)
        .map(|later| later.size)
        .filter(|&size| size >= NOISE);
    let rest = match (helpful, cost.without) {
        (Some(without), _) => format!(" Without it, {file} needs {without}."),
        (None, Some(without)) => {
            format!(" That alone is not enough: without it, {file} still needs {without}.")
        }
        (None, None) => String::new(),
    };
    let mut text = match (&cost.sharing, helpful) {
        (Some(sharing), _) => format!("{part} adds {adds}, but {}", about_sharing(sharing)),
        _ if cost.includes_a_source => {
            format!("{part} adds {adds}. Compile that source by itself, or make it lighter.")
        }
        (None, Some(without)) if cost.has_only_includes => format!(
            "Remove {part}, unless the program needs what it defines. Without it, {file} compiles in {without}."
        ),
        (None, None) if cost.has_only_includes => {
            let later =
                later.map(|later| format!(", and its templates take {later} later")).unwrap_or_default();
            format!(
                "{part} adds {adds}{later}. Include a lighter header, or move the code that needs this one to \
                 another file.{rest}"
            )
        }
        (None, _) => {
            let uses =
                first_few(&cost.uses).map(|uses| format!(", where it uses {uses}")).unwrap_or_default();
            format!(
                "{part} adds {adds}{uses}. Make it instantiate or inline less, or divide it among several files.{rest}"
            )
        }
    };
    // `header_parts` is about the heaviest part alone.
    if let Some(header) = findings.header_parts.as_ref().filter(|_| std::ptr::eq(cost, &ranking.costs[0]))
        && let Some(heaviest) = header.costs.first()
        && heaviest.run.parts.len() == 1
        && heaviest.run.adds.size >= adds.size.scaled(0.5)
    {
        text += &format!(" Most of its cost is {}.", named(header, heaviest));
    }
    let at_most = adds.size + later.unwrap_or_default();
    Some(Remedy { saves: helpful.map_or(at_most, |without| ranking.whole.size - without.size), text })
}

/// A part's text in backquotes, with its file and line.
fn named(ranking: &PartRanking, cost: &PartCost) -> String {
    format!("`{}` ({}:{})", abridged(&cost.heading, 60), ranking.file, cost.lines.start())
}

fn about_sharing(SharedHeaders { includes, header, saved }: &SharedHeaders) -> String {
    let effect = if *saved < NOISE { "does not help".into() } else { format!("saves only {saved}") };
    let includes = some(includes);
    match header {
        Some(header) => format!(
            "removing it alone {effect}: {header} also comes in through {includes}. Make that header lighter, or do \
             without all of these includes."
        ),
        None => format!(
            "removing it alone {effect}: the same system headers also come in through {includes}. Do without all of \
             these includes."
        ),
    }
}

/// Code whose cost is spread over many declarations gets lighter by a split, near the middle of that cost.
fn for_spread_code(ranking: &PartRanking) -> Option<Remedy> {
    let is_code = |cost: &PartCost| !cost.has_only_includes;
    let code = ranking.sum(is_code);
    if ranking
        .costs
        .iter()
        .any(|cost| is_code(cost) && cost.run.parts.len() == 1 && cost.run.adds.size > code.scaled(0.6))
    {
        return None;
    }
    let middle = ranking.whole.size - code.scaled(0.5);
    let cuts = ranking
        .costs
        .iter()
        .filter(|cost| is_code(cost) && cost.run.reaches < ranking.whole && !cost.run.reaches.is_cut_short);
    let cut = cuts.min_by_key(|cost| cost.run.reaches.size.0.abs_diff(middle.0))?;
    let text = format!(
        "Split {}, whose own code adds {code} in many places. Up to line {}, it needs {}.",
        ranking.file,
        cut.lines.end(),
        cut.run.reaches
    );
    Some(Remedy { saves: (ranking.whole.size - cut.run.reaches.size).min(code.scaled(0.5)), text })
}

fn for_command_line(findings: &CompileFindings, ranking: &PartRanking) -> Option<Remedy> {
    let empty = ranking
        .empty
        .filter(|empty| empty.size > ranking.whole.size.scaled(0.5) && !findings.forced_headers.is_empty())?;
    let text = format!(
        "Include less on the command line. With {}, even an empty file needs {empty}.",
        some(&findings.forced_headers)
    );
    Some(Remedy { saves: empty.size, text })
}

fn for_members(findings: &CompileFindings) -> Option<Remedy> {
    let [(name, peak), _, ..] = &findings.members[..] else { return None };
    // If the user has asked about a light member, the parts that were ranked are not where the memory goes.
    if let Some(asked) =
        findings.parts.as_ref().filter(|ranking| ranking.file != *name && ranking.file != findings.file)
        && peak.size >= findings.whole.size.scaled(1.0 - WORTHWHILE)
    {
        let text = format!("Make {name} lighter: that member needs {peak} alone. Ask `ramjob why` about it.");
        return Some(Remedy { saves: peak.size - asked.whole.size, text });
    }
    let text = format!(
        "Put fewer members in the unity file, as with CMake's UNITY_BUILD_BATCH_SIZE. The heaviest, \
         {name}, needs {peak} alone."
    );
    (findings.has_all_members && !peak.is_cut_short)
        .then(|| Remedy { saves: findings.whole.size - peak.size, text })
}

fn for_template(findings: &CompileFindings) -> Option<Remedy> {
    // A library's internal template is about as heavy as the one that asks for it, which is the one that a user knows.
    let most = findings.templates.first()?.0.size;
    let heavy = findings.templates.iter().take_while(|(cost, _)| cost.size >= most.scaled(0.8));
    let (cost, place) =
        heavy.min_by_key(|(cost, _)| cost.name.contains("::_") || cost.name.contains("detail::"))?;
    let place = place.as_ref().map(|place| format!(", from {place},")).unwrap_or_default();
    let text = format!(
        "{}{place} takes {} with all that it instantiates. Use it with fewer or simpler arguments, or \
         divide its instances among several files.",
        abridged(&cost.name, 60),
        cost.size
    );
    Some(Remedy { saves: cost.size, text })
}

fn for_kernels(findings: &CompileFindings) -> Option<Remedy> {
    let heaviest = findings.kernels.first()?;
    let text = format!(
        "The heaviest kernel takes {}: {}. Unroll or inline less in it, or divide its instances among several files.",
        heaviest.size,
        abridged(&heaviest.name, 60)
    );
    Some(Remedy { saves: heaviest.size, text })
}

fn for_architectures(findings: &CompileFindings) -> Option<Remedy> {
    let mut archs = Vec::<(&str, CompilePeak)>::new();
    for step in &findings.steps {
        if let Some(arch) = step.arch.as_deref().filter(|arch| archs.iter().all(|(seen, _)| seen != arch)) {
            archs.push((arch, step.peak));
        }
    }
    let [(heaviest, peak), _, ..] = archs[..] else { return None };
    if findings.has_threads {
        let together: Bytes = archs.iter().map(|(_, peak)| peak.size).sum();
        let text = format!(
            "Without ramjob, drop nvcc's --threads: the architectures can need up to {together} when they run at once."
        );
        return Some(Remedy { saves: together - findings.whole.size, text });
    }
    let rest = findings.steps.iter().find(|step| step.arch.as_deref() != Some(heaviest))?.peak;
    let text = format!("Leave out {heaviest} if you do not need it. No other step needs more than {rest}.");
    (!peak.is_cut_short).then(|| Remedy { saves: findings.whole.size - rest.size, text })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::why::findings::StepPeak;

    #[test]
    fn threads_are_blamed_only_if_the_architectures_together_need_more_than_the_hosts_step() {
        let remedy_beside = |host: u64| {
            let step = |arch: Option<&str>, mib| StepPeak {
                tool: "step".into(),
                arch: arch.map(Into::into),
                peak: CompilePeak { is_cut_short: false, size: Bytes::mib(mib) },
            };
            let steps = vec![step(None, host), step(Some("sm_80"), 60), step(Some("sm_90"), 60)];
            let findings = CompileFindings {
                whole: steps[0].peak,
                steps,
                has_threads: true,
                ..CompileFindings::default()
            };
            remedies(&findings).remove(0)
        };
        assert!(remedy_beside(70).contains("--threads"));
        assert!(remedy_beside(180).starts_with("Nothing stands out"));
    }
}
