//! The broker's connections. Each serves at most one task, and goes by that task's id.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use platform::events::{self, Watchlist, uptime};
use platform::ipc::Listener;

use super::dispatcher::Dispatcher;
use super::outbox::Outbox;
use crate::brokering::protocol::{ToBroker, ToClient};
use crate::brokering::wire::Wire;
use crate::model::TaskId;
use crate::tuning::broker::SPARE_FILES;

pub struct Connections {
    listener: Listener,
    /// `false` for a while after open files have run out.
    is_accepting: bool,
    clients: BTreeMap<TaskId, Wire>,
    /// Has every client. `None` if the system has no such list or has refused a client, and each client is then polled
    /// by itself.
    watchlist: Option<Watchlist>,
    most_clients: u64,
    last_id: u64,
    outgoing: Receiver<(TaskId, ToClient)>,
}

impl Connections {
    pub fn new(listener: Listener, open_files: u64) -> (Self, Outbox) {
        let (outbox, outgoing) = Outbox::new();
        let most_clients = open_files - (open_files / 2).min(SPARE_FILES);
        // Ids start from the clock, to differ from those of an earlier broker in the same log.
        let (clients, last_id) = (BTreeMap::new(), uptime().as_micros() as u64);
        let watchlist = Watchlist::new().ok();
        (Self { listener, is_accepting: true, clients, watchlist, most_clients, last_id, outgoing }, outbox)
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn accept_again(&mut self) {
        self.is_accepting = true;
    }

    /// Waits for an event or for `deadline`, and hands whatever has arrived to `dispatcher`.
    pub fn listen(&mut self, deadline: Duration, dispatcher: &mut Dispatcher) {
        let [storage, gpus] = dispatcher.sources();
        let listener = self.is_accepting.then(|| self.listener.source());
        let own = [listener, Some(storage), Some(gpus), self.watchlist.as_ref().map(Watchlist::source)];
        let polled = if self.watchlist.is_some() { 0 } else { self.clients.len() };
        let sources =
            own.into_iter().chain(self.clients.values().take(polled).map(|wire| Some(wire.source())));
        let ready = events::wait(sources.chain(dispatcher.exits()), Some(deadline.saturating_sub(uptime())));
        let (ready_clients, ready_exits) = ready[4..].split_at(polled);
        let mut senders: Vec<_> = ready_clients
            .iter()
            .zip(self.clients.keys())
            .filter_map(|(ready, &id)| ready.then_some(id))
            .collect();
        if let Some(watchlist) = self.watchlist.as_ref().filter(|_| ready[3]) {
            senders.extend(watchlist.ready(self.clients.len()).into_iter().map(TaskId));
            senders.sort_unstable();
        }
        if ready_exits.contains(&true) {
            dispatcher.collect_exits();
        }
        if ready[1] {
            dispatcher.collect_storage_answers();
        }
        if ready[2] {
            dispatcher.collect_gpu_reading();
        }
        if ready[0] {
            senders.extend(std::iter::from_fn(|| self.accept()));
        }
        for id in senders {
            let Some(wire) = self.clients.get_mut(&id) else { continue };
            if let Ok(mut messages) = wire.receive() {
                // A client that has deserted has taken its earlier requests to another broker, so they are
                // dropped.
                messages
                    .drain(..messages.iter().position(|message| *message == ToBroker::Desert).unwrap_or(0));
                messages.into_iter().for_each(|message| dispatcher.handle(id, wire.connection.peer, message));
            } else {
                self.clients.remove(&id);
                self.is_accepting = true;
                dispatcher.disconnect(id);
            }
        }
    }

    pub fn deliver(&mut self) {
        for (id, message) in self.outgoing.try_iter() {
            // A failed send is ignored. A client that has gone may have left messages to read, so only
            // `listen` drops a connection.
            if let Some(wire) = self.clients.get(&id) {
                let _ = wire.send(&message);
            }
        }
    }

    fn accept(&mut self) -> Option<TaskId> {
        self.is_accepting &= (self.clients.len() as u64) < self.most_clients;
        if !self.is_accepting {
            return None;
        }
        match self.listener.accept() {
            Ok(connection) => {
                self.last_id += 1;
                self.watchlist.take_if(|watchlist| watchlist.add(self.last_id, connection.source()).is_err());
                self.clients.insert(TaskId(self.last_id), Wire::new(connection));
                Some(TaskId(self.last_id))
            }
            Err(error) => {
                // After any other error, such as too many open files, the listener would wake the loop at once.
                self.is_accepting = error.kind() == ErrorKind::WouldBlock;
                None
            }
        }
    }
}
