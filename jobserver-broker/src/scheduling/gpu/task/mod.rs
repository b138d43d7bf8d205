//! What is known of one task's GPU memory, from its history and from watching it.

mod pool_worker;

use std::collections::VecDeque;
use std::time::Duration;

use super::{GpuStanding, HostState};
use crate::model::{Bytes, GpuLimits, GpuRequest, GpuScope, GpuUse, Outcome, Phase, Recording, TaskId, Unit};
use crate::tuning::gpu::*;

/// The names of the two phases in a recording of GPU memory. The first is there only if the task was seen to
/// open the device before it took memory.
const BEFORE_OPENING: &str = "host";
const ON_THE_DEVICE: &str = "gpu";
/// A moved task is back on its GPU when it uses this share of what it had. The driver's own part may differ.
const NEARLY_ALL: f64 = 0.9;
/// A claim that is cut down to the size of the device.
const WHOLE_GPU: Bytes = Bytes(u64::MAX);

pub struct GpuTask {
    pub name: String,
    pub limits: GpuLimits,
    pub may_retry: bool,
    pub is_in_a_worker: bool,
    is_held_at_device: bool,
    is_in_a_pool: bool,
    /// The task whose process has started this one.
    pub caller: Option<TaskId>,
    /// The task's GPU memory may be moved to the host.
    pub may_move: bool,
    /// The user has been told that this task keeps memory which others wait for.
    pub is_known_to_keep: bool,
    /// What the task's worker used before the task began, such as CUDA's context or a fixture. That is no
    /// part of the task's use or of its claim.
    pub inherited: Bytes,
    /// The task's worker has run something before, and so may keep memory.
    pub may_keep_memory: bool,
    /// The task's need together with what its worker keeps. History has this sum, since it does not depend on
    /// which of the tests that share a fixture comes first.
    whole_need: Option<Bytes>,
    /// The GPU on which the last plan has left the task waiting for kept memory.
    pub awaited_keepers: Option<String>,
    /// The least that the task is known to need. Zero if it has run without a GPU, and `None` if nothing is
    /// known.
    pub need: Option<Bytes>,
    /// The least that the task claims, after it has run out of memory or has been moved.
    raised_claim: Bytes,
    /// For how long an earlier run used the device.
    length: Option<Duration>,
    /// How long an earlier run took to open the device. `None` unless the opening was seen before any memory
    /// was taken.
    lead: Option<Duration>,
    /// The largest peak among the running tasks with the same name, which are the other workers of a pool.
    pub siblings_peak: Bytes,
    /// The recorded peaks of the same command with other arguments.
    relatives: Vec<Bytes>,
    /// How often the task has run out of GPU memory.
    pub shortages: u32,
    /// How many other tasks have been given a claim while this one was refused.
    pub overtaken: u32,
    /// Since when other programs have left the task too little.
    pub crowded_out_at: Option<Duration>,
    /// The GPU on which the task's claim fitted in the last plan. The task starts only if the claim still
    /// fits at the next reading.
    pub chosen: Option<String>,
    /// The GPU on which the task may start in this decision, and its claim there. The claim is `None` for a
    /// start ahead.
    pub placement: Option<(String, Option<Bytes>)>,
    /// The task's last placement went unused, for want of a core or of host memory.
    pub missed_placement: bool,
    /// The last plan gave the task neither a claim nor a placement.
    pub is_refused: bool,
    /// What the last `GpuOrder::Wait` for this task has said.
    told_wait: bool,
    pub attempt: Option<GpuAttempt>,
}

