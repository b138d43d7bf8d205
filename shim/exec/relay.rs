//! Passes a build tool's output on as it comes, and notes the failures that it reports.

use std::io::{self, ErrorKind, Write};
use std::process::Command;
use std::thread;

use platform::conventions::REFUSES_ALLOCATIONS;
use platform::events::{self, Waker};
use platform::terminal::{Redirect, Stream};

use crate::buildtool::BuildTool;
use crate::toolchain::{AllocationScan, OutOfMemory};

/// Only this much of a line is read for a failure.
const LONGEST_LINE: usize = 4096;

pub struct Relay {
    tool: BuildTool,
    stream: Stream,
    /// Nothing once the real stream has lost its reader, so that the tool finds out too.
    redirect: Option<Redirect>,
    line: Vec<u8>,
    /// It reads what ninja has printed since its last failure, until that shows a failed allocation.
    refusal: Option<AllocationScan>,
}

impl Relay {
    /// Redirects the stream on which `tool` reports failures, and the other too where both are one file.
    pub fn attach(command: &mut Command, tool: BuildTool) -> io::Result<Self> {
        let stream = if tool == BuildTool::Ninja { Stream::Stdout } else { Stream::Stderr };
        let streams = if Stream::are_merged() { &[Stream::Stdout, Stream::Stderr][..] } else { &[stream] };
        Ok(Self {
            tool,
            stream,
            redirect: Some(Redirect::attach(command, streams)?),
            line: Vec::new(),
            refusal: None,
        })
    }

    /// Calls `run`, and returns its result with the lines that reported failures meanwhile. `on_refusal` is given
    /// such a line at once if its command was refused memory.
    pub fn during<T>(
        &mut self,
        run: impl FnOnce() -> T,
        on_refusal: &(dyn Fn(&str) + Sync),
    ) -> io::Result<(T, Vec<String>)> {
        let (over, mut failures) = (Waker::new()?, Vec::new());
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                let mut is_over = false;
                while !is_over {
                    let sources = [self.redirect.as_ref().map(Redirect::source), Some(over.source())];
                    is_over = events::wait(sources, None)[1];
                    self.pass_on(&mut failures, on_refusal);
                }
            });
            let result = run();
            over.wake();
            result
        });
        Ok((result, failures))
    }

    /// Whether the tool would have died of writing to a pipe that nobody reads. cargo would not.
    pub fn has_hidden_a_broken_pipe(&self) -> bool {
        self.redirect.is_none() && self.tool != BuildTool::Cargo
    }

    fn pass_on(&mut self, failures: &mut Vec<String>, on_refusal: &dyn Fn(&str)) {
        let mut chunk = [0; 8192];
        while let Some(Ok(length @ 1..)) = self.redirect.as_mut().map(|redirect| redirect.read(&mut chunk)) {
            if self
                .stream
                .write_all(&chunk[..length])
                .is_err_and(|error| error.kind() == ErrorKind::BrokenPipe)
            {
                self.redirect = None;
            }
            for part in chunk[..length].split_inclusive(|&byte| byte == b'\n') {
                self.line.extend(part.iter().take(LONGEST_LINE - self.line.len()));
                if part.ends_with(b"\n") {
                    let line = String::from_utf8_lossy(&self.line);
                    if self.tool.reports_a_failure(&line) {
                        failures.push(line.into_owned());
                        // Only ninja prints a command's output in one piece, below its failure.
                        let can_tell = REFUSES_ALLOCATIONS && self.tool == BuildTool::Ninja;
                        self.refusal = can_tell.then(AllocationScan::default);
                    }
                    self.refusal.iter_mut().for_each(|scan| scan.feed(&self.line));
                    if self.refusal.take_if(|scan| scan.found() == Some(OutOfMemory::Certain)).is_some() {
                        failures.last().into_iter().for_each(|failure| on_refusal(failure));
                    }
                    self.line.clear();
                }
            }
        }
    }
}
