//! What the broker keeps for one compile or link.

use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use super::storage::Storage;
use crate::activity::{self, Activity};
use crate::budget::Reading;
use crate::event::Route;
use crate::protocol::JobSpec;
use crate::quantity::{BuildId, Bytes};
use crate::recording::Record;
use crate::scheduler::{Idleness, SHORT_STALL, Sample};
use crate::tree::Tree;
use crate::unit::Unit;

/// A tiny compile is over in this time, and its first sample would cost more than all else that it needs.
pub const INFANCY: Duration = Duration::from_millis(25);
/// A job whose memory moves by this much is at work. A shell loop that polls moves less.
const MOVEMENT: Bytes = Bytes::mib(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Running,
    Paused,
    /// ramjob has asked for it to be killed.
    Dying,
}

pub struct Job {
    pub build: BuildId,
    pub seat: BuildId,
    pub spec: JobSpec,
    pub stage: Stage,
    pub tree: Tree,
    pub attempt: Attempt,
    /// How often it has been retried for a kill that others' memory caused.
    pub displacements: u32,
}

#[derive(Default)]
pub struct Attempt {
    pub began: Option<SystemTime>,
    pub threads: u32,
    /// The kernel's count of kills when it began.
    pub oom_kills: Option<u64>,
    pub held: Bytes,
    pub peak: Bytes,
    /// The most that it has held since the last logged sample.
    pub recent: Bytes,
    /// The tool and architecture of its largest worker.
    pub phase: Option<(String, Option<String>)>,
    activity: Activity,
    /// What it held when its memory last moved.
    active_at: Bytes,
    has_connection: bool,
}

impl Job {
    /// `pid` is the process that asked.
    pub fn new(build: BuildId, seat: BuildId, spec: JobSpec, pid: i32) -> Self {
        let tree =
            spec.adopted.map_or_else(|| Tree::new(pid, false), |compiler| Tree::new(compiler.pid, true));
        Self { build, seat, spec, stage: Stage::Waiting, tree, attempt: Attempt::default(), displacements: 0 }
    }

    pub fn has_processes_to_watch(&self) -> bool {
        self.spec.route != Route::Unwatched && (self.stage != Stage::Waiting || self.spec.adopted.is_some())
    }

    pub fn is_infant(&self) -> bool {
        let age = self.attempt.began.and_then(|began| began.elapsed().ok());
        self.spec.adopted.is_none() && !self.spec.running && age.is_some_and(|age| age < INFANCY)
    }

    /// Takes in a sample, and returns the phase if it is a new one.
    pub fn note(&mut self, sample: &Sample) -> Option<(String, Option<String>)> {
        let attempt = &mut self.attempt;
        attempt.held = sample.total;
        attempt.peak = attempt.peak.max(sample.total);
        attempt.recent = attempt.recent.max(sample.total);
        let is_current = |tool: &String, arch: &Option<String>| {
            attempt.phase.as_ref().is_some_and(|(t, a)| t == tool && a == arch)
        };
        if sample.workers.iter().any(|worker| is_current(&worker.tool, &worker.arch)) {
            return None;
        }
        let largest = sample.workers.iter().max_by_key(|worker| worker.memory)?;
        // The driver, alone between two tools or after one was killed, is no phase.
        if self.tree.has_had_children(largest.pid) && largest.memory < attempt.peak.scaled(0.5) {
            return None;
        }
        attempt.phase = Some((largest.tool.clone(), largest.arch.clone()));
        attempt.phase.clone()
    }

    /// Starts the count of its idle time afresh.
    pub fn note_progress(&mut self, now: Duration) {
        self.attempt.activity.progress(now);
        self.attempt.active_at = self.attempt.held;
    }

    /// For how long it has made no progress. It is asked after each sample.
    pub fn idleness(&mut self, now: Duration) -> Idleness {
        let Attempt { held, active_at, .. } = self.attempt;
        if self.stage != Stage::Running || held.max(active_at) - held.min(active_at) > MOVEMENT {
            self.note_progress(now);
        }
        let Attempt { activity, has_connection, .. } = &mut self.attempt;
        if activity.read(now, self.tree.pids()) && activity.idle_time() >= SHORT_STALL {
            *has_connection = self.tree.pids().any(activity::has_connection);
        }
        Idleness { time: activity.idle_time(), still: activity.still_time(), has_connection: *has_connection }
    }

    /// Does what its client would have done, had it not been killed.
    pub fn tidy_up(&self, storage: &mut Storage) {
        if let Some(compiler) = self.spec.adopted {
            compiler.signal_tree(Signal::SIGCONT);
        } else if let (Some(output), Some(began)) = (self.spec.output.clone(), self.attempt.began) {
            storage.tidy(move || crate::output::discard_if_written_since(&output, began));
        }
    }

    /// What to tell a person whose file the kernel killed for the last time.
    pub fn epitaph(&self, reading: Option<Reading>) -> String {
        let phase = match &self.attempt.phase {
            Some((tool, Some(arch))) => format!(" in {tool} for {arch}"),
            Some((tool, None)) => format!(" in {tool}"),
            None => String::new(),
        };
        let (source, peak) = (&self.spec.unit.source, self.attempt.peak);
        let how =
            if self.spec.route == Route::Shim { "even alone" } else { "and its input cannot be replayed" };
        let mut text = format!("{source} ran out of memory {how}: the kernel killed it{phase} at {peak}.");
        if let Some(Reading { limit, used, .. }) = reading {
            text += &format!(
                " The limit is {} ({}), of which other programs hold {used}.",
                limit.size, limit.origin
            );
            text += if limit.origin.starts_with("cgroup") {
                " Raise that limit (docker run --memory, Kubernetes limits.memory, Slurm --mem) or allow swap."
            } else if limit.origin.starts_with("SLURM") {
                " Ask Slurm for more with --mem."
            } else {
                " Close other programs, add swap, or use a machine with more memory."
            };
        }
        if self.attempt.threads > 1 {
            text += " First try nvcc_threads = 1.";
        }
        text
    }
}

/// The architectures that `unit` had when it was last recorded, and has no more. A source that a build
/// compiles once for each architecture has a record for each, and has lost none.
pub fn dropped_architectures<'a>(unit: &Unit, known: &'a [Record]) -> Vec<&'a str> {
    let last = known.first().filter(|_| known.iter().all(|record| record.unit.archs != unit.archs));
    let before = last.into_iter().flat_map(|record| &record.unit.archs);
    before.filter(|arch| !unit.archs.contains(arch)).map(String::as_str).collect()
}
