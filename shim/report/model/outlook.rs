//! How far a live build has come, and how long the rest may take.

use jobserver_broker::model::{Bytes, Millis, Outcome};

use super::build::LoggedBuild;
use super::task::{LoggedState, LoggedTask};

pub struct Outlook {
    pub done: usize,
    /// Known only if a build tool has listed its tasks.
    pub total: Option<usize>,
    pub running: usize,
    pub paused: usize,
    pub waiting: usize,
    pub held: Bytes,
    pub budget: Option<Bytes>,
    /// What is held on all of its GPUs, and their budget, if it has any.
    pub on_gpus: Option<(Bytes, Bytes)>,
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
            held: build.memory.filter(|_| running + paused > 0).map_or(Bytes::ZERO, |memory| memory.held),
            budget: build.memory.map(|memory| memory.budget).or(build.limit.as_ref().map(|limit| limit.size)),
            on_gpus: build
                .gpus
                .iter()
                .map(|gpu| (build.held_on(gpu), gpu.latest.budget))
                .reduce(|a, b| (a.0 + b.0, a.1 + b.1)),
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
            text += &format!("; {} of {budget}", self.held);
        }
        if let Some((held, budget)) = self.on_gpus {
            text += &format!("; GPU {held} of {budget}");
        }
        if let Some(left) = self.left.filter(|left| left.0 > 0) {
            text += &format!("; about {left} left");
        }
        text
    }
}

/// The work left at the width reached so far, or the longest task's remainder if that is more.
/// A task without history is taken to be as long as the mean of those whose length is known.
fn time_left(build: &LoggedBuild, unseen: usize) -> Option<Millis> {
    let work = || build.tasks.iter().filter(|task| task.is_work());
    let length = |task: &LoggedTask| match task.outcome() {
        Some(Outcome::Succeeded | Outcome::Unknown) => Some(task.run_time(build.now)),
        _ => task.usual_length,
    };
    let (known, sum) =
        work().filter_map(length).fold((0.0, 0.0), |(n, sum), it| (n + 1.0, sum + it.as_secs()));
    if known == 0.0 {
        return None;
    }
    let mean = sum / known;
    let rests: Vec<f64> = work()
        .filter(|task| task.outcome().is_none())
        .map(|task| {
            (task.usual_length.map_or(mean, Millis::as_secs) - task.run_time(build.now).as_secs()).max(0.0)
        })
        .collect();
    // Cache hits and other shards' files take no time, and are taken to go on at their rate so far.
    let scheduled = work().count() as f64;
    let to_come = unseen as f64 * scheduled / (scheduled + build.bypassed.len() as f64);
    let spread = (rests.iter().sum::<f64>() + to_come * mean) / build.mean_width().max(1.0);
    Some(Millis((rests.into_iter().fold(spread, f64::max) * 1000.0) as u64))
}
