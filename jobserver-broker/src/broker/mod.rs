//! The process that all builds of a user share. One thread owns the state, and waits in `poll`. It
//! samples memory every few milliseconds, so it leaves all disk I/O to other threads.
//!
//! The broker decides and the shims act: a shim signals its own compiler, which it has not yet reaped,
//! so no signal can reach a reused pid.

mod build;
mod failure;
mod job;
mod ledger;
mod priority;
mod rooms;
mod storage;
mod watchdog;
mod worker;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;
use std::{fs, io};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::client::Address;
use crate::protocol::{Wire, uptime};
use crate::quantity::JobId;
use ledger::Ledger;
pub use rooms::FRAGILE_SHARE;
use watchdog::Watchdog;

/// How long the broker outlives its last build.
const LINGER: Duration = Duration::from_secs(2);
/// How many descriptors are kept from connections.
const SPARE_DESCRIPTORS: u64 = 256;
/// How often logs are flushed, the machine is read and ended builds are noticed.
const UPKEEP_PERIOD: Duration = Duration::from_millis(200);

/// Serves until there has been nothing to do for a while.
pub fn serve(listener: UnixListener, address: &Address) -> io::Result<()> {
    let _ = nix::sys::prctl::set_name(c"ramjob-broker");
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors);
    listener.set_nonblocking(true)?;
    let socket_inode = || fs::metadata(address.socket()).map(|socket| socket.ino()).ok();
    let own_inode = socket_inode();

    let mut server = Server {
        listener,
        accepting: true,
        peers: BTreeMap::new(),
        most_peers: (descriptors - (descriptors / 2).min(SPARE_DESCRIPTORS)),
        // Starting from the clock keeps these apart from an earlier broker's in the same log.
        next_peer: uptime().as_micros() as u64,
        ledger: Ledger::new(address, descriptors)?,
    };
    let (mut busy_at, mut upkeep_at) = (uptime(), uptime());
    let watchdog = Watchdog::start();
    while uptime() < busy_at + LINGER {
        watchdog.feed();
        server.listen(server.ledger.next_look().map_or(upkeep_at, |look| look.min(upkeep_at)));
        server.ledger.schedule();
        server.deliver();
        if server.ledger.is_closing() {
            // A shim's last words may have arrived just behind the request to close.
            server.listen(Duration::ZERO);
            server.ledger.close();
        }
        if uptime() >= upkeep_at {
            server.ledger.upkeep();
            (server.accepting, upkeep_at) = (true, uptime() + UPKEEP_PERIOD);
        }
        server.deliver();
        if !server.peers.is_empty() || !server.ledger.is_idle() {
            busy_at = uptime();
        }
    }
    server.ledger.storage.finish();
    // A client that connects just now finds the connection closed, and starts a new broker.
    let _lock = address.lock()?;
    if socket_inode() == own_inode { fs::remove_file(address.socket()) } else { Ok(()) }
}

struct Server {
    listener: UnixListener,
    /// False for a while after descriptors have run out.
    accepting: bool,
    /// A connection serves one job at most, so it goes by that job's id.
    peers: BTreeMap<JobId, Wire>,
    most_peers: u64,
    next_peer: u64,
    ledger: Ledger,
}

impl Server {
    /// Waits until somebody speaks or the clock reaches `deadline`, and takes in what was said.
    fn listen(&mut self, deadline: Duration) {
        let knocks = if self.accepting { PollFlags::POLLIN } else { PollFlags::empty() };
        let storage = PollFd::new(self.ledger.storage.as_fd(), PollFlags::POLLIN);
        let mut fds = vec![PollFd::new(self.listener.as_fd(), knocks), storage];
        fds.extend(self.peers.values().map(|wire| PollFd::new(wire.as_fd(), PollFlags::POLLIN)));
        let _ = ppoll(&mut fds, Some(deadline.saturating_sub(uptime()).into()), None);
        let ready = |fd: &PollFd<'_>| fd.any().unwrap_or(true);
        let (knocked, has_answers) = (ready(&fds[0]), ready(&fds[1]));
        let mut speakers: Vec<_> =
            self.peers.keys().zip(&fds[2..]).filter_map(|(&peer, fd)| ready(fd).then_some(peer)).collect();
        if has_answers {
            self.ledger.collect_answers();
        }
        if knocked {
            speakers.extend(std::iter::from_fn(|| self.accept()));
        }
        speakers.into_iter().for_each(|peer| self.hear(peer));
    }

    fn accept(&mut self) -> Option<JobId> {
        // Connections must leave enough descriptors to read the limits and sample the running jobs.
        self.accepting &= (self.peers.len() as u64) < self.most_peers;
        self.accepting.then_some(())?;
        loop {
            let (stream, _) = self
                .listener
                .accept()
                .inspect_err(|error| self.accepting = error.kind() == io::ErrorKind::WouldBlock)
                .ok()?;
            if let Ok(wire) = stream.set_nonblocking(true).and_then(|()| Wire::new(stream)) {
                self.next_peer += 1;
                self.peers.insert(JobId(self.next_peer), wire);
                return Some(JobId(self.next_peer));
            }
        }
    }

    fn hear(&mut self, peer: JobId) {
        let Some(wire) = self.peers.get_mut(&peer) else { return };
        match wire.receive() {
            Ok(messages) => {
                messages.into_iter().for_each(|message| self.ledger.handle(peer, wire.peer, message))
            }
            Err(_) => {
                self.peers.remove(&peer);
                self.accepting = true;
                self.ledger.lose(peer);
            }
        }
    }

    fn deliver(&mut self) {
        for (peer, message) in self.ledger.outbox.drain(..) {
            // A peer that is gone may still have words to be read; `hear` drops it after those.
            if let Some(wire) = self.peers.get(&peer) {
                let _ = wire.send(&message);
            }
        }
    }
}
