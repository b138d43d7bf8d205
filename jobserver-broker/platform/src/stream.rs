//! The standard streams. The `terminal.rs` of each system adds the methods that write and inspect them.

use std::fs::File;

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

/// This process's standard input, by the kind of file that it is.
pub enum StandardInput {
    Device,
    File(File),
    Pipe(File),
}
