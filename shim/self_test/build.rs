//! One trial's build, as the self-test sees it from outside: through the broker's log and the stand-ins' files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;
use std::thread;

use anyhow::Result;
use jobserver_broker::model::{Bytes, Event, Route, TaskId};
use jobserver_broker::store::{StateDir, event_log};
use platform::files;

use super::patience;
use super::roles::SUPERVISE;
use super::sandbox::Sandbox;
use super::script::{BEAT, CompileFiles, Cue, ScriptedCompile};
use crate::report::model::LogReader;

/// What the log says of one compile.
#[derive(Clone, Copy, Default)]
pub struct LoggedCompile {
    /// `None` until the broker has heard of the compile.
    pub route: Option<Route>,
    pub most_used: Bytes,
    pub was_paused: bool,
    pub was_retried: bool,
}

pub struct TrialBuild {
    dir: PathBuf,
    supervisor: Child,
    compiles: Vec<ScriptedCompile>,
    log: Option<LogReader>,
    sources: BTreeMap<TaskId, String>,
    logged: BTreeMap<String, LoggedCompile>,
    warnings: Vec<String>,
}

impl TrialBuild {
    /// Starts a supervisor, and waits until its broker has begun the log. No compile starts before its cue.
    pub fn start(sandbox: &Sandbox, compiles: &[ScriptedCompile]) -> Result<Self, String> {
        let dir = sandbox.root.join(compiles[0].name);
        let spawn = || -> Result<Child> {
            files::make_private(&dir)?;
            let budget = sandbox.budget.0.to_string();
            compiles.iter().try_for_each(|compile| fs::write(dir.join(compile.source()), &budget))?;
            let messages = File::create(dir.join("messages"))?;
            let mut ramjob = sandbox.ramjob_in(&dir)?;
            ramjob
                .args([SUPERVISE, &budget])
                .arg(&sandbox.runtime)
                .stdout(messages.try_clone()?)
                .stderr(messages);
            Ok(ramjob.spawn()?)
        };
        let supervisor = spawn().map_err(|error| format!("ramjob cannot start itself: {error:#}"))?;
        let (log, sources, logged, warnings) = Default::default();
        let mut build = Self { dir, supervisor, compiles: compiles.into(), log, sources, logged, warnings };
        build.until("the broker has not answered", |build| build.log.is_some())?;
        Ok(build)
    }

    pub fn files(&self, compile: ScriptedCompile) -> CompileFiles {
        compile.files_in(&self.dir)
    }

    pub fn logged(&self, compile: ScriptedCompile) -> LoggedCompile {
        self.logged.get(&compile.source()).copied().unwrap_or_default()
    }

    pub fn cue(&self, cue: Cue, compiles: &[ScriptedCompile]) -> Result<(), String> {
        let give = |&compile: &ScriptedCompile| fs::write(self.files(compile).cue(cue), "");
        compiles
            .iter()
            .try_for_each(give)
            .map_err(|error| format!("the self-test cannot write a file: {error}"))
    }

    /// Waits until `is_done`. If the time runs out or the build breaks down first, the error is `failure` with a cause.
    pub fn until(&mut self, failure: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<(), String> {
        loop {
            self.read_log();
            if is_done(self) {
                patience::note_progress();
                return Ok(());
            } else if let Some(cause) = self.breakdown() {
                return Err(format!("{failure}: {cause}"));
            } else if !patience::lasts() {
                return Err(self.explained(&format!("{failure} in time")));
            }
            thread::sleep(2 * BEAT);
        }
    }

    /// Waits until the compiles have succeeded.
    pub fn finish(&mut self, failure: &str, compiles: &[ScriptedCompile]) -> Result<(), String> {
        self.cue(Cue::Finish, compiles)?;
        let has_succeeded =
            |files: CompileFiles| fs::read(files.ending()).is_ok_and(|ending| ending.is_empty());
        self.until(failure, |build| compiles.iter().all(|&compile| has_succeeded(build.files(compile))))
    }

    /// Whether the broker has said that a part of ramjob does not work.
    pub fn has_warned(&self) -> bool {
        !self.warnings.is_empty()
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
    }

    /// `failure`, with the first warning that a real build would have shown.
    pub fn explained(&self, failure: &str) -> String {
        match self.warnings.first().and_then(|warning| warning.split([',', ';']).next()) {
            Some(warning) => format!("{failure} ({warning})"),
            None => failure.to_owned(),
        }
    }

    /// Why the build cannot go on: its supervisor has exited, or a compile has failed.
    fn breakdown(&mut self) -> Option<String> {
        let last_line = |path| {
            let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            text.lines().last().and_then(|line| line.strip_prefix("ramjob: ")).map(String::from)
        };
        if let Ok(Some(status)) = self.supervisor.try_wait() {
            return Some(
                last_line(self.dir.join("messages")).unwrap_or(format!("the build ended with {status}")),
            );
        }
        self.compiles.iter().find_map(|&compile| {
            let files = Some(self.files(compile)).filter(|files| !files.cue(Cue::KillShim).exists())?;
            let ending = fs::read_to_string(files.ending()).ok().filter(|ending| !ending.is_empty())?;
            Some(format!("a compile failed ({})", last_line(files.output()).unwrap_or(ending)))
        })
    }

    fn read_log(&mut self) {
        if self.log.is_none() {
            let path = StateDir::at(&self.dir).ok().and_then(|state| event_log::logs(&state).pop());
            self.log = path.and_then(|path| LogReader::open(&path).ok()).map(|(log, _)| log);
        }
        while let Some(Ok(Some(entry))) = self.log.as_mut().map(LogReader::next_entry) {
            match entry.event {
                Event::Queued { job, unit, route, .. } => {
                    self.sources.insert(job, files::name_of(&unit.source).to_owned());
                    self.entry(job).route = Some(route);
                }
                Event::Sample { jobs, .. } => {
                    for (job, used) in jobs {
                        self.entry(job).most_used = self.entry(job).most_used.max(used);
                    }
                }
                Event::Paused { job } => self.entry(job).was_paused = true,
                Event::Retried { job, .. } => self.entry(job).was_retried = true,
                Event::Warning { text } => self.warnings.push(text),
                _ => {}
            }
        }
    }

    fn entry(&mut self, job: TaskId) -> &mut LoggedCompile {
        self.logged.entry(self.sources.get(&job).cloned().unwrap_or_default()).or_default()
    }
}

/// The other trials need the memory and the cores. On Windows the whole build ends with its supervisor.
impl Drop for TrialBuild {
    fn drop(&mut self) {
        let _ = self.cue(Cue::Finish, &self.compiles);
        let _ = self.supervisor.kill();
    }
}
