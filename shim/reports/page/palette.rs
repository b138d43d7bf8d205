//! Which colour each job has, in the memory chart and in the table of the heaviest.

use std::collections::HashMap;

use jobserver_broker::quantity::Millis;

use crate::reports::build::Build;
use crate::reports::job::Job;
use crate::reports::totals;

/// The style sheet has this many colours for jobs, and two greys.
const COLOURS: usize = 8;
/// With more jobs than this, a colour for each is only noise.
const CROWD: usize = 300;
const MOST_HEAVY: usize = 10;

pub struct Palette {
    /// The heaviest jobs' places in the build's jobs, the heaviest first.
    pub heaviest: Vec<usize>,
    /// Whether only the heaviest have a colour.
    pub is_crowded: bool,
    colours: HashMap<usize, usize>,
}

impl Palette {
    pub fn of(build: &Build) -> Self {
        let place = |job: &Job| build.jobs.iter().position(|other| std::ptr::eq(other, job));
        let heaviest: Vec<_> = totals::heaviest(build, MOST_HEAVY).into_iter().filter_map(place).collect();
        let is_crowded = build.jobs.len() > CROWD;
        let mut coloured = if is_crowded { heaviest.clone() } else { (0..build.jobs.len()).collect() };
        coloured.sort_by_key(|&job| build.jobs[job].started());

        // Each job takes the colour that has been free longest, so that neighbours differ.
        let mut taken_until = [Millis(0); COLOURS];
        let choose = |job: usize| {
            let colour = (0..COLOURS).min_by_key(|&colour| taken_until[colour]).unwrap_or(0);
            let end = build.jobs[job].spans.last().map(|span| span.end(build.now));
            taken_until[colour] = taken_until[colour].max(end.unwrap_or_default());
            (job, colour)
        };
        Self { heaviest, is_crowded, colours: coloured.into_iter().map(choose).collect() }
    }

    pub fn class(&self, job: usize) -> String {
        match self.colours.get(&job) {
            Some(colour) => format!("c{colour}"),
            None => format!("g{}", job % 2),
        }
    }
}
