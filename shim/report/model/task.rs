//! One task, put together from the events in its build's log.

use std::collections::BTreeMap;
use std::fmt;

use jobserver_broker::model::{Bytes, Cost, EarlierCost, Limit, Millis, Outcome, Route, Unit, UnitKind};

use super::gpu::LoggedGpuUse;
use crate::console::plain;

#[derive(Clone, Debug, Default)]
pub struct LoggedTask {
    pub unit: Unit,
    pub route: Route,
    pub state: LoggedState,
    pub queued: Millis,
    /// The task's length and peak in earlier builds. `None` if it has no history.
    pub usual_length: Option<Millis>,
    pub usual_peak: Option<Bytes>,
    pub threads: u32,
    /// The latest step of the latest attempt.
    pub step: Option<StepName>,
    /// The task's memory in the latest sample.
    pub used: Bytes,
    /// The peak that history has kept, and the step that reached it. Where history has kept none, as for a task that
    /// has failed or still runs, this is `most_used`.
    pub peak: Bytes,
    pub peak_step: Option<StepName>,
    /// The most memory that any attempt has used at one moment, on all of its threads.
    pub most_used: Bytes,
    pub(super) is_recorded: bool,
    /// The step that was running at the latest sample.
    pub(super) sampled_step: Option<StepName>,
    pub pauses: usize,
    /// The kernel's figures for the last attempt.
    pub cost: Option<Cost>,
    /// The last attempt ran with settings that trade time for memory.
    pub is_lean: bool,
    /// The kernel's figures for an attempt that ran out of memory, and was followed by a lean one.
    pub cost_before_lean: Option<Cost>,
    /// The figures of the file's last build.
    pub earlier: Option<EarlierCost>,
    pub retries: usize,
    pub gpu: LoggedGpuUse,
    /// Whether another task was running or paused during this task's latest attempt.
    pub ran_beside_others: bool,
    /// The memory limit at the moment when the task ran out of memory.
    pub fatal_limit: Option<Limit>,
    /// The steps and pauses of all attempts, in order.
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

/// A step, such as `ptxas for sm_80`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepName {
    pub tool: String,
    pub arch: Option<String>,
}

/// A part of one attempt, which the task spent paused or in one step.
#[derive(Clone, Debug)]
pub struct TimeSpan {
    pub from: Millis,
    /// `None` until the span has ended.
    pub to: Option<Millis>,
    pub step: Option<StepName>,
    pub paused: bool,
    /// `true` if the span's attempt was discarded, and the task started again or is waiting to.
    pub lost: bool,
}

impl LoggedState {
    pub fn uses_memory(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }

