//! The gate's rules for a build that only just survived, or compiled nothing.
//!
//! A build that swaps heavily may succeed today, and take down its runner tomorrow. A build that compiled nothing may
//! have shipped a stale wheel. The first rule that applies decides:
//!
//! | rule | verdict |
//! |---|---|
//! | Nothing was compiled. A cache hit counts as compiled; a link or another shard's file does not. | fail |
//! | The log has no readings of the machine. | warn |
//! | No swap was used. | pass |
//! | Swap grew only while the build was as narrow as it can be: one task, on one thread, and none paused. | warn |
//! | The peak of swap is above `gate_swap`, and the lowest available memory is below `gate_available`. | fail |
//! | Any other swap. | warn |
//!
//! Only swap beyond what was in use at the start counts. It is read on the host or in the container, whichever has
//! less memory available. Windows gives no figure for swap, so there only the first of these rules can fail a build.

use jobserver_broker::model::Bytes;

use super::finding::{GateFinding, Verdict};
use super::thresholds::Thresholds;
use crate::report::model::advice;
use crate::report::model::build::LoggedBuild;
use crate::report::model::totals::Totals;

/// A warning for a build that has failed. Its own status fails the job, but the gate must not seem to vouch for it.
pub fn judge_status(build: &LoggedBuild) -> Option<GateFinding> {
    let status = build.status.failure()?;
    Some(GateFinding::new(
        Verdict::Warn,
        format!("failed with status {status}, so only a part of it is judged"),
    ))
}

/// The verdict of the rules in the table, and its reason as the rest of a sentence that begins with the build's label.
pub fn judge(build: &LoggedBuild, totals: &Totals, thresholds: Thresholds) -> (Verdict, String) {
    if totals.compiled_nothing() {
        let hint = match totals.other_shards {
            0 => "Check that it was not up to date, and did not download a prebuilt wheel",
            _ => "Every file belongs to another shard, so use fewer shards",
        };
        return (Verdict::Fail, format!("compiled nothing. {hint}"));
    }
    let Some(worst) = build.machine.worst else {
        return (Verdict::Warn, "has no readings of swap and available memory in its log".to_owned());
    };
    let low = format!("available memory fell to {}", worst.available);
    if worst.swap == Bytes::ZERO {
        return (Verdict::Pass, format!("touched no swap; {low}"));
    }
    let swap = if worst.swap < Bytes::mib(1) { "under 1 MiB".to_owned() } else { worst.swap.to_string() };
    let advice = advice::swapping(build);
    if !build.machine.swapped_while_parallel {
        let advice =
            if advice::swapped_for_want_of_memory(build) { format!(". {advice}") } else { String::new() };
        (Verdict::Warn, format!("swapped {swap} while already at one compile and one thread; {low}{advice}"))
    } else if worst.swap > thresholds.swap && worst.available < thresholds.available {
        let (most, least) = (thresholds.swap, thresholds.available);
        (
            Verdict::Fail,
            format!("swapped {swap} (gate_swap is {most}) and {low} (gate_available is {least}). {advice}"),
        )
    } else {
        (Verdict::Warn, format!("swapped {swap}; {low}"))
    }
}
