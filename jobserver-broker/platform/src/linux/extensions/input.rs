//! Standard input for a command that may have to run again, and must then read the same.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::Command;
use std::thread::{self, JoinHandle};

use nix::fcntl::{SpliceFFlags, tee};
use nix::poll::{PollFd, PollFlags};

use crate::kept_input::KeptInput;
use crate::unix::events::{self, EventSource};
use crate::unix::terminal::shrink_pipe;

/// Gives each run of a command this process's standard input from its start. It takes no more from that input
/// than the command reads, so the rest is left for whoever reads next, as in a `while read` loop.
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
    /// The run's own end, where what it has left unread can be counted.
    unread: PipeReader,
    /// Closing it ends the thread.
    stop: PipeWriter,
}

impl ReplayedInput {
    /// It fails for a socket.
    pub fn new() -> io::Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        Ok(Self(if kind.is_fifo() {
            InputKind::Pipe { pipe: file, taken: KeptInput::new(), feeder: None }
        } else if kind.is_char_device() {
            InputKind::Live
        } else {
            InputKind::File { start: file.stream_position()?, file }
        }))
    }

    /// False once more has been read than can be kept for another run.
    pub fn can_replay(&self) -> bool {
        !matches!(&self.0, InputKind::Pipe { taken, .. } if !taken.has_room())
    }

    /// Makes it the input of `command`. Any earlier run must be over.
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

    /// Takes from the pipe the last bytes that a run has read.
    fn settle(&mut self) -> io::Result<()> {
        let InputKind::Pipe { pipe, taken, feeder } = &mut self.0 else { return Ok(()) };
        let Some(Feeder { thread, mut unread, stop }) = feeder.take() else { return Ok(()) };
        drop(stop);
        let offered = thread.join().map_err(|_| io::Error::other("standard input could not be copied"))??;
        let left = io::copy(&mut unread, &mut io::sink())?;
        io::copy(&mut Read::take(pipe, (offered as u64).saturating_sub(left)), taken).map(drop)
    }
}

impl Drop for ReplayedInput {
    fn drop(&mut self) {
        let _ = self.settle();
    }
}

struct Feed {
    pipe: File,
    taken: KeptInput,
    sink: PipeWriter,
    stopped: PipeReader,
}

impl Feed {
    /// Returns how many bytes it has offered of the pipe, and not yet taken from there.
    fn run(mut self) -> io::Result<usize> {
        // A pipe of one page can be written only when it is empty, which shows that the run has read it.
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
            // This copies without taking.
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

    /// Returns false if the thread is told to stop first.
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
