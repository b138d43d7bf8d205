//! Whether ninja may start more commands than there are cores.

use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::{fs, path};

use jobserver_broker::tuning::shim::{FEWEST_EDGES_TO_MATTER, LONG_COMMAND_PER_EDGE};
use platform::process::ProcessId;
use platform::{files, terminal};

use super::args::NinjaArgs;
use super::build_log;
use crate::context::Session;
use crate::tools::listing::CommandCounts;
use crate::tools::look_ahead::affordable;

#[derive(Default)]
pub struct LookAhead {
    /// How many commands may be started beyond the build's width.
    pub ahead: u32,
    /// About how many compiles and links there are to do.
    pub compiles: u32,
}

/// Why ramjob has no list of the commands that ninja will run.
#[derive(Debug, thiserror::Error)]
enum NoCommandList {
    #[error("it has no more commands to run than the build is wide")]
    LittleToDo,
    #[error("it is about to generate its manifest again")]
    StaleManifest,
    #[error("generating its manifest again has failed")]
    CannotRegenerate,
    #[error("`ninja -t commands` has failed")]
    CannotList,
    #[error("its dry run cannot be made: {0}")]
    NoDryRun(#[from] io::Error),
}

/// `holds_commands` says that the hook will hold each command that is no compile until it has a core.
pub fn find(session: &Session, ninja: &Path, line: &NinjaArgs, holds_commands: bool) -> LookAhead {
    let width = session.build.width();
    let Some(manifest) = line.manifest() else {
        log::debug!("ninja: does not run ahead, since its manifest is no plain file");
        return LookAhead::default();
    };
    if has_only_quick_commands(&manifest, &line.dir, width).unwrap_or(false) {
        log::debug!("ninja: does not run ahead, since its log shows only quick commands");
        return LookAhead::default();
    }
    let (pending, listing) = match list_commands(session, ninja, line, holds_commands) {
        Ok(listed) => listed,
        Err(reason) => {
            log::debug!("ninja: its commands are not listed, since {reason}");
            return LookAhead {
                ahead: if holds_commands { affordable(session, false) } else { 0 },
                compiles: 0,
            };
        }
    };
    log::debug!("ninja: {} commands wait for a grant, and {} do not", listing.scheduled, listing.unscheduled);
    let is_safe = (holds_commands && listing.scheduled > 0) || listing.is_safe_to_run_ahead(width);
    LookAhead {
        ahead: if is_safe { affordable(session, listing.has_ccache) } else { 0 },
        compiles: listing.scheduled.min(pending),
    }
}

/// How many commands ninja has to run, and what all of its commands are.
fn list_commands(
    session: &Session,
    ninja: &Path,
    line: &NinjaArgs,
    has_hook: bool,
) -> Result<(u32, CommandCounts), NoCommandList> {
    // With CONFIGURE_DEPENDS, CMake's manifest always looks stale.
    let always_looks_stale = line.dir.join("CMakeFiles/VerifyGlobs.cmake").exists();
    let pending = if always_looks_stale {
        // Without the hook the list must be right, and generating that manifest again is harmless.
        if !has_hook {
            line.regenerate(ninja).ok_or(NoCommandList::CannotRegenerate)?;
        }
        // Under another name the manifest is no target, so the dry run gets past it.
        let alias = session.scratch.make()?.join(format!("alias-{}.ninja", ProcessId::current()));
        files::alias(&path::absolute(line.dir.join(line.manifest_name()))?, &alias)?;
        count_pending(ninja, &NinjaArgs { file: Some(alias), ..line.clone() })?
    } else {
        count_pending(ninja, line)?
    };
    if pending <= session.build.width() {
        return Err(NoCommandList::LittleToDo);
    }
    let manifest = NinjaArgs { targets: vec![line.manifest_name().into()], ..line.clone() };
    if !always_looks_stale && !has_hook && count_pending(ninja, &manifest)? > 0 {
        return Err(NoCommandList::StaleManifest);
    }
    let commands = line.ask(ninja, &["-t", "commands"]).ok_or(NoCommandList::CannotList)?;
    Ok((pending, CommandCounts::of(&String::from_utf8_lossy(&commands), &line.dir, has_hook)))
}

/// Whether ninja's log shows that no order of the commands could gain the time that asking ninja takes. Each
/// question makes ninja read the whole manifest, which is most of a small rebuild.
fn has_only_quick_commands(manifest: &Path, dir: &Path, width: u32) -> io::Result<bool> {
    let log = dir.join(build_log::FILE);
    // A newer manifest may have commands that the log knows nothing of, and so may one that is half built.
    if manifest.metadata()?.modified()? > log.metadata()?.modified()? {
        return Ok(false);
    }
    let edges = memchr::memmem::find_iter(&fs::read(manifest)?, b"\nbuild ").count();
    let (mut logged, mut long) = (0, 0);
    for length in build_log::lengths(&fs::read(log)?) {
        logged += 1;
        long += u32::from(length >= LONG_COMMAND_PER_EDGE * edges as u32);
    }
    Ok(edges >= FEWEST_EDGES_TO_MATTER && 2 * logged >= edges && long <= width)
}

/// How many commands ninja would run.
///
/// A dry run that goes to its end makes the directory of every output, which breaks a command that was to make one
/// of those itself. So the dry run's first status line, which has the count, is made longer than its pipe. ninja
/// blocks while writing it, and is killed there.
fn count_pending(ninja: &Path, line: &NinjaArgs) -> io::Result<u32> {
    let (mut reader, writer) = io::pipe()?;
    let capacity = terminal::shrink_pipe(&writer)?;
    let mut dry_run = line.query(ninja);
    dry_run
        .args(["-n", "--"])
        .args(&line.targets)
        .env("NINJA_STATUS", format!("%t{}", " ".repeat(capacity + 16)));
    let mut child = dry_run.stdout(Stdio::from(writer)).spawn()?;
    drop(dry_run);
    let mut start = [0; 12];
    let is_read = reader.read_exact(&mut start).is_ok();
    let _ = child.kill().and_then(|()| child.wait());
    // With nothing to do, ninja prints a sentence in place of the status line.
    Ok(if is_read { String::from_utf8_lossy(&start).trim().parse().unwrap_or(0) } else { 0 })
}
