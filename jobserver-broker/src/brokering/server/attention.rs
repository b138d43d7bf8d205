//! Notices the commands that a person is using, as under `make run`.

use std::time::Duration;

use platform::process::ProcessId;

use super::task::BrokerTask;
use crate::model::Attention;
use crate::tuning::turns::ATTENTION_PERIOD;

/// Looks at the task's processes if that is due, and returns `true` if the task's traits have changed.
/// Attention never falls, since a program that has read one line may be busy with it at the next look. A
/// test may have a terminal or a display too, but nobody is using it.
pub fn look_at(task: &mut BrokerTask, now: Duration) -> bool {
    let traits = &mut task.spec.traits;
    let may_rise =
        task.spec.unit.is_command() && !traits.is_timed && traits.attention < Attention::Interactive;
    if !may_rise || now < task.attention_due_at {
        return false;
    }
    task.attention_due_at = now + ATTENTION_PERIOD;
    let seen = task.tree.processes().map(ProcessId::attention).fold(traits.attention, Attention::max);
    std::mem::replace(&mut traits.attention, seen) != seen
}
