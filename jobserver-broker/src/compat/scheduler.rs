//! The scheduler as it was released, where one room held both a memory scope and a cores scope.

use std::time::Duration;

use super::quantity::JobId;
pub use crate::model::Threads;
use crate::model::{
    self as model, Binding, BuildId, Bytes, Capacity, GroupId, Killer, Outcome, Record, Recording, Route,
    Scope, StepSample, TaskRequest, Unit,
};
use crate::scheduling as new;

/// A job that wants to run.
#[derive(Clone, Debug)]
pub struct Request {
    pub build: BuildId,
    pub unit: Unit,
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    /// What history and the profile hold for this source and kind, the most trusted first.
    /// It includes near misses.
    pub known: Vec<Record>,
}

/// One look at a job's process tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The private resident memory of the whole tree.
    pub total: Bytes,
    /// The processes that have no children: one, unless the compiler runs threads.
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    /// Tells one run of a tool from the next.
    pub pid: i32,
    pub tool: String,
    pub arch: Option<String>,
    pub memory: Bytes,
}

/// A limit that some builds share. A job obeys every room that its build is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Room {
    pub builds: Vec<BuildId>,
    /// What these builds' jobs can hold together before the kernel steps in. The scheduler keeps
    /// its own headroom below this.
    pub memory: Bytes,
    /// How many of them may run at once, a thread counting as one.
    pub cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        job: JobId,
        threads: u32,
    },
    Pause(JobId),
    Resume(JobId),
    /// The job keeps its memory until [`Scheduler::requeue`] says that it is gone.
    Kill(JobId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub actions: Vec<Action>,
    /// How long the started jobs can safely go unsampled, and the scheduler unasked.
    pub next_look: Duration,
    /// For each room, what the scheduler plans to fill: its memory less the headroom.
    pub budgets: Vec<Bytes>,
    /// For each build with jobs, what keeps it from running wider. Never [`Binding::Ceiling`]:
    /// the scheduler sees a ceiling as cores.
    pub bindings: Vec<(BuildId, Binding)>,
}

#[derive(Default)]
pub struct Scheduler(new::Scheduler);

impl Scheduler {
    pub fn submit(&mut self, now: Duration, job: JobId, request: Request) {
        self.0.submit(now, job, task_request(request));
    }

    pub fn rejoin(&mut self, now: Duration, job: JobId, request: Request) {
        self.0.rejoin(now, job, task_request(request));
    }

    pub fn observe(&mut self, now: Duration, job: JobId, sample: &Sample) {
        let step = |Worker { pid, tool, arch, memory }| StepSample { id: pid as u32, tool, arch, memory };
        let steps = sample.workers.iter().cloned().map(step).collect();
        self.0.observe(now, job, &model::Sample { total: sample.total, steps });
    }

    pub fn requeue(&mut self, now: Duration, job: JobId, killer: Killer) -> bool {
        self.0.requeue(now, job, killer)
    }

    pub fn finish(
        &mut self,
        now: Duration,
        job: JobId,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        self.0.finish(now, job, outcome, largest)
    }

    pub fn decide(&mut self, now: Duration, rooms: &[Room]) -> Decision {
        let scopes = rooms.iter().flat_map(|room| {
            let groups = || room.builds.iter().map(|build| GroupId(build.0)).collect();
            [Capacity::Memory(room.memory), Capacity::Cores(room.cores)]
                .map(|capacity| Scope { groups: groups(), capacity })
        });
        let decision = self.0.decide(now, &scopes.collect::<Vec<_>>());
        let action = |action| match action {
            new::Action::Start { task, threads } => Action::Start { job: task, threads },
            new::Action::Pause(job) => Action::Pause(job),
            new::Action::Resume(job) => Action::Resume(job),
            new::Action::Kill(job) => Action::Kill(job),
        };
        Decision {
            actions: decision.actions.into_iter().map(action).collect(),
            next_look: decision.next_sample,
            budgets: decision.budgets.into_iter().step_by(2).collect(),
            bindings: decision
                .bindings
                .into_iter()
                .map(|(group, binding)| (BuildId(group.0), binding))
                .collect(),
        }
    }
}

fn task_request(Request { build, unit, source_size, route, threads, known }: Request) -> TaskRequest {
    TaskRequest { group: GroupId(build.0), unit, source_size, route, threads, known }
}
