//! Finds what a task's file cost in its last build, and logs that beside what it costs now.

use platform::process::ProcessId;

use crate::brokering::protocol::{AttemptExit, TaskSpec};
use crate::model::{Bytes, Cost, EarlierCost, Event, Outcome, Record, Route, TaskId, Unit, UnitKind, digest};

#[derive(Default)]
pub struct TaskCosts {
    /// See [`Record::output`].
    pub output: Option<u64>,
    earlier: Option<EarlierCost>,
}

impl TaskCosts {
    /// `known` has the records of the task's source, newest first. `shim` is the process that has asked.
    pub fn new(spec: &TaskSpec, shim: ProcessId, known: &[Record]) -> Self {
        let path = spec.output.as_ref().map(|output| output.path().to_owned()).or_else(|| shim.working_dir());
        let output = path.map(|path| digest::number([path.as_os_str().as_encoded_bytes()]));
        Self { output, earlier: last_cost(&spec.unit, output, known) }
    }

    /// The event for an attempt that has ended. `None` if its cost says nothing about the file.
    pub fn event(&self, job: TaskId, cost: Option<Cost>, outcome: Outcome, is_lean: bool) -> Option<Event> {
        let cost = cost.filter(|_| matches!(outcome, Outcome::Succeeded | Outcome::OutOfMemory))?;
        Some(Event::Counted { job, cost, is_lean, earlier: self.earlier.clone() })
    }
}

/// The cost of the attempt that has ended with `exit`. `None` for a task that is no compile or link, or whose work was
/// not done by its shim's descendants.
pub fn of_exit(spec: &TaskSpec, exit: &AttemptExit) -> Option<Cost> {
    let is_compared = matches!(spec.unit.kind, UnitKind::Compile | UnitKind::Link);
    (is_compared && spec.route != Route::Unwatched && exit.largest > Bytes::ZERO)
        .then_some(Cost { largest: exit.largest, cpu: exit.cpu })
}

/// The last finished build of the same unit, or else of the same output with another compiler or other flags.
fn last_cost(unit: &Unit, output: Option<u64>, known: &[Record]) -> Option<EarlierCost> {
    let finished = || known.iter().filter(|record| !record.recording.cut_short && record.cost.is_some());
    let has_same_output = |record: &&Record| output.is_some() && record.output == output;
    // Many projects have a main.cpp. Without a package's name, only the output tells them apart.
    let is_same_file =
        |record: &&Record| unit.package.is_some() || record.output.is_none() || has_same_output(record);
    let same_unit = finished().filter(is_same_file).find(|record| record.unit == *unit);
    let last = same_unit.or_else(|| finished().find(has_same_output))?;
    Some(EarlierCost { cost: last.cost?, unit: (last.unit != *unit).then(|| last.unit.clone().into()) })
}
