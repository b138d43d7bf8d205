//! How many commands ninja or make may start beyond the build's width. That is called look-ahead.
//!
//! The scheduler can only order what the build tool has started. More waiting shims let a small compile
//! fill a gap, and a long one start early. That is safe if each command waits for its turn. Below ninja the
//! hook sees to that. Otherwise the list of commands must show that nearly all of them are compiles behind shims.

use jobserver_broker::model::Bytes;
use jobserver_broker::tuning::shim::*;
use platform::memory::Limits;
use platform::system;

use crate::context::Session;

/// How many waiting commands are worth having, and take no more than a few percent of the memory.
pub fn affordable(session: &Session, has_ccache: bool) -> u32 {
    // A waiting command is a shell and a shim, and with ccache two more.
    let room = if has_ccache {
        room_for(session, MEMORY_PER_WAITING_CCACHE, 4)
    } else {
        room_for(session, MEMORY_PER_WAITER, 2)
    };
    room.min((LOOK_AHEAD_PER_CORE * session.build.width()).max(LEAST_LOOK_AHEAD))
}

/// The most waiting commands that there may be, where the build itself has asked for that many.
pub fn most_waiters(session: &Session) -> u32 {
    room_for(session, MEMORY_PER_WAITER.scaled(0.25), 2)
}

/// How many commands of this size the limits on memory, processes and open files allow beside those that run.
fn room_for(session: &Session, memory_each: Bytes, processes_each: u64) -> u32 {
    let width = u64::from(session.build.width());
    let limits = [
        Limits::own().tightest().map_or(0, |reading| reading.available().0 / memory_each.0),
        system::spare_processes().saturating_sub(PROCESSES_PER_COMPILE * width)
            / (PROCESS_MARGIN * processes_each),
        (system::open_file_limit().saturating_sub(RESERVED_FILES) / 2).saturating_sub(width),
        u64::from(u16::MAX),
    ];
    limits.into_iter().min().unwrap_or(0) as u32
}
