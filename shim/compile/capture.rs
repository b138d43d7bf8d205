//! Holds an attempt's output back, so that the build tool sees only the attempt that counts.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;

use jobserver_broker::sys;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::stat::fstat;
use nix::sys::termios::{OutputFlags, tcgetattr};
use tempfile::SpooledTempFile;

/// More than this goes to a temporary file.
const HELD_IN_MEMORY: usize = 256 << 10;

pub struct Capture {
    /// Nothing once every writer has closed it.
    source: Option<File>,
    held: SpooledTempFile,
    to_stdout: bool,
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
    fn like(stream: BorrowedFd<'_>, to_stdout: bool) -> io::Result<(Self, OwnedFd)> {
        let pipe = || io::pipe().map(|(source, sink)| (source.into(), sink.into()));
        let (source, sink) =
            stream.is_terminal().then(|| terminal_like(stream).ok()).flatten().map_or_else(pipe, Ok)?;
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((
            Self { source: Some(source.into()), held: SpooledTempFile::new(HELD_IN_MEMORY), to_stdout },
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
                    if self.held.write_all(&chunk[..length]).is_err() {
                        // With no room to hold it, early is better than never.
                        self.release();
                        let _ = self.held.write_all(&chunk[..length]);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                _ => self.source = None,
            }
        }
    }

    /// Passes on what is held.
    pub fn release(&mut self) {
        let mut held = std::mem::replace(&mut self.held, SpooledTempFile::new(HELD_IN_MEMORY));
        let _ = held.rewind().and_then(|()| match self.to_stdout {
            true => io::copy(&mut held, &mut io::stdout()).and_then(|_| io::stdout().flush()),
            false => io::copy(&mut held, &mut io::stderr()).map(drop),
        });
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
