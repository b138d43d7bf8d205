//! A channel between threads whose receiver can wait for it together with sockets and processes.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use platform::events::{EventSource, Waker};

/// The receiving end. It keeps a sender from which to make others, so the channel never closes.
pub struct WakingChannel<T> {
    sender: WakingSender<T>,
    receiver: Receiver<T>,
}

pub struct WakingSender<T> {
    sender: Sender<T>,
    waker: Arc<Waker>,
}

impl<T> WakingChannel<T> {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        Ok(Self { sender: WakingSender { sender, waker: Arc::new(Waker::new()?) }, receiver })
    }

    pub fn sender(&self) -> WakingSender<T> {
        WakingSender { sender: self.sender.sender.clone(), waker: self.sender.waker.clone() }
    }

    /// The source is ready when a message may have been sent since the last [`Self::take_all`].
    pub fn source(&self) -> EventSource<'_> {
        self.sender.waker.source()
    }

    /// Takes every waiting message, oldest first. There is no way to take only one, since the source becomes ready just
    /// once for several messages.
    pub fn take_all(&self) -> Vec<T> {
        self.sender.waker.reset();
        self.receiver.try_iter().collect()
    }
}

impl<T> WakingSender<T> {
    /// The message is lost if the receiver has gone.
    pub fn send(&self, message: T) {
        let _ = self.sender.send(message);
        self.waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use platform::events;

    use super::*;

    #[test]
    fn one_wake_yields_every_message() {
        let channel = WakingChannel::new().unwrap();
        let is_ready = || events::wait([Some(channel.source())], Some(Duration::ZERO))[0];
        assert!(!is_ready());
        (1..=3).for_each(|number| channel.sender().send(number));
        assert!(is_ready());
        assert_eq!(channel.take_all(), [1, 2, 3]);
        assert!(!is_ready());
    }
}
