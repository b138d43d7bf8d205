//! A connection that carries one JSON message a line.

use std::io::{self, ErrorKind};
use std::time::Instant;

use platform::events::EventSource;
use platform::files::FileId;
use platform::ipc::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::ToBroker;
use crate::tuning::broker::{MOST_MISSED_PULSES, PULSE_PERIOD};

/// A peer that sends a longer line is dropped.
const LONGEST_MESSAGE: usize = 64 << 10;

pub struct Wire {
    pub connection: Connection,
    /// The socket at which a client has found its broker.
    pub(super) socket: Option<FileId>,
    inbox: Vec<u8>,
    /// When the peer last spoke or was asked to, and how often it has been asked in vain.
    pulse_at: Instant,
    missed_pulses: u32,
}

impl Wire {
    pub fn new(connection: Connection) -> Self {
        Self { connection, socket: None, inbox: Vec::new(), pulse_at: Instant::now(), missed_pulses: 0 }
    }

    pub fn source(&self) -> EventSource<'_> {
        self.connection.source()
    }

    /// Whether the broker has stopped answering, as one in a frozen container does. A client calls this at least
    /// every [`PULSE_PERIOD`]. Questions are counted rather than time, since the client may have been frozen too.
    pub fn has_fallen_silent(&mut self) -> bool {
        if self.pulse_at.elapsed() >= PULSE_PERIOD {
            (self.pulse_at, self.missed_pulses) = (Instant::now(), self.missed_pulses + 1);
            let _ = self.send(&ToBroker::Ping);
        }
        self.missed_pulses > MOST_MISSED_PULSES
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_all([message])
    }

    /// It is one write, so the peer wakes once.
    pub fn send_all(&self, messages: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        let mut lines = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut lines, &message)?;
            lines.push(b'\n');
        }
        self.connection.write_all(&lines)
    }

    /// Reads once, and returns the messages that are whole. An error means that the connection is over.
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
