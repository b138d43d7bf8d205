//! Whether ninja may start more commands than there are cores, and how many more.
//!
//! The scheduler can only order what the build tool has started. More waiting shims let a small compile
//! fill a gap, and a long one start early. That is safe if nearly every command waits for a grant.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use jobserver_broker::budget::Limits;
use jobserver_broker::quantity::Bytes;
use nix::fcntl::{FcntlArg, fcntl};

use super::listing::Listing;
use super::ninja_args::CommandLine;
use crate::headroom::{self, PROCESSES_PER_COMPILE};
use crate::session::Session;

/// Look-ahead is this many waiting commands for each core, or `LEAST` if that is more...
const PER_CORE: u32 = 8;
const LEAST: u32 = 64;
/// ...but no more than one for each such share of memory, so that the waiting shims take a few percent of it.
const MEMORY_PER_WAITER: Bytes = Bytes::mib(16);
const MEMORY_PER_WAITING_CCACHE: Bytes = Bytes::mib(256);
/// A waiting command is a shell and a shim, and with ccache two more. Other builds may start at the same
/// time, so it takes this many times as much out of what is spare.
const PROCESS_MARGIN: u64 = 4;
/// The descriptors that ninja and the broker need, apart from those for waiting commands.
const RESERVED_DESCRIPTORS: u64 = 64;

#[derive(Default)]
pub struct Plan {
    /// How many commands may be started beyond the build's width.
    pub ahead: u32,
    /// About how many compiles and links there are to do.
    pub compiles: u32,
    /// Every command waits for a grant, or needs next to nothing.
    pub is_all_shimmed: bool,
}

pub fn plan(session: &Session, ninja: &Path, line: &CommandLine) -> Plan {
    try_plan(session, ninja, line).unwrap_or_default()
}

fn try_plan(session: &Session, ninja: &Path, line: &CommandLine) -> Option<Plan> {
    let width = session.build.width();
    line.manifest()?;
    let manifest = CommandLine { targets: vec![line.manifest_name().into()], ..line.clone() };
    // A manifest that is about to be made again says nothing of the commands that will run. With
    // CONFIGURE_DEPENDS, CMake's always seems to be. Making that one is harmless, so it is done first.
    let pending = if line.dir.join("CMakeFiles/VerifyGlobs.cmake").exists() {
        let mut regenerate = manifest.query(ninja);
        let output = regenerate
            .stderr(Stdio::inherit())
            .arg("-j1")
            .args(&manifest.targets)
            .env("NINJA_STATUS", "[%f/%t] ")
            .output()
            .ok()?;
        // Two lines are only the check, and "no work to do". The build itself repeats those, and any error.
        if output.status.success() && output.stdout.iter().filter(|&&byte| byte == b'\n').count() > 2 {
            let _ = std::io::Write::write_all(&mut std::io::stdout(), &output.stdout);
        }
        output.status.success().then_some(u32::MAX)?
    } else {
        let pending = pending(ninja, line).filter(|&pending| pending > width)?;
        self::pending(ninja, &manifest).is_none().then_some(pending)?
    };
    let listing = Listing::of(&String::from_utf8_lossy(&line.ask(ninja, &["-t", "commands"])?), &line.dir);
    let is_safe = listing.unscheduled <= width && listing.scheduled > 0;
    let is_known =
        pending < u32::MAX || !line.dir.join(".ninja_deps").metadata().is_ok_and(|file| file.len() > 16);
    Some(Plan {
        ahead: if is_safe { affordable(session, listing.has_ccache) } else { 0 },
        compiles: if is_known { listing.scheduled.min(pending) } else { 0 },
        is_all_shimmed: listing.unscheduled == 0,
    })
}

/// How many commands ninja would run, if any.
///
/// A dry run that goes to its end makes the directory of every output, which breaks a command that was
/// to make one of those itself. So this one is held at its first status line, which has the count and is
/// longer than its pipe, and is killed there.
fn pending(ninja: &Path, line: &CommandLine) -> Option<u32> {
    let (mut reader, writer) = std::io::pipe().ok()?;
    let capacity = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(1)).ok()? as usize;
    let mut dry_run = line.query(ninja);
    dry_run
        .args(["-n", "--"])
        .args(&line.targets)
        .env("NINJA_STATUS", format!("%t{}", " ".repeat(capacity + 16)));
    let mut child = dry_run.stdout(Stdio::from(writer)).spawn().ok()?;
    drop(dry_run);
    let mut start = [0; 12];
    let read = reader.read_exact(&mut start);
    let _ = child.kill().and_then(|()| child.wait());
    read.ok().and_then(|()| str::from_utf8(&start).ok()?.trim().parse().ok())
}

/// How many waiting commands the limits on memory, processes and open files allow.
pub fn affordable(session: &Session, has_ccache: bool) -> u32 {
    let width = u64::from(session.build.width());
    let (memory_each, processes_each) =
        if has_ccache { (MEMORY_PER_WAITING_CCACHE, 4) } else { (MEMORY_PER_WAITER, 2) };
    let limits = [
        u64::from(PER_CORE * session.build.width()).max(LEAST.into()),
        Limits::own().tightest().map_or(0, |reading| reading.available().0 / memory_each.0),
        headroom::processes().saturating_sub(PROCESSES_PER_COMPILE * width)
            / (PROCESS_MARGIN * processes_each),
        (headroom::descriptors().saturating_sub(RESERVED_DESCRIPTORS) / 2).saturating_sub(width),
    ];
    limits.into_iter().min().unwrap_or(0) as u32
}
