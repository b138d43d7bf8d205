//! Which jobs run, pause or are killed: a pure function from events to actions.

mod terms;

use std::collections::BTreeMap;
use std::time::Duration;

pub use terms::{Action, Decision, Request, Room, Sample, Threads, Worker};

use crate::event::{Binding, Killer, Outcome};
use crate::quantity::{Bytes, JobId};
use crate::recording::{Phase, Recording};

/// Every `now` is the time since one fixed moment, and never goes back.
#[derive(Default)]
pub struct Scheduler {
    jobs: BTreeMap<JobId, (Request, Option<Duration>, Bytes)>,
}

impl Scheduler {
    /// Queues a job. An adopted one is already there, stopped, and is sampled while it waits.
    pub fn submit(&mut self, _now: Duration, job: JobId, request: Request) {
        self.jobs.insert(job, (request, None, Bytes::ZERO));
    }

    /// Takes over a job that is running already, part of the way through. It teaches nothing.
    pub fn rejoin(&mut self, now: Duration, job: JobId, request: Request) {
        self.jobs.insert(job, (request, Some(now), Bytes::ZERO));
    }

    pub fn observe(&mut self, _now: Duration, job: JobId, sample: &Sample) {
        if let Some((_, _, peak)) = self.jobs.get_mut(&job) {
            *peak = sample.total.max(*peak);
        }
    }

    /// Puts a killed job back in the queue. Returns false, and leaves the job for [`Self::finish`],
    /// if the kernel killed it while it ran alone, on one thread, so that a retry cannot help.
    pub fn requeue(&mut self, _now: Duration, job: JobId, killer: Killer) -> bool {
        self.jobs.get_mut(&job).map(|job| job.1 = None).is_some() && killer == Killer::Ramjob
    }

    /// Forgets a job in any state, and returns what it taught, if anything. `largest` is the peak of
    /// its largest process as the kernel counted it, which samples may have missed; zero if unknown.
    pub fn finish(
        &mut self,
        now: Duration,
        job: JobId,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        let (_, started, peak) = self.jobs.remove(&job)?;
        let kib = vec![(peak.max(largest).0 >> 10) as u32];
        let phase = Phase { tool: "compiler".into(), arch: None, length: (now - started?).into(), kib };
        (outcome == Outcome::Succeeded).then(|| Recording { phases: vec![phase], cut_short: false })
    }

    /// Decides what changes now. It is asked after every event and every round of samples, and takes
    /// its actions as done. The first room holds every build.
    pub fn decide(&mut self, now: Duration, rooms: &[Room]) -> Decision {
        let mut running = self.jobs.values().filter(|job| job.1.is_some()).count() as u32;
        let cores = rooms.iter().map(|room| room.cores).min().unwrap_or(1);
        let mut actions = Vec::new();
        for (&job, (_, started, _)) in &mut self.jobs {
            if started.is_none() && running < cores {
                (*started, running) = (Some(now), running + 1);
                actions.push(Action::Start { job, threads: 1 });
            }
        }
        Decision {
            actions,
            next_look: Duration::from_millis(50),
            budgets: rooms.iter().map(|room| room.memory).collect(),
            bindings: rooms[0].builds.iter().map(|&build| (build, Binding::Cores)).collect(),
        }
    }
}
