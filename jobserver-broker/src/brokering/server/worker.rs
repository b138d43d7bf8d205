//! A thread that does what may block, so that the thread which samples memory never waits for a disk.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

type Chore<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Runs pieces of work in order, on a state of type `S`.
pub enum BackgroundThread<S> {
    Thread(Sender<Chore<S>>),
    /// At the limit on processes no thread can be started, so the calling thread does the work.
    Inline(S),
}

impl<S: Default + 'static> BackgroundThread<S> {
    pub fn start() -> Self {
        let (sender, queue) = mpsc::channel::<Chore<S>>();
        let serve = move || {
            let mut state = S::default();
            queue.into_iter().for_each(|work| work(&mut state));
        };
        thread::Builder::new()
            .spawn(serve)
            .map_or_else(|_| Self::Inline(S::default()), |_| Self::Thread(sender))
    }

    pub fn run(&mut self, work: impl FnOnce(&mut S) + Send + 'static) {
        match self {
            Self::Thread(sender) => drop(sender.send(Box::new(work))),
            Self::Inline(state) => work(state),
        }
    }

    /// Waits for the work that has been handed over, for no longer than `patience`.
    pub fn finish(&mut self, patience: Duration) {
        let (done, wait) = mpsc::channel();
        self.run(move |_| _ = done.send(()));
        let _ = wait.recv_timeout(patience);
    }
}
