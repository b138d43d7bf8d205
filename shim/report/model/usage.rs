//! A build's memory over time, which only the page and the trace need.

use std::path::Path;

use jobserver_broker::model::{Bytes, Event, Millis, Vitals};

use super::build::LoggedBuild;

#[derive(Default)]
pub struct Usage {
    pub samples: Vec<UsageSample>,
    pub readings: Vec<(Millis, Vitals)>,
    /// The same for each of the build's GPUs, in their order. Each sample lasts until the next.
    pub gpus: Vec<Vec<UsageSample>>,
}

/// One sample, and the time that it covers.
pub struct UsageSample {
    pub from: Millis,
    pub to: Millis,
    pub budget: Bytes,
    pub held: Bytes,
    /// Each task's share of `held`, by its place in the build's tasks, the first to start first.
    pub shares: Vec<(usize, Bytes)>,
}

impl Usage {
    pub fn read(path: &Path) -> anyhow::Result<(LoggedBuild, Self)> {
        let mut usage = Self::default();
        let build = LoggedBuild::read_observing(path, |build, event| usage.observe(build, event))?;
        Ok((build, usage))
    }

    fn observe(&mut self, build: &LoggedBuild, event: &Event) {
        match *event {
            Event::Machine(vitals) => self.readings.push((build.now, vitals)),
            Event::Sample { budget, held, jobs: ref tasks } => {
                // The tasks' own highs come at different instants, so their sum can exceed the joint high.
                let sum: Bytes = tasks.iter().map(|&(_, memory)| memory).sum();
                let scale = (held.as_mib() / sum.as_mib()).min(1.0);
                let share = |&(id, memory): &(_, Bytes)| Some((build.index(id)?, memory.scaled(scale)));
                let mut shares: Vec<_> = tasks.iter().filter_map(share).collect();
                shares.sort_by_key(|&(task, _)| (build.tasks[task].started(), task));
                // Nothing is sampled while nothing runs, so a sample reaches back no further than its tasks.
                let earliest = shares.iter().filter_map(|&(task, _)| build.tasks[task].started()).min();
                let from = self.samples.last().map(|sample| sample.to).max(earliest).unwrap_or_default();
                self.samples.push(UsageSample { from, to: build.now, budget, held, shares });
            }
            Event::Gpu(_) | Event::Finished { .. } | Event::Retried { .. } => self.observe_gpus(build),
            _ => {}
        }
    }

    fn observe_gpus(&mut self, build: &LoggedBuild) {
        self.gpus.resize_with(build.gpus.len(), Vec::new);
        for (gpu, samples) in build.gpus.iter().zip(&mut self.gpus) {
            let share =
                |&(id, _): &(_, Bytes)| build.index(id).map(|task| (task, build.tasks[task].gpu.held));
            let mut shares: Vec<_> =
                gpu.latest.jobs.iter().filter_map(share).filter(|it| it.1 > Bytes::ZERO).collect();
            shares.sort_by_key(|&(task, _)| (build.tasks[task].started(), task));
            samples.last_mut().into_iter().for_each(|last| last.to = build.now);
            let held = shares.iter().map(|&(_, held)| held).sum();
            samples.push(UsageSample {
                from: build.now,
                to: build.now,
                budget: gpu.latest.budget,
                held,
                shares,
            });
        }
    }
}
