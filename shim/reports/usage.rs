//! A build's memory over time, which only the page and the trace need.

use std::path::Path;

use jobserver_broker::event::{Event, Vitals};
use jobserver_broker::quantity::{Bytes, Millis};

use super::build::Build;

#[derive(Default)]
pub struct Usage {
    pub moments: Vec<Moment>,
    pub readings: Vec<(Millis, Vitals)>,
}

/// One sample, and the time that it covers.
pub struct Moment {
    pub from: Millis,
    pub to: Millis,
    pub budget: Bytes,
    pub held: Bytes,
    /// Each job's share of `held`, by its place in the build's jobs, the first to start first.
    pub shares: Vec<(usize, Bytes)>,
}

impl Usage {
    pub fn read(path: &Path) -> anyhow::Result<(Build, Self)> {
        let mut usage = Self::default();
        let build = Build::read_observing(path, |build, event| usage.observe(build, event))?;
        Ok((build, usage))
    }

    fn observe(&mut self, build: &Build, event: &Event) {
        match *event {
            Event::Machine(vitals) => self.readings.push((build.now, vitals)),
            Event::Sample { budget, held, ref jobs } => {
                // The jobs' own highs come at different instants, so their sum can exceed the joint high.
                let sum: Bytes = jobs.iter().map(|&(_, memory)| memory).sum();
                let scale = (held.as_mib() / sum.as_mib()).min(1.0);
                let share = |&(id, memory): &(_, Bytes)| Some((build.index(id)?, memory.scaled(scale)));
                let mut shares: Vec<_> = jobs.iter().filter_map(share).collect();
                shares.sort_by_key(|&(job, _)| (build.jobs[job].started(), job));
                // Nothing is sampled while nothing runs, so a sample reaches back no further than its jobs.
                let earliest = shares.iter().filter_map(|&(job, _)| build.jobs[job].started()).min();
                let from = self.moments.last().map(|moment| moment.to).max(earliest).unwrap_or_default();
                self.moments.push(Moment { from, to: build.now, budget, held, shares });
            }
            _ => {}
        }
    }
}
