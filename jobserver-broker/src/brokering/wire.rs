//! A connection that carries one JSON message a line.

use std::io::{self, ErrorKind};

use platform::events::EventSource;
use platform::ipc::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A peer that sends a longer line is dropped.
const LONGEST_MESSAGE: usize = 64 << 10;

pub struct Wire {
    pub connection: Connection,
    inbox: Vec<u8>,
}

impl Wire {
    pub fn new(connection: Connection) -> Self {
        Self { connection, inbox: Vec::new() }
    }

    pub fn source(&self) -> EventSource<'_> {
        self.connection.source()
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
            Ok(length) => self.inbox.extend_from_slice(&chunk[..length]),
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
