//! The *critical path*: of all chains in which each command needed the one before, the one that ran longest. Running
//! more at once cannot make the build shorter than that.
//!
//! Only running time decides which chain it is. The time between its commands is given apart, by what limited the build
//! meanwhile. The log has ninja's edges, and `inference` guesses the others.

mod inference;
mod work;

use std::collections::HashMap;
use std::iter;

use jobserver_broker::model::{Binding, Millis};

use self::inference::{Inference, RunChain};
use self::work::TimedWork;
use super::binding::BINDINGS;
use super::build::LoggedBuild;
use super::graph::WorkIndex;

pub struct CriticalPath<'a> {
    /// In the order in which they ran. There is at least one.
    pub entries: Vec<PathEntry<'a>>,
    /// The running time of all entries.
    pub ran: Millis,
    /// The rest of the build's time.
    pub waits: Waits,
}

pub struct PathEntry<'a> {
    /// A task's source, or another command's output.
    pub source: &'a str,
    pub kind: &'static str,
    /// The index in the build's tasks. `None` for a command that was no task.
    pub task: Option<usize>,
    pub started: Millis,
    /// When the next entry could begin.
    pub ended: Millis,
    pub ran: Millis,
    /// The time since the end of the entry before in which this one did not run.
    pub waits: Waits,
    /// `false` if the build tool's graph says what this entry follows.
    pub is_inferred: bool,
}

/// Where a path's order comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathBasis {
    Graph,
    PartlyInferred,
    Inferred,
}

/// Time in which a path did not run, by what limited the build meanwhile. They are in the order of [`BINDINGS`].
#[derive(Clone, Copy, Default)]
pub struct Waits([u64; 4]);

/// The longest chain that ends in one piece of work.
struct ChainEnd {
    chain: RunChain,
    /// The place of the work before it.
    after: Option<usize>,
    is_inferred: bool,
}

impl<'a> CriticalPath<'a> {
    /// `None` if nothing has started.
    pub fn of(build: &'a LoggedBuild) -> Option<Self> {
        let all = TimedWork::all_of(build);
        let ends = longest_chains(build, &all);
        let (_, last) = ends.iter().map(|end| end.chain).max()?;
        let mut places: Vec<_> = iter::successors(Some(last), |&place| ends[place].after).collect();
        places.reverse();

        let (mut entries, mut since) = (Vec::new(), Millis(0));
        for (at, &place) in places.iter().enumerate() {
            let work = &all[place];
            let next = places.get(at + 1).map(|&next| all[next].queued);
            let started = work.started.max(since);
            let ended = next.map_or(work.ended, |next| next.min(work.ended)).max(started);
            let ran = work.ran_until(ended).min(Millis(ended.0 - started.0));
            let mut waits = Waits::between(build, since, started);
            // Only a lack of memory pauses or kills a task that has started.
            waits.add(Binding::Memory, ended.0 - started.0 - ran.0);
            let (source, kind, task) = match work.index {
                WorkIndex::Task(index) => {
                    (&*build.tasks[index].unit.source, build.tasks[index].kind_name(), Some(index))
                }
                WorkIndex::Command(index) => (&*build.graph.commands[index].output, "command", None),
            };
            let is_inferred = ends[place].is_inferred;
            entries.push(PathEntry { source, kind, task, started, ended, ran, waits, is_inferred });
            since = ended;
        }
        let mut waits = Waits::between(build, since, build.now);
        for (binding, time) in entries.iter().flat_map(|entry| entry.waits.by_binding()) {
            waits.add(binding, time.0);
        }
        Some(Self { ran: Millis(entries.iter().map(|entry| entry.ran.0).sum()), entries, waits })
    }

    pub fn basis(&self) -> PathBasis {
        match self.entries.iter().filter(|entry| entry.is_inferred).count() {
            0 => PathBasis::Graph,
            inferred if inferred < self.entries.len() => PathBasis::PartlyInferred,
            _ => PathBasis::Inferred,
        }
    }
}

/// The longest chain that ends in each of `all`.
fn longest_chains(build: &LoggedBuild, all: &[TimedWork]) -> Vec<ChainEnd> {
    let mut inference = Inference::new(build, all);
    let (mut ends, mut places) = (Vec::<ChainEnd>::new(), HashMap::<WorkIndex, usize>::new());
    // A graph does not say what its tool had to wait for, such as an earlier run of ninja.
    let mut before_graph = HashMap::new();
    for (place, work) in all.iter().enumerate() {
        let guessed = inference.chain_before(work);
        let (before, is_inferred) = match build.graph.places.get(&work.index) {
            None => (guessed, true),
            Some(in_graph) => {
                let guessed = *before_graph.entry(in_graph.graph).or_insert(guessed);
                match in_graph.after.and_then(|after| places.get(&after)) {
                    Some(&after) => (Some(ends[after].chain), false),
                    None => (guessed, guessed.is_some()),
                }
            }
        };
        let so_far = before.map_or(0, |(length, _)| length.0);
        let chain = (Millis(so_far.saturating_add(work.ran.0)), place);
        inference.begin(chain);
        places.insert(work.index, place);
        ends.push(ChainEnd { chain, after: before.map(|(_, after)| after), is_inferred });
    }
    ends
}

impl Waits {
    fn between(build: &LoggedBuild, from: Millis, to: Millis) -> Self {
        let first = build.bindings.partition_point(|&(since, _)| since <= from).saturating_sub(1);
        let later = &build.bindings[first..];
        let ends = later.iter().skip(1).map(|&(since, _)| since).chain([to]);
        let mut waits = Self::default();
        for (&(since, binding), until) in later.iter().zip(ends).take_while(|((since, _), _)| *since < to) {
            waits.add(binding, until.min(to).0.saturating_sub(since.max(from).0));
        }
        waits
    }

    fn add(&mut self, binding: Binding, millis: u64) {
        for (time, _) in self.0.iter_mut().zip(BINDINGS).filter(|&(_, own)| own == binding) {
            *time += millis;
        }
    }

    /// Time that "dependencies" limited went to the build tool itself, to commands that ramjob did not see, or to
    /// inputs that were late because they had waited themselves.
    pub fn by_binding(self) -> impl Iterator<Item = (Binding, Millis)> {
        BINDINGS.into_iter().zip(self.0.map(Millis))
    }
}
