//! Working out one build's [`BuildTally`] from its event log.

use std::collections::HashMap;

use super::tally::{BuildTally, PlainEstimate};
use crate::model::{
    Bypass, Bytes, CeilingOrigin, Event, LogEntry, LogHeader, Millis, Outcome, TaskId, Unit, UnitKind,
};
use crate::simulation::{PlainTask, plain_peak};
use crate::store::event_log::LoggedWork;
use crate::store::history::History;

/// A task that has been queued, and has not ended.
struct OpenTask {
    unit: Unit,
    /// The curve is that of the latest attempt, without its pauses.
    plain: PlainTask,
    threads: u32,
    /// When the task last started, resumed or was sampled. `None` while it is not running.
    running_since: Option<Millis>,
    /// The time that the task has run, and that its curve does not cover yet.
    unsampled: Millis,
}

impl OpenTask {
    fn advance(&mut self, now: Millis) {
        if let Some(since) = &mut self.running_since {
            self.unsampled.0 = self.unsampled.0.saturating_add(now.0.saturating_sub(since.0));
            *since = now;
        }
    }

    fn sample(&mut self, now: Millis, level: Bytes) {
        self.advance(now);
        if self.unsampled.0 > 0 {
            self.plain.curve.push((std::mem::take(&mut self.unsampled), level));
        }
    }

    /// The task as it would have run without ramjob. `peak` is its exact peak, which the samples may have missed.
    fn into_plain(mut self, now: Millis, peak: Bytes, history: &History) -> PlainTask {
        let levels = || self.plain.curve.iter().map(|&(_, level)| level);
        let last = levels().next_back().filter(|_| levels().any(|level| level >= peak));
        self.sample(now, last.unwrap_or(peak));
        // ramjob may have chosen the threads, so the task is replayed on one.
        if self.threads > 1 {
            let shared = |&(length, level): &(Millis, Bytes)| {
                (
                    Millis(length.0.saturating_mul(self.threads.into())),
                    Bytes(level.0 / u64::from(self.threads)),
                )
            };
            self.plain.curve = curve_on_one_thread(&self.unit, history)
                .unwrap_or_else(|| self.plain.curve.iter().map(shared).collect());
        }
        self.plain
    }
}

/// History has a task's steps one after another, whereas a log has only their sum.
fn curve_on_one_thread(unit: &Unit, history: &History) -> Option<Vec<(Millis, Bytes)>> {
    let record = history.about(&unit.source).into_iter().find(|record| record.unit == *unit)?;
    let slices = record.recording.phases.iter().flat_map(|phase| {
        phase.kib.iter().map(|&kib| (Millis(phase.length.0 / phase.kib.len() as u64), Bytes::kib(kib.into())))
    });
    Some(slices.collect())
}

#[derive(Default)]
struct LogCounter {
    tally: BuildTally,
    work: LoggedWork,
    open: HashMap<TaskId, OpenTask>,
    queued: usize,
    ended: Vec<PlainTask>,
    largest_limit: Option<Bytes>,
    most_available: Option<Bytes>,
    status: Option<i32>,
    has_failed_task: bool,
    has_run_out: bool,
    /// The kernel has killed a task on one thread, so the limit was reached even with ramjob.
    has_had_oom_kill: bool,
}

/// What a log's build did, and its tally. Both are empty for a file that is no log.
pub(super) fn count(
    mut entries: impl Iterator<Item = LogEntry>,
    history: &History,
) -> (LoggedWork, BuildTally) {
    let Some(LogEntry { event: Event::Began(header), .. }) = entries.next() else {
        return Default::default();
    };
    let mut counter = LogCounter::default();
    entries.for_each(|entry| counter.apply(entry, history));
    (counter.work, counter.conclude(header))
}

