//! Reads the GPUs for as long as some task may use one. A driver can block, so the reading is done on another
//! thread.

mod frameworks;
pub mod messages;
mod observer;

use std::io;
use std::time::Duration;

use platform::events::EventSource;

use self::observer::GpuObserver;
pub use self::observer::{GpuQuestion, GpuReading, WatchedTask};
use super::worker::BackgroundThread;
use crate::brokering::channel::WakingChannel;
use crate::tuning::gpu::{READING_PATIENCE, READING_PERIOD};

pub struct GpuWatch {
    /// The thread is started by the first question, since most builds use no GPU.
    thread: Option<BackgroundThread<GpuObserver>>,
    answers: WakingChannel<GpuReading>,
    /// When the unanswered question was asked. `None` if every question has been answered.
    asked_at: Option<Duration>,
    /// `None` while no task may use a GPU.
    due_at: Option<Duration>,
}

impl GpuWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self { thread: None, answers: WakingChannel::new()?, asked_at: None, due_at: None })
    }

    /// The source is ready when there is an answer.
    pub fn source(&self) -> EventSource<'_> {
        self.answers.source()
    }

    /// When the next question should be asked. `None` while a question is unanswered, or no task may use a
    /// GPU.
    pub fn due_at(&self) -> Option<Duration> {
        self.due_at.filter(|_| self.asked_at.is_none())
    }

    /// Makes a reading due at once, since a GPU task has arrived.
    pub fn hurry(&mut self) {
        self.due_at = Some(Duration::ZERO);
    }

    /// Makes no further reading due until [`Self::hurry`] is called.
    pub fn stop(&mut self) {
        self.due_at = None;
    }

    pub fn hangs(&self, now: Duration) -> bool {
        self.asked_at.is_some_and(|at| now > at + READING_PATIENCE)
    }

    pub fn ask(&mut self, now: Duration, question: GpuQuestion) {
        let reply = self.answers.sender();
        (self.asked_at, self.due_at) = (Some(now), Some(now + READING_PERIOD));
        self.thread
            .get_or_insert_with(BackgroundThread::start)
            .run(move |observer| reply.send(observer.read(question)));
    }

    /// Takes the answer, if one has come. After a slow reading the next is put off, so that readings take no
    /// more than half of the time.
    pub fn answer(&mut self, now: Duration) -> Option<GpuReading> {
        let reading = self.answers.take_all().pop()?;
        let cost = now - self.asked_at.take()?;
        self.due_at = self.due_at.max(Some(now + cost.min(READING_PERIOD * 5)));
        Some(reading)
    }
}
