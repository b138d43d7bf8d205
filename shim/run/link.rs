//! The supervisor's connection to the broker, which keeps the build open there.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use jobserver_broker::brokering::{BuildSpec, ToBroker, ToClient};
use jobserver_broker::model::Event;
use jobserver_broker::tuning::shim::BROKER_PATIENCE;
use platform::events::EventSource;

use crate::context::Session;
use crate::task::connection::{BrokerConnection, BrokerLine, NoBroker};

/// The first broker that the link reaches may be one that is just exiting.
const TRIES_TO_OPEN: u32 = 3;

#[derive(Debug, thiserror::Error)]
enum NoBrokerAnswer {
    #[error(transparent)]
    NoBroker(#[from] NoBroker),
    #[error("the request cannot be sent: {0}")]
    CannotSend(#[from] io::Error),
    #[error("it has taken too long to answer")]
    TimedOut,
    #[error("it has answered another question")]
    Unexpected,
}

/// Without a broker the link does nothing. The shims still run their compiles, and warn the user themselves.
pub struct BuildLink {
    /// The build's event log. `None` if no broker has been reached, or the broker cannot write a log.
    pub log: Option<PathBuf>,
    broker: BrokerConnection,
    build: BuildSpec,
    /// Each new broker has to be told of an abort again.
    is_aborted: bool,
    opened_at: SystemTime,
}

impl BuildLink {
    pub fn open(session: &Session) -> Self {
        let mut link = Self {
            log: None,
            broker: BrokerConnection::to(&session.address),
            build: session.build.clone(),
            is_aborted: false,
            opened_at: SystemTime::now(),
        };
        if let Err(reason) = link.ensure_open() {
            log::debug!("the build begins without a broker ({reason})");
        }
        link
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.broker.source()
    }

    /// Takes the broker's answers to pings, and disconnects from a broker that has died or frozen. Call this when
    /// [`Self::source`] is ready.
    pub fn check(&mut self) {
        self.broker.poll();
        if let Err(reason) = self.broker.receive() {
            log::debug!("the build has lost its broker ({reason})");
        }
    }

    /// Finds or starts a broker, unless the link has one that answers. Call this regularly.
    pub fn reconnect(&mut self) {
        self.check();
        // The loss of the broker is in the debug log already, and the next call tries again.
        let _ = self.ensure_open();
    }

    fn ensure_open(&mut self) -> Result<(), NoBrokerAnswer> {
        let mut outcome = Ok(());
        for _ in 0..TRIES_TO_OPEN {
            if self.broker.is_connected() {
                break;
            }
            outcome = self.open_on_new_connection().inspect_err(|_| self.broker.disconnect());
        }
        outcome
    }

    fn open_on_new_connection(&mut self) -> Result<(), NoBrokerAnswer> {
        self.broker.connect()?;
        let ToClient::Opened { log } = self.ask(&ToBroker::Open(self.build.clone()))? else {
            return Err(NoBrokerAnswer::Unexpected);
        };
        self.log = log.map(|path| path.0);
        if self.is_aborted {
            self.abort();
        }
        Ok(())
    }

    /// Has the broker end every task of the build, and refuse new ones.
    pub fn abort(&mut self) {
        self.is_aborted = true;
        self.broker.send(&ToBroker::Abort);
    }

    /// Adds an event to the build's log. With no broker, the event is dropped.
    pub fn log(&self, event: Event) {
        if let Err(error) = self.broker.try_send(&ToBroker::Note(self.build.clone(), event)) {
            log::debug!("an event is missing from the build's log: {error}");
        }
    }

    /// The log's path, once the broker has written every event so far.
    pub fn written_log(&mut self) -> Option<&Path> {
        if let Err(reason) = self.ask(&ToBroker::Open(self.build.clone())) {
            log::debug!("the broker has not confirmed the build's log ({reason})");
            return None;
        }
        self.log.as_deref()
    }

    /// Ends the build. When this returns, the build's log and its history are saved.
    pub fn close(&mut self, status: i32) {
        let report = self.broker.address.crash_report();
        if report.metadata().and_then(|file| file.modified()).is_ok_and(|written| written >= self.opened_at) {
            let text = format!("the broker crashed and was replaced; please report {}", report.display());
            self.log(Event::Warning { text });
        }
        let close = ToBroker::Close { status };
        if self.ask(&close).is_err() {
            self.broker.disconnect();
            if let Err(reason) = self.ensure_open().and_then(|()| self.ask(&close)) {
                log::debug!("no broker has closed the build ({reason})");
            }
        }
        self.broker.disconnect();
    }

    /// Sends `message`, and waits for the answer.
    fn ask(&mut self, message: &ToBroker) -> Result<ToClient, NoBrokerAnswer> {
        self.broker.try_send(message)?;
        let deadline = Instant::now() + BROKER_PATIENCE;
        while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
            self.broker.wait([], Some(time_left));
            if let Some(answer) = self.broker.receive()?.into_iter().rfind(|answer| *answer != ToClient::Pong)
            {
                return Ok(answer);
            }
        }
        Err(NoBrokerAnswer::TimedOut)
    }
}
