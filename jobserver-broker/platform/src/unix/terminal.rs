//! The standard streams, which may be terminals, pipes or files.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::sys::termios::{LocalFlags, OutputFlags, tcgetattr};
use nix::unistd::{dup2_stdin, dup2_stdout, getpgrp, tcgetpgrp};

use super::events::EventSource;
use super::{files, sys};
use crate::identity::ProcessId;
use crate::os::dialect;
pub use crate::os::dialect::shrink_pipe;
use crate::stream::StandardInput;
pub use crate::stream::{Stream, TerminalSize};

impl Stream {
    /// Whether stdout and stderr are one file, as under ninja.
    pub fn are_merged() -> bool {
        let identity = |stream: Self| fstat(stream.fd()).map(|file| (file.st_dev, file.st_ino));
        identity(Self::Stdout) == identity(Self::Stderr)
    }

    /// The size of the terminal, if the stream is one that can move its cursor.
    pub fn terminal_size(self) -> Option<TerminalSize> {
        let is_capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let size =
            sys::window_size(self.fd()).filter(|size| is_capable && size.ws_col > 0 && size.ws_row > 0)?;
        Some(TerminalSize { columns: size.ws_col.into(), rows: size.ws_row.into() })
    }

    /// Whether ramjob may draw on the terminal. `false` in a background job, and while a shell, an editor or a
    /// pager has taken the terminal out of line mode.
    pub fn owns_terminal(self) -> bool {
        tcgetpgrp(self.fd()).is_ok_and(|group| group == getpgrp())
            && tcgetattr(self.fd()).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    /// An event source that is ready once the stream can no longer be written.
    pub fn closing(self) -> EventSource<'static> {
        EventSource(PollFd::new(self.fd(), dialect::closing_events(self.fd())))
    }

    /// Whether the stream is a pipe that nobody reads any more.
    pub fn has_lost_its_reader(self) -> bool {
        let mut fds = [self.closing().0];
        poll(&mut fds, PollTimeout::ZERO).is_ok()
            && fds[0].revents().is_some_and(|events| events.contains(dialect::LOST_READER))
    }

