//! A connection to the broker, for a task's client or for the supervisor. It notices a broker that has died or frozen.

use std::time::Duration;
use std::{io, iter, mem};

use jobserver_broker::brokering::{Address, ToBroker, ToClient, Wire};
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use platform::events::{self, EventSource};

/// Why a client has no broker. In each text, "it" is the broker.
#[derive(Debug, thiserror::Error)]
pub enum NoBroker {
    #[error(transparent)]
    CannotConnect(io::Error),
    #[error("it keeps dying")]
    KeepsDying,
    #[error("its connection has ended: {0}")]
    Disconnected(io::Error),
    #[error("it has stopped answering")]
    Silent,
}

/// What a client needs of its connection. The client's tests implement this with a fake.
pub trait BrokerLine {
    /// Closes any present connection, and connects again. Starts a broker if none is running.
    fn connect(&mut self) -> Result<(), NoBroker>;

    fn disconnect(&mut self);

    fn is_connected(&self) -> bool;

    /// Does nothing while disconnected. A failed write is not reported here, since the next `receive` finds the
    /// connection closed.
    fn send(&mut self, message: &ToBroker);

    /// The messages that have arrived. It never blocks. After an error the line is disconnected.
    fn receive(&mut self) -> Result<Vec<ToClient>, NoBroker>;
}

pub struct BrokerConnection {
    pub address: Address,
    /// `None` while disconnected.
    wire: Option<Wire>,
    /// `true` if the last [`Self::wait`] found data to read on `wire`. While `false`, a read would block.
    is_readable: bool,
}

impl BrokerConnection {
    /// The connection begins disconnected.
    pub fn to(address: &Address) -> Self {
        Self { address: address.clone(), wire: None, is_readable: false }
    }

    /// For a caller with an event loop of its own, which must call [`Self::poll`] before `receive`.
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.wire.as_ref().map(Wire::source)
    }

    /// Sleeps until the broker has sent something, one of `others` is ready, or `timeout` has passed. Returns which of
    /// `others` are ready. The sleep lasts at most [`PULSE_PERIOD`], so that `receive` can ping the broker in time.
    pub fn wait<'a>(
        &mut self,
        others: impl IntoIterator<Item = Option<EventSource<'a>>>,
        timeout: Option<Duration>,
    ) -> Vec<bool> {
        let mut sources = vec![self.source()];
        for other in others {
            sources.push(other);
        }
        let timeout = timeout.map_or(PULSE_PERIOD, |timeout| timeout.min(PULSE_PERIOD));
        let mut ready = events::wait(sources, Some(timeout));
        self.is_readable = ready.remove(0);
        ready
    }

    /// Looks whether the broker has sent something, without sleeping.
    pub fn poll(&mut self) {
        self.wait(iter::empty(), Some(Duration::ZERO));
    }

    pub fn try_send(&self, message: &ToBroker) -> io::Result<()> {
        self.wire.as_ref().ok_or(io::ErrorKind::NotConnected)?.send(message)
    }

    fn read(&mut self) -> Result<Vec<ToClient>, NoBroker> {
        let Some(wire) = &mut self.wire else { return Ok(Vec::new()) };
        let mut messages = Vec::new();
        if mem::take(&mut self.is_readable) {
            messages = wire.receive().map_err(NoBroker::Disconnected)?;
        }
        if messages.last() == Some(&ToClient::PingLater) {
            wire.put_off_the_next_ping();
        }
        if wire.has_fallen_silent() {
            self.address.desert(wire);
            return Err(NoBroker::Silent);
        }
        Ok(messages)
    }
}

impl BrokerLine for BrokerConnection {
    fn connect(&mut self) -> Result<(), NoBroker> {
        // The old wire closes only after the new one is open, so that a live broker is never left without clients.
        let wire = self.address.connect();
        self.disconnect();
        self.wire = Some(wire.map_err(NoBroker::CannotConnect)?);
        Ok(())
    }

    fn disconnect(&mut self) {
        (self.wire, self.is_readable) = (None, false);
    }

    fn is_connected(&self) -> bool {
        self.wire.is_some()
    }

    fn send(&mut self, message: &ToBroker) {
        let _ = self.try_send(message);
    }

    fn receive(&mut self) -> Result<Vec<ToClient>, NoBroker> {
        self.read().inspect_err(|_| self.disconnect())
    }
}
