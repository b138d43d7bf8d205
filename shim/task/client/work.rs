//! The work that a client runs. The client decides, and the work acts on processes.

use anyhow::Result;
use jobserver_broker::brokering::{StoppingTool, ToBroker, ToClient};
use jobserver_broker::model::{ShimmedStep, StepOrder};
use platform::events::Notice;
use platform::process::Process;

use crate::task::connection::NoBroker;
use crate::tools::early_stop::Withdrawal;

/// Each action that a kind of work does not support is left as the default, which does nothing.
pub trait ScheduledWork {
    /// What the debug log calls the work.
    fn name(&self) -> &str;

    /// The first message on each new connection. It carries all that a broker needs to take the work over.
    fn request(&self, is_running: bool) -> ToBroker;

    /// Acts on a grant, by starting an attempt that may use this many threads.
    fn start(&mut self, _threads: u32) -> Result<()> {
        Ok(())
    }

    /// Pauses or resumes the running attempt. Steps that are paused by themselves stay paused through a resume.
    fn set_paused(&mut self, _is_paused: bool) {}

    /// Pauses these steps of the running attempt, and resumes the steps that an earlier call has paused.
    fn pause_steps(&mut self, _steps: &[u32]) {}

    /// The processes that a pause or a kill of the running attempt is meant to reach.
    fn processes(&self) -> Vec<Process> {
        Vec::new()
    }

    /// The steps of the running attempt that have shims of their own.
    fn shimmed_steps(&mut self) -> Vec<ShimmedStep> {
        Vec::new()
    }

    fn order_step(&mut self, _step: u32, _order: StepOrder) {}

    /// Gives [`StepOrder::Release`] to every step that has a shim.
    fn release_steps(&mut self) {}

    /// Forwards a signal, such as Ctrl-C, to the running attempt.
    fn forward(&mut self, _notice: &Notice) {}

    /// Sends SIGKILL to the running attempt.
    fn kill(&mut self) {}

    /// Kills what a killed attempt has left running. The broker is told of the exit next, and from then on counts the
    /// attempt's memory as free.
    fn kill_survivors(&mut self) {}

    /// Removes what the last attempt has left, because its result does not count.
    fn discard(&mut self) {}

    /// Whether a failed attempt is to run again when the broker has gone without giving its verdict.
    fn may_retry_without_verdict(&self, _was_killed_by_broker: bool) -> bool {
        false
    }

    /// Answers the news that a build tool is stopping. `None` keeps the work in the queue.
    fn withdraw(&mut self, _stopping: StoppingTool, _may_park: bool) -> Option<Withdrawal> {
        None
    }

    /// Takes a message that changes no state of the client's: `BeLean`, `UseGpu`, `FreeGpuMemory`, `Warn` or `Tell`.
    fn note(&mut self, _message: ToClient) {}

    /// The client has given up on reaching a broker.
    fn go_without_broker(&mut self, _reason: NoBroker) {}
}