    /// Whether a write to the stream would block until its reader has caught up.
    pub fn is_full(self) -> bool {
        poll(&mut [PollFd::new(self.fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0)
    }

    /// Whether the stream was closed when this process started. It is then /dev/null with close-on-exec, so
    /// children find it closed too.
    pub fn is_closed(self) -> bool {
        fcntl(self.fd(), FcntlArg::F_GETFD).is_ok_and(|flags| flags & libc::FD_CLOEXEC != 0)
    }

    /// Whether the stream is an empty file that was opened for this process alone, as by `> FILE`.
    pub fn is_own_empty_file(self) -> bool {
        let is_empty = || {
            file_at(self.fd())
                .and_then(|file| file.metadata())
                .is_ok_and(|file| file.is_file() && file.len() == 0)
        };
        let is_for_appending =
            fcntl(self.fd(), FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_APPEND != 0);
        let may_be_shared = || {
            ProcessId::of_parent().info().is_none_or(|parent| {
                let mut others =
                    parent.process.with_descendants().filter(|other| other.pid != ProcessId::current());
                others.any(|other| dialect::may_share(other, self.fd().as_raw_fd()))
            })
        };
        // The size is checked again, since another process may have written and exited during the search.
        !is_for_appending && is_empty() && !may_be_shared() && is_empty()
    }

    /// Empties a stream that is a file, and goes back to its start.
    pub fn truncate(self) -> io::Result<()> {
        let mut file = file_at(self.fd())?;
        file.set_len(0).and_then(|()| file.rewind())
    }

    fn fd(self) -> BorrowedFd<'static> {
        sys::standard_stream(if self == Self::Stdout { libc::STDOUT_FILENO } else { libc::STDERR_FILENO })
    }
}

pub(crate) fn standard_input() -> io::Result<StandardInput> {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    Ok(if kind.is_fifo() {
        StandardInput::Pipe(file)
    } else if kind.is_char_device() {
        StandardInput::Device
    } else {
        StandardInput::File(file)
    })
}

/// Closes this process's copy of standard input, so that the writer notices when a child has closed its copy.
pub fn close_stdin() {
    let _ = null_in_place_of(sys::standard_stream(libc::STDIN_FILENO)).map(dup2_stdin);
}

/// Closes this process's copy of standard output, so that the reader notices when a child has closed its copy.
pub fn close_stdout() {
    let _ = null_in_place_of(Stream::Stdout.fd()).map(dup2_stdout);
}

/// Opens /dev/null if `stream` is a pipe or a socket. For any other file no peer would notice the closing.
fn null_in_place_of(stream: BorrowedFd<'_>) -> Option<File> {
    let kind = file_at(stream).and_then(|file| file.metadata()).ok()?.file_type();
    if !kind.is_fifo() && !kind.is_socket() {
        return None;
    }
    let log_loss =
        |error: &_| log::debug!("a standard stream stays open, since /dev/null cannot replace it: {error}");
    File::options().read(true).write(true).open(files::NULL_DEVICE).inspect_err(log_loss).ok()
}

fn file_at(stream: BorrowedFd<'_>) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(self.fd(), bytes) {
                Err(nix::Error::EAGAIN) => {
                    _ = poll(&mut [PollFd::new(self.fd(), PollFlags::POLLOUT)], PollTimeout::NONE)
                }
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The reading end of a child's redirected output. Reads never block.
pub struct Redirect {
    reader: File,
    /// On macOS, a copy of the child's end of the pseudo-terminal. The last close of that end blocks until all
    /// output has been read, so the child must not be the last to close it.
    _writer: Option<OwnedFd>,
}

impl Redirect {
    /// Redirects `streams` of `command` to one pipe. If this process's own stream is a terminal, a pseudo-terminal
    /// is used instead, so that a compiler still writes in colour.
    pub fn attach(command: &mut Command, streams: &[Stream]) -> io::Result<Self> {
        let (redirect, writer) = Self::open(streams)?;
        for stream in streams {
            match stream {
                Stream::Stdout => command.stdout(writer.try_clone()?),
                Stream::Stderr => command.stderr(writer.try_clone()?),
            };
        }
        Ok(redirect)
    }

    /// The redirection for `streams`, and its writing end.
    pub(crate) fn open(streams: &[Stream]) -> io::Result<(Self, OwnedFd)> {
        let pipe = || io::pipe().map(|(reader, writer)| (reader.into(), writer.into()));
        let terminal = streams.last().map(|stream| stream.fd()).filter(BorrowedFd::is_terminal);
        let (reader, writer) = match terminal.map(terminal_like) {
            Some(Ok(ends)) => ends,
            Some(Err(error)) => {
                log::debug!("the output loses its colour, since no pseudo-terminal can be opened: {error}");
                pipe()?
            }
            None => pipe()?,
        };
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let is_kept = dialect::CLOSING_DRAINS_A_TERMINAL && writer.is_terminal();
        let kept = is_kept.then(|| writer.try_clone()).transpose()?;
        Ok((Self { reader: reader.into(), _writer: kept }, writer))
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.reader.as_fd())
    }

    /// Starts a `cat` as a daemon, which copies any further output to `stream` until the last writer has closed it.
    pub fn hand_over(self, stream: Stream, _may_write_late: impl Fn() -> bool) -> io::Result<()> {
        fcntl(&self.reader, FcntlArg::F_SETFL(OFlag::empty()))?;
        let path =
            [files::DEFAULT_PATH.into(), std::env::var_os("PATH").unwrap_or_default()].join(":".as_ref());
        let mut copier = Command::new("cat");
        copier.env_clear().env("PATH", path).current_dir("/");
        copier.stdin(self.reader).stdout(stream.fd().try_clone_to_owned()?).stderr(Stdio::null());
        sys::as_daemon(&mut copier);
        copier.spawn().map(|mut launcher| _ = launcher.wait())
    }
}

/// Opens a pseudo-terminal with the size and modes of `real`, and returns its master and slave ends.
fn terminal_like(real: BorrowedFd<'_>) -> nix::Result<(OwnedFd, OwnedFd)> {
    let mut modes = tcgetattr(real)?;
    // Output processing is off, since the real terminal turns newlines into CRLF when the output reaches it.
    modes.output_flags.remove(OutputFlags::OPOST);
    let pty = nix::pty::openpty(sys::window_size(real).as_ref(), Some(&modes))?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pty.master, pty.slave))
}
