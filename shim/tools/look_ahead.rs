//! Whether ninja or make may start more commands than there are cores, and how many more.
//!
//! The scheduler can only order what the build tool has started. More waiting shims let a small compile
//! fill a gap, and a long one start early. That is safe if each command waits for its turn. Below ninja the
//! hook sees to that. Otherwise the list of commands must show that nearly all of them are compiles behind shims.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use jobserver_broker::model::Bytes;
use jobserver_broker::tuning::shim::*;
use platform::memory::Limits;
use platform::process::ProcessId;
use platform::{files, system, terminal};

use super::BuildCall;
use super::listing::CommandCounts;
use crate::buildtool::{MakeArgs, NinjaArgs, cmake_makefiles, ninja_log};
use crate::context::Session;

#[derive(Default)]
pub struct LookAhead {
    /// How many commands may be started beyond the build's width.
    pub ahead: u32,
    /// About how many compiles and links there are to do.
    pub compiles: u32,
}

/// `holds_steps` says that the hook will hold each command that is no compile.
pub fn for_ninja(session: &Session, ninja: &Path, line: &NinjaArgs, holds_steps: bool) -> LookAhead {
    let width = session.build.width();
    let Some(manifest) = line.manifest() else {
        log::debug!("ninja: does not run ahead, since its manifest is no plain file");
        return LookAhead::default();
    };
    if has_only_quick_commands(&manifest, &line.dir, width) == Some(true) {
        log::debug!("ninja: does not run ahead, since its log shows only quick commands");
        return LookAhead::default();
    }
    let Some((pending, listing)) = list_commands(session, ninja, line, holds_steps) else {
        log::debug!("ninja: has little to do, or its commands cannot be listed yet");
        return LookAhead { ahead: if holds_steps { affordable(session, false) } else { 0 }, compiles: 0 };
    };
    log::debug!("ninja: {} commands wait for a grant, and {} do not", listing.scheduled, listing.unscheduled);
    LookAhead {
        ahead: if (holds_steps && listing.scheduled > 0) || listing.is_safe_to_run_ahead(width) {
            affordable(session, listing.has_ccache)
        } else {
            0
        },
        compiles: listing.scheduled.min(pending),
    }
}

/// How many commands ninja has to run, and what all of its commands are. `None` if it has no more to run than the
/// build is wide, or is about to make its manifest again.
fn list_commands(
    session: &Session,
    ninja: &Path,
    line: &NinjaArgs,
    has_hook: bool,
) -> Option<(u32, CommandCounts)> {
    let width = session.build.width();
    // With CONFIGURE_DEPENDS, CMake's manifest always looks stale.
    let pending = if line.dir.join("CMakeFiles/VerifyGlobs.cmake").exists() {
        // Without the hook the list must be right, and making that manifest again is harmless.
        if !has_hook {
            line.regenerate(ninja)?;
        }
        // Under another name the manifest is no target, so the dry run gets past it.
        let alias = session.scratch.make().ok()?.join(format!("alias-{}.ninja", ProcessId::current()));
        files::alias(&std::path::absolute(line.manifest()?).ok()?, &alias).ok()?;
        pending(ninja, &NinjaArgs { file: Some(alias), ..line.clone() }).filter(|&pending| pending > width)?
    } else {
        let pending = pending(ninja, line).filter(|&pending| pending > width)?;
        let manifest = NinjaArgs { targets: vec![line.manifest_name().into()], ..line.clone() };
        (has_hook || self::pending(ninja, &manifest).is_none()).then_some(pending)?
    };
    let commands = line.ask(ninja, &["-t", "commands"])?;
    Some((pending, CommandCounts::of(&String::from_utf8_lossy(&commands), &line.dir, has_hook)))
}

/// Whether ninja's log shows that no order of the commands could gain the time that asking ninja takes. Each
/// question has it read the whole manifest, which is most of a small rebuild.
fn has_only_quick_commands(manifest: &Path, dir: &Path, width: u32) -> Option<bool> {
    let log = dir.join(".ninja_log");
    let modified = |file: &Path| file.metadata().and_then(|file| file.modified()).ok();
    // A newer manifest may have commands that the log knows nothing of, and so may one that is half built.
    (modified(manifest)? <= modified(&log)?).then_some(())?;
    let edges = memchr::memmem::find_iter(&fs::read(manifest).ok()?, b"\nbuild ").count();
    let (mut logged, mut long) = (0, 0);
    for length in ninja_log::lengths(&fs::read(log).ok()?) {
        logged += 1;
        long += u32::from(length >= LONG_COMMAND_PER_EDGE * edges as u32);
    }
    Some(edges >= FEWEST_EDGES_TO_MATTER && 2 * logged >= edges && long <= width)
}

/// How many recipes make may start beyond the build's width, on a makefile that CMake generated.
pub fn for_make(call: &BuildCall<'_>, line: &MakeArgs) -> Option<u32> {
    const CHECK: &str = "cmake_check_build_system";
    let makefile = String::from_utf8_lossy(&line.makefile_text()).into_owned();
    // Makefiles that are about to be made again say nothing of the commands that will run. So the check that
    // begins most goals is run first.
    let goal =
        line.goals.first().filter(|goal| *goal != "install").map_or(Some("all"), |goal| goal.to_str())?;
    let mut rules = makefile.lines().filter_map(|line| line.split_once(':'));
    rules.any(|(target, needs)| (target.trim(), needs.trim()) == (goal, CHECK)).then_some(())?;
    let (session, mut check) = (call.session, Command::new(&call.tool.real));
    let options = call.rest.iter().filter(|word| !line.goals.contains(word));
    let output =
        check.args(options).args(["--no-print-directory", CHECK]).stdin(Stdio::null()).output().ok()?;
    // The build itself repeats an error.
    output.status.success().then_some(())?;
    let _ = (
        io::stdout().write_all(&output.stdout),
        io::stdout().flush(),
        io::stderr().write_all(&output.stderr),
    );

    let tree = cmake_makefiles::tree_of(&makefile)?;
    let listing = CommandCounts::of(&cmake_makefiles::commands(&tree)?, &tree, call.tool.hook.is_some());
    let width = session.build.width();
    (listing.is_safe_to_run_ahead(width) && listing.scheduled > width)
        .then(|| affordable(session, listing.has_ccache))
}

/// How many commands ninja would run, if any.
///
/// A dry run that goes to its end makes the directory of every output, which breaks a command that was
/// to make one of those itself. So this one is held at its first status line, which has the count and is
/// longer than its pipe, and is killed there.
fn pending(ninja: &Path, line: &NinjaArgs) -> Option<u32> {
    let (mut reader, writer) = io::pipe().ok()?;
    let capacity = terminal::shrink_pipe(&writer).ok()?;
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
