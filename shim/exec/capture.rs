//! Holds an attempt's output back, so that the build tool sees only the attempt that counts. The output of a GPU
//! task that runs only once is passed on as it comes, and only read on the way.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use platform::conventions::REFUSES_ALLOCATIONS;
use platform::events::EventSource;
use platform::terminal::{Redirect, Stream};

use super::gpu::ShortageScan;
use crate::toolchain::{AllocationScan, Announcement};

/// More than this goes to a temporary file, but the last `TAIL` bytes always stay in memory.
const HELD_IN_MEMORY: usize = 256 << 10;
const TAIL: usize = 4096;

/// A pipe holds less than this many chunks. Passing more on at once could keep a shim from hearing Ctrl-C.
const MOST_CHUNKS_PASSED_ON: usize = 256;

#[derive(Clone, Copy)]
pub struct OutputHandling {
    /// The attempt may be discarded.
    pub is_held: bool,
    /// It may run out of GPU memory.
    pub is_scanned: bool,
}

pub struct Capture {
    pub scan: Option<ShortageScan>,
    /// Nothing on a system that kills rather than refuse memory.
    pub refusals: Option<AllocationScan>,
    is_held: bool,
    /// Where it goes in the end.
    pub stream: Stream,
    /// Nothing once every writer has closed it.
    redirect: Option<Redirect>,
    /// What has been written: the start in a file, if there was much, and the rest in memory.
    spilled: Option<File>,
    held: Vec<u8>,
    /// The disk is full, so all the rest stays in memory.
    is_full: bool,
    announcement: Option<Announcement>,
    /// The lines that have been taken out for announcing a file, and where in `held` the search goes on.
    early: Vec<(PathBuf, Vec<u8>)>,
    searched: usize,
}

/// The files that a task's attempts have announced, with the times at which they were first written.
pub type EarlyOutputs = HashMap<PathBuf, Option<SystemTime>>;

impl Capture {
    /// Redirects the output of `command`. Where stdout and stderr are one file, their order matters, so
    /// they share a capture.
    pub fn attach(
        command: &mut Command,
        announcement: Option<Announcement>,
        handling: OutputHandling,
    ) -> io::Result<Vec<Self>> {
        let capture = |streams: &[Stream]| {
            let redirect = Some(Redirect::attach(command, streams)?);
            Ok(Self {
                scan: handling.is_scanned.then(ShortageScan::default),
                refusals: REFUSES_ALLOCATIONS.then(AllocationScan::default),
                is_held: handling.is_held,
                stream: streams[streams.len() - 1],
                redirect,
                spilled: None,
                held: Vec::new(),
                is_full: false,
                announcement,
                early: Vec::new(),
                searched: 0,
            })
        };
        [Stream::Stdout, Stream::Stderr]
            .chunks(if Stream::are_merged() { 2 } else { 1 })
            .map(capture)
            .collect()
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.redirect.as_ref().map(Redirect::source)
    }

    /// Takes in what has been written so far. It does not wait for the end, since a daemon may hold the pipe.
    pub fn drain(&mut self) {
        let (mut chunk, mut passed_on) = ([0; 8192], 0);
        while let Some(redirect) = self.redirect.as_mut().filter(|_| passed_on < MOST_CHUNKS_PASSED_ON) {
            let read = redirect.read(&mut chunk);
            if let Ok(length) = read {
                self.scan.iter_mut().for_each(|scan| scan.feed(&chunk[..length]));
                self.refusals.iter_mut().for_each(|scan| scan.feed(&chunk[..length]));
            }
            match read {
                Ok(length @ 1..) if !self.is_held => {
                    passed_on += 1;
                    // Closing the pipe tells the command that its output is lost.
                    self.stream.write_all(&chunk[..length]).unwrap_or_else(|_| self.redirect = None);
                }
                Ok(length @ 1..) => {
                    self.held.extend(&chunk[..length]);
                    self.take_early_lines();
                    self.is_full = self.is_full || self.spill().is_err();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                _ => self.redirect = None,
            }
        }
    }

    fn take_early_lines(&mut self) {
        let Some(announcement) = self.announcement else { return };
        while let Some(length) = memchr::memchr(b'\n', &self.held[self.searched..]) {
            let line = self.searched..self.searched + length + 1;
            match announcement(&self.held[line.clone()]) {
                Some(file) => self.early.push((file, self.held.drain(line).collect())),
                None => self.searched = line.end,
            }
        }
    }

    /// Passes each announcement on once, however many attempts make it.
    pub fn announce(&mut self, announced: &mut EarlyOutputs) {
        for (file, line) in self.early.drain(..) {
            if let Some(first) = announced.get(&file) {
                // What has been built from the file since must not seem out of date.
                first.iter().for_each(|&time| _ = platform::files::set_modified(&file, time));
            } else {
                let written = file.metadata().and_then(|file| file.modified()).ok();
                announced.insert(file, written);
                let _ = self.stream.write_all(&line);
            }
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.held.len() > HELD_IN_MEMORY {
            let file = self.spilled.take().map_or_else(tempfile::tempfile, Ok)?;
            let written = self.spilled.insert(file).write(&self.held[..self.held.len() - TAIL])?;
            self.held.drain(..written);
            self.searched = self.searched.saturating_sub(written);
        }
        Ok(())
    }

    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&self.held[self.held.len().saturating_sub(TAIL)..]).into_owned()
    }

    /// Passes on what is held.
    pub fn release(&mut self) -> io::Result<()> {
        if let Some(mut file) = self.spilled.take() {
            file.rewind()?;
            io::copy(&mut file, &mut self.stream)?;
        }
        self.stream.write_all(&std::mem::take(&mut self.held))
    }
}
