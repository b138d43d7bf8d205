//! What can be done to a process from outside.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Stops it at once. It keeps its memory, and cannot refuse.
    Pause,
    Resume,
    Kill,
    /// Asks it to stop itself, as Ctrl-Z does.
    Suspend,
    End(EndRequest),
}

/// The ways to ask a process to end. Build tools tell them apart, so ramjob passes on the one that it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndRequest {
    /// Ctrl-C.
    Interrupt,
    Terminate,
    /// The terminal has closed.
    Hangup,
    Quit,
}
