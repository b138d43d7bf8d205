//! One compile or link, as its log tells it.

use std::fmt;

use jobserver_broker::event::{Limit, Outcome, Route};
use jobserver_broker::quantity::{Bytes, Millis};
use jobserver_broker::unit::{Kind, Unit};

use crate::wording::plain;

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub unit: Unit,
    pub route: Route,
    pub state: State,
    pub queued: Millis,
    /// Its length and peak in earlier builds.
    pub usual_length: Option<Millis>,
    pub usual_peak: Option<Bytes>,
    pub threads: u32,
    /// The latest phase of the latest attempt.
    pub phase: Option<Phase>,
    /// What it held at the latest sample.
    pub held: Bytes,
    pub peak: Bytes,
    pub peak_phase: Option<Phase>,
    /// Its phase at the latest sample.
    pub(super) sampled_phase: Option<Phase>,
    pub pauses: usize,
    pub retries: usize,
    /// Whether another job held memory during its latest attempt.
    pub had_company: bool,
    /// The limit in force when it ran out of memory.
    pub fatal_limit: Option<Limit>,
    /// What it did, in order.
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Waiting,
    Running,
    Paused,
    Over(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phase {
    pub tool: String,
    pub arch: Option<String>,
}

/// A stretch of one attempt, spent paused or in one phase.
#[derive(Clone, Debug)]
pub struct Span {
    pub from: Millis,
    /// `None` while it lasts.
    pub to: Option<Millis>,
    pub phase: Option<Phase>,
    pub paused: bool,
    /// Its attempt was thrown away.
    pub lost: bool,
}

impl State {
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
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.arch {
            Some(arch) => out.pad(&format!("{} for {}", plain(&self.tool), plain(arch))),
            None => out.pad(&plain(&self.tool)),
        }
    }
}

impl Span {
    pub fn end(&self, now: Millis) -> Millis {
        self.to.unwrap_or(now)
    }

    pub fn length(&self, now: Millis) -> Millis {
        Millis(self.end(now).0 - self.from.0)
    }
}

impl Job {
    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            State::Over(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Whether it is a compile or a link, and not a compiler cache's look-up.
    pub fn is_work(&self) -> bool {
        self.unit.kind != Kind::Preprocess
    }

    /// The source, safe to print.
    pub fn name(&self) -> String {
        plain(&self.unit.source)
    }

    /// When its first attempt began.
    pub fn started(&self) -> Option<Millis> {
        self.spans.first().map(|span| span.from)
    }

    /// The time that its latest attempt spent unpaused.
    pub fn run_time(&self, now: Millis) -> Millis {
        self.time(now, |span| !span.paused && !span.lost)
    }

    pub fn paused_time(&self, now: Millis) -> Millis {
        self.time(now, |span| span.paused)
    }

    fn time(&self, now: Millis, counts: impl Fn(&Span) -> bool) -> Millis {
        Millis(self.spans.iter().filter(|span| counts(span)).map(|span| span.length(now).0).sum())
    }

    pub(super) fn enter(&mut self, state: State, at: Millis) {
        if let Some(span) = self.spans.last_mut().filter(|span| span.to.is_none()) {
            span.to = Some(at);
        }
        self.state = state;
        if state.holds_memory() {
            let paused = state == State::Paused;
            self.spans.push(Span { from: at, to: None, phase: self.phase.clone(), paused, lost: false });
        } else {
            self.held = Bytes::ZERO;
        }
    }

    pub(super) fn begin_phase(&mut self, phase: Phase, at: Millis) {
        let is_first = self.phase.replace(phase).is_none();
        match self.spans.last_mut().filter(|span| span.to.is_none()) {
            // The moment before the first look at a job belongs to the phase that the look finds.
            Some(span) if is_first => span.phase = self.phase.clone(),
            Some(_) => self.enter(self.state, at),
            None => {}
        }
    }

    pub(super) fn lose_attempt(&mut self) {
        self.spans.iter_mut().rev().take_while(|span| !span.lost).for_each(|span| span.lost = true);
    }

    /// Takes the most that it held since the last sample. A new tool starts small, so if the phase
    /// has changed meanwhile, the high is put down to the earlier one.
    pub(super) fn sample(&mut self, memory: Bytes) {
        let earlier = std::mem::replace(&mut self.sampled_phase, self.phase.clone());
        if memory >= self.peak {
            (self.peak, self.peak_phase) = (memory, earlier.or_else(|| self.phase.clone()));
        }
        if self.state.holds_memory() {
            self.held = memory;
        }
    }

    /// Takes the peak of an attempt that has ended, which samples may have missed.
    pub(super) fn reach(&mut self, memory: Bytes, was_killed: bool) {
        let sampled = self.sampled_phase.take();
        if memory > self.peak {
            (self.peak, self.peak_phase) = (memory, if was_killed { self.phase.clone() } else { sampled });
        }
    }
}
