//! Which compiles are made for one file, and in what order.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::experiments::Experiments;
use super::findings::{CompileFindings, StepPeak};
use super::lookup::FoundCompile;
use super::measurement::{CompilePeak, StepTrack, Trial, TrialEnd};
use super::ranking::{PartRanking, place_of};
use super::runner::TrialRunner;
use super::source::{self, NameIndex, Outline, TextOrigin};
use super::trace::{NamedCost, TracedStep};
use super::unity;
use super::wording::{shown, shown_from};
use crate::compilers::{CompilerCall, Role};
use crate::context::queries;

/// By default the experiments may take this many times as long as the whole compile, or else the shortest time.
const TIME_FACTOR: u32 = 5;
const SHORTEST_TIME_LIMIT: Duration = Duration::from_secs(60);
/// The shares of the time limit after which no further member, and no further cut of the file, is compiled.
const MEMBERS_TIME: f64 = 0.5;
const SEARCH_TIME: f64 = 0.7;
/// A header's own parts are ranked if it adds this share of the peak.
const DOMINANT_SHARE: f64 = 0.3;
/// The user is told if a trace makes the compile this many times as large.
const NOTABLE_TRACE: f64 = 1.25;

/// A compile that has been run whole, with no trace, since writing a trace takes memory too.
pub struct WholeCompile<'a> {
    pub found: &'a FoundCompile,
    pub trial: Trial,
    /// The output of the compiler's `--version`.
    about: String,
}

impl<'a> WholeCompile<'a> {
    pub fn run(runner: &mut TrialRunner, found: &'a FoundCompile, activity: &str) -> Result<Self> {
        let about = queries::about(&runner.session, &found.call.compiler);
        let call = found.call.aside(&found.source, &runner.fresh_dir()?, &about)?;
        Ok(Self { found, trial: runner.run(activity, &call)?, about })
    }

    /// `member` is the member of a unity file that the user has asked about.
    pub fn explain(
        &self,
        runner: &mut TrialRunner,
        member: Option<&Path>,
        time_limit: Option<Duration>,
    ) -> CompileFindings {
        let FoundCompile { call, source } = self.found;
        let mut findings = self.first_findings(runner);
        // The other architectures would only take time.
        let arch = self.trial.heaviest().and_then(|step| step.arch.as_ref());
        let narrowed = arch.map_or_else(|| call.clone(), |arch| call.only_for(arch));
        if let Some(arch) = arch.filter(|_| narrowed.archs() != call.archs()) {
            findings.notes.push(format!("All figures but the steps are for {arch} alone, which needs most."));
        }
        let call = narrowed;
        let trace = self.trace(runner, &call, &mut findings.notes).unwrap_or_else(|reason| {
            findings.notes.push(format!("Templates and kernels are not ranked, since {reason:#}."));
            None
        });
        let time_limit = time_limit.unwrap_or((findings.time * TIME_FACTOR).max(SHORTEST_TIME_LIMIT));
        let mut experiments = Experiments::new(runner, call, source, &self.about, time_limit);

        let outline =
            Outline::read(source).filter(|outline| source::is_c_like(source) && !outline.parts.is_empty());
        let index =
            outline.as_ref().and_then(|outline| experiments.index(outline, |_| true)).unwrap_or_default();
        if let Some(trace) = trace {
            add_trace(&mut findings, &trace, outline.as_ref(), &index);
            for header in &mut findings.headers {
                header.name = shown_from(&experiments.call.cwd, &header.name);
            }
        }
        let mut header = None;
        if let Some(outline) = &outline {
            experiments.time_share = MEMBERS_TIME;
            header = match unity::measure_members(&mut experiments, outline, member, &mut findings) {
                Some((member, peak)) => {
                    let index = experiments.index(&member, |_| true).unwrap_or_default();
                    rank_parts(&mut experiments, &member, peak, &index, &mut findings)
                }
                None => rank_parts(&mut experiments, outline, findings.whole, &index, &mut findings),
            };
        }
        experiments.time_share = 1.0;
        self.try_flags(&mut experiments, &mut findings);
        if let Some((header, peak)) = header {
            let index = experiments.index(&header, |_| true).unwrap_or_default();
            findings.header_parts = Some(PartRanking::measure(&mut experiments, &header, peak, &index));
        }
        findings.is_incomplete = experiments.has_run_out_of_time;
        if findings.is_incomplete && runner.interruption.is_none() {
            findings.notes.push(
                "Some experiments were left out for lack of time; a longer --time-limit adds detail.".into(),
            );
        }
        findings
    }

    fn first_findings(&self, runner: &TrialRunner) -> CompileFindings {
        let (FoundCompile { call, source }, whole) = (self.found, self.trial.peak().unwrap_or_default());
        let mut steps = Vec::<StepPeak>::new();
        for track in self.trial.working_steps() {
            if !steps.iter().any(|step| step.tool == track.tool && step.arch == track.arch) {
                let peak = if steps.is_empty() {
                    whole
                } else {
                    CompilePeak { is_cut_short: false, size: track.peak() }
                };
                steps.push(StepPeak { tool: track.tool.clone(), arch: track.arch.clone(), peak });
            }
        }
        CompileFindings {
            file: shown(source),
            compiler: call.unit(&self.about).compiler,
            whole,
            time: self.trial.time(),
            shortage: whole.is_cut_short.then(|| runner.room.shortage()).flatten(),
            steps,
            forced_headers: call
                .values(Role::ForcedInclude)
                .into_iter()
                .map(|header| shown(header.as_ref()))
                .collect(),
            has_threads: call.asks_for_threads(),
            ..CompileFindings::default()
        }
    }

