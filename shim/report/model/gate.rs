//! `--gate`, which fails a CI job whose build only just survived, or compiled nothing.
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
//! less memory available. Windows gives no figure for swap, so there only the first rule can fail a build.

use jobserver_broker::model::Bytes;
use serde::Serialize;

use super::advice;
use super::build::LoggedBuild;
use super::totals::Totals;
use crate::console::plain;
use crate::settings::{DEFAULT_GATE_AVAILABLE, DEFAULT_GATE_SWAP, Settings};

/// The exit status of a failed gate.
pub const GATE_FAILED: u8 = 3;

/// The gate fails if swap rose above `swap` and available memory fell below `available`, even at different moments.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub swap: Bytes,
    pub available: Bytes,
}

impl From<&Settings> for Thresholds {
    fn from(settings: &Settings) -> Self {
        Self {
            swap: settings.gate_swap.unwrap_or(DEFAULT_GATE_SWAP),
            available: settings.gate_available.unwrap_or(DEFAULT_GATE_AVAILABLE),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    pub verdict: Verdict,
    pub reason: String,
}

impl GateResult {
    pub fn on(build: &LoggedBuild, thresholds: Thresholds) -> Self {
        let (verdict, finding) = judge(build, thresholds);
        Self { verdict, reason: format!("{} {finding}", plain(&build.header.label)) }
    }

    pub fn title(&self) -> &'static str {
        match self.verdict {
            Verdict::Pass => "gate passed",
            Verdict::Warn => "gate warning",
            Verdict::Fail => "gate failed",
        }
    }

    pub fn line(&self) -> String {
        format!("{}: {}", self.title(), self.reason)
    }
}

/// The verdict, and its reason as the rest of a sentence that begins with the build's label.
fn judge(build: &LoggedBuild, thresholds: Thresholds) -> (Verdict, String) {
    let totals = Totals::of(build);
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
