//! The broker's process. One thread owns all state. That thread samples memory every few milliseconds, and a
//! slow disk would delay a pause until too late, so all disk I/O is left to the threads of `storage`.
//!
//! A request comes in through `connections`, and `dispatcher` routes it. `builds` keeps the open builds and
//! their logs. `coordinator` runs the scheduler on what `sampler`, `scopes` and `gpus` measure. Answers go
//! out through `outbox`.
//!
//! The broker decides, and the shims send the signals. A shim controls only its own child, so no signal can
//! reach a process that has taken over a dead compiler's id.
//!
//! The broker has no stderr. What it has to say goes to the build's log as a warning, or to a client's debug
//! log as a `Reason`.

mod attention;
mod blindness;
mod build_log;
mod builds;
mod cache_servers;
mod chains;
mod connections;
mod coordinator;
mod core_queue;
mod costs;
mod dispatcher;
mod failure;
mod gpus;
mod history_waits;
mod longest_paths;
mod outbox;
mod pools;
mod priority;
mod sampler;
mod scopes;
mod storage;
mod task;
mod twins;
mod watchdog;
mod worker;

use std::time::Duration;
use std::{fs, io, panic};

use platform::events::uptime;
use platform::files::FileId;
use platform::ipc::Listener;
use platform::system;

use self::connections::Connections;
use self::dispatcher::Dispatcher;
use self::watchdog::Watchdog;
use super::client::Address;
use crate::tuning::broker::{IDLE_EXIT, UPKEEP_PERIOD};

/// Serves until there has been nothing to do for a while.
pub fn serve(listener: Listener, address: &Address) -> io::Result<()> {
    system::set_process_name(c"ramjob-broker");
    report_panics(address);
    let (open_files, own_socket) = (system::raise_open_file_limit()?, FileId::at(address.socket()));
    let (mut connections, outbox) = Connections::new(listener, open_files);
    let mut dispatcher = Dispatcher::new(address, outbox, open_files)?;
    let (mut busy_at, mut upkeep_at) = (uptime(), uptime());
    let watchdog = Watchdog::start();
    while uptime() < busy_at + IDLE_EXIT {
        watchdog.feed();
        let deadline = dispatcher.next_decision().map_or(upkeep_at, |at| at.min(upkeep_at));
        connections.listen(deadline, &mut dispatcher);
        dispatcher.decide();
        connections.deliver();
        if dispatcher.has_close_requests() {
            // A shim's last message may have arrived just behind the request to close its build.
            connections.listen(Duration::ZERO, &mut dispatcher);
            dispatcher.begin_closing();
        }
        if uptime() >= upkeep_at {
            dispatcher.upkeep();
            connections.accept_again();
            upkeep_at = uptime() + UPKEEP_PERIOD;
        }
        connections.deliver();
        if !connections.is_empty() || !dispatcher.is_idle() {
            busy_at = uptime();
        }
    }
    dispatcher.finish();
    // A client that connects just now finds the connection closed, and starts a new broker.
    let _lock = address.lock()?;
    if FileId::at(address.socket()) == own_socket { address.remove_socket() } else { Ok(()) }
}

/// Installs a panic hook that writes the message of any thread's panic to the address's crash report.
fn report_panics(address: &Address) {
    let (file, state, usual) = (address.crash_report(), address.state.path().to_owned(), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        let _ = fs::write(&file, format!("The broker of {} {panic}\n", state.display()));
        usual(panic);
    }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StateDir;

    #[test]
    fn a_panic_is_reported_with_the_state_directory() {
        let dir = tempfile::tempdir().unwrap();
        let address = Address::new(StateDir::at(dir.path()).unwrap()).unwrap();
        report_panics(&address);
        let has_panicked = std::thread::spawn(|| panic!("on purpose")).join().is_err();
        drop(panic::take_hook());

        let report = fs::read_to_string(address.crash_report()).unwrap();
        fs::remove_file(address.crash_report()).unwrap();
        assert!(
            has_panicked && report.contains(dir.path().to_str().unwrap()) && report.contains("on purpose")
        );
    }
}