    /// Compiles the file again, for the trace of its heaviest step. `None` for a compiler that has no trace.
    fn trace(
        &self,
        runner: &mut TrialRunner,
        call: &CompilerCall,
        notes: &mut Vec<String>,
    ) -> Result<Option<TracedStep>> {
        let (Some(flags), Some(heaviest)) = (call.identify(&self.about).time_trace, self.trial.heaviest())
        else {
            return Ok(None);
        };
        ensure!(self.trial.end == TrialEnd::Compiled, "only a compile that finishes writes a time trace");
        let is_the_hosts = call.host_compiler().is_some() && heaviest.arch.is_none();
        ensure!(!is_the_hosts, "the time trace covers only GPU code, and {} needs more", heaviest.tool);
        let (source, dir) = (&self.found.source, runner.fresh_dir()?);
        let tracing = call.aside(source, &dir, &self.about)?.with_more(flags(&dir, heaviest.arch.is_some()));
        let trial = runner.run(&format!("compiling {} with a time trace", shown(source)), &tracing)?;
        match trial.end {
            TrialEnd::Compiled => {}
            TrialEnd::Failed => {
                bail!("this compiler writes no time trace; nvcc 12.8 does, and clang 9, or 16 for GPU code")
            }
            TrialEnd::TooLarge => bail!("the compile does not fit together with its time trace"),
            TrialEnd::Abandoned => return Ok(None),
        }
        let uncovered = || format!("the time trace does not cover {}", heaviest.tool);
        let same_steps =
            trial.steps.into_iter().filter(|step| step.tool == heaviest.tool && step.arch == heaviest.arch);
        let mut step = same_steps.max_by_key(StepTrack::peak).with_context(uncovered)?;
        let (own, traced) = (heaviest.peak(), step.peak());
        step.scale_down_to(own);
        let trace =
            TracedStep::read(&dir, step).context("the time trace cannot be read")?.with_context(uncovered)?;
        if traced > own.scaled(NOTABLE_TRACE) {
            notes.push(format!(
                "With a time trace, {} needs {traced}. The figures for headers, templates and kernels are scaled down \
                 from that, and are rough.",
                heaviest.tool
            ));
        }
        Ok(Some(trace))
    }

    fn try_flags(&self, experiments: &mut Experiments<'_>, findings: &mut CompileFindings) {
        let (call, file) = (experiments.call.clone(), &findings.file);
        let heaviest = self.trial.heaviest().map_or("", |step| &step.tool);
        if findings.front_end.is_none() && call.host_compiler().is_none() {
            let checking = call.clone().with_more([call.syntax_only_flag()]);
            findings.front_end = experiments.with_call(&format!("only parsing {file}"), &checking);
        }
        let economies = call.identify(&self.about).economies.iter();
        for (changed, change) in economies.filter_map(|economy| economy.apply(&call, heaviest)) {
            let peak = experiments.with_call(&format!("compiling {file} {change}"), &changed);
            findings.other_flags.extend(peak.map(|peak| (change, peak)));
        }
    }
}

fn add_trace(
    findings: &mut CompileFindings,
    trace: &TracedStep,
    outline: Option<&Outline>,
    index: &NameIndex,
) {
    let place = |origin: Option<TextOrigin>| place_of(origin?, outline?);
    findings.front_end = trace.front_end().map(|size| CompilePeak { is_cut_short: false, size });
    (findings.headers, findings.kernels) = (trace.headers(), trace.kernels());
    let with_place = |cost: NamedCost| {
        let place = place(index.origin_of(&cost.name));
        (cost, place)
    };
    findings.templates = trace.templates().into_iter().map(with_place).collect();
    findings.paid_later = trace.paid_later(|name| {
        place(index.origin_of(name).filter(|origin| matches!(origin, TextOrigin::Included(_))))
    });
}

/// Ranks the parts of `outline`. If one of the project's headers adds so much that its own parts are worth ranking too,
/// returns that header, with the peak up to its end.
fn rank_parts(
    experiments: &mut Experiments<'_>,
    outline: &Outline,
    whole: CompilePeak,
    index: &NameIndex,
    findings: &mut CompileFindings,
) -> Option<(Outline, CompilePeak)> {
    experiments.time_share = SEARCH_TIME;
    let ranking = findings.parts.insert(PartRanking::measure(experiments, outline, whole, index));
    experiments.time_share = 1.0;
    ranking.try_removals(experiments, outline, index);

    let heaviest =
        ranking.costs.first().filter(|cost| cost.has_only_includes && cost.run.parts.len() == 1)?;
    let header = index.headers.iter().find(|header| header.line == *heaviest.lines.end())?;
    if header.is_system || heaviest.run.adds.size < whole.size.scaled(DOMINANT_SHARE) {
        return None;
    }
    let inner =
        outline.within(heaviest.run.parts.start, &experiments.call.absolute(&header.path), |_| true)?;
    (inner.parts.len() > 1).then_some((inner, heaviest.run.reaches))
}