#[derive(Default)]
pub struct GpuAttempt {
    pub gpu: String,
    began: Duration,
    /// The size that the attempt may grow to.
    claim: Option<Bytes>,
    /// When the attempt was last given a claim.
    granted_at: Duration,
    /// The attempt wants a claim.
    pub asks: bool,
    pub used: Bytes,
    peak: Bytes,
    /// By how much the attempt has grown beyond its claim since the previous reading.
    unclaimed_growth: Bytes,
    /// The attempt's memory is on the host, or on its way there, until the attempt has a claim again.
    is_moved: bool,
    /// What the attempt had on the GPU before a move, until that is back there.
    moved: Bytes,
    /// Since when a pool's worker has lent its claim to others. `None` once it has the claim again.
    lent_at: Option<Duration>,
    /// The last reading found the process stopped by a signal.
    is_stopped: bool,
    /// When the attempt was first seen to use the device.
    reached_at: Option<Duration>,
    /// At `reached_at` the attempt had opened the device, but had taken no memory yet.
    was_seen_opening: bool,
    /// When the attempt last opened a device file, grew, or was paused.
    active_at: Duration,
    open_files: u32,
    pub idle: Duration,
    had_company: bool,
    pub was_crowded: bool,
    /// The free memory plus the attempt's own and its worker's, at the last reading and at the one before.
    room: Bytes,
    earlier_room: Option<Bytes>,
    /// The attempt has shared a GPU that hides each process's memory, so its figures are estimates.
    is_estimated: bool,
    /// The attempt began under another broker, so its start was missed.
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
        let need = newest(false).max(newest(true));
        // Whether a rejoined task had company under the other broker is unknown. Assuming that it had allows
        // a retry.
        let rejoined = |gpu| GpuAttempt {
            gpu,
            began: now,
            is_partial: true,
            had_company: true,
            ..GpuAttempt::default()
        };
        let raised_claim = match newest(true) {
            // How much the task wanted when it ran out is unknown, and it has no retry to find that out.
            Some(_) if request.is_held_at_device && !request.may_retry => WHOLE_GPU,
            bound => bound.unwrap_or_default().scaled(RETRY_MARGIN),
        };
        Self {
            name: unit.source.clone(),
            limits: request.limits,
            may_retry: request.may_retry,
            is_in_a_worker: request.is_in_a_worker,
            may_move: request.may_move,
            is_known_to_keep: false,
            is_held_at_device: request.is_held_at_device,
            is_in_a_pool: request.is_in_a_pool,
            caller: request.caller,
            inherited: Bytes::ZERO,
            may_keep_memory: request.may_keep_memory,
            whole_need: need,
            awaited_keepers: None,
            need,
            raised_claim,
            length: phase(ON_THE_DEVICE),
            lead: phase(BEFORE_OPENING),
            siblings_peak: Bytes::ZERO,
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

    /// Takes what the worker of a waiting task keeps just now.
    pub fn inherit(&mut self, kept: Bytes) {
        let least = if self.shortages > 0 { Bytes::mib(1) } else { Bytes::ZERO };
        (self.inherited, self.need) = (kept, self.whole_need.map(|need| (need - kept).max(least)));
    }

    /// Whether the task's worker may well have some of the task's need already, unseen in a container.
    pub fn may_have_its_memory(&self, scope: &GpuScope) -> bool {
        scope.shares.is_none() && self.may_keep_memory
    }

    pub fn awaits_keepers_on(&self, gpu: &str) -> bool {
        self.awaited_keepers.as_deref() == Some(gpu)
    }

    /// Whether another process has the one context of a GPU in exclusive-process mode.
    pub fn finds_taken(&self, scope: &GpuScope) -> bool {
        scope.contexts > Some(0) && self.peak() + self.inherited == Bytes::ZERO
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

    /// The memory that the task counts as on its GPU: its claim, or its peak if that is higher. A framework
    /// that has given memory back may well take it again.
    pub fn load(&self) -> Bytes {
        if self.is_moved() || self.lent_at().is_some() || self.is_between_jobs() {
            self.used()
        } else if self.raised_claim == WHOLE_GPU && self.has_grown_and_rests() {
            self.largest_job()
        } else {
            self.claim().unwrap_or_default().max(self.peak().scaled(MARGIN))
        }
    }

    /// Whether some of the task's memory has yet to come back from the host.
    pub fn is_returning(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.moved > Bytes::ZERO)
    }

    pub fn unclaimed_growth(&self) -> Bytes {
        self.attempt.as_ref().map_or(Bytes::ZERO, |attempt| attempt.unclaimed_growth)
    }

    pub fn is_moved(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.is_moved)
    }

