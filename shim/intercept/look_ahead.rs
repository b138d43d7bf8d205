//! Whether ninja or make may start more commands than there are cores, and how many more.
//!
//! The scheduler can only order what the build tool has started. More waiting shims let a small compile
//! fill a gap, and a long one start early. That is safe if nearly every command waits for a grant.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use jobserver_broker::tuning::shim::*;
use platform::memory::Limits;
use platform::process::ProcessId;
use platform::{files, system, terminal};

use super::listing::CommandCounts;
use crate::buildtool::{MakeArgs, NinjaArgs, cmake_makefiles, ninja_log};
use crate::context::Session;

#[derive(Default)]
pub struct LookAhead {
    /// How many commands may be started beyond the build's width.
    pub ahead: u32,
    /// About how many compiles and links there are to do.
    pub compiles: u32,
    /// Every command waits for a grant, or needs next to nothing.
    pub is_all_shimmed: bool,
}

pub fn plan(session: &Session, ninja: &Path, line: &NinjaArgs) -> LookAhead {
    try_plan(session, ninja, line).unwrap_or_else(|| {
        log::debug!(
            "ninja: does not run ahead, since it has little to do, or its commands cannot be listed yet"
        );
        LookAhead::default()
    })
}

fn try_plan(session: &Session, ninja: &Path, line: &NinjaArgs) -> Option<LookAhead> {
    let width = session.build.width();
    if has_only_quick_commands(&line.manifest()?, &line.dir, width) == Some(true) {
        return None;
    }
    let manifest = NinjaArgs { targets: vec![line.manifest_name().into()], ..line.clone() };
    // A manifest that is about to be made again says nothing of the commands that will run. With
    // CONFIGURE_DEPENDS, CMake's always looks stale. Regenerating that one is harmless, so it is done first.
    let pending = if line.dir.join("CMakeFiles/VerifyGlobs.cmake").exists() {
        line.regenerate(ninja)?;
        // Under another name the manifest is no target, so the dry run gets past it.
        let alias = session.scratch.make().ok()?.join(format!("alias-{}.ninja", ProcessId::current()));
        files::alias(&std::path::absolute(line.manifest()?).ok()?, &alias).ok()?;
        pending(ninja, &NinjaArgs { file: Some(alias), ..line.clone() }).filter(|&pending| pending > width)?
    } else {
        let pending = pending(ninja, line).filter(|&pending| pending > width)?;
        self::pending(ninja, &manifest).is_none().then_some(pending)?
    };
    let listing =
        CommandCounts::of(&String::from_utf8_lossy(&line.ask(ninja, &["-t", "commands"])?), &line.dir);
    let is_safe = listing.is_safe_to_run_ahead(width);
    log::debug!(
        "ninja: {} commands wait for a grant and {} do not, so running ahead is safe: {is_safe}",
        listing.scheduled,
        listing.unscheduled
    );
    Some(LookAhead {
        ahead: match listing.unscheduled - listing.adoptable {
            _ if is_safe => affordable(session, listing.has_ccache),
            others if others <= width && listing.adoptable > 0 => affordable_when_adopted(session),
            _ => 0,
        },
        compiles: (listing.scheduled + listing.adoptable).min(pending),
        is_all_shimmed: listing.unscheduled == 0,
    })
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

/// How many recipes the program `make` may start beyond the build's width, on a makefile that CMake
/// generated. `options` are its arguments but for the goals.
pub fn plan_for_make(session: &Session, make: &Path, line: &MakeArgs, options: &[OsString]) -> Option<u32> {
    const CHECK: &str = "cmake_check_build_system";
    let makefile = String::from_utf8_lossy(&line.makefile_text()).into_owned();
    // Makefiles that are about to be made again say nothing of the commands that will run. So the check that
    // begins most goals is run first.
    let goal =
        line.goals.first().filter(|goal| *goal != "install").map_or(Some("all"), |goal| goal.to_str())?;
    let mut rules = makefile.lines().filter_map(|line| line.split_once(':'));
    rules.any(|(target, needs)| (target.trim(), needs.trim()) == (goal, CHECK)).then_some(())?;
    let mut check = Command::new(make);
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
    let listing = CommandCounts::of(&cmake_makefiles::commands(&tree)?, &tree);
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

/// How many waiting commands the limits on memory, processes and open files allow.
pub fn affordable(session: &Session, has_ccache: bool) -> u32 {
    let width = u64::from(session.build.width());
    // A waiting command is a shell and a shim, and with ccache two more.
    let (memory_each, processes_each) =
        if has_ccache { (MEMORY_PER_WAITING_CCACHE, 4) } else { (MEMORY_PER_WAITER, 2) };
    let limits = [
        u64::from(LOOK_AHEAD_PER_CORE * session.build.width()).max(LEAST_LOOK_AHEAD.into()),
        Limits::own().tightest().map_or(0, |reading| reading.available().0 / memory_each.0),
        system::spare_processes().saturating_sub(PROCESSES_PER_COMPILE * width)
            / (PROCESS_MARGIN * processes_each),
        (system::open_file_limit().saturating_sub(RESERVED_FILES) / 2).saturating_sub(width),
    ];
    limits.into_iter().min().unwrap_or(0) as u32
}

/// The same for compilers that are stopped only once they run. They hold more, and after an error ninja
/// waits for them all, so there are no more of them than cores.
fn affordable_when_adopted(session: &Session) -> u32 {
    let by_memory = session.memory().0 / MEMORY_PER_WAITING_COMPILER.0;
    affordable(session, false).min(session.build.width()).min(by_memory as u32)
}
