//! Compiling variants of one file: with a part of its text, or with other flags.
//!
//! An experiment that cannot be made gives `None`, and the answer does without it.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::measurement::{CompilePeak, Trial, TrialEnd};
use super::runner::TrialRunner;
use super::source::{MAIN_FILE_MARK, NameIndex, Outline};
use crate::compilers::CompilerCall;
use crate::project;

const LARGEST_PREPROCESSED: u64 = 128 << 20;

pub struct Experiments<'a> {
    runner: &'a mut TrialRunner,
    pub call: CompilerCall,
    source: &'a Path,
    /// The output of the compiler's `--version`.
    about: &'a str,
    began: Instant,
    time_limit: Duration,
    /// No experiment starts after this share of the time limit, so that one kind leaves time for the next.
    pub time_share: f64,
    /// An experiment has been left out for lack of time.
    pub has_run_out_of_time: bool,
}

impl<'a> Experiments<'a> {
    pub fn new(
        runner: &'a mut TrialRunner,
        call: CompilerCall,
        source: &'a Path,
        about: &'a str,
        time_limit: Duration,
    ) -> Self {
        let began = Instant::now();
        // An experiment that has begun in time may finish, within reason.
        runner.deadline = began.checked_add(time_limit.saturating_mul(2));
        Self { runner, call, source, about, began, time_limit, time_share: 1.0, has_run_out_of_time: false }
    }

    /// Compiles the whole file with another call.
    pub fn with_call(&mut self, activity: &str, call: &CompilerCall) -> Option<CompilePeak> {
        let (source, about) = (self.source, self.about);
        self.run(activity, |dir| Ok(call.aside(source, dir, about)?))?.peak()
    }

    /// Compiles `text`, which is an excerpt of `outline`.
    pub fn with_text(&mut self, activity: &str, outline: &Outline, text: &[u8]) -> Option<CompilePeak> {
        let prepare = self.compiling(outline, text);
        self.run(activity, prepare)?.peak()
    }

    /// Preprocesses the parts of `outline` for which `keeps` is true.
    pub fn index(&mut self, outline: &Outline, keeps: impl Fn(usize) -> bool) -> Option<NameIndex> {
        let text = outline.excerpt(outline.parts.len(), MAIN_FILE_MARK, keeps);
        let (prepare, output) = (self.compiling(outline, &text), self.runner.work_dir().join("out.ii"));
        let trial = self.run("preprocessing", |dir| Ok(prepare(dir)?.preprocessing_into(&output, dir)))?;
        let text =
            project::read_start(&output, LARGEST_PREPROCESSED).filter(|_| trial.end == TrialEnd::Compiled)?;
        Some(NameIndex::of(&text))
    }

    /// The function that writes `text` into a directory, and returns the call that compiles it there.
    fn compiling<'t>(
        &self,
        outline: &'t Outline,
        text: &'t [u8],
    ) -> impl Fn(&Path) -> Result<CompilerCall> + use<'a, 't> {
        let (call, source, about) = (self.call.clone(), self.source, self.about);
        move |dir| {
            // Another name than the source's keeps the copy from hiding a file that it includes.
            let copy = dir.join("ramjob-excerpt").with_extension(source.extension().unwrap_or_default());
            fs::write(&copy, text)?;
            // These are for an include that the excerpt could not make absolute, such as one that a macro names.
            let dirs = [&*outline.path, source].into_iter().filter_map(Path::parent);
            Ok(call.aside(&copy, dir, about)?.with_more(dirs.flat_map(|dir| ["-I".as_ref(), dir])))
        }
    }

    fn run(&mut self, activity: &str, prepare: impl FnOnce(&Path) -> Result<CompilerCall>) -> Option<Trial> {
        if self.began.elapsed().as_secs_f64() >= self.time_limit.as_secs_f64() * self.time_share {
            self.has_run_out_of_time = true;
            return None;
        }
        let call = self.runner.fresh_dir().map_err(Into::into).and_then(|dir| prepare(&dir));
        let trial = call.and_then(|call| self.runner.run(activity, &call));
        let trial = trial.inspect_err(|error| log::debug!("{activity} is left out: {error:#}")).ok()?;
        self.has_run_out_of_time |= trial.end == TrialEnd::Abandoned;
        Some(trial)
    }
}