    /// The state as JSON and the live view spell it.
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
    /// How the task ended. `None` if it has not.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            LoggedState::Over(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Failed | Outcome::OutOfMemory))
    }

    /// Whether the task counts in a report's totals. A compiler cache's look-up does not. Nor does an adopted command
    /// that ramjob released, because it turned out only to run other tasks.
    pub fn is_work(&self) -> bool {
        let was_released = self.route == Route::Adopted && self.outcome() == Some(Outcome::Abandoned);
        self.unit.kind != UnitKind::Preprocess && !(self.unit.is_command() && was_released)
    }

    /// The kind of task, as JSON spells it.
    pub fn kind_name(&self) -> &'static str {
        match self.unit.kind {
            UnitKind::Command => "command",
            UnitKind::Compile => "compile",
            UnitKind::Link => "link",
            UnitKind::Preprocess => "preprocess",
        }
    }

    /// `false` if a server such as sccache's did the work, and ramjob saw no compiler in that server.
    pub fn is_measured(&self) -> bool {
        self.route != Route::Unwatched || self.step.is_some()
    }

    /// The task's source, made safe to print.
    pub fn name(&self) -> String {
        plain(&self.unit.source)
    }

    /// When the first attempt began. `None` if the task has never started.
    pub fn started(&self) -> Option<Millis> {
        self.spans.first().map(|span| span.from)
    }

    /// When the last attempt ended, or `now` if it is still running. `None` if the task has never started.
    pub fn ended(&self, now: Millis) -> Option<Millis> {
        self.spans.last().map(|span| span.end(now))
    }

    /// The time that the latest attempt has run, not counting pauses.
    pub fn run_time(&self, now: Millis) -> Millis {
        self.time(now, |span| !span.paused && !span.lost)
    }

    /// The time that all attempts together were paused.
    pub fn paused_time(&self, now: Millis) -> Millis {
        self.time(now, |span| span.paused)
    }

    /// The time between being queued and ending in which the task was held or paused, or ran an attempt that was lost.
    pub fn waiting_time(&self, now: Millis) -> Millis {
        Millis(self.ended(now).unwrap_or(now).0 - self.queued.0 - self.run_time(now).0)
    }

    /// The step in which the latest attempt has run longest.
    pub fn slowest_step(&self, now: Millis) -> Option<&StepName> {
        let mut times = BTreeMap::<_, u64>::new();
        for span in self.spans.iter().filter(|span| !span.paused && !span.lost) {
            *times.entry(span.step.as_ref()).or_default() += span.length(now).0;
        }
        times.into_iter().max_by_key(|&(_, time)| time)?.0
    }

    fn time(&self, now: Millis, counts: impl Fn(&TimeSpan) -> bool) -> Millis {
        Millis(self.spans.iter().filter(|span| counts(span)).map(|span| span.length(now).0).sum())
    }

    /// Ends the open span, and begins another if the task is running or paused in its new state.
    pub(super) fn enter(&mut self, state: LoggedState, at: Millis) {
        if let Some(span) = self.spans.last_mut().filter(|span| span.to.is_none()) {
            span.to = Some(at);
        }
        self.state = state;
        if state.uses_memory() {
            let paused = state == LoggedState::Paused;
            self.spans.push(TimeSpan { from: at, to: None, step: self.step.clone(), paused, lost: false });
        } else {
            (self.used, self.gpu.used, self.gpu.waits) = (Bytes::ZERO, Bytes::ZERO, false);
        }
    }

    pub(super) fn begin_step(&mut self, step: StepName, at: Millis) {
        let is_first = self.step.replace(step).is_none();
        match self.spans.last_mut().filter(|span| span.to.is_none()) {
            // The broker sees a task's first step a moment after the task starts. That moment counts as the step's.
            Some(span) if is_first => span.step = self.step.clone(),
            Some(_) => self.enter(self.state, at),
            None => {}
        }
    }

    /// Marks the spans of the latest attempt as `lost`.
    pub(super) fn discard_attempt(&mut self) {
        for span in self.spans.iter_mut().rev().take_while(|span| !span.lost) {
            span.lost = true;
        }
    }

    /// Records the most memory that the task has used since the previous sample. If the step has changed since then,
    /// a new peak is put down to the earlier step, because a new process starts small.
    pub(super) fn sample(&mut self, memory: Bytes) {
        let earlier = std::mem::replace(&mut self.sampled_step, self.step.clone());
        self.most_used = self.most_used.max(memory);
        if memory >= self.peak && !self.is_recorded {
            (self.peak, self.peak_step) = (memory, earlier.or_else(|| self.step.clone()));
        }
        if self.state.uses_memory() {
            self.used = memory;
        }
    }

    /// Takes the peak of an attempt from history. A task that ran again with lean settings has two, of which the higher
    /// counts. History has a made-up `step` for a task that ended before any sample.
    pub(super) fn record(&mut self, peak: Bytes, step: StepName) {
        if !std::mem::replace(&mut self.is_recorded, true) || peak > self.peak {
            (self.peak, self.peak_step) = (peak, self.step.is_some().then_some(step));
        }
    }

    /// Takes the kernel's figures for an attempt that has ended.
    pub(super) fn count(&mut self, cost: Cost, is_lean: bool, earlier: Option<EarlierCost>) {
        if is_lean && !self.is_lean {
            self.cost_before_lean = self.cost;
        }
        (self.cost, self.is_lean, self.earlier) = (Some(cost), is_lean, earlier);
    }

    /// Records the exact peak of an attempt that has ended, which the samples may have missed. A killed attempt peaked
    /// in the step that was killed.
    pub(super) fn end_with_peak(&mut self, memory: Bytes, was_killed: bool) {
        let sampled = self.sampled_step.take();
        self.most_used = self.most_used.max(memory);
        if memory > self.peak && !self.is_recorded {
            (self.peak, self.peak_step) = (memory, if was_killed { self.step.clone() } else { sampled });
        }
    }
}
