//! A connection that carries messages as JSON, one on each line.

use std::io::{self, ErrorKind};
use std::time::Instant;

use platform::events::EventSource;
use platform::files::FileId;
use platform::ipc::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::ToBroker;
use crate::tuning::backlog::PING_DELAY;
use crate::tuning::broker::{MOST_MISSED_PULSES, PULSE_PERIOD};

/// A longer line ends the connection.
const LONGEST_MESSAGE: usize = 64 << 10;

pub struct Wire {
    pub connection: Connection,
    /// The identity of the socket file through which a client has reached its broker. `None` on the broker's side.
    pub(super) socket: Option<FileId>,
    /// The start of a message whose end has not arrived yet.
    inbox: Vec<u8>,
    /// When the peer last sent something, or was last pinged.
    pulse_at: Instant,
    /// How many pings have been sent since the peer last sent something.
    missed_pulses: u32,
}

impl Wire {
    pub fn new(connection: Connection) -> Self {
        Self { connection, socket: None, inbox: Vec::new(), pulse_at: Instant::now(), missed_pulses: 0 }
    }

    pub fn source(&self) -> EventSource<'_> {
        self.connection.source()
    }

    /// Pings the broker if a ping is due, and returns whether the broker has stopped answering, as one in a frozen
    /// container does. A client must call this at least every [`PULSE_PERIOD`].
    ///
    /// Unanswered pings are counted, and not the time that has passed, since the client may have been frozen too.
    pub fn has_fallen_silent(&mut self) -> bool {
        if self.pulse_at.elapsed() >= PULSE_PERIOD {
            (self.pulse_at, self.missed_pulses) = (Instant::now(), self.missed_pulses + 1);
            // A ping that cannot be sent counts as unanswered.
            let _ = self.send(&ToBroker::Ping);
        }
        self.missed_pulses > MOST_MISSED_PULSES
    }

    /// Obeys [`super::ToClient::PingLater`], until the next message arrives.
    pub fn put_off_the_next_ping(&mut self) {
        self.pulse_at += PING_DELAY;
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_all([message])
    }

    /// Sends the messages in one write, so that the peer wakes only once.
    pub fn send_all(&self, messages: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        let mut lines = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut lines, &message)?;
            lines.push(b'\n');
        }
        self.connection.write_all(&lines)
    }

    /// Reads once, and returns the messages that are now complete. A client's read blocks unless [`Self::source`] is
    /// ready. An error means that the connection is over.
    pub fn receive<M: DeserializeOwned>(&mut self) -> io::Result<Vec<M>> {
        let mut chunk = [0; 4096];
        match self.connection.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.inbox.extend_from_slice(&chunk[..length]);
                (self.pulse_at, self.missed_pulses) = (Instant::now(), 0);
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        if self.inbox.len() > LONGEST_MESSAGE {
            return Err(io::Error::new(ErrorKind::InvalidData, "the message is too long"));
        }
        let whole = self.inbox.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = self.inbox.split_off(whole);
        let lines = std::mem::replace(&mut self.inbox, rest);
        lines.split_inclusive(|&byte| byte == b'\n').map(|line| Ok(serde_json::from_slice(line)?)).collect()
    }
}
