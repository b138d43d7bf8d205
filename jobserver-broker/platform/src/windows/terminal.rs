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
use crate::portable::input::StandardInput;
pub use crate::stream::{Stream, TerminalSize};

/// How long output may pause, once its command has exited, before it is taken to be over.
const LAST_WORDS: std::time::Duration = std::time::Duration::from_millis(200);

impl Stream {
    /// Whether stdout and stderr are one file, as under ninja.
    pub fn are_merged() -> bool {
        console::are_one(Self::Stdout.handle(), Self::Stderr.handle())
    }

    /// The size of the console, if the stream is one that can move its cursor.
    pub fn terminal_size(self) -> Option<TerminalSize> {
        console::window_size(self.handle()).map(|(columns, rows)| TerminalSize { columns, rows })
    }

    /// False while an editor or a pager has taken the console.
    pub fn owns_terminal(self) -> bool {
        console::reads_lines(io::stdin().as_handle())
    }

    /// It is ready once the stream can no longer be written.
    pub fn closing(self) -> EventSource<'static> {
        EventSource::closing(self)
    }

    /// Whether the stream is a pipe that nobody reads any more.
    pub fn has_lost_its_reader(self) -> bool {
        pipe::has_lost_its_peer(self.handle())
    }

    /// Whether a write to it would have to wait for its reader. Windows does not tell a writer that.
    pub fn is_full(self) -> bool {
        false
    }

    /// Whether it was closed when this process started. A missing handle is passed on as it is.
    pub fn is_closed(self) -> bool {
        false
    }

    /// Whether it is an empty file that was opened for this process alone. Windows does not show who else has it.
    pub fn is_own_empty_file(self) -> bool {
        false
    }

    /// Only for a stream that [is such a file](Self::is_own_empty_file).
    pub fn start_again(self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn handle(self) -> BorrowedHandle<'static> {
        static STREAMS: LazyLock<(io::Stdout, io::Stderr)> = LazyLock::new(|| (io::stdout(), io::stderr()));
        if self == Self::Stdout { STREAMS.0.as_handle() } else { STREAMS.1.as_handle() }
    }
}

/// The standard streams are kept to the end here.
pub fn let_go_of_input() {}

pub fn let_go_of_output() {}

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
    /// Redirects these streams of `command` to one pipe.
    pub fn attach(command: &mut Command, streams: &[Stream]) -> io::Result<Self> {
        let name = new_pipe_name();
        let reader = PipeEnd::new(PipeEnd::create(&name, true)?)?;
        // Programs expect a standard handle on which a write waits until it is done.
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

    /// Copies to `stream` what is still to come, until none has come for a moment. No process could go on with
    /// that, and a server such as mspdbsrv may hold the pipe for hours.
    pub fn hand_over(mut self, mut stream: Stream) -> io::Result<()> {
        let mut chunk = [0; 4096];
        while super::events::wait([Some(self.source())], Some(LAST_WORDS)) == [true] {
            match self.read(&mut chunk) {
                Ok(length @ 1..) => stream.write_all(&chunk[..length])?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        Ok(())
    }
}

/// Returns no fewer bytes than a pipe can hold. That is little already, and cannot be changed.
pub fn shrink_pipe(pipe: &PipeWriter) -> io::Result<usize> {
    pipe::capacity(pipe.as_handle()).ok_or_else(|| io::Error::other("the pipe's size cannot be read"))
}

pub(crate) fn standard_input() -> io::Result<StandardInput> {
    let input = File::from(io::stdin().as_handle().try_clone_to_owned()?);
    Ok(match () {
        () if file::is_pipe(&input) => StandardInput::Pipe(input),
        () if file::is_on_disk(&input) => StandardInput::File(input),
        () => StandardInput::Device,
    })
}
