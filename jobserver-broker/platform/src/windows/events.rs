//! Waiting for several things at once, and the clock that times the waits.

use std::collections::VecDeque;
use std::os::windows::io::{AsHandle, BorrowedHandle};
use std::process::Child;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use super::sys::console;
pub use super::sys::machine::uptime;
use super::sys::sync::{self, Flag, MOST_HANDLES};
pub use crate::control::Notice;
use crate::control::{Control, EndRequest};
use crate::stream::Stream;

/// How often a pipe is asked whether it still has a reader, which nothing signals.
const CLOSING_PERIOD: Duration = Duration::from_millis(200);
/// How often the handles are looked at that do not fit into one wait.
const OVERFLOW_PERIOD: Duration = Duration::from_millis(4);
/// A wait that is shorter than this would be much too long if it were rounded up to the system's ticks.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// Windows gives a process about this long when its console is closed.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// Something that [`wait`] can wait for.
#[derive(Clone, Copy)]
pub struct EventSource<'a>(Awaited<'a>);

#[derive(Clone, Copy)]
enum Awaited<'a> {
    Handle(BorrowedHandle<'a>),
    Closing(Stream),
}

impl<'a> EventSource<'a> {
    /// Looking at `handle` must not reset it.
    pub(super) fn signalled(handle: BorrowedHandle<'a>) -> Self {
        Self(Awaited::Handle(handle))
    }

    pub(super) fn closing(stream: Stream) -> Self {
        Self(Awaited::Closing(stream))
    }

    pub fn is_ready(self) -> bool {
        wait([Some(self)], Some(Duration::ZERO))[0]
    }
}

/// Sleeps until a source is ready or the time is up, and says which are ready. `None` never is.
pub fn wait<'a>(
    sources: impl IntoIterator<Item = Option<EventSource<'a>>>,
    timeout: Option<Duration>,
) -> Vec<bool> {
    let (began, sources): (_, Vec<_>) = (Instant::now(), sources.into_iter().collect());
    let (mut places, mut handles, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    for (at, source) in sources.iter().enumerate() {
        match source.map(|it| it.0) {
            Some(Awaited::Handle(handle)) => (places.push(at), handles.push(handle)).0,
            Some(Awaited::Closing(stream)) => streams.push((at, stream)),
            None => {}
        }
    }
    // One place is kept for a timer.
    let first = &handles[..handles.len().min(MOST_HANDLES - 1)];
    let period = match () {
        () if first.len() < handles.len() => Some(OVERFLOW_PERIOD),
        () => (!streams.is_empty()).then_some(CLOSING_PERIOD),
    };
    loop {
        let mut ready = vec![false; sources.len()];
        signalled(&handles).for_each(|at| ready[places[at]] = true);
        streams.iter().for_each(|&(at, stream)| ready[at] = stream.has_lost_its_reader());
        let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        if ready.contains(&true) || left == Some(Duration::ZERO) {
            return ready;
        }
        sleep_on(first, left.into_iter().chain(period).min());
    }
}

/// The places of the handles that are signalled now.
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

/// It is set when a request has come, or a child has ended.
static NEWS: OnceLock<Flag> = OnceLock::new();
static REQUESTS: Mutex<VecDeque<EndRequest>> = Mutex::new(VecDeque::new());

fn news() -> io::Result<&'static Flag> {
    NEWS.get().map_or_else(|| Flag::new().map(|flag| NEWS.get_or_init(|| flag)), Ok)
}

/// Has the end of `child` make the source of [`Notices`] ready.
pub(super) fn announce_end_of(child: &Child) -> io::Result<()> {
    let (process, news) = (child.as_handle().try_clone_to_owned()?, news()?);
    let watch = move || sync::first_signalled(&[process.as_handle()], None).inspect(|_| news.set());
    thread::Builder::new().spawn(watch).map(drop)
}

/// Receives the requests that would otherwise end this process. A process has at most one.
pub struct Notices(&'static Flag);

impl Notices {
    /// Receives requests to end. There are none to suspend.
    pub fn catch(_handles_suspend: bool) -> io::Result<Self> {
        let news = news()?;
        console::listen(|is_a_key| {
            let request = if is_a_key { EndRequest::Interrupt } else { EndRequest::Hangup };
            REQUESTS.lock().unwrap_or_else(PoisonError::into_inner).push_back(request);
            NEWS.get().into_iter().for_each(Flag::set);
            if !is_a_key {
                thread::sleep(CLOSING_GRACE);
            }
        })?;
        Ok(Self(news))
    }

    /// It is ready when a notice has come, and also when a child of this process has ended.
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

/// No notice to suspend ever comes.
pub fn suspend_self() {}

/// Lets one thread end another's [`wait`].
pub struct Waker(Flag);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Flag::new().map(Self)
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

/// A timer that resumes a paused process. Windows has none.
pub enum ResumeTimer {}

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn set(&mut self, _: Duration) {
        match *self {}
    }
}
