//! A build's memory over time, which only the HTML page and the trace need.

use std::path::Path;

use jobserver_broker::model::{Bytes, Event, Millis, Vitals};

use super::build::LoggedBuild;

#[derive(Default)]
pub struct Usage {
    pub samples: Vec<UsageSample>,
    /// The readings of the machine's swap, available memory and pressure.
    pub readings: Vec<(Millis, Vitals)>,
    /// The samples of each GPU, in the order of the build's `gpus`. Each sample lasts until the next.
    pub gpus: Vec<Vec<UsageSample>>,
}

/// One sample, and the time that it covers.
pub struct UsageSample {
    pub from: Millis,
    pub to: Millis,
    pub budget: Bytes,
    pub used: Bytes,
    /// Each task's index in the build's tasks, and its share of `used`. They are in the order in which they started.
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
            Event::Sample { budget, held: used, jobs: ref tasks } => {
                // The tasks peak at different moments, so the sum of their peaks can exceed their joint peak. The
                // shares are scaled down to fit.
                let sum: Bytes = tasks.iter().map(|&(_, memory)| memory).sum();
                let scale = (used.as_mib() / sum.as_mib()).min(1.0);
                let share = |&(id, memory): &(_, Bytes)| Some((build.index(id)?, memory.scaled(scale)));
                let mut shares: Vec<_> = tasks.iter().filter_map(share).collect();
                shares.sort_by_key(|&(task, _)| (build.tasks[task].started(), task));
                // The broker takes no samples while no task runs, so a sample begins no earlier than its first task.
                let earliest = shares.iter().filter_map(|&(task, _)| build.tasks[task].started()).min();
                let from = self.samples.last().map(|sample| sample.to).max(earliest).unwrap_or_default();
                self.samples.push(UsageSample { from, to: build.now, budget, used, shares });
            }
            Event::Gpu(_) | Event::Finished { .. } | Event::Retried { .. } => self.observe_gpus(build),
            _ => {}
        }
    }

    fn observe_gpus(&mut self, build: &LoggedBuild) {
        self.gpus.resize_with(build.gpus.len(), Vec::new);
        for (gpu, samples) in build.gpus.iter().zip(&mut self.gpus) {
            let share =
                |&(id, _): &(_, Bytes)| build.index(id).map(|task| (task, build.tasks[task].gpu.used));
            let mut shares: Vec<_> =
                gpu.latest.jobs.iter().filter_map(share).filter(|&(_, used)| used > Bytes::ZERO).collect();
            shares.sort_by_key(|&(task, _)| (build.tasks[task].started(), task));
            if let Some(last) = samples.last_mut() {
                last.to = build.now;
            }
            let used = shares.iter().map(|&(_, used)| used).sum();
            samples.push(UsageSample {
                from: build.now,
                to: build.now,
                budget: gpu.latest.budget,
                used,
                shares,
            });
        }
    }
}
