//! One task, as its log tells it.

use std::fmt;

use jobserver_broker::model::{Bytes, Limit, Millis, Outcome, Route, Unit, UnitKind};
use serde::Serialize;

use super::gpu::LoggedGpuUse;
use crate::console::plain;

#[derive(Clone, Debug, Default)]
pub struct LoggedTask {
    pub unit: Unit,
    pub route: Route,
    pub state: LoggedState,
    pub queued: Millis,
    /// Its length and peak in earlier builds.
    pub usual_length: Option<Millis>,
    pub usual_peak: Option<Bytes>,
    pub threads: u32,
    /// The latest step of the latest attempt.
    pub step: Option<StepName>,
    /// What it held at the latest sample.
    pub held: Bytes,
    pub peak: Bytes,
    pub peak_step: Option<StepName>,
    /// Its step at the latest sample.
    pub(super) sampled_step: Option<StepName>,
    pub pauses: usize,
    pub retries: usize,
    pub gpu: LoggedGpuUse,
    /// Whether another task held memory during its latest attempt.
    pub had_company: bool,
    /// The limit in force when it ran out of memory.
    pub fatal_limit: Option<Limit>,
    /// What it did, in order.
    pub spans: Vec<TimeSpan>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoggedState {
    #[default]
    Waiting,
    Running,
    Paused,
    Over(Outcome),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Compile,
    Link,
    Preprocess,
    Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepName {
    pub tool: String,
    pub arch: Option<String>,
}

/// A stretch of one attempt, spent paused or in one step.
#[derive(Clone, Debug)]
pub struct TimeSpan {
    pub from: Millis,
    /// `None` while it lasts.
    pub to: Option<Millis>,
    pub step: Option<StepName>,
    pub paused: bool,
    /// Its attempt was thrown away.
    pub lost: bool,
}

impl LoggedState {
    pub fn holds_memory(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Over(Outcome::Succeeded) => "succeeded",
            Self::Over(Outcome::Failed) => "failed",
            Self::Over(Outcome::OutOfMemory) => "out_of_memory",
            Self::Over(Outcome::Abandoned) => "abandoned",
            Self::Over(Outcome::Unknown) => "unknown",
        }
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.arch {
            Some(arch) => out.pad(&format!("{} for {}", plain(&self.tool), plain(arch))),
            None => out.pad(&plain(&self.tool)),
        }
    }
}

impl TimeSpan {
    pub fn end(&self, now: Millis) -> Millis {
        self.to.unwrap_or(now)
    }

    pub fn length(&self, now: Millis) -> Millis {
        Millis(self.end(now).0 - self.from.0)
    }
}

impl LoggedTask {
    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            LoggedState::Over(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Failed | Outcome::OutOfMemory))
    }

    /// False for a compiler cache's look-up, and for a command that turned out only to run other tasks.
    pub fn is_work(&self) -> bool {
        let was_let_go = self.route == Route::Adopted && self.outcome() == Some(Outcome::Abandoned);
        self.unit.kind != UnitKind::Preprocess && !(self.unit.is_command() && was_let_go)
    }

    pub fn kind(&self) -> TaskKind {
        match self.unit.kind {
            UnitKind::Command => TaskKind::Command,
            UnitKind::Compile => TaskKind::Compile,
            UnitKind::Link => TaskKind::Link,
            UnitKind::Preprocess => TaskKind::Preprocess,
        }
    }

    /// False where a server did its work, and no compiler was seen there.
    pub fn is_measured(&self) -> bool {
        self.route != Route::Unwatched || self.step.is_some()
    }

    /// The source, safe to print.
    pub fn name(&self) -> String {
        plain(&self.unit.source)
    }

    /// When its first attempt began.
    pub fn started(&self) -> Option<Millis> {
        self.spans.first().map(|span| span.from)
    }

    /// When its last attempt ended, which is `now` if that still runs.
    pub fn ended(&self, now: Millis) -> Option<Millis> {
        self.spans.last().map(|span| span.end(now))
    }

    /// The time that its latest attempt spent unpaused.
    pub fn run_time(&self, now: Millis) -> Millis {
        self.time(now, |span| !span.paused && !span.lost)
    }

    pub fn paused_time(&self, now: Millis) -> Millis {
        self.time(now, |span| span.paused)
    }

    fn time(&self, now: Millis, counts: impl Fn(&TimeSpan) -> bool) -> Millis {
        Millis(self.spans.iter().filter(|span| counts(span)).map(|span| span.length(now).0).sum())
    }

    pub(super) fn enter(&mut self, state: LoggedState, at: Millis) {
        if let Some(span) = self.spans.last_mut().filter(|span| span.to.is_none()) {
            span.to = Some(at);
        }
        self.state = state;
        if state.holds_memory() {
            let paused = state == LoggedState::Paused;
            self.spans.push(TimeSpan { from: at, to: None, step: self.step.clone(), paused, lost: false });
        } else {
            (self.held, self.gpu.held, self.gpu.waits) = (Bytes::ZERO, Bytes::ZERO, false);
        }
    }

    pub(super) fn begin_step(&mut self, step: StepName, at: Millis) {
        let is_first = self.step.replace(step).is_none();
        match self.spans.last_mut().filter(|span| span.to.is_none()) {
            // The moment before the first look at a task belongs to the step that the look finds.
            Some(span) if is_first => span.step = self.step.clone(),
            Some(_) => self.enter(self.state, at),
            None => {}
        }
    }

    pub(super) fn lose_attempt(&mut self) {
        self.spans.iter_mut().rev().take_while(|span| !span.lost).for_each(|span| span.lost = true);
    }

    /// Takes the most that it held since the last sample. A new tool starts small, so if the step
    /// has changed meanwhile, the high is put down to the earlier one.
    pub(super) fn sample(&mut self, memory: Bytes) {
        let earlier = std::mem::replace(&mut self.sampled_step, self.step.clone());
        if memory >= self.peak {
            (self.peak, self.peak_step) = (memory, earlier.or_else(|| self.step.clone()));
        }
        if self.state.holds_memory() {
            self.held = memory;
        }
    }

    /// Takes the peak of an attempt that has ended, which samples may have missed.
    pub(super) fn reach(&mut self, memory: Bytes, was_killed: bool) {
        let sampled = self.sampled_step.take();
        if memory > self.peak {
            (self.peak, self.peak_step) = (memory, if was_killed { self.step.clone() } else { sampled });
        }
    }
}
