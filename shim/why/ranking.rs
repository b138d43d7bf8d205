//! Ranking the parts of one file, and trying the file without the heaviest of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use jobserver_broker::model::Bytes;

use super::experiments::Experiments;
use super::measurement::CompilePeak;
use super::search::{NOISE, PartRun, PeakLevels};
use super::source::{NameIndex, Outline, SourcePart, TextOrigin};
use super::wording::{shown, shown_from};
use crate::console::{count, some};

/// How many of the heaviest parts are tried for removal, if each adds this share of the peak.
const MOST_REMOVALS: usize = 2;
const WORTH_REMOVING: f64 = 0.1;

pub struct PartRanking {
    pub file: String,
    /// The peak with none of the parts, and with all.
    pub empty: Option<CompilePeak>,
    pub whole: CompilePeak,
    /// The heaviest first.
    pub costs: Vec<PartCost>,
    levels: PeakLevels,
}

/// One part, or a run of parts that the search has not divided.
pub struct PartCost {
    pub run: PartRun,
    pub lines: RangeInclusive<usize>,
    pub heading: String,
    pub has_only_includes: bool,
    /// The part includes a source, as in a unity file. Without it the file may compile, but the program would not link.
    pub includes_a_source: bool,
    /// The templates and inline functions that the part's code uses, such as `regex from <regex>`.
    pub uses: Vec<String>,
    /// The peak of the whole file without the part. `None` if that has not been tried, or does not compile.
    pub without: Option<CompilePeak>,
    pub sharing: Option<SharedHeaders>,
}

/// An include's cost stays without it, because later includes bring in the same headers.
pub struct SharedHeaders {
    pub includes: Vec<String>,
    /// The outermost of the shared headers that are the project's own. `None` if only the system's are shared.
    pub header: Option<String>,
    /// What removing the one include saves.
    pub saved: Bytes,
}

impl PartRanking {
    pub fn measure(
        experiments: &mut Experiments<'_>,
        outline: &Outline,
        whole: CompilePeak,
        index: &NameIndex,
    ) -> Self {
        let (file, is_include) = (shown(&outline.path), outline.parts.iter().map(SourcePart::is_include));
        let levels = PeakLevels::search(&is_include.collect::<Vec<_>>(), whole, |parts| {
            let activity = match parts.checked_sub(1) {
                Some(last) => format!("compiling {file} up to line {}", outline.lines(last).end()),
                None => format!("compiling without the text of {file}"),
            };
            experiments.with_text(&activity, outline, &outline.excerpt(parts, "", |_| true))
        });
        let mut costs: Vec<_> =
            levels.runs().into_iter().map(|run| PartCost::of(run, outline, index)).collect();
        // With no cut measured, nothing tells the file's cost from the compiler's own.
        if costs.len() == 1 && levels.at(0).is_none() {
            costs.clear();
        }
        costs.sort_by_key(|cost| Reverse(cost.run.adds.size));
        Self { file, empty: levels.at(0), whole, costs, levels }
    }

    /// What a part adds may not be what its removal saves, so the removal is measured too.
    pub fn try_removals(&mut self, experiments: &mut Experiments<'_>, outline: &Outline, index: &NameIndex) {
        let worth = self.whole.size.scaled(WORTH_REMOVING).max(NOISE);
        let heavy = self.costs.iter_mut().filter(|cost| {
            let is_heavy = cost.run.adds.size >= worth || cost.run.adds.is_cut_short;
            is_heavy && cost.run.parts.len() == 1 && !cost.includes_a_source
        });
        for cost in heavy.take(MOST_REMOVALS) {
            let (part, all) = (cost.run.parts.start, outline.parts.len());
            let mut compile_without = |parts: usize, what: &str| {
                let activity = format!("compiling {what} without line {}", cost.lines.start());
                experiments.with_text(&activity, outline, &outline.excerpt(parts, "", |other| other != part))
            };
            cost.without =
                if part + 1 == all { self.levels.at(part) } else { compile_without(all, &self.file) };
            if !cost.has_only_includes {
                continue;
            }
            // The file's code may need the header, while its other includes do not.
            let includes = outline.parts.iter().take_while(|part| part.is_include()).count();
            let of_includes = || {
                let with = self.levels.at(includes).filter(|_| part + 1 < includes && includes < all)?;
                Some(with.size - compile_without(includes, "the includes")?.size)
            };
            let saved = cost.without.map(|without| self.whole.size - without.size).or_else(of_includes);
            if let Some(saved) = saved.filter(|&saved| saved < cost.run.adds.size.scaled(0.5)) {
                let without = experiments.index(outline, |other| other != part);
                cost.sharing = without.and_then(|without| {
                    SharedHeaders::find(
                        *cost.lines.end(),
                        saved,
                        outline,
                        index,
                        &without,
                        &experiments.call.cwd,
                    )
                });
            }
        }
    }

