//! Holds an attempt's output back, so that the build tool sees only the attempt that counts.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;

use jobserver_broker::sys;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::sys::termios::{OutputFlags, tcgetattr};

/// More than this goes to a temporary file.
const HELD_IN_MEMORY: usize = 256 << 10;
/// This much of the end always stays in memory.
const LAST_WORDS: usize = 4096;

pub struct Capture {
    /// Nothing once every writer has closed it.
    source: Option<File>,
    /// What has been written: the start in a file, if there was much, and the rest in memory.
    spilled: Option<File>,
    held: Vec<u8>,
    /// The file has no more room, so all the rest stays in memory.
    is_full: bool,
    pub is_stdout: bool,
}

/// Whether stdout and stderr are one file, in which case their order matters.
pub fn streams_are_one() -> bool {
    let identity = |fd: BorrowedFd<'_>| fstat(fd).map(|file| (file.st_dev, file.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

impl Capture {
    /// Redirects the output of `command`.
    pub fn attach(command: &mut Command) -> io::Result<Vec<Self>> {
        let (errors, sink) = Self::like(io::stderr().as_fd(), false)?;
        if streams_are_one() {
            command.stdout(sink.try_clone()?).stderr(sink);
            return Ok(vec![errors]);
        }
        let (output, output_sink) = Self::like(io::stdout().as_fd(), true)?;
        command.stdout(output_sink).stderr(sink);
        Ok(vec![output, errors])
    }

    /// A terminal stands in for a terminal, so that the compiler still uses colour.
    fn like(stream: BorrowedFd<'_>, is_stdout: bool) -> io::Result<(Self, OwnedFd)> {
        let pipe = || io::pipe().map(|(source, sink)| (source.into(), sink.into()));
        let (source, sink) =
            stream.is_terminal().then(|| terminal_like(stream).ok()).flatten().map_or_else(pipe, Ok)?;
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((
            Self { source: Some(source.into()), spilled: None, held: Vec::new(), is_full: false, is_stdout },
            sink,
        ))
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().map(File::as_fd)
    }

    /// Takes in what has been written so far. It does not wait for the end: a daemon may hold the pipe.
    pub fn drain(&mut self) {
        let mut chunk = [0; 8192];
        while let Some(source) = &mut self.source {
            match source.read(&mut chunk) {
                Ok(length @ 1..) => {
                    self.held.extend(&chunk[..length]);
                    self.is_full = self.is_full || self.spill().is_err();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                _ => self.source = None,
            }
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.held.len() > HELD_IN_MEMORY {
            let file = self.spilled.take().map_or_else(tempfile::tempfile, Ok)?;
            let written = self.spilled.insert(file).write(&self.held[..self.held.len() - LAST_WORDS])?;
            self.held.drain(..written);
        }
        Ok(())
    }

    pub fn last_words(&self) -> String {
        String::from_utf8_lossy(&self.held[self.held.len().saturating_sub(LAST_WORDS)..]).into_owned()
    }

    /// Passes on what is held.
    pub fn release(&mut self) -> io::Result<()> {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let mut sink = Stream(if self.is_stdout { stdout.as_fd() } else { stderr.as_fd() });
        if let Some(mut file) = self.spilled.take() {
            file.rewind()?;
            io::copy(&mut file, &mut sink)?;
        }
        sink.write_all(&std::mem::take(&mut self.held))
    }
}

/// A standard stream, unbuffered. Another program may have made it non-blocking.
struct Stream<'a>(BorrowedFd<'a>);

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(self.0, bytes) {
                Err(nix::Error::EAGAIN) => {
                    _ = poll(&mut [PollFd::new(self.0, PollFlags::POLLOUT)], PollTimeout::NONE)
                }
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn terminal_like(real: BorrowedFd<'_>) -> nix::Result<(OwnedFd, OwnedFd)> {
    let mut modes = tcgetattr(real)?;
    // The real terminal turns newlines into CRLF when the output reaches it.
    modes.output_flags.remove(OutputFlags::OPOST);
    let pty = nix::pty::openpty(sys::window_size(real).as_ref(), Some(&modes))?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pty.master, pty.slave))
}
