//! The parts of the first release's library that speak of Linux. `jobserver_broker::compat` gives them
//! their old paths. Nothing else may use them.

pub mod memory;
pub mod pool;
pub mod process;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::ipc::{Connection, Listener};

pub mod sys {
    pub use crate::linux::sys::{Lifeline, ending_with_us, pidfd_open, pidfd_signal};
    pub use crate::unix::sys::{
        Caught, Reaped, Signals, as_daemon, inheritable_copy, try_reap, window_size, yield_to,
    };
}

pub fn listener(listener: UnixListener) -> io::Result<Listener> {
    Listener::new(listener)
}

pub fn connection(stream: UnixStream) -> io::Result<Connection> {
    Connection::new(stream)
}

pub fn peer_and_fd(connection: &Connection) -> (i32, BorrowedFd<'_>) {
    (connection.peer.0, connection.stream.as_fd())
}
