//! A compiler that plays a recording back on some threads, and can be paused as a whole or step by step.

use std::collections::VecDeque;
use std::ops::Range;

use super::replay::Replay;
use crate::model::{Bytes, Phase, Recording, Sample, StepSample};

/// Times are seconds on the simulation's clock.
pub struct Compiler<'a> {
    phases: &'a [Phase],
    /// The chains of phases that have yet to begin.
    pending: VecDeque<Range<usize>>,
    chains: Vec<Chain<'a>>,
    threads: usize,
    spawn: f64,
    is_paused: bool,
    paused_steps: Vec<u32>,
}

/// Phases that run in turn on one thread.
struct Chain<'a> {
    first: usize,
    replay: Replay<'a>,
    /// The seconds of work that the chain had done at the time `since`.
    done: f64,
    since: f64,
    /// When the chain's level next changes. Infinite while the chain is paused.
    due: f64,
    level: Bytes,
}

impl Chain<'_> {
    fn progress(&self, now: f64) -> f64 {
        self.done + if self.due.is_finite() { (now - self.since).max(0.0) } else { 0.0 }
    }

    fn run_from(&mut self, time: f64) {
        self.since = time;
        self.due = time + self.replay.next_change(self.done) - self.done;
    }

    fn step(&self, now: f64) -> Option<StepSample> {
        let (place, Phase { tool, arch, .. }, memory) = self.replay.active(self.progress(now))?;
        Some(StepSample { id: (self.first + place) as u32, tool: tool.clone(), arch: arch.clone(), memory })
    }
}

impl<'a> Compiler<'a> {
    /// As in nvcc, the front end runs first, then the architectures side by side, and then the remaining
    /// phases. `spawn` is the gap before each phase.
    pub fn start(recording: &'a Recording, threads: u32, spawn: f64, now: f64) -> Self {
        let phases = &recording.phases[..];
        let (mut starts, mut arch) = (vec![0], None);
        for (at, phase) in phases.iter().enumerate().filter(|(_, phase)| phase.arch.is_some()) {
            if std::mem::replace(&mut arch, phase.arch.as_ref()) != phase.arch.as_ref() {
                starts.push(at);
            }
        }
        starts.extend(phases.iter().rposition(|phase| phase.arch.is_some()).map(|last| last + 1));
        starts.push(phases.len());
        let pending =
            starts.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect();
        let (threads, chains, paused_steps) = (threads.max(1) as usize, Vec::new(), Vec::new());
        let mut compiler = Self { phases, pending, chains, threads, spawn, is_paused: false, paused_steps };
        compiler.advance(now);
        compiler
    }

    /// Advances the chains that are due, and begins those for which there is a thread.
    pub fn advance(&mut self, now: f64) {
        for chain in self.chains.iter_mut().filter(|chain| chain.due <= now) {
            chain.done = chain.progress(now);
            chain.level = chain.replay.level(chain.done);
            chain.run_from(now);
        }
        self.chains.retain(|chain| chain.done < chain.replay.length);
        let is_named = |first: usize| self.phases[first].arch.is_some();
        while let Some(range) = self.pending.front().cloned() {
            let may_join = is_named(range.start) && self.chains.iter().all(|chain| is_named(chain.first));
            if self.chains.len() >= if may_join { self.threads } else { 1 } {
                break;
            }
            self.pending.pop_front();
            let (first, replay) = (range.start, Replay::new(&self.phases[range], self.spawn));
            let mut chain =
                Chain { first, level: replay.level(0.0), replay, done: 0.0, since: now, due: now };
            chain.run_from(now);
            self.chains.push(chain);
        }
    }

    pub fn is_over(&self) -> bool {
        self.chains.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// When [`Self::advance`] must next be called.
    pub fn due(&self) -> f64 {
        if self.is_over() {
            0.0
        } else {
            self.chains.iter().fold(f64::INFINITY, |due, chain| chain.due.min(due))
        }
    }

    pub fn level(&self) -> Bytes {
        self.chains.iter().map(|chain| chain.level).sum()
    }

    /// How many cores the compiler uses.
    pub fn width(&self) -> u32 {
        self.chains.iter().filter(|chain| chain.due.is_finite()).count() as u32
    }

    pub fn sample(&self, now: f64) -> Sample {
        let steps: Vec<_> = self.chains.iter().filter_map(|chain| chain.step(now)).collect();
        Sample { total: steps.iter().map(|step| step.memory).sum(), steps }
    }

    /// Pauses or resumes the whole compiler. A chain that is resumed loses `cost` seconds.
    pub fn set_paused(&mut self, is_paused: bool, now: f64, cost: f64) {
        self.is_paused = is_paused;
        for chain in &mut self.chains {
            let is_step_paused = chain.step(now).is_some_and(|step| self.paused_steps.contains(&step.id));
            match (is_paused || is_step_paused, chain.due.is_finite()) {
                (true, true) => (chain.done, chain.due) = (chain.progress(now), f64::INFINITY),
                (false, false) => chain.run_from(now + cost),
                _ => {}
            }
        }
    }

    pub fn pause_steps(&mut self, steps: Vec<u32>, now: f64, cost: f64) {
        self.paused_steps = steps;
        self.set_paused(self.is_paused, now, cost);
    }
}
