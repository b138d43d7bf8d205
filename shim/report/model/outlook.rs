//! How far a live build has come, and how long the rest may take.

use jobserver_broker::model::{Bytes, Millis, Outcome};

use super::build::LoggedBuild;
use super::task::{LoggedState, LoggedTask};

pub struct Outlook {
    pub done: usize,
    /// `None` unless a build tool has listed its tasks, as ninja can.
    pub total: Option<usize>,
    pub running: usize,
    pub paused: usize,
    pub waiting: usize,
    pub used: Bytes,
    pub budget: Option<Bytes>,
    /// The memory in use and the budget, summed over the build's GPUs. `None` if the build uses no GPU.
    pub on_gpus: Option<(Bytes, Bytes)>,
    /// An estimate of the time left. `None` if `total` is not known, or no task has a known length yet.
    pub left: Option<Millis>,
}

impl Outlook {
    pub fn of(build: &LoggedBuild) -> Self {
        let in_state = |state| build.tasks.iter().filter(|task| task.state == state).count();
        let work = || build.tasks.iter().filter(|task| task.is_work());
        let seen = work().count() + build.bypassed.len();
        let done =
            seen - work().filter(|task| matches!(task.outcome(), None | Some(Outcome::Abandoned))).count();
        let total = (build.expected >= seen.max(1)).then_some(build.expected);
        let (running, paused) = (in_state(LoggedState::Running), in_state(LoggedState::Paused));
        Self {
            done,
            total,
            running,
            paused,
            waiting: in_state(LoggedState::Waiting),
            used: build.memory.filter(|_| running + paused > 0).map_or(Bytes::ZERO, |memory| memory.used),
            budget: build.memory.map(|memory| memory.budget),
            on_gpus: build
                .gpus
                .iter()
                .map(|gpu| (build.used_on(gpu), gpu.latest.budget))
                .reduce(|(used, budget), (more_used, more_budget)| (used + more_used, budget + more_budget)),
            left: total.and_then(|total| time_left(build, total - seen)),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running + self.paused + self.waiting == 0
    }

    /// `12/96 done`.
    pub fn progress(&self) -> String {
        match self.total {
            Some(total) => format!("{}/{total} done", self.done),
            None => format!("{} done", self.done),
        }
    }

    /// `5 running, 1 paused; 12.0 GiB of 15.2 GiB; about 4m10s left`.
    pub fn activity(&self) -> String {
        let mut text = format!("{} running", self.running);
        for (number, word) in [(self.paused, "paused"), (self.waiting, "waiting")] {
            if number > 0 {
                text += &format!(", {number} {word}");
            }
        }
        if let Some(budget) = self.budget {
            text += &format!("; {} of {budget}", self.used);
        }
        if let Some((used, budget)) = self.on_gpus {
            text += &format!("; GPU {used} of {budget}");
        }
        if let Some(left) = self.left.filter(|left| left.0 > 0) {
            text += &format!("; about {left} left");
        }
        text
    }
}

/// The remaining work divided by the build's mean width so far, or the rest of the longest task if that is more.
///
/// `unseen` tasks are not queued yet. They, and any task without history, are taken to be as long as the mean of the
/// tasks whose length is known.
fn time_left(build: &LoggedBuild, unseen: usize) -> Option<Millis> {
    let work = || build.tasks.iter().filter(|task| task.is_work());
    let length = |task: &LoggedTask| match task.outcome() {
        Some(Outcome::Succeeded | Outcome::Unknown) => Some(task.run_time(build.now)),
        _ => task.usual_length,
    };
    let (known, sum) = work()
        .filter_map(length)
        .fold((0.0, 0.0), |(count, sum), length| (count + 1.0, sum + length.as_secs()));
    if known == 0.0 {
        return None;
    }
    let mean = sum / known;
    let remainders: Vec<f64> = work()
        .filter(|task| task.outcome().is_none())
        .map(|task| {
            (task.usual_length.map_or(mean, Millis::as_secs) - task.run_time(build.now).as_secs()).max(0.0)
        })
        .collect();
    // Cache hits and other shards' files take no time. Their share of the unseen tasks is taken to be as it was so far.
    let scheduled = work().count() as f64;
    let to_come = unseen as f64 * scheduled / (scheduled + build.bypassed.len() as f64);
    let spread = (remainders.iter().sum::<f64>() + to_come * mean) / build.mean_width().max(1.0);
    Some(Millis((remainders.into_iter().fold(spread, f64::max) * 1000.0) as u64))
}
