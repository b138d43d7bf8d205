//! What is known of one task's GPU memory, from its history and from watching it.

use std::collections::VecDeque;
use std::time::Duration;

use super::{GpuStanding, HostState};
use crate::model::{Bytes, GpuLimits, GpuRequest, GpuScope, GpuUse, Outcome, Phase, Recording, TaskId, Unit};
use crate::tuning::gpu::*;

/// The phases of a recording. The first is there only if the task could be stopped at the gate.
const BEFORE_OPENING: &str = "host";
const ON_THE_DEVICE: &str = "gpu";

pub struct GpuTask {
    pub name: String,
    pub limits: GpuLimits,
    pub may_retry: bool,
    pub is_in_a_worker: bool,
    /// Its GPU memory may be moved to the host.
    pub may_move: bool,
    /// What its worker held before it began, such as a fixture. That counts as another program's.
    pub inherited: Bytes,
    /// The least that it is known to need. Zero if it has run without a GPU.
    pub need: Option<Bytes>,
    /// What it claims after running out of memory.
    raised_claim: Bytes,
    /// For how long it has used the device before, and how long it took to get there, if it passed the gate.
    length: Option<Duration>,
    lead: Option<Duration>,
    /// The peaks of tasks with its name and other arguments.
    relatives: Vec<Bytes>,
    pub shortages: u32,
    pub overtaken: u32,
    /// Since when other programs have left it too little.
    pub crowded_out_at: Option<Duration>,
    /// The GPU on which its claim fitted at the last reading. It starts only if it fits at the next one too.
    pub chosen: Option<String>,
    /// Where it may start in this decision, and with what claim.
    pub placement: Option<(String, Option<Bytes>)>,
    /// It has had an offer, and had no core or host memory to take it up.
    pub missed_placement: bool,
    pub is_refused: bool,
    told_wait: bool,
    pub attempt: Option<GpuAttempt>,
}

#[derive(Default)]
pub struct GpuAttempt {
    pub gpu: String,
    began: Duration,
    /// What it may grow to, and when it was last given that.
    claim: Option<Bytes>,
    granted_at: Duration,
    /// It wants a claim.
    pub asks: bool,
    pub used: Bytes,
    peak: Bytes,
    /// By how much it has outgrown its claim since the reading before.
    unclaimed_growth: Bytes,
    /// Its memory is on the host, or on its way there, until it has a claim again.
    is_moved: bool,
    /// When it was first seen to use the device, and whether that was before it held anything.
    reached_at: Option<Duration>,
    was_seen_opening: bool,
    /// When it last opened a device file or grew.
    active_at: Duration,
    open_files: u32,
    pub idle: Duration,
    had_company: bool,
    /// What was free at the last reading and the one before, with what it held itself.
    room: Bytes,
    earlier_room: Option<Bytes>,
    is_estimated: bool,
    /// Its start was missed.
    is_partial: bool,
    ran_short: bool,
}

impl GpuTask {
    pub fn new(now: Duration, unit: &Unit, request: GpuRequest) -> Self {
        let (own, relatives): (Vec<_>, Vec<_>) =
            request.known.iter().partition(|record| record.unit == unit.on_gpu());
        let phase = |tool| {
            let mut phases = own
                .iter()
                .filter(|record| !record.recording.cut_short)
                .flat_map(|record| &record.recording.phases);
            phases.find(|phase| phase.tool == tool).map(|phase| phase.length.into())
        };
        let newest = |cut_short| {
            Some(own.iter().find(|record| record.recording.cut_short == cut_short)?.recording.peak())
        };
        // What it has met under another broker is unknown, so it gets the benefit of the doubt.
        let rejoined = |gpu| GpuAttempt {
            gpu,
            began: now,
            is_partial: true,
            had_company: true,
            ..GpuAttempt::default()
        };
        Self {
            name: unit.source.clone(),
            limits: request.limits,
            may_retry: request.may_retry,
            is_in_a_worker: request.is_in_a_worker,
            may_move: request.may_move,
            inherited: Bytes::ZERO,
            need: newest(false).max(newest(true)),
            raised_claim: newest(true).unwrap_or_default().scaled(RETRY_MARGIN),
            length: phase(ON_THE_DEVICE),
            lead: phase(BEFORE_OPENING),
            relatives: relatives
                .iter()
                .map(|record| record.recording.peak())
                .filter(|&peak| peak > Bytes::ZERO)
                .collect(),
            shortages: 0,
            overtaken: 0,
            crowded_out_at: None,
            chosen: None,
            placement: None,
            missed_placement: false,
            is_refused: false,
            told_wait: false,
            attempt: request.placed.map(rejoined),
        }
    }