    /// Takes the task's claim away. The task then asks for the memory that it used, and for room to grow.
    pub fn move_to_host(&mut self) {
        let Some(attempt) = &mut self.attempt else { return };
        (attempt.claim, attempt.asks, attempt.is_moved) = (None, true, true);
        attempt.moved = attempt.used;
        self.need = self.need.max(Some(attempt.peak));
        self.raised_claim = self.raised_claim.max(attempt.peak.scaled(RETRY_MARGIN));
    }

    /// The claim that follows from the task's known need. `None` if no need is known, or if the task uses no
    /// GPU.
    pub fn known_claim(&self) -> Option<Bytes> {
        self.need.filter(|&need| need > Bytes::ZERO).map(|need| need.scaled(MARGIN).max(self.raised_claim))
    }

    /// Whether the task's claim is only a guess, which lasts until the task has shown its size.
    pub fn is_learning(&self) -> bool {
        self.claim().is_some() && self.known_claim().is_none()
    }

    /// The claim of a task with no history, on a GPU with `planned` memory. `with_care` it follows the
    /// largest peak of tasks with the same name, and otherwise the mean peak of the latest tasks.
    pub fn guess(&self, planned: Bytes, learnt: &VecDeque<(String, Bytes)>, with_care: bool) -> Bytes {
        let first = planned.scaled(if self.is_a_pool_worker() { LONE_GUESS } else { FIRST_GUESS });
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

    /// Whether the readings show the moment at which this task opens the device.
    fn shows_opening(&self, scope: &GpuScope) -> bool {
        scope.open_files.is_some() && !self.is_in_a_worker
    }

    /// Whether the task may start with no claim. Pausing it when it opens the device is a race. So a task
    /// that is known to need memory starts ahead only if its opening was seen in time before, and if it can
    /// be retried.
    pub fn may_start_ahead(&self, scope: &GpuScope) -> bool {
        match self.need {
            Some(Bytes::ZERO) => true,
            _ if self.is_held_at_device => false,
            Some(_) => self.shows_opening(scope) && self.may_retry && self.lead.is_some(),
            None => self.shows_opening(scope),
        }
    }

    /// How much longer the task is expected to run. With no history, that is as long as it has run so far.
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

    /// Whether the task has reached the device, and must stay paused until it has a claim.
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
        // A lender may have begun a job before its pause arrived. It then needs its claim back before all others.
        attempt.lent_at.take_if(|_| is_active && !attempt.is_moved);
        attempt.is_stopped = scope.stopped.contains(&id);
        if is_active || host.is_paused {
            attempt.active_at = now;
        }
        // A task can run only when its memory is back, so its idleness counts from then. The task may free some of that
        // memory before a reading has seen it all.
        let has_levelled_off = used > Bytes::ZERO && now - attempt.active_at >= SETTLING_WITH_CARE;
        let is_back = used >= attempt.moved.scaled(NEARLY_ALL) || has_levelled_off;
        if attempt.moved > Bytes::ZERO && !attempt.is_moved && is_back {
            (attempt.moved, attempt.granted_at) = (Bytes::ZERO, now);
        }
        attempt.unclaimed_growth = used - attempt.used.max(attempt.claim.unwrap_or_default());
        (attempt.used, attempt.peak, attempt.open_files) = (used, attempt.peak.max(used), open_files);
        attempt.earlier_room = Some(attempt.room);
        attempt.idle = host.idle.min(now - attempt.began.max(attempt.granted_at));
    }

    pub fn note_surroundings(&mut self, scope: &GpuScope, has_company: bool, has_keepers: bool) {
        let (shows_opening, is_taken) = (self.shows_opening(scope), self.finds_taken(scope));
        let Some(attempt) = &mut self.attempt else { return };
        attempt.had_company |= has_company && (attempt.claim.is_some() || attempt.reached_at.is_some());
        attempt.had_company |= has_keepers || is_taken;
        attempt.is_estimated |=
            scope.shares.is_none() && has_company && (attempt.reached_at.is_some() || !shows_opening);
        attempt.room = scope.free + attempt.used + self.inherited;
    }

