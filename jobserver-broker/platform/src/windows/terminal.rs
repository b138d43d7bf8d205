//! The standard streams, which may be consoles, pipes or files.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::windows::io::{AsHandle, BorrowedHandle};
use std::process::Command;
use std::sync::LazyLock;

use super::events::EventSource;
use super::ipc::new_pipe_name;
use super::sys::pipe::{self, PipeEnd};
use super::sys::{console, file};
use crate::stream::StandardInput;
pub use crate::stream::{Stream, TerminalSize};

/// After a command has exited, its output is taken to be over once none has come for this long.
const QUIET_TIME: std::time::Duration = std::time::Duration::from_millis(200);
/// The same, if a process of the command's still runs, such as a filter or a logger.
const SURVIVORS_QUIET_TIME: std::time::Duration = std::time::Duration::from_secs(5);

impl Stream {
    /// Whether stdout and stderr are one file, as under ninja.
    pub fn are_merged() -> bool {
        console::are_same_object(Self::Stdout.handle(), Self::Stderr.handle())
    }

    /// The size of the console, if the stream is one that can move its cursor.
    pub fn terminal_size(self) -> Option<TerminalSize> {
        console::window_size(self.handle()).map(|(columns, rows)| TerminalSize { columns, rows })
    }

    /// Whether ramjob may draw on the console. `false` while an editor or a pager has taken it out of line mode.
    pub fn owns_terminal(self) -> bool {
        console::reads_lines(io::stdin().as_handle())
    }

    /// An event source that is ready once the stream can no longer be written.
    pub fn closing(self) -> EventSource<'static> {
        EventSource::closing(self.handle())
    }

    /// Whether the stream is a pipe that nobody reads any more.
    pub fn has_lost_its_reader(self) -> bool {
        pipe::has_lost_its_peer(self.handle())
    }

    /// Always `false`: Windows does not tell a writer whether a pipe is full.
    pub fn is_full(self) -> bool {
        false
    }

    /// Always `false`: a missing standard handle reaches children as it is, so it needs no special care.
    pub fn is_closed(self) -> bool {
        false
    }

    /// Always `false`: Windows does not show which other processes have the file open.
    pub fn is_own_empty_file(self) -> bool {
        false
    }

    /// Always fails. Callers use this only if [`Self::is_own_empty_file`] is true.
    pub fn truncate(self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn handle(self) -> BorrowedHandle<'static> {
        static STREAMS: LazyLock<(io::Stdout, io::Stderr)> = LazyLock::new(|| (io::stdout(), io::stderr()));
        if self == Self::Stdout { STREAMS.0.as_handle() } else { STREAMS.1.as_handle() }
    }
}

/// Does nothing: on Windows the standard streams stay open until this process exits.
pub fn close_stdin() {}

pub fn close_stdout() {}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        console::write(self.handle(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The reading end of a child's redirected output. Reads never block.
pub struct Redirect(PipeEnd);

impl Redirect {
    /// Redirects `streams` of `command` to one pipe. A compiler therefore writes no colour, even on a console.
    pub fn attach(command: &mut Command, streams: &[Stream]) -> io::Result<Self> {
        let name = new_pipe_name();
        let reader = PipeEnd::new(PipeEnd::create(&name, true)?)?;
        // The child's end is synchronous, as programs expect of a standard handle.
        let writer = File::options().write(true).open(name)?;
        for stream in streams {
            match stream {
                Stream::Stdout => command.stdout(writer.try_clone()?),
                Stream::Stderr => command.stderr(writer.try_clone()?),
            };
        }
        Ok(Self(reader))
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::signalled(self.0.is_readable())
    }

    /// Copies any further output to `stream`, until the pipe closes or has been quiet. Windows has no `cat` to
    /// leave the copying to. Waiting for the pipe to close could take hours, since a server such as mspdbsrv may have
    /// inherited it.
    pub fn hand_over(mut self, mut stream: Stream, may_write_late: impl Fn() -> bool) -> io::Result<()> {
        let has_more = |pipe: &Self| {
            let is_ready = |time| super::events::wait([Some(pipe.source())], Some(time)) == [true];
            is_ready(QUIET_TIME) || (may_write_late() && is_ready(SURVIVORS_QUIET_TIME))
        };
        let mut chunk = [0; 4096];
        while has_more(&self) {
            match self.read(&mut chunk) {
                Ok(length @ 1..) => stream.write_all(&chunk[..length])?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        Ok(())
    }
}

/// Returns an upper bound on a pipe's capacity, in bytes. The capacity is small already, and cannot be changed.
pub fn shrink_pipe(pipe: &PipeWriter) -> io::Result<usize> {
    pipe::capacity(pipe.as_handle()).ok_or_else(|| io::Error::other("the pipe's size cannot be read"))
}

pub(crate) fn standard_input() -> io::Result<StandardInput> {
    let input = File::from(io::stdin().as_handle().try_clone_to_owned()?);
    Ok(if file::is_pipe(&input) {
        StandardInput::Pipe(input)
    } else if file::is_on_disk(&input) {
        StandardInput::File(input)
    } else {
        StandardInput::Device
    })
}
