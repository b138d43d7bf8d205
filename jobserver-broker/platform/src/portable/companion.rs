//! Companions, on a system that has no exec hook and no GPU that ramjob can read. None ever starts.

use std::convert::Infallible;
use std::io;

use crate::gpu_process::{GpuDir, ProcessOrder, ProcessRequest};
use crate::identity::{Process, ProcessId};
use crate::os::events::EventSource;
use crate::os::terminal::{Redirect, Stream};

pub fn start(
    _: &GpuDir,
    _: ProcessId,
    _args: &[&str],
    _variable: (&str, &str),
    _shares_output: bool,
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// No value of this type exists. The field is private, so that code which has one does not count as unreachable.
pub struct HookLine(Infallible);

impl HookLine {
    pub fn inherited(_: ProcessId) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn sources(&self) -> Vec<Option<EventSource<'_>>> {
        match self.0 {}
    }

    pub fn next_request(&mut self) -> Option<ProcessRequest> {
        match self.0 {}
    }

    pub fn redirect(&mut self, _: &[Stream]) -> io::Result<Redirect> {
        match self.0 {}
    }

    pub fn let_go_on(&mut self, _variable: Option<&str>, _must_listen: bool) {}

    pub fn restart(&mut self) {}

    pub fn order(&self, _: ProcessOrder) -> bool {
        match self.0 {}
    }
}

pub fn is_stdout_only_of(_: Process, _build: Process) -> bool {
    false
}

pub fn is_stdout_an_empty_file() -> bool {
    false
}

pub fn end_of_stdout() -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub enum UnreadPipes {}

impl UnreadPipes {
    pub fn watch(_: &GpuDir) -> Option<Self> {
        None
    }

    pub fn source(&self) -> EventSource<'_> {
        match *self {}
    }

    pub fn attend(&mut self) {}
}
