//! Waiting for several things at once, and the clock that times the waits.

use std::collections::VecDeque;
use std::os::windows::io::{AsHandle, BorrowedHandle};
use std::process::Child;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

pub use super::sys::machine::uptime;
use super::sys::sync::{self, MOST_HANDLES, ManualEvent};
use super::sys::{console, pipe};
pub use crate::control::Notice;
use crate::control::{Control, EndRequest};

/// How often a pipe is polled for whether it still has a reader. Windows has no event for that.
const CLOSING_PERIOD: Duration = Duration::from_millis(200);
/// How often the handles beyond [`MOST_HANDLES`] are polled, since one wait cannot include them.
const OVERFLOW_PERIOD: Duration = Duration::from_millis(4);
/// A wait shorter than this uses a precise timer. Rounding it up to the system's ticks would make it much too long.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// About how long Windows lets a process live after its console has been closed.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// Something that [`wait`] can wait for.
#[derive(Clone, Copy)]
pub struct EventSource<'a>(Awaited<'a>);

#[derive(Clone, Copy)]
enum Awaited<'a> {
    Handle(BorrowedHandle<'a>),
    /// A standard stream, which is ready when it is a pipe that has lost its reader.
    Closing(BorrowedHandle<'a>),
}

impl<'a> EventSource<'a> {
    /// `handle` must stay signalled after a wait, so it cannot be a semaphore or an auto-reset event.
    pub(super) fn signalled(handle: BorrowedHandle<'a>) -> Self {
        Self(Awaited::Handle(handle))
    }

    pub(super) fn closing(stream: BorrowedHandle<'a>) -> Self {
        Self(Awaited::Closing(stream))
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
    let (began, sources): (_, Vec<_>) = (Instant::now(), sources.into_iter().collect());
    let (mut places, mut handles, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    for (at, source) in sources.iter().enumerate() {
        match source.map(|source| source.0) {
            Some(Awaited::Handle(handle)) => {
                places.push(at);
                handles.push(handle);
            }
            Some(Awaited::Closing(stream)) => streams.push((at, stream)),
            None => {}
        }
    }
    // One slot of the wait is left for a timer.
    let first = &handles[..handles.len().min(MOST_HANDLES - 1)];
    let period = if first.len() < handles.len() {
        Some(OVERFLOW_PERIOD)
    } else {
        (!streams.is_empty()).then_some(CLOSING_PERIOD)
    };
    loop {
        let mut ready = vec![false; sources.len()];
        signalled(&handles).for_each(|at| ready[places[at]] = true);
        streams.iter().for_each(|&(at, stream)| ready[at] = pipe::has_lost_its_peer(stream));
        let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        if ready.contains(&true) || left == Some(Duration::ZERO) {
            return ready;
        }
        sleep_on(first, left.into_iter().chain(period).min());
    }
}

/// The indices of the handles that are signalled now.
fn signalled(handles: &[BorrowedHandle<'_>]) -> impl Iterator<Item = usize> {
    let mut next = 0;
    iter::from_fn(move || {
        while next < handles.len() {
            let some = &handles[next..handles.len().min(next + MOST_HANDLES)];
            let found = sync::first_signalled(some, Some(Duration::ZERO));
            next += found.map_or(some.len(), |at| at + 1);
            if found.is_some() {
                return Some(next - 1);
            }
        }
        None
    })
}

fn sleep_on(handles: &[BorrowedHandle<'_>], most: Option<Duration>) {
    if handles.is_empty() {
        return thread::sleep(most.unwrap_or(Duration::MAX));
    }
    let timer = most.filter(|&most| most < SHORT_WAIT).and_then(|most| sync::precise_timer(most).ok());
    let all: Vec<_> = handles.iter().copied().chain(timer.as_ref().map(AsHandle::as_handle)).collect();
    sync::first_signalled(&all, most);
}

/// Signalled when a request to end has come, or a child has exited.
static NOTICE_EVENT: OnceLock<ManualEvent> = OnceLock::new();
static REQUESTS: Mutex<VecDeque<EndRequest>> = Mutex::new(VecDeque::new());

fn notice_event() -> io::Result<&'static ManualEvent> {
    NOTICE_EVENT.get().map_or_else(|| ManualEvent::new().map(|flag| NOTICE_EVENT.get_or_init(|| flag)), Ok)
}

/// Starts a thread that makes [`Notices::source`] ready when `child` exits, as SIGCHLD does on Unix.
pub(super) fn announce_end_of(child: &Child) -> io::Result<()> {
    let (process, notice_event) = (child.as_handle().try_clone_to_owned()?, notice_event()?);
    let watch = move || sync::first_signalled(&[process.as_handle()], None).inspect(|_| notice_event.set());
    thread::Builder::new().spawn(watch).map(drop)
}

/// Catches the requests that would otherwise end this process, such as Ctrl-C. A process may have only one
/// `Notices`.
pub struct Notices(&'static ManualEvent);

impl Notices {
    /// Starts to catch requests to end. Windows has no Ctrl-Z.
    pub fn catch(_handles_suspend: bool) -> io::Result<Self> {
        let notice_event = notice_event()?;
        console::listen(|is_a_key| {
            let request = if is_a_key { EndRequest::Interrupt } else { EndRequest::Hangup };
            REQUESTS.lock().unwrap_or_else(PoisonError::into_inner).push_back(request);
            if let Some(notice_event) = NOTICE_EVENT.get() {
                notice_event.set();
            }
            // The process ends when this handler returns, so the main thread is given time to clean up.
            if !is_a_key {
                thread::sleep(CLOSING_GRACE);
            }
        })?;
        Ok(Self(notice_event))
    }

    /// An event source that is ready when a notice has come, and also when a child of this process has exited.
    pub fn source(&self) -> EventSource<'_> {
        EventSource::signalled(self.0.handle())
    }

    /// The notices that have come, including any that come while the caller handles these.
    pub fn take(&self) -> impl Iterator<Item = Notice> {
        iter::from_fn(|| {
            self.0.reset();
            let mut requests = REQUESTS.lock().unwrap_or_else(PoisonError::into_inner);
            let request = requests.pop_front()?;
            if !requests.is_empty() {
                self.0.set();
            }
            Some(Notice { request: Control::End(request), from_terminal: true })
        })
    }
}

/// Does nothing, since no notice to suspend ever comes on Windows.
pub fn suspend_self() {}

/// Lets one thread end another's [`wait`].
pub struct Waker(ManualEvent);

impl Waker {
    pub fn new() -> io::Result<Self> {
        ManualEvent::new().map(Self)
    }

    /// Makes the source ready, until the next [`Self::reset`].
    pub fn wake(&self) {
        self.0.set();
    }

    pub fn reset(&self) {
        self.0.reset();
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::signalled(self.0.handle())
    }
}

/// A timer that resumes this process if somebody pauses it. This type has no values, since Windows has no such
/// timer.
pub enum ResumeTimer {}

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn set(&mut self, _: Duration) {
        match *self {}
    }
}
