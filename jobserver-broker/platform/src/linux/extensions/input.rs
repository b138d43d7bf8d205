//! Standard input for a command that may be retried, and must then read the same bytes again.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread::{self, JoinHandle};

use nix::fcntl::{SpliceFFlags, tee};
use nix::poll::{PollFd, PollFlags};

use crate::kept_input::KeptInput;
use crate::stream::StandardInput;
use crate::unix::events::{self, EventSource};
use crate::unix::terminal::{shrink_pipe, standard_input};

/// Gives each run of a command this process's standard input from its start. No more is taken from a pipe than the
/// command reads, so the rest is left for the next reader, as in a `while read` loop.
pub struct ReplayedInput(InputKind);

enum InputKind {
    /// A terminal or a device, which each run reads afresh.
    Live,
    File {
        file: File,
        start: u64,
    },
    Pipe {
        pipe: File,
        taken: KeptInput,
        feeder: Option<Feeder>,
    },
}

/// A thread that copies a pipe to one run.
struct Feeder {
    thread: JoinHandle<io::Result<usize>>,
    /// A copy of the run's reading end, through which the bytes that the run has left unread are counted.
    unread: PipeReader,
    /// Closing this ends the thread.
    stop: PipeWriter,
}

impl ReplayedInput {
    /// Fails if standard input is a socket, which cannot be replayed.
    pub fn new() -> io::Result<Self> {
        Ok(Self(match standard_input()? {
            StandardInput::Device => InputKind::Live,
            StandardInput::File(mut file) => InputKind::File { start: file.stream_position()?, file },
            StandardInput::Pipe(pipe) => InputKind::Pipe { pipe, taken: KeptInput::new(), feeder: None },
        }))
    }

    /// `false` once the command has read more than can be kept for a retry.
    pub fn can_replay(&self) -> bool {
        !matches!(&self.0, InputKind::Pipe { taken, .. } if !taken.has_room())
    }

    /// Gives `command` the input from its start. Any earlier run must have ended.
    pub fn attach(&mut self, command: &mut Command) -> io::Result<()> {
        self.settle()?;
        match &mut self.0 {
            InputKind::Live => {}
            InputKind::File { file, start } => drop(file.seek(SeekFrom::Start(*start))?),
            InputKind::Pipe { pipe, taken, feeder } => {
                taken.check()?;
                let ((unread, sink), (stopped, stop)) = (io::pipe()?, io::pipe()?);
                let feed = Feed { pipe: pipe.try_clone()?, taken: taken.clone(), sink, stopped };
                command.stdin(unread.try_clone()?);
                *feeder = Some(Feeder { thread: thread::spawn(move || feed.run()), unread, stop });
            }
        }
        Ok(())
    }

    /// Stops the feeder. Of the last page that it has copied, the part that the run has read is then taken from the
    /// pipe.
    fn settle(&mut self) -> io::Result<()> {
        let InputKind::Pipe { pipe, taken, feeder } = &mut self.0 else { return Ok(()) };
        let Some(Feeder { thread, mut unread, stop }) = feeder.take() else { return Ok(()) };
        drop(stop);
        let copied = thread.join().map_err(|_| io::Error::other("standard input could not be copied"))??;
        let left = io::copy(&mut unread, &mut io::sink())?;
        io::copy(&mut Read::take(pipe, (copied as u64).saturating_sub(left)), taken).map(drop)
    }
}

impl Drop for ReplayedInput {
    fn drop(&mut self) {
        let _ = self.settle();
    }
}

/// What a [`Feeder`]'s thread works with. It copies `taken`, and then `pipe`, to `sink` until `stopped` is closed.
struct Feed {
    pipe: File,
    taken: KeptInput,
    sink: PipeWriter,
    stopped: PipeReader,
}

impl Feed {
    /// Returns how many bytes have been copied from the pipe to the run, but not yet taken out of the pipe.
    fn run(mut self) -> io::Result<usize> {
        // A pipe with room for one page is writable only when it is empty, which shows that the run has read the
        // page.
        let mut page = vec![0; shrink_pipe(&self.sink)?];
        let mut offset = 0;
        while let length @ 1.. = self.taken.read_at(offset, &mut page) {
            offset += length;
            self.sink.write_all(&page[..length])?;
            if !self.wait_until_read() {
                return Ok(0);
            }
        }
        while self.wait_for(EventSource::readable(self.pipe.as_fd())) {
            // `tee` copies the bytes and leaves them in the pipe. They are taken out once the run has read them.
            let length = match tee(&self.pipe, &self.sink, page.len(), SpliceFFlags::SPLICE_F_NONBLOCK) {
                Ok(0) => break,
                Err(nix::Error::EAGAIN) => continue,
                copied => copied?,
            };
            if !self.wait_until_read() {
                return Ok(length);
            }
            io::copy(&mut Read::take(&self.pipe, length as u64), &mut self.taken)?;
        }
        Ok(0)
    }

    fn wait_until_read(&self) -> bool {
        self.wait_for(EventSource(PollFd::new(self.sink.as_fd(), PollFlags::POLLOUT)))
    }

    /// Waits until `source` is ready. Returns `false` if the thread is told to stop first.
    fn wait_for(&self, source: EventSource<'_>) -> bool {
        loop {
            let sources = [EventSource(source.0.clone()), EventSource::readable(self.stopped.as_fd())];
            match events::wait(sources.map(Some), None)[..] {
                [_, true] => return false,
                [true, _] => return true,
                _ => {}
            }
        }
    }
}
