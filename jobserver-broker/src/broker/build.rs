//! What the broker keeps for one build: its log's unwritten entries, and its monitor.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::storage::Storage;
use crate::event::{Binding, Entry, Event, Header, LOG_VERSION, Limit, Vitals};
use crate::monitor::Monitor;
use crate::process::Process;
use crate::protocol::{BuildSpec, Moment, uptime};
use crate::quantity::{Bytes, JobId};

/// How long a build that nobody owns may be idle and still count as the same build.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// How long an aborted build goes on refusing jobs.
const MOURNING: Duration = Duration::from_secs(3);

pub struct Build {
    pub spec: BuildSpec,
    /// The connections that hold it open.
    pub holders: BTreeSet<JobId>,
    pub aborted: bool,
    /// Where its compilers keep temporary files. Its supervisor tidies them, unless it is killed.
    pub temp_dirs: BTreeSet<PathBuf>,
    /// A build tool that has seen a compile fail, and only waits for the commands that it has started.
    pub stopping: Option<Process>,
    pub active_at: Duration,
    /// The largest budget since the last logged sample, and ever.
    pub budget: Bytes,
    pub most_budget: Bytes,
    /// systemd ends all of it if the kernel kills one of its processes.
    pub stops_on_oom: bool,
    /// The most that its jobs have held together since the last logged sample.
    pub held: Bytes,
    /// Its anchor was dead when it began: its shims carry the environment of a build that is over.
    orphan: bool,
    began: Duration,
    /// Nothing once the log is closed.
    unwritten: Option<Vec<Entry>>,
    monitor: Monitor,
    sampled_at: Duration,
    vitals: Option<(Duration, Vitals)>,
    least_available: Bytes,
    limit: Option<Limit>,
    binding: Option<Binding>,
    warned: HashSet<String>,
}

impl Build {
    /// `pid` is one of its processes.
    pub fn new(mut spec: BuildSpec, pid: i32, storage: &mut Storage) -> Self {
        let orphan = !spec.anchor.is_alive();
        spec.owned_since = spec.owned_since.filter(|_| !orphan);
        let began = spec.owned_since.unwrap_or_else(Moment::now);
        let header = Header {
            version: LOG_VERSION,
            build: spec.id,
            label: spec.label.clone(),
            unix_time: began.unix.0 / 1000,
            cores: spec.cores,
            ceiling: spec.ceiling.clone(),
        };
        let first =
            Entry { at: uptime().saturating_sub(began.uptime.into()).into(), event: Event::Began(header) };
        storage.ask_systemd(spec.id, pid);
        storage.open_log(spec.id, began.unix, first);
        spec.profile.iter().for_each(|profile| storage.load_profile(spec.id, profile.0.clone()));
        let mut build = Self {
            unwritten: Some(Vec::new()),
            spec,
            holders: BTreeSet::new(),
            aborted: false,
            temp_dirs: BTreeSet::new(),
            stopping: None,
            active_at: uptime(),
            budget: Bytes::ZERO,
            most_budget: Bytes::ZERO,
            stops_on_oom: false,
            held: Bytes::ZERO,
            orphan,
            began: began.uptime.into(),
            monitor: Monitor::new(Path::new("/"), &pid.to_string()),
            sampled_at: Duration::ZERO,
            vitals: None,
            least_available: Bytes(u64::MAX),
            limit: None,
            binding: None,
            warned: HashSet::new(),
        };
        build.watch_machine();
        build
    }

    pub fn log(&mut self, event: Event) {
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.push(Entry { at: uptime().saturating_sub(self.began).into(), event });
        }
    }

    /// Logs a warning unless one on this `topic` is there already, and says whether it did.
    pub fn warn(&mut self, topic: &str, text: &str) -> bool {
        let fresh = self.warned.insert(topic.to_owned());
        if fresh {
            self.log(Event::Warning { text: text.to_owned() });
        }
        fresh
    }

    pub fn set_limit(&mut self, limit: &Limit) {
        if self.limit.as_ref() != Some(limit) {
            self.limit = Some(limit.clone());
            self.log(Event::Limited(limit.clone()));
        }
    }

    pub fn set_binding(&mut self, by: Binding) {
        if self.binding.replace(by) != Some(by) {
            self.log(Event::Bound { by });
        }
    }

    /// Whether to log a sample now. They thin out as the build goes on, so that a log of hours stays small.
    pub fn sample_is_due(&mut self, now: Duration) -> bool {
        let period =
            (now.saturating_sub(self.began) / 500).clamp(Duration::from_millis(50), Duration::from_secs(2));
        let due = now >= self.sampled_at + period;
        if due {
            self.sampled_at = now;
        }
        due
    }

    /// Logs the machine's state when swap moves or memory reaches a new low, and once a second otherwise.
    pub fn watch_machine(&mut self) {
        let Some(vitals) = self.monitor.read() else { return };
        let stale = |(at, last): (Duration, Vitals)| {
            last.swap != vitals.swap || uptime() > at + Duration::from_secs(1)
        };
        if self.vitals.is_none_or(stale) || vitals.available < self.least_available {
            self.vitals = Some((uptime(), vitals));
            self.least_available = self.least_available.min(vitals.available);
            self.log(Event::Machine(vitals));
        }
    }

    pub fn flush(&mut self, storage: &mut Storage) {
        if let Some(entries) = self.unwritten.as_mut().filter(|entries| !entries.is_empty()) {
            storage.write_log(self.spec.id, std::mem::take(entries));
        }
    }

    /// Closes the log. Jobs that are still running go on unlogged.
    pub fn end(&mut self, status: Option<i32>, storage: &mut Storage) {
        self.watch_machine();
        self.log(Event::Ended { status });
        self.flush(storage);
        storage.close_log(self.spec.id);
        self.unwritten = None;
    }

    /// Whether, having no jobs, it will get no more.
    pub fn is_over(&self, now: Duration) -> bool {
        let idle = now.saturating_sub(self.active_at);
        self.holders.is_empty()
            && match self.spec.owned_since {
                _ if self.aborted => idle > MOURNING,
                Some(_) => !self.spec.anchor.is_alive(),
                None => idle > LONGEST_GAP || (!self.orphan && !self.spec.anchor.is_alive()),
            }
    }
}