impl LogCounter {
    fn apply(&mut self, LogEntry { at, event }: LogEntry, history: &History) {
        self.work = self.work.max(LoggedWork::of(&event));
        match event {
            // A new broker has taken over, and the unfinished tasks come back under new ids.
            Event::Began(_) => self.open.clear(),
            Event::Limited(limit) => self.largest_limit = self.largest_limit.max(Some(limit.size)),
            Event::Machine(vitals) => self.most_available = self.most_available.max(Some(vitals.available)),
            Event::Queued { job, unit, .. } => {
                let plain = PlainTask { place: self.queued, follows: self.ended.len(), curve: Vec::new() };
                self.open.insert(
                    job,
                    OpenTask { unit, plain, threads: 1, running_since: None, unsampled: Millis(0) },
                );
                self.queued += 1;
            }
            Event::Started { job, threads } => self.change(job, |task| {
                task.plain.curve.clear();
                (task.threads, task.running_since, task.unsampled) = (threads, Some(at), Millis(0));
            }),
            Event::Paused { job } => {
                self.tally.pauses += 1;
                self.change(job, |task| {
                    task.advance(at);
                    task.running_since = None;
                });
            }
            Event::Resumed { job } => self.change(job, |task| _ = task.running_since.get_or_insert(at)),
            Event::Retried { .. } | Event::StepRetried { .. } => self.tally.retries += 1,
            Event::Victim { job } => {
                self.has_had_oom_kill |= self.open.get(&job).is_some_and(|task| task.threads <= 1)
            }
            Event::Sample { jobs, .. } => {
                jobs.into_iter().for_each(|(job, level)| self.change(job, |task| task.sample(at, level)))
            }
            Event::Finished { job, outcome, peak } => {
                if let Some(task) = self.open.remove(&job).filter(|_| outcome != Outcome::Abandoned) {
                    self.count_task(task.unit.kind, outcome);
                    self.ended.push(task.into_plain(at, peak, history));
                }
            }
            Event::Bypassed { why: Bypass::CacheHit, .. } => self.tally.cache_hits += 1,
            Event::Ended { status } => self.status = status,
            _ => {}
        }
    }

    fn change(&mut self, job: TaskId, edit: impl FnOnce(&mut OpenTask)) {
        self.open.entry(job).and_modify(edit);
    }

    fn count_task(&mut self, kind: UnitKind, outcome: Outcome) {
        match kind {
            UnitKind::Compile => self.tally.compiles += 1,
            UnitKind::Link => self.tally.links += 1,
            UnitKind::Command => self.tally.commands += 1,
            UnitKind::Preprocess => return,
        }
        self.has_failed_task |= matches!(outcome, Outcome::Failed | Outcome::OutOfMemory);
        self.has_run_out |= outcome == Outcome::OutOfMemory;
    }

    fn conclude(self, header: LogHeader) -> BuildTally {
        let since_unix_time = Some(header.unix_time);
        if self.work == LoggedWork::Nothing {
            return BuildTally { since_unix_time, idle_calls: 1, ..BuildTally::default() };
        }
        let width = plain_width(&header);
        let has_reached_the_limit = self.has_run_out || self.has_had_oom_kill;
        let estimate = self.largest_limit.map(|limit| {
            let limit_bytes = self.most_available.map_or(limit, |available| available.min(limit));
            // A task's curve is that of its last attempt, which may have been lean.
            let least = if has_reached_the_limit { limit_bytes } else { Bytes::ZERO };
            let peak_bytes = plain_peak(&self.ended, width).max(least);
            PlainEstimate { label: header.label, unix_time: header.unix_time, width, peak_bytes, limit_bytes }
        });
        let is_over = has_reached_the_limit
            || estimate.as_ref().is_some_and(|estimate| estimate.peak_bytes > estimate.limit_bytes);
        let has_failed = self.status.map_or(self.has_failed_task, |status| status != 0);
        BuildTally {
            since_unix_time,
            builds: 1,
            failed_builds: has_failed.into(),
            out_of_memory_builds: self.has_run_out.into(),
            over_limit_builds: is_over.into(),
            saved_builds: (is_over && !has_failed && !self.has_run_out).into(),
            tightest: estimate,
            ..self.tally
        }
    }
}

/// How many tasks the build would have run at once. A build tool obeys a typed number even above the cores.
fn plain_width(header: &LogHeader) -> u32 {
    header.ceiling.as_ref().map_or(header.cores, |ceiling| match ceiling.origin {
        CeilingOrigin::DashJ
        | CeilingOrigin::Makeflags
        | CeilingOrigin::MaxJobs
        | CeilingOrigin::CmakeLevel => ceiling.jobs,
        CeilingOrigin::ProcessLimit | CeilingOrigin::Setting(_) => ceiling.jobs.min(header.cores),
    })
}
