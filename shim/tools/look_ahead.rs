//! *Look-ahead*: letting ninja or make start more commands than the build's width. This file says how many
//! more.
//!
//! The scheduler can only choose among the commands that the build tool has started. With more shims waiting,
//! a small compile can fill a gap, and a long one can start early. Look-ahead is safe if each command waits
//! for its turn. Below ninja the hook ensures that. Elsewhere the list of commands must show that nearly all
//! of them are compiles behind shims.

use jobserver_broker::model::Bytes;
use jobserver_broker::tuning::chains::DEEPEST_LOOK_AHEAD;
use jobserver_broker::tuning::shim::*;
use platform::memory::Limits;
use platform::system;

use crate::context::Session;

/// How many waiting commands are useful to the scheduler, and together use at most a few percent of the
/// memory.
pub fn affordable(session: &Session, has_ccache: bool) -> u32 {
    for_depth(session, has_ccache, 0)
}

/// [`affordable`] for a graph whose longest chain has `depth` commands. Compiles with one link after them are as
/// good as a flat list.
pub fn for_depth(session: &Session, has_ccache: bool, depth: u32) -> u32 {
    // A waiting command is two processes, a shell and a shim. ccache adds two more.
    let room = if has_ccache {
        room_for(session, MEMORY_PER_WAITING_CCACHE, 4)
    } else {
        room_for(session, MEMORY_PER_WAITER, 2)
    };
    let usual = (LOOK_AHEAD_PER_CORE * session.build.width()).max(LEAST_LOOK_AHEAD);
    room.min(usual.saturating_mul(depth.saturating_sub(1)).min(DEEPEST_LOOK_AHEAD).max(usual))
}

/// The most waiting commands to allow where the user's own `-j` asks for that many.
pub fn most_waiters(session: &Session) -> u32 {
    room_for(session, MEMORY_PER_WAITER.scaled(0.25), 2)
}

/// How many waiting commands of the given size fit within the limits on memory, processes and open files,
/// beside the commands that run.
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
