//! Waiting for the broker to save what has just happened.
//!
//! A supervisor waits for its build's log and history. A shim with no supervisor does not, so the next command in the
//! shell could read them before the shim's compile is in them.

use std::time::Instant;

use anyhow::{Result, bail};
use jobserver_broker::brokering::{Address, ToBroker, ToClient};
use jobserver_broker::store::{StateDir, event_log};
use jobserver_broker::tuning::shim::SAVING_PATIENCE;

use crate::task::connection::{BrokerConnection, BrokerLine};

/// Returns at once unless a broker has a log open.
pub fn await_saved_logs() {
    if let Err(error) = ask_the_broker() {
        log::debug!("the logs and the history may lack the latest tasks: {error:#}");
    }
}

fn ask_the_broker() -> Result<()> {
    let state = StateDir::locate()?;
    if !event_log::logs(&state).iter().any(|log| event_log::is_live(log)) {
        return Ok(());
    }
    let address = Address::new(state)?;
    // Connecting would start a broker, if the log is another release's or another machine's.
    if !address.socket().exists() {
        bail!("the broker has no socket here");
    }
    let mut broker = BrokerConnection::to(&address);
    broker.connect()?;
    broker.try_send(&ToBroker::Close { status: 0 })?;
    let deadline = Instant::now() + SAVING_PATIENCE;
    while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
        broker.wait([], Some(time_left));
        if broker.receive()?.contains(&ToClient::Closed) {
            return Ok(());
        }
    }
    bail!("the broker has taken too long to answer")
}
