//! Which colour each task has, in the memory chart and in the table of the heaviest.

use std::collections::HashMap;

use jobserver_broker::model::Millis;

use crate::report::model::{LoggedBuild, totals};

/// `page.css` has this many colours for tasks, and two greys for the tasks without a colour.
const COLOURS: usize = 8;
/// With more tasks than this, a colour for each would only be noise, so only the heaviest get one.
const CROWD: usize = 300;
const MOST_HEAVY: usize = 10;

pub struct Palette {
    /// The heaviest tasks' indexes in the build's tasks, the heaviest first.
    pub heaviest: Vec<usize>,
    /// Whether only the heaviest have a colour.
    pub is_crowded: bool,
    colours: HashMap<usize, usize>,
}

impl Palette {
    pub fn of(build: &LoggedBuild) -> Self {
        let heaviest: Vec<_> =
            totals::heaviest(build, MOST_HEAVY).into_iter().filter_map(|task| build.index_of(task)).collect();
        let is_crowded = build.tasks.len() > CROWD;
        let mut coloured = if is_crowded { heaviest.clone() } else { (0..build.tasks.len()).collect() };
        coloured.sort_by_key(|&task| build.tasks[task].started());

        // Each task takes the colour that has been free longest, so that neighbours differ.
        let mut taken_until = [Millis(0); COLOURS];
        let choose = |task: usize| {
            let colour = (0..COLOURS).min_by_key(|&colour| taken_until[colour]).unwrap_or(0);
            let end = build.tasks[task].spans.last().map(|span| span.end(build.now));
            taken_until[colour] = taken_until[colour].max(end.unwrap_or_default());
            (task, colour)
        };
        Self { heaviest, is_crowded, colours: coloured.into_iter().map(choose).collect() }
    }

    /// The CSS class that colours the task with this index.
    pub fn class(&self, task: usize) -> String {
        match self.colours.get(&task) {
            Some(colour) => format!("c{colour}"),
            None => format!("g{}", task % 2),
        }
    }
}
