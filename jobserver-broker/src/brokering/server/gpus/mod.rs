//! Reads the GPUs for as long as some task may use one. A driver can block, so the reading is done on another
//! thread.

mod frameworks;
pub mod messages;
mod observer;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use platform::events::EventSource;
use platform::process::Process;

use self::observer::GpuObserver;
pub use self::observer::{GpuQuestion, GpuReading, WatchedTask};
use super::worker::BackgroundThread;
use crate::brokering::channel::WakingChannel;
use crate::model::TaskId;
use crate::tuning::gpu::{READING_PATIENCE, READING_PERIOD};

pub struct GpuWatch {
    /// The thread is started by the first question, since most builds use no GPU.
    thread: Option<BackgroundThread<GpuObserver>>,
    answers: WakingChannel<GpuReading>,
    /// When the unanswered question was asked. `None` if every question has been answered.
    asked_at: Option<Duration>,
    /// `None` while no task may use a GPU.
    due_at: Option<Duration>,
    /// The process of each task that has been asked about, until that process ends or begins another task.
    roots: BTreeMap<TaskId, Process>,
}

impl GpuWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            thread: None,
            answers: WakingChannel::new()?,
            asked_at: None,
            due_at: None,
            roots: BTreeMap::new(),
        })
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

    /// Adds the finished tasks whose processes live on, since such a process may keep GPU memory.
    fn add_idle_processes(&mut self, tasks: &mut Vec<WatchedTask>) {
        let mut earlier = std::mem::take(&mut self.roots);
        for task in tasks.iter() {
            let known = earlier.remove(&task.id).filter(|process| Some(process.pid) == task.root);
            let process = known.or_else(|| Some(task.root?.info()?.process));
            self.roots.extend(process.map(|process| (task.id, process)));
        }
        for (id, process) in earlier.into_iter().rev() {
            if !self.roots.values().any(|root| *root == process) && process.is_alive() {
                self.roots.insert(id, process);
                tasks.push(WatchedTask { id, root: Some(process.pid), may_open: false });
            }
        }
    }

    pub fn ask(&mut self, now: Duration, mut question: GpuQuestion) {
        self.add_idle_processes(&mut question.tasks);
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
