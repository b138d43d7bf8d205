//! Passes a build tool's output on as it comes, and notes the failures that it reports.

use std::io::{self, ErrorKind, Write};
use std::process::Command;
use std::thread;

use platform::events::{self, Waker};
use platform::terminal::{Redirect, Stream};

use crate::buildtool::BuildTool;

/// Only this much of a line is read for a failure.
const LONGEST_LINE: usize = 4096;

pub struct Relay {
    tool: BuildTool,
    stream: Stream,
    /// Nothing once the real stream has lost its reader, so that the tool finds out too.
    redirect: Option<Redirect>,
    line: Vec<u8>,
}

impl Relay {
    /// Redirects the stream on which `tool` reports failures, and the other too where both are one file.
    pub fn attach(command: &mut Command, tool: BuildTool) -> io::Result<Self> {
        let stream = if tool == BuildTool::Ninja { Stream::Stdout } else { Stream::Stderr };
        let streams = if Stream::are_merged() { &[Stream::Stdout, Stream::Stderr][..] } else { &[stream] };
        Ok(Self { tool, stream, redirect: Some(Redirect::attach(command, streams)?), line: Vec::new() })
    }

    /// Calls `run`, and returns its result with the lines that reported failures meanwhile.
    pub fn during<T>(&mut self, run: impl FnOnce() -> T) -> io::Result<(T, Vec<String>)> {
        let (over, mut failures) = (Waker::new()?, Vec::new());
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                let mut is_over = false;
                while !is_over {
                    let sources = [self.redirect.as_ref().map(Redirect::source), Some(over.source())];
                    is_over = events::wait(sources, None)[1];
                    self.pass_on(&mut failures);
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

    fn pass_on(&mut self, failures: &mut Vec<String>) {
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
                    failures.extend(self.tool.reports_a_failure(&line).then(|| line.into_owned()));
                    self.line.clear();
                }
            }
        }
    }
}
