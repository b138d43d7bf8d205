//! The supervisor's connection to the broker, which holds the build open there.

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use jobserver_broker::brokering::{Address, BuildSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::Event;
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use jobserver_broker::tuning::shim::BROKER_PATIENCE;
use platform::events::{self, EventSource};

use crate::context::Session;

/// Without a broker it does nothing. The shims still run their compiles, and say so themselves.
pub struct BuildLink {
    pub log: Option<PathBuf>,
    address: Address,
    build: BuildSpec,
    wire: Option<Wire>,
    is_aborted: bool,
    opened_at: SystemTime,
}

impl BuildLink {
    pub fn open(session: &Session) -> Self {
        let (address, build) = (session.address.clone(), session.build.clone());
        let mut link =
            Self { log: None, address, build, wire: None, is_aborted: false, opened_at: SystemTime::now() };
        link.reconnect();
        link
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.wire.as_ref().map(Wire::source)
    }

    /// Call it when the source is ready. The broker has answered a pulse, or has died.
    pub fn check(&mut self) {
        self.wire.take_if(|wire| wire.receive::<ToClient>().is_err());
    }

    /// Finds or starts a broker, if the link has none that answers.
    pub fn reconnect(&mut self) {
        self.desert_if_silent();
        // The first may be a broker that was just leaving.
        for _ in 0..3 {
            if self.wire.is_some() {
                break;
            }
            self.wire = self.address.connect().ok();
            match self.ask(&ToBroker::Open(self.build.clone())) {
                Some(ToClient::Opened { log }) => self.log = log.map(|log| log.0),
                _ => self.wire = None,
            }
            if self.is_aborted {
                self.abort();
            }
        }
    }

    /// Has the broker end every task of the build, and refuse new ones.
    pub fn abort(&mut self) {
        self.is_aborted = true;
        self.wire.iter().for_each(|wire| _ = wire.send(&ToBroker::Abort));
    }

    pub fn log(&self, event: Event) {
        self.wire.iter().for_each(|wire| _ = wire.send(&ToBroker::Note(self.build.clone(), event.clone())));
    }

    /// The log, once all that has happened so far is in it.
    pub fn written_log(&mut self) -> Option<&Path> {
        self.ask(&ToBroker::Open(self.build.clone()))?;
        self.log.as_deref()
    }

    /// Ends the build. When this returns, its log and its history are saved.
    pub fn close(&mut self, status: i32) {
        let report = self.address.crash_report();
        if report.metadata().and_then(|file| file.modified()).is_ok_and(|at| at >= self.opened_at) {
            let text = format!("the broker crashed and was replaced; please report {}", report.display());
            self.log(Event::Warning { text });
        }
        if self.ask(&ToBroker::Close { status }).is_none() {
            self.wire = None;
            self.reconnect();
            self.ask(&ToBroker::Close { status });
        }
        self.wire = None;
    }

    fn ask(&mut self, message: &ToBroker) -> Option<ToClient> {
        self.wire.as_ref()?.send(message).ok()?;
        let deadline = Instant::now() + BROKER_PATIENCE;
        loop {
            let (wire, left) = (self.wire.as_mut()?, deadline.checked_duration_since(Instant::now())?);
            if events::wait([Some(wire.source())], Some(left.min(PULSE_PERIOD))) == [true]
                && let Some(answer) = wire.receive().ok()?.into_iter().rfind(|it| *it != ToClient::Pong)
            {
                return Some(answer);
            }
            self.desert_if_silent();
        }
    }

    fn desert_if_silent(&mut self) {
        self.wire.take_if(Wire::has_fallen_silent).iter().for_each(|wire| self.address.desert(wire));
    }
}