    /// Withdraws a guessed claim once the task's memory has stopped growing. Returns `true` if that has just
    /// happened.
    pub fn settle(&mut self, now: Duration, scope: &GpuScope) -> bool {
        let (is_learning, shows_opening) = (self.is_learning(), self.shows_opening(scope));
        let Some(attempt) = self.attempt.as_mut().filter(|_| is_learning) else { return false };
        // A task that uses no memory yet can lose its guess soon if its next use of the device will be seen,
        // since it then asks for a claim again.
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
        self.crowded_out_at
            .take_if(|_| self.attempt.as_ref().is_some_and(|attempt| attempt.lent_at.is_some()));
        if let Some(attempt) = &mut self.attempt {
            (attempt.claim, attempt.asks, attempt.idle) = (Some(claim), false, Duration::ZERO);
            (attempt.granted_at, attempt.active_at, attempt.is_moved) = (now, now, false);
            attempt.lent_at = None;
        }
    }

    /// Uses up the task's placement. If the task `has_started`, this begins an attempt there and returns the
    /// GPU's id.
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

    /// Whether the task waits for GPU memory. `None` if the answer is the same as at the last call.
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
        let GpuAttempt {
            ref gpu,
            used,
            peak,
            had_company,
            was_crowded,
            room,
            earlier_room,
            is_estimated,
            reached_at,
            ..
        } = *self.attempt.as_ref()?;
        let room = room.min(earlier_room.unwrap_or(room));
        Some(GpuUse {
            gpu: gpu.clone(),
            used,
            peak,
            is_measured: !is_estimated,
            has_opened: self.is_held_at_device || reached_at.is_some(),
            had_company,
            was_crowded,
            room,
        })
    }

    pub fn reach(&mut self, peak: Bytes) {
        if let Some(attempt) = &mut self.attempt {
            attempt.peak = attempt.peak.max(peak);
        }
    }

    pub fn has_run_short(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.ran_short)
    }

    /// Raises the task's need and its claim after it has run out of memory. It claims the whole GPU after the
    /// second time, or if the size that it `asked` for is unknown.
    pub fn fall_short(&mut self, asked: Option<Bytes>) {
        let Some(GpuUse { peak, room, is_measured, .. }) = self.usage() else { return };
        let used = if is_measured { peak } else { Bytes::ZERO };
        let need = asked.map_or(used.max(room - self.inherited), |asked| used + asked).max(Bytes::mib(1));
        self.shortages += 1;
        self.raised_claim = match (self.shortages, asked) {
            (1, Some(_)) => need.max(self.claim().unwrap_or_default()).scaled(RETRY_MARGIN),
            _ => WHOLE_GPU,
        };
        self.need = self.need.max(Some(need));
        self.whole_need = self.whole_need.max(Some(need + self.inherited));
        if let Some(attempt) = &mut self.attempt {
            attempt.ran_short = true;
        }
    }

    /// Forgets an attempt, except for how long it took to open the device.
    pub fn reset(&mut self, now: Duration) {
        if let Some(attempt) = self.attempt.take().filter(|attempt| attempt.was_seen_opening) {
            self.lead = Some(attempt.reached_at.unwrap_or(now) - attempt.began);
        }
        self.may_keep_memory = self.is_in_a_worker;
        (self.chosen, self.crowded_out_at, self.told_wait) = (None, None, false);
    }

    /// The recording to keep in history. An attempt that ran out of memory gives a lower bound. Any other
    /// gives `None`, unless it was measured from its start, and succeeded or was in a pool.
    pub fn recording(&self, now: Duration, outcome: Outcome) -> Option<Recording> {
        let attempt = self.attempt.as_ref()?;
        let is_measured = !attempt.is_partial && !attempt.is_estimated;
        let peak = if attempt.ran_short {
            self.need? + self.inherited
        } else if is_measured && (outcome == Outcome::Succeeded || self.is_in_a_pool) {
            attempt.peak + self.inherited
        } else {
            return None;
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