    /// What the parts for which `is_counted` is true add together.
    pub fn sum(&self, is_counted: impl Fn(&PartCost) -> bool) -> Bytes {
        self.costs.iter().filter(|cost| is_counted(cost)).map(|cost| cost.run.adds.size).sum()
    }
}

impl PartCost {
    fn of(run: PartRun, outline: &Outline, index: &NameIndex) -> Self {
        let Range { start, end } = run.parts;
        let lines = *outline.lines(start).start()..=*outline.lines(end - 1).end();
        let parts = &outline.parts[start..end];
        let includes = parts.iter().filter(|part| part.is_include()).count();
        let heading = match (includes, parts.len() - includes) {
            _ if parts.len() == 1 => outline.heading(start),
            (_, 0) => format!(
                "{}: {}",
                count(includes, "include"),
                some(parts.iter().filter_map(SourcePart::included))
            ),
            (0, others) => count(others, "declaration"),
            (_, others) => format!("{} and {}", count(includes, "include"), count(others, "declaration")),
        };
        let mut used = index.used_in(lines.clone());
        used.dedup_by_key(|(_, origin)| *origin);
        let uses = used
            .into_iter()
            .filter_map(|(name, origin)| Some(format!("{name} from {}", place_of(origin, outline)?)));
        Self {
            run,
            heading,
            has_only_includes: includes == parts.len(),
            includes_a_source: parts.iter().any(|part| part.included_source().is_some()),
            uses: uses.collect(),
            lines,
            without: None,
            sharing: None,
        }
    }

    pub fn place(&self) -> String {
        match (self.lines.start(), self.lines.end()) {
            (first, last) if first == last => format!("line {first}"),
            (first, last) => format!("lines {first}-{last}"),
        }
    }
}

/// `line 7` for a name that the file itself defines, and the include, such as `<regex>`, for any other.
pub fn place_of(origin: TextOrigin, outline: &Outline) -> Option<String> {
    match origin {
        TextOrigin::Own(line) => Some(format!("line {line}")),
        TextOrigin::Included(line) => outline.include_on(line).map(String::from),
    }
}

impl SharedHeaders {
    /// Compares the file's headers `with` and `without` the include on `line`. The compiler runs in `cwd`.
    fn find(
        line: usize,
        saved: Bytes,
        outline: &Outline,
        with: &NameIndex,
        without: &NameIndex,
        cwd: &Path,
    ) -> Option<Self> {
        let brought = || with.headers.iter().filter(|header| header.line == line);
        let (paths, size) = (
            brought().map(|header| &header.path).collect::<HashSet<_>>(),
            brought().map(|header| header.size).sum::<usize>(),
        );
        let mut taken_over = BTreeMap::<usize, Vec<_>>::new();
        for header in without.headers.iter().filter(|header| paths.contains(&header.path)) {
            taken_over.entry(header.line).or_default().push(header);
        }
        // Almost any two includes share a few of the system's small headers.
        taken_over.retain(|_, headers| {
            headers.iter().any(|header| !header.is_system)
                || headers.iter().map(|header| header.size).sum::<usize>() > size / 5
        });
        let own = taken_over.values().flatten().find(|header| !header.is_system);
        let includes =
            taken_over.keys().filter_map(|&line| outline.include_on(line).map(String::from)).collect();
        (!taken_over.is_empty()).then(|| Self {
            includes,
            header: own.map(|own| shown_from(cwd, &own.path)),
            saved,
        })
    }
}
