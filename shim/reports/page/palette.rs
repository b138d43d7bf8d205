//! Which colour each job has, in the memory chart and in the table of the heaviest.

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
}

impl Palette {
    pub fn of(build: &Build) -> Self {
        let place = |job: &Job| build.jobs.iter().position(|other| std::ptr::eq(other, job));
        let heaviest = totals::heaviest(build, MOST_HEAVY).into_iter().filter_map(place).collect();
        Self { heaviest, is_crowded: build.jobs.len() > CROWD }
    }

    pub fn class(&self, job: usize) -> String {
        match self.heaviest.iter().position(|&heavy| heavy == job) {
            _ if !self.is_crowded => format!("c{}", job % COLOURS),
            Some(rank) => format!("c{}", rank % COLOURS),
            None => format!("g{}", job % 2),
        }
    }
}