    pub fn is_on(&self, gpu: &str) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.gpu == gpu)
    }

    pub fn used(&self) -> Bytes {
        self.attempt.as_ref().map_or(Bytes::ZERO, |attempt| attempt.used)
    }

    pub fn peak(&self) -> Bytes {
        self.attempt.as_ref().map_or(Bytes::ZERO, |attempt| attempt.peak)
    }

    pub fn claim(&self) -> Option<Bytes> {
        self.attempt.as_ref()?.claim
    }

    /// What it counts as on its GPU. A framework that has given memory back may well take it again.
    pub fn load(&self) -> Bytes {
        if self.is_moved() {
            self.used()
        } else {
            self.claim().unwrap_or_default().max(self.peak().scaled(MARGIN))
        }
    }

    pub fn unclaimed_growth(&self) -> Bytes {
        self.attempt.as_ref().map_or(Bytes::ZERO, |attempt| attempt.unclaimed_growth)
    }

    pub fn is_moved(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.is_moved)
    }

    /// It then asks for what it held, and for room to grow.
    pub fn move_to_host(&mut self) {
        let Some(attempt) = &mut self.attempt else { return };
        (attempt.claim, attempt.asks, attempt.is_moved) = (None, true, true);
        self.need = self.need.max(Some(attempt.peak));
        self.raised_claim = self.raised_claim.max(attempt.peak.scaled(RETRY_MARGIN));
    }

    /// The claim that follows from what it is known to need.
    pub fn known_claim(&self) -> Option<Bytes> {
        self.need.filter(|&need| need > Bytes::ZERO).map(|need| need.scaled(MARGIN).max(self.raised_claim))
    }

    /// It has a claim that is only a guess, until it has shown its size.
    pub fn is_learning(&self) -> bool {
        self.claim().is_some() && self.known_claim().is_none()
    }

    /// What it claims while nothing is known of it, out of a `planned` size. With care that is the most that tasks of
    /// its name have needed, and otherwise the mean of the latest tasks.
    pub fn guess(&self, planned: Bytes, learnt: &VecDeque<(String, Bytes)>, with_care: bool) -> Bytes {
        let first = planned.scaled(FIRST_GUESS);
        let guess = if with_care {
            let namesakes = learnt.iter().filter(|(name, peak)| *name == self.name && *peak > Bytes::ZERO);
            let largest = namesakes.map(|&(_, peak)| peak).chain(self.relatives.iter().copied()).max();
            largest.map_or(first, |largest| largest.scaled(RETRY_MARGIN))
        } else {
            let peaks = learnt.iter().map(|&(_, peak)| peak).chain(self.relatives.iter().copied());
            let (count, sum) = peaks.fold((1, first), |(count, sum), peak| (count + 1, sum + peak));
            Bytes(sum.0 / count)
        };
        guess.max(planned.scaled(if with_care { LEAST_CAREFUL_GUESS } else { LEAST_GUESS })).min(planned)
    }

    fn shows_opening(&self, scope: &GpuScope) -> bool {
        scope.open_files.is_some() && !self.is_in_a_worker
    }

    /// Whether it may be started with no claim. The gate is a race, so a task that is known to need memory is left
    /// to it only if it has been stopped there in time before, and could be retried.
    pub fn may_start_ahead(&self, scope: &GpuScope) -> bool {
        match self.need {
            Some(Bytes::ZERO) => true,
            Some(_) => self.shows_opening(scope) && self.may_retry && self.lead.is_some(),
            None => self.shows_opening(scope),
        }
    }

    /// How much longer it is expected to run. With no history, that is as long as it has run so far.
    pub fn time_left(&self, now: Duration) -> Duration {
        let arrival = |began: Duration| (began + self.lead.unwrap_or_default()).max(now);
        let on_device_from = self.attempt.as_ref().map_or(arrival(now), |attempt| {
            attempt.reached_at.unwrap_or(arrival(attempt.began)).max(if attempt.asks {
                now
            } else {
                attempt.granted_at
            })
        });
        self.length.map_or(now.saturating_sub(on_device_from), |length| {
            (on_device_from + length).saturating_sub(now)
        })
    }

    pub fn has_known_length(&self) -> bool {
        self.length.is_some()
    }

    pub fn waits_for_gpu(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.asks && attempt.reached_at.is_some())
    }

    pub fn observe(&mut self, now: Duration, id: TaskId, scope: &GpuScope, used: Bytes, host: HostState) {
        let shows_opening = self.shows_opening(scope);
        let Some(attempt) = &mut self.attempt else { return };
        let listed = scope.open_files.iter().flatten().find(|(task, _)| *task == id);
        let open_files = listed.filter(|_| shows_opening).map_or(attempt.open_files, |&(_, count)| count);
        let is_active = open_files > attempt.open_files || used > attempt.used.scaled(GROWTH);
        if is_active {
            attempt.was_seen_opening |= attempt.reached_at.is_none() && used == Bytes::ZERO;
            attempt.reached_at.get_or_insert(now);
            attempt.asks |= attempt.claim.is_none() && attempt.used == Bytes::ZERO;
        }
        if is_active || host.is_paused {
            attempt.active_at = now;
        }
        attempt.unclaimed_growth = used - attempt.used.max(attempt.claim.unwrap_or_default());
        (attempt.used, attempt.peak, attempt.open_files) = (used, attempt.peak.max(used), open_files);
        attempt.earlier_room = Some(attempt.room);
        attempt.idle = host.idle.min(now - attempt.began.max(attempt.granted_at));
    }

    pub fn note_surroundings(&mut self, scope: &GpuScope, has_company: bool) {
        let shows_opening = self.shows_opening(scope);
        let Some(attempt) = &mut self.attempt else { return };
        attempt.had_company |= has_company && (attempt.claim.is_some() || attempt.reached_at.is_some());
        attempt.is_estimated |=
            scope.shares.is_none() && has_company && (attempt.reached_at.is_some() || !shows_opening);
        attempt.room = scope.free + attempt.used;
    }

    /// Withdraws a guess once the task's memory has stood still. Returns whether it has just shown its size.
    pub fn settle(&mut self, now: Duration, scope: &GpuScope) -> bool {
        let (is_learning, shows_opening) = (self.is_learning(), self.shows_opening(scope));
        let Some(attempt) = self.attempt.as_mut().filter(|_| is_learning) else { return false };
        // One that holds nothing yet comes to the gate again, if it has one that shows more than the opening.
        let patience = match attempt.used {
            Bytes::ZERO if shows_opening && scope.shares.is_some() => SETTLING_WITH_CARE,
            Bytes::ZERO => SETTLING_UNSEEN,
            _ if self.may_retry => SETTLING,
            used if used < BARE_CONTEXT => SETTLING_UNSEEN,
            _ => SETTLING_WITH_CARE,
        };
        let has_settled = now - attempt.active_at >= patience;
        attempt.claim = attempt.claim.filter(|_| !has_settled);
        has_settled
    }

    pub fn grant(&mut self, now: Duration, claim: Bytes) {
        if let Some(attempt) = &mut self.attempt {
            (attempt.claim, attempt.asks, attempt.idle) = (Some(claim), false, Duration::ZERO);
            (attempt.granted_at, attempt.active_at, attempt.is_moved) = (now, now, false);
        }
    }

    /// Begins an attempt on the GPU that it was offered, if it `has_started`. Returns that GPU.
    pub fn begin_if_started(&mut self, now: Duration, has_started: bool) -> Option<String> {
        let (gpu, claim) = self.placement.take()?;
        self.missed_placement = !has_started;
        if !has_started {
            return None;
        }
        let asks = self.known_claim().is_some();
        self.attempt = Some(GpuAttempt { gpu: gpu.clone(), began: now, asks, ..GpuAttempt::default() });
        if let Some(claim) = claim {
            self.grant(now, claim);
        }
        Some(gpu)
    }

    /// Whether it waits for GPU memory, if that has changed since this was last asked.
    pub fn change_of_wait(&mut self) -> Option<bool> {
        let waits = if self.attempt.is_some() { self.waits_for_gpu() } else { self.is_refused };
        (std::mem::replace(&mut self.told_wait, waits) != waits).then_some(waits)
    }

    pub fn standing(&self) -> GpuStanding {
        GpuStanding {
            is_barred: self.attempt.is_none() && self.placement.is_none(),
            waits_for_gpu: self.waits_for_gpu(),
            is_on_device: self.attempt.as_ref().is_some_and(|attempt| attempt.reached_at.is_some()),
            runs_in_a_worker: self.is_in_a_worker && self.attempt.is_some(),
            need: self.need.unwrap_or_default(),
        }
    }

    pub fn usage(&self) -> Option<GpuUse> {
        let GpuAttempt { ref gpu, used, peak, had_company, room, earlier_room, is_estimated, .. } =
            *self.attempt.as_ref()?;
        let room = room.min(earlier_room.unwrap_or(room));
        Some(GpuUse { gpu: gpu.clone(), used, peak, is_measured: !is_estimated, had_company, room })
    }

    pub fn reach(&mut self, peak: Bytes) {
        if let Some(attempt) = &mut self.attempt {
            attempt.peak = attempt.peak.max(peak);
        }
    }

    pub fn has_run_short(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.ran_short)
    }

    /// Raises its need and its claim after it has run out of memory. After the second time it runs alone.
    pub fn fall_short(&mut self, asked: Option<Bytes>) {
        let Some(GpuUse { peak, room, is_measured, .. }) = self.usage() else { return };
        let used = if is_measured { peak } else { Bytes::ZERO };
        let need = asked.map_or(used.max(room), |asked| used + asked).max(Bytes::mib(1));
        self.shortages += 1;
        self.raised_claim = match (self.shortages, asked) {
            (1, Some(_)) => need.max(self.claim().unwrap_or_default()).scaled(RETRY_MARGIN),
            _ => Bytes(u64::MAX),
        };
        self.need = self.need.max(Some(need));
        if let Some(attempt) = &mut self.attempt {
            attempt.ran_short = true;
        }
    }

    /// Forgets an attempt, except that it has passed the gate.
    pub fn reset(&mut self, now: Duration) {
        if let Some(attempt) = self.attempt.take().filter(|attempt| attempt.was_seen_opening) {
            self.lead = Some(attempt.reached_at.unwrap_or(now) - attempt.began);
        }
        (self.chosen, self.crowded_out_at, self.told_wait) = (None, None, false);
    }

    /// A task that has run out of memory leaves a lower bound. One whose share was hidden leaves nothing.
    pub fn recording(&self, now: Duration, outcome: Outcome) -> Option<Recording> {
        let attempt = self.attempt.as_ref()?;
        let peak = match outcome {
            _ if attempt.ran_short => self.need?,
            Outcome::Succeeded if !attempt.is_partial && !attempt.is_estimated => attempt.peak,
            _ => return None,
        };
        let phase = |tool: &str, length: Duration, peak: Bytes| Phase {
            tool: tool.into(),
            arch: None,
            length: length.into(),
            kib: vec![u32::try_from(peak.0.div_ceil(1024)).unwrap_or(u32::MAX)],
        };
        let reached_at = attempt.reached_at.filter(|_| attempt.was_seen_opening);
        let before = reached_at.map(|at| phase(BEFORE_OPENING, at - attempt.began, Bytes::ZERO));
        let from = reached_at.unwrap_or(attempt.began).max(attempt.granted_at);
        let phases = before.into_iter().chain([phase(ON_THE_DEVICE, now - from, peak)]).collect();
        Some(Recording { phases, cut_short: attempt.ran_short })
    }
}
