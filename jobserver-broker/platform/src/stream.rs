//! The standard output streams. Each system adds how they are written and watched.

/// One of this process's output streams. Writes are unbuffered, and wait even on a non-blocking pipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TerminalSize {
    pub columns: usize,
    pub rows: usize,
}
