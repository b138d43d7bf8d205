//! A compiler that plays a recording back on some threads, and can be paused as a whole or step by step. Its cicc
//! and ptxas can have shims, which hold, kill and retry them.

use std::collections::VecDeque;
use std::ops::Range;

use super::replay::Replay;
use crate::model::gpu_compile::NVCC_STEPS;
use crate::model::{Bytes, Phase, Recording, Sample, ShimmedStep, StepOrder, StepSample, StepState};

/// A kill takes this many times as long as starting a process.
const KILL_SPAWNS: f64 = 4.0;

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
    has_shims: bool,
    /// The steps with shims, as [`Self::take_report`] last returned them.
    reported: Vec<ShimmedStep>,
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
    /// The index in the chain of the latest phase that has had a shim, and what that shim is doing.
    shim: Option<(usize, Shim)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shim {
    Reports(StepState),
    /// The step has been killed, and keeps its memory until the chain is due.
    Killing,
    /// The step has been released or has ended.
    Gone,
}

impl Chain<'_> {
    fn progress(&self, now: f64) -> f64 {
        self.done + if self.is_running() { (now - self.since).max(0.0) } else { 0.0 }
    }

    /// Whether the chain's shim keeps the chain from running.
    fn is_blocked(&self) -> bool {
        matches!(self.shim, Some((_, Shim::Killing | Shim::Reports(StepState::Held | StepState::Killed))))
    }

    fn is_running(&self) -> bool {
        self.due.is_finite() && !self.is_blocked()
    }

    /// Leaves the phase at `place` with no process, and with its work undone.
    fn stop_before(&mut self, place: usize, state: StepState) {
        (self.done, self.due, self.level) = (self.replay.start_of(place), f64::INFINITY, Bytes::ZERO);
        self.shim = Some((place, Shim::Reports(state)));
    }

    /// Lets a shim exit with its step, and holds the next step if that has a shim.
    fn meet_shims(&mut self) {
        let active = self.replay.active(self.done).map(|(place, phase, _)| (place, phase));
        if let Some((place, shim)) = &mut self.shim {
            let has_begun = self.done >= self.replay.start_of(*place);
            if !has_begun || active.is_some_and(|(active, _)| active == *place) {
                return;
            }
            *shim = Shim::Gone;
        }
        if let Some((place, _)) = active.filter(|(_, phase)| NVCC_STEPS.contains(&&*phase.tool)) {
            self.stop_before(place, StepState::Held);
        }
    }

    fn run_from(&mut self, time: f64) {
        self.since = time;
        self.due = time + self.replay.next_change(self.done) - self.done;
    }

    fn step(&self, now: f64) -> Option<StepSample> {
        let active =
            self.replay.active(self.progress(now)).filter(|_| self.due.is_finite() || !self.is_blocked());
        let (place, Phase { tool, arch, .. }, memory) = active?;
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
        let (is_paused, has_shims, reported) = Default::default();
        let mut compiler =
            Self { phases, pending, chains, threads, spawn, is_paused, paused_steps, has_shims, reported };
        compiler.advance(now);
        compiler
    }

    /// Gives cicc and ptxas shims. The caller must then [report](Self::take_report) those steps, and order them to start.
    pub fn set_shims(&mut self, has_shims: bool) {
        self.has_shims = has_shims;
        if has_shims {
            self.chains.iter_mut().for_each(Chain::meet_shims);
        }
    }

    /// The steps that have shims. The second value says whether one has newly lost its process or is yet to have one.
    /// `None` if the steps are as at the last call.
    pub fn take_report(&mut self) -> Option<(Vec<ShimmedStep>, bool)> {
        if !self.has_news() {
            return None;
        }
        let step = |(id, state)| {
            let Phase { tool, arch, .. } = &self.phases[id as usize];
            ShimmedStep { id, tool: tool.clone(), arch: arch.clone(), state }
        };
        let steps: Vec<_> = self.shim_states().map(step).collect();
        let before = std::mem::replace(&mut self.reported, steps.clone());
        let has_stopped = steps.iter().any(|step| step.state != StepState::Started && !before.contains(step));
        Some((steps, has_stopped))
    }

    fn shim_states(&self) -> impl Iterator<Item = (u32, StepState)> {
        self.chains.iter().filter_map(|chain| match chain.shim? {
            (place, Shim::Reports(state)) => Some(((chain.first + place) as u32, state)),
            (place, Shim::Killing) => Some(((chain.first + place) as u32, StepState::Started)),
            (_, Shim::Gone) => None,
        })
    }

    fn has_news(&self) -> bool {
        !self.shim_states().eq(self.reported.iter().map(|step| (step.id, step.state)))
    }

    /// How many shims of steps there are, each of which uses a little memory.
    pub fn shims(&self) -> usize {
        self.reported.len()
    }

    /// # Panics
    /// If the step's state rules the order out.
    pub fn obey(&mut self, step: u32, order: StepOrder, now: f64) {
        let has_step =
            |chain: &&mut Chain| chain.shim.is_some_and(|(place, _)| chain.first + place == step as usize);
        let chain = self.chains.iter_mut().find(has_step).expect("only a reported step gets orders");
        let Some((place, shim)) = chain.shim else { return };
        match (order, shim) {
            (StepOrder::Start | StepOrder::Release, Shim::Reports(StepState::Held)) => {
                let shim =
                    if order == StepOrder::Start { Shim::Reports(StepState::Started) } else { Shim::Gone };
                // The gap before the phase has started the shim, and is now passed again to start the step.
                (chain.shim, chain.done) = (Some((place, shim)), chain.done - self.spawn);
                chain.level = chain.replay.level(chain.done);
                if !self.is_paused {
                    chain.run_from(now);
                }
            }
            (StepOrder::Retry, Shim::Reports(StepState::Killed)) => chain.stop_before(place, StepState::Held),
            (StepOrder::Retry, Shim::Reports(StepState::Started)) => {
                chain.done = chain.progress(now);
                (chain.shim, chain.due) = (Some((place, Shim::Killing)), now + KILL_SPAWNS * self.spawn);
            }
            _ => panic!("the scheduler gave the order {order:?}, which the step's state rules out"),
        }
    }

    /// Kills the largest step, as the OOM killer does, and returns its id. `None` if that step has no shim to tell.
    pub fn lose_largest_step(&mut self) -> Option<u32> {
        let chain = self.chains.iter_mut().max_by_key(|chain| chain.level)?;
        let (place, shim) = chain.shim.filter(|(_, shim)| *shim != Shim::Gone)?;
        chain.stop_before(place, if shim == Shim::Killing { StepState::Held } else { StepState::Killed });
        Some((chain.first + place) as u32)
    }

    /// Advances the chains that are due, and begins those for which there is a thread.
    pub fn advance(&mut self, now: f64) {
        for chain in self.chains.iter_mut().filter(|chain| chain.due <= now) {
            if let Some((place, Shim::Killing)) = chain.shim {
                chain.stop_before(place, StepState::Held);
                continue;
            }
            chain.done = chain.progress(now);
            chain.level = chain.replay.level(chain.done);
            chain.run_from(now);
            if self.has_shims {
                chain.meet_shims();
            }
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
            let mut chain = Chain {
                first,
                level: replay.level(0.0),
                replay,
                done: 0.0,
                since: now,
                due: now,
                shim: None,
            };
            chain.run_from(now);
            if self.has_shims {
                chain.meet_shims();
            }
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
        if self.is_over() || self.has_news() {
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
        self.chains.iter().filter(|chain| chain.is_running()).count() as u32
    }

    pub fn sample(&self, now: f64) -> Sample {
        let steps: Vec<_> = self.chains.iter().filter_map(|chain| chain.step(now)).collect();
        Sample { total: steps.iter().map(|step| step.memory).sum(), steps }
    }

    /// Pauses or resumes the whole compiler. A chain that is resumed loses `cost` seconds.
    pub fn set_paused(&mut self, is_paused: bool, now: f64, cost: f64) {
        self.is_paused = is_paused;
        for chain in self.chains.iter_mut().filter(|chain| !chain.is_blocked()) {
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
