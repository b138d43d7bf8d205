//! Whether ninja may start more commands than there are cores.
//!
//! Each question to ninja makes it read the whole manifest, which is most of the time of a small rebuild. So
//! the commands are listed only if there are more to run than the build is wide, and in a large tree whose
//! log shows only quick commands, ninja is asked nothing. The graph is read while ninja lists the commands.

use std::path::Path;
use std::{io, path, thread};

use jobserver_broker::model::BuildGraph;
use jobserver_broker::tuning::shim::{FEWEST_EDGES_TO_MATTER, LARGEST_MANIFEST_SHARE, LONG_COMMAND_PER_EDGE};
use platform::files;
use platform::memory::Limits;
use platform::process::ProcessId;

use super::args::{NinjaArgs, NoNinjaAnswer};
use super::dry_run::count_pending;
use super::{blocks, build_log, graph, manifest, roll_call};
use crate::context::Session;
use crate::tools::listing::CommandCounts;
use crate::tools::look_ahead::{affordable, for_depth};

/// A ninja that is about to build.
#[derive(Clone, Copy)]
pub struct NinjaRun<'a> {
    pub ninja: &'a Path,
    pub args: &'a NinjaArgs,
    /// The hook will hold each command that is no compile until it has a core. Look-ahead is then safe whatever the
    /// commands are, though useless if none is a compile.
    pub holds_commands: bool,
    /// How many commands may run at once with no proof that they wait for a grant.
    pub unproven_width: u32,
}

#[derive(Default)]
pub struct LookAhead {
    /// The list of commands has shown that ramjob is in control at any `-j`.
    pub is_proven: bool,
    /// How many commands may be started beyond the build's width.
    pub ahead: u32,
    /// About how many compiles and links there are to do.
    pub compiles: u32,
    /// `None` where the order of the commands does not matter, or the manifest cannot be read.
    pub graph: Option<BuildGraph>,
}

struct CommandList {
    /// How many commands ninja has to run now.
    pending: u32,
    /// The counts of all its commands, whether or not they are up to date.
    counts: CommandCounts,
    graph: Option<BuildGraph>,
}

/// Why ramjob has no list of the commands that ninja will run.
#[derive(Debug, thiserror::Error)]
enum NoCommandList {
    #[error("it has no more commands to run than the build is wide")]
    LittleToDo,
    #[error("it is about to generate its manifest again")]
    StaleManifest,
    #[error(transparent)]
    NoAnswer(#[from] NoNinjaAnswer),
    #[error("its dry run cannot be made: {0}")]
    NoDryRun(#[from] io::Error),
}

pub fn find(session: &Session, run: NinjaRun<'_>) -> LookAhead {
    let NinjaRun { args, holds_commands, unproven_width: width, .. } = run;
    let Some(manifest) = args.manifest() else {
        log::debug!("ninja: does not run ahead, since its manifest is no regular file");
        return LookAhead::default();
    };
    // A tree that has never been built has no log.
    if has_only_quick_commands(&manifest, &args.dir, width).unwrap_or(false) {
        log::debug!("ninja: does not run ahead, since its log shows only quick commands");
        return LookAhead::default();
    }
    let CommandList { pending, counts: listing, graph } = match list_commands(session, run) {
        Ok(listed) => listed,
        Err(reason) => {
            log::debug!("ninja: its commands are not listed, since {reason}");
            return LookAhead {
                ahead: if holds_commands { affordable(session, false) } else { 0 },
                ..LookAhead::default()
            };
        }
    };
    log::debug!("ninja: {} commands wait for a grant, and {} do not", listing.scheduled, listing.unscheduled);
    let is_safe = (holds_commands && listing.scheduled > 0) || listing.is_safe_to_run_ahead(width);
    let depth = graph.as_ref().map_or(0.0, |graph| graph.longest_chain(|at| graph.nodes[at].commands()));
    LookAhead {
        is_proven: is_safe,
        ahead: if is_safe { for_depth(session, listing.has_ccache, depth as u32) } else { 0 },
        compiles: listing.scheduled.min(pending),
        graph,
    }
}

fn list_commands(session: &Session, run: NinjaRun<'_>) -> Result<CommandList, NoCommandList> {
    let NinjaRun { ninja, args, holds_commands, .. } = run;
    // With CONFIGURE_DEPENDS, CMake's manifest always looks stale.
    let always_looks_stale = args.dir.join("CMakeFiles/VerifyGlobs.cmake").exists();
    let pending = if always_looks_stale {
        // Only the list shows that look-ahead is safe, so the list must be current. Generating this manifest
        // again is harmless.
        if !holds_commands {
            args.regenerate(ninja)?;
        }
        // Under another name the manifest is no target of its own, so the dry run does not stop to generate
        // it.
        let alias = session.scratch.make()?.join(format!("alias-{}.ninja", ProcessId::current()));
        files::alias(&path::absolute(args.dir.join(args.manifest_name()))?, &alias)?;
        count_pending(ninja, &args.with_manifest(alias))?
    } else {
        count_pending(ninja, args)?
    };
    if pending <= run.unproven_width {
        return Err(NoCommandList::LittleToDo);
    }
    let manifest = NinjaArgs { targets: vec![args.manifest_name().into()], ..args.clone() };
    if !always_looks_stale && !holds_commands && count_pending(ninja, &manifest)? > 0 {
        return Err(NoCommandList::StaleManifest);
    }
    let available = Limits::own().tightest().map(|reading| reading.available());
    let room = available.map_or(u64::MAX, |memory| memory.scaled(LARGEST_MANIFEST_SHARE).0);
    thread::scope(|threads| {
        let reading = thread::Builder::new().spawn_scoped(threads, || graph::read(args, pending, room));
        let commands = args.list_commands(ninja)?;
        let commands = String::from_utf8_lossy(&commands);
        let counts = if holds_commands {
            CommandCounts::of(&commands, &args.dir, true)
        } else {
            let answers = |name: &str| roll_call::reaches_a_shim(session, ninja, args, name);
            CommandCounts::proven(&commands, &args.dir, answers)
        };
        let graph = match reading.map(|thread| thread.join()) {
            Ok(Ok(graph)) => {
                graph.inspect_err(|why| log::debug!("ninja: its graph is unknown, since {why}")).ok()
            }
            _ => {
                log::debug!("ninja: its graph is unknown, since no thread could read it");
                None
            }
        };
        Ok(CommandList { pending, counts, graph })
    })
}

/// Whether ninja's log shows that no better order of the commands could gain the time that asking ninja
/// takes.
fn has_only_quick_commands(manifest: &Path, dir: &Path, width: u32) -> io::Result<bool> {
    let log = dir.join(build_log::FILE);
    // A manifest that is newer than the log may have commands that the log knows nothing of.
    if manifest.metadata()?.modified()? > log.metadata()?.modified()? {
        return Ok(false);
    }
    let edges = manifest::count_edges(manifest)?;
    let mut long = 0;
    let logged = blocks::sum(&log, |block| {
        let is_long = |length| length >= LONG_COMMAND_PER_EDGE * edges as u32;
        build_log::lengths(block).inspect(|&length| long += u32::from(is_long(length))).count()
    })?;
    // A log with fewer than half of the edges is of a tree that is only partly built.
    Ok(edges >= FEWEST_EDGES_TO_MATTER && 2 * logged >= edges && long <= width)
}
