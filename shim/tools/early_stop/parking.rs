//! A parked command has left the broker's queue without starting, and waits for its build tool to be ended.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParkStatus {
    Pending,
    /// The build tool has ended, so the command must not run.
    ToolHasEnded,
    /// The build tool will not be ended after all, so the command must run.
    CalledOff,
}

pub trait ParkedCommand {
    /// No event announces a change, so the caller polls.
    fn status(&self) -> ParkStatus;
}
