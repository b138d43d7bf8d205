//! Writes one build's event log. Figures that have not changed are left out, so that a log of hours stays
//! small.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::Duration;

use platform::events::uptime;
use platform::memory::{Limits, Monitor, Placement};
use platform::process::ProcessId;

use super::storage::Storage;
use crate::brokering::protocol::{BuildSpec, Moment};
use crate::model::{
    Binding, BuildId, Bytes, Event, GpuSample, LOG_VERSION, Limit, LogEntry, LogHeader, TaskId, Vitals,
};

pub struct BuildLog {
    build: BuildId,
    began: Duration,
    /// The entries since the last flush. `None` once the log is closed.
    unwritten: Option<Vec<LogEntry>>,
    monitor: Monitor,
    limits: Limits,
    /// The largest budget that the build has had.
    pub most_budget: Bytes,
    /// The largest budget since the last logged sample.
    budget: Bytes,
    /// The most memory that the build's tasks used together since the last logged sample.
    used: Bytes,
    last: LastLogged,
}

#[derive(Default)]
struct LastLogged {
    sample_at: Duration,
    oom_kills: Option<u64>,
    vitals: Option<(Duration, Vitals)>,
    least_available: Option<Bytes>,
    limit: Option<Limit>,
    binding: Option<Binding>,
    warnings: HashSet<String>,
    gpus: HashMap<String, (Duration, GpuSample)>,
}

impl BuildLog {
    /// `pid` is one of the build's processes.
    pub fn open(spec: &BuildSpec, pid: ProcessId, storage: &mut Storage) -> Self {
        let BuildSpec { id: build, label, cores, ceiling, owned_since, .. } = spec.clone();
        let Moment { unix, uptime: began } = owned_since.unwrap_or_else(Moment::now);
        let header =
            LogHeader { version: LOG_VERSION, build, label, unix_time: unix.0 / 1000, cores, ceiling };
        let at = uptime().saturating_sub(began.into()).into();
        if !spec.is_aside {
            storage.open_log(build, unix, LogEntry { at, event: Event::Began(header) });
        }
        let (most_budget, budget, used, last) = Default::default();
        let (unwritten, monitor) = (Some(Vec::new()), Monitor::of(pid));
        let limits = Limits::of(pid, Placement::of(pid).as_ref());
        let mut log =
            Self { build, began: began.into(), unwritten, monitor, limits, most_budget, budget, used, last };
        if owned_since.is_none() {
            log.add(Event::Unsupervised { anchor: spec.anchor });
        }
        log.watch_machine();
        log
    }

    pub fn add(&mut self, event: Event) {
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.push(LogEntry { at: uptime().saturating_sub(self.began).into(), event });
        }
    }

    /// Logs a warning, unless the log has one on this `topic` already. Returns `true` if the warning was
    /// logged.
    pub fn warn(&mut self, topic: &str, text: &str) -> bool {
        let is_new = self.last.warnings.insert(topic.to_owned());
        if is_new {
            self.add(Event::Warning { text: text.to_owned() });
        }
        is_new
    }

    pub fn set_limit(&mut self, limit: &Limit, budget: Bytes) {
        // A short build may be over before its first sample is due.
        if self.most_budget == Bytes::ZERO && budget > Bytes::ZERO {
            self.add(Event::Sample { budget, held: Bytes::ZERO, jobs: Vec::new() });
        }
        // An exiting process's memory counts as another program's for a moment, which lowers the budget. So
        // the highest budget is the one that is logged.
        (self.budget, self.most_budget) = (self.budget.max(budget), self.most_budget.max(budget));
        if self.last.limit.as_ref() != Some(limit) {
            self.last.limit = Some(limit.clone());
            self.add(Event::Limited(limit.clone()));
        }
    }

    pub fn set_binding(&mut self, by: Binding) {
        if self.last.binding.replace(by) != Some(by) {
            self.add(Event::Bound { by });
        }
    }

    pub fn set_used(&mut self, used: Bytes) {
        self.used = self.used.max(used);
    }

    /// The time between logged samples, which thin out as the build goes on.
    fn period(&self, now: Duration) -> Duration {
        (now.saturating_sub(self.began) / 500).clamp(Duration::from_millis(50), Duration::from_secs(2))
    }

    /// Logs a GPU's figures if they have changed, and a sample is due.
    pub fn sample_gpu(&mut self, now: Duration, sample: GpuSample) {
        let is_news = |(at, last): &(Duration, GpuSample)| now >= *at + self.period(now) && *last != sample;
        if self.last.gpus.get(&sample.gpu).is_none_or(is_news) {
            self.last.gpus.insert(sample.gpu.clone(), (now, sample.clone()));
            self.add(Event::Gpu(sample));
        }
    }

    /// Logs a sample, with the memory of each of the `tasks`, if a sample is due.
    pub fn sample(&mut self, now: Duration, tasks: impl Iterator<Item = (TaskId, Bytes)>) {
        if now >= self.last.sample_at + self.period(now) {
            self.last.sample_at = now;
            let (used, budget) = (mem::take(&mut self.used), mem::take(&mut self.budget));
            self.add(Event::Sample { budget, held: used, jobs: tasks.collect() });
        }
    }

    /// Logs the machine's state when swap changes or available memory reaches a new low, and once a second
    /// otherwise. Also logs new OOM kills.
    pub fn watch_machine(&mut self) {
        let kills = self.limits.oom_kills();
        if let Some((before, now)) = mem::replace(&mut self.last.oom_kills, kills).zip(kills)
            && now > before
        {
            self.add(Event::KernelKills { count: now - before });
        }
        let Some(vitals) = self.monitor.read() else { return };
        let is_stale = |(at, last): (Duration, Vitals)| {
            last.swap != vitals.swap || uptime() > at + Duration::from_secs(1)
        };
        let least = self.last.least_available.unwrap_or(vitals.available);
        if self.last.vitals.is_none_or(is_stale) || vitals.available < least {
            (self.last.vitals, self.last.least_available) =
                (Some((uptime(), vitals)), Some(least.min(vitals.available)));
            self.add(Event::Machine(vitals));
        }
    }

    pub fn flush(&mut self, storage: &mut Storage) {
        if let Some(entries) = self.unwritten.as_mut().filter(|entries| !entries.is_empty()) {
            storage.write_log(self.build, mem::take(entries));
        }
    }

    /// Closes the log. Tasks that are still running go on unlogged.
    pub fn end(&mut self, status: Option<i32>, storage: &mut Storage) {
        self.watch_machine();
        self.add(Event::Ended { status });
        self.flush(storage);
        storage.close_log(self.build);
        self.unwritten = None;
    }
}
