//! Guesses what a task had to wait for, where the build tool gives no graph.
//!
//! A task that the tool begins just after another has ended may only have waited for one of the tool's job slots, and
//! that is no dependency. But while the tool has slots to spare and begins nothing, it has *stalled*: all that it
//! begins later must need something that was still under way. So a task is taken to follow the longest chain that
//! ended in the latest stall. A link also follows every compile before it.
//!
//! The times are those at which the tool began its commands, so waiting for memory or a core plays no part.

use std::collections::BTreeSet;

use jobserver_broker::model::Millis;
use jobserver_broker::tuning::chains::{FULL_WINDOW, SHORTEST_STALL};

use super::work::TimedWork;
use crate::report::model::build::LoggedBuild;

/// The running time of a chain, and the place of its last member in the list of all work.
pub type RunChain = (Millis, usize);

/// Must be told of all work, in the order queued.
pub struct Inference<'a> {
    all: &'a [TimedWork],
    /// The tool may have no slot to spare while this many commands are under way.
    full: usize,
    /// The tool ran one command at a time, so each follows the one before.
    is_serial: bool,
    /// The work that is under way, by the time of its end, with the chain that it ends.
    open: BTreeSet<(Millis, RunChain)>,
    /// Since when the tool has had a slot to spare and begun nothing.
    quiet_since: Millis,
    /// The longest chain that ended in the latest stall.
    trigger: Option<RunChain>,
    /// The longest chain that has ended in anything but a link.
    longest_to_link: Option<RunChain>,
}

impl<'a> Inference<'a> {
    pub fn new(build: &LoggedBuild, all: &'a [TimedWork]) -> Self {
        let counts = counts_under_way(all);
        let most = counts.iter().copied().max().unwrap_or(0);
        let slots =
            build.graph.slots.map_or_else(|| guess_slots(build, &counts, most), |slots| slots as usize);
        Self {
            all,
            full: (FULL_WINDOW * slots as f32).ceil() as usize,
            is_serial: most == 1,
            open: BTreeSet::new(),
            quiet_since: Millis(0),
            trigger: None,
            longest_to_link: None,
        }
    }

    /// The chain that `work` seems to have waited for. Call [`Self::begin`] next.
    pub fn chain_before(&mut self, work: &TimedWork) -> Option<RunChain> {
        let mut longest_ended = None;
        while let Some(&(ended, chain)) = self.open.first().filter(|&&(ended, _)| ended <= work.queued) {
            longest_ended = longest_ended.max(Some(chain));
            if self.is_serial || self.has_stalled(ended) {
                self.trigger = longest_ended;
            } else if self.open.len() >= self.full {
                self.quiet_since = ended;
            }
            if !self.all[chain.1].is_link {
                self.longest_to_link = self.longest_to_link.max(Some(chain));
            }
            self.open.pop_first();
        }
        if longest_ended.is_none() && self.has_stalled(work.queued) {
            self.trigger = self.longest_pipelined(work.queued).or(self.trigger);
        }
        self.trigger.max(self.longest_to_link.filter(|_| work.is_link))
    }

    /// Notes that the tool has begun the last member of `chain`.
    pub fn begin(&mut self, chain: RunChain) {
        let work = &self.all[chain.1];
        self.open.insert((work.ended, chain));
        self.quiet_since = work.queued;
    }

    fn has_stalled(&self, at: Millis) -> bool {
        self.open.len() < self.full && at.0.saturating_sub(self.quiet_since.0) >= SHORTEST_STALL.0
    }

    /// The longest chain up to the moment `at`, of those that need not end before the tool goes on.
    fn longest_pipelined(&self, at: Millis) -> Option<RunChain> {
        let so_far = |&(_, (length, last)): &(Millis, RunChain)| {
            let work = &self.all[last];
            let to_come = work.ran.0 - work.ran_until(at).0;
            (work.is_pipelined && work.started < at).then(|| (Millis(length.0 - to_come), last))
        };
        self.open.iter().filter_map(so_far).max()
    }
}

/// How many commands were under way just after each was begun.
fn counts_under_way(all: &[TimedWork]) -> Vec<usize> {
    let mut ends: Vec<_> = all.iter().map(|work| work.ended).collect();
    ends.sort_unstable();
    let under_way = |(earlier, work): (usize, &TimedWork)| {
        earlier.saturating_sub(ends.partition_point(|&ended| ended <= work.queued)) + 1
    };
    all.iter().enumerate().map(under_way).collect()
}

/// The slots of a tool that has not said how many it has. One that keeps returning to the same count of commands has
/// that many. Any other is taken to be as wide as the build.
fn guess_slots(build: &LoggedBuild, counts: &[usize], most: usize) -> usize {
    let header = &build.header;
    let width =
        header.ceiling.as_ref().map_or(header.cores, |ceiling| ceiling.jobs.min(header.cores)) as usize;
    let at_the_most = counts.iter().filter(|&&count| count == most).count();
    if counts.len() > width && 2 * at_the_most > counts.len() { most } else { most.max(width) }
}
