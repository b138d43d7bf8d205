//! Waiting for several things at once, and the clock that times the waits.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;
use nix::time::clock_gettime;
use nix::unistd::{Pid, getsid};

pub use super::means::ResumeTimer;
use super::means::poll;
use super::sys::{self, Signals};
pub use crate::control::Notice;
use crate::control::{Control, EndRequest};
use crate::os::dialect::UPTIME_CLOCK;

pub(super) const END_REQUESTS: [EndRequest; 4] =
    [EndRequest::Interrupt, EndRequest::Terminate, EndRequest::Hangup, EndRequest::Quit];

/// A clock that all processes share, and that never jumps.
pub fn uptime() -> Duration {
    clock_gettime(UPTIME_CLOCK).map(Duration::from).unwrap_or_default()
}

/// Something that [`wait`] can wait for.
pub struct EventSource<'a>(pub(crate) PollFd<'a>);

impl<'a> EventSource<'a> {
    pub(crate) fn readable(fd: BorrowedFd<'a>) -> Self {
        Self(PollFd::new(fd, PollFlags::POLLIN))
    }

    pub fn is_ready(self) -> bool {
        wait([Some(self)], Some(Duration::ZERO))[0]
    }
}

/// Sleeps until a source is ready or `timeout` has passed, and returns for each source whether it is ready. A
/// source that is `None` is never ready.
pub fn wait<'a>(
    sources: impl IntoIterator<Item = Option<EventSource<'a>>>,
    timeout: Option<Duration>,
) -> Vec<bool> {
    let (mut fds, mut present) = (Vec::new(), Vec::new());
    for source in sources {
        present.push(source.is_some());
        fds.extend(source.map(|source| source.0));
    }
    poll(&mut fds, timeout);
    let mut ready = fds.iter().map(|fd| fd.any() != Some(false));
    present.into_iter().map(|is_present| is_present && ready.next() == Some(true)).collect()
}

/// Catches the requests that would otherwise end this process, such as Ctrl-C. A process may have only one
/// `Notices`.
pub struct Notices(Signals);

impl Notices {
    /// Starts to catch requests to end, and also Ctrl-Z if `handles_suspend`.
    pub fn catch(handles_suspend: bool) -> io::Result<Self> {
        let job_control = [Control::Suspend, Control::Resume].into_iter().filter(|_| handles_suspend);
        let requests = END_REQUESTS.map(Control::End).into_iter().chain(job_control);
        Signals::catch(&requests.map(signal_for).collect::<Vec<_>>()).map(Self)
    }

    /// An event source that is ready when a notice has come, and also when a child of this process has exited.
    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.0.as_fd())
    }

    /// The notices that have come, including any that come while the caller handles these. A request to
    /// suspend is left out if this process has been resumed since.
    pub fn take(&self) -> impl Iterator<Item = Notice> {
        std::iter::from_fn(|| self.0.next()).filter_map(|caught| {
            let suspend = sys::stop_is_due().then_some(Control::Suspend);
            let mut requests = END_REQUESTS.map(Control::End).into_iter().chain(suspend);
            let request = requests.find(|&request| signal_for(request) == caught.signal)?;
            // When a terminal closes, only the session's leader gets SIGHUP. A leader must pass it on itself.
            let is_ours_alone = caught.signal == Signal::SIGHUP && getsid(None) == Ok(Pid::this());
            Some(Notice { request, from_terminal: caught.from_terminal && !is_ours_alone })
        })
    }
}

/// Obeys a notice to suspend. Returns when this process gets SIGCONT, or at once if that has come already.
pub fn suspend_self() {
    sys::stop_if_due();
}

pub(crate) fn signal_for(control: Control) -> Signal {
    match control {
        Control::Pause => Signal::SIGSTOP,
        Control::Resume => Signal::SIGCONT,
        Control::Kill => Signal::SIGKILL,
        Control::Suspend => Signal::SIGTSTP,
        Control::End(EndRequest::Interrupt) => Signal::SIGINT,
        Control::End(EndRequest::Terminate) => Signal::SIGTERM,
        Control::End(EndRequest::Hangup) => Signal::SIGHUP,
        Control::End(EndRequest::Quit) => Signal::SIGQUIT,
    }
}

/// Lets one thread end another's [`wait`].
pub struct Waker {
    reader: UnixStream,
    writer: UnixStream,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true).and(writer.set_nonblocking(true)).map(|()| Self { reader, writer })
    }

    /// Makes the source ready, until the next [`Self::reset`].
    pub fn wake(&self) {
        let _ = (&self.writer).write(&[0]);
    }

    pub fn reset(&self) {
        let _ = (&self.reader).read(&mut [0; 4096]);
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.reader.as_fd())
    }
}
