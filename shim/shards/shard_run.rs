//! `--shard M/N` around the build: setting the shard up, sweeping up after it, and judging it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use jobserver_broker::digest;
use jobserver_broker::process::Process;
use jobserver_broker::profile::Profile;
use jobserver_broker::raw_path::RawPath;

use super::ccache::Ccache;
use super::filter::{Filter, Globs};
use super::ledger::{Ledger, List, Shelf};
use super::manifest::{self, Header, Manifest, Met};
use super::place::Place;
use super::placeholder::Shape;
use super::plan::Plan;
use super::seat::{Due, Seat};
use super::{callers, delivery};
use crate::exit::say;
use crate::wording::some;

pub struct Terms<'a> {
    pub place: Place,
    pub filter: Filter,
    pub globs: Globs,
    pub profile: &'a Profile,
    pub shard_dir: &'a Path,
    pub command: &'a [OsString],
}

/// How the build's command ended, and what was seen of it.
pub struct Ending {
    pub status: ExitStatus,
    pub measured: Profile,
    pub bypassing: Vec<String>,
}

pub fn begin(ledger: &Ledger, terms: Terms<'_>, ccache: Ccache) -> Result<()> {
    let Terms { place, filter, globs, profile, shard_dir, command } = terms;
    let plan = Plan::new(place.count, profile, &globs.compile()?);
    let folder = delivery::folder_of(shard_dir, place);
    let earlier = folder.join(manifest::FILE_NAME);
    ensure!(
        !manifest::is_newer(&earlier),
        "a newer ramjob wrote {}; choose another --shard-dir",
        earlier.display()
    );
    let _ = fs::remove_file(earlier);
    let _ = fs::remove_dir_all(folder.join(delivery::OBJECTS));
    fs::create_dir_all(folder.join(delivery::OBJECTS))
        .with_context(|| format!("--shard-dir {}", shard_dir.display()))?;

    let (began, run) = (ledger.create()?, Process::current());
    let header = Header {
        shard: place,
        run: digest::hex([format!("{place} {began:?} {run:?} {}", ledger.path().display())]),
        plan: if filter == Filter::Seat { plan.digest() } else { String::new() },
        filter,
        globs,
        ccache: ccache.version.clone(),
        remote: ccache.remote.is_some(),
    };
    let seat = Seat { header, began, run, ccache, folder: RawPath(folder) };
    ledger.put(Shelf::Plan, "", &plan)?;
    // Storage that does not work must show before hours of compiling.
    seat.store(ledger).put(&seat.header.run, "unit.c".as_ref(), b"receipt")?;
    let named = ["PIP_WHEEL_DIR", "DESTDIR", "CMAKE_INSTALL_PREFIX"].into_iter().filter_map(env::var_os);
    for place in callers::places(&env::current_dir()?, command).into_iter().chain(named.map(PathBuf::from)) {
        ledger.add(List::Places, &RawPath(place))?;
    }
    ledger.put(Shelf::Seat, "", &seat)
}

/// The shard's exit status.
pub fn finish(ledger: &Ledger, seat: &Seat, ending: &Ending) -> Result<ExitStatus> {
    let outputs: BTreeSet<_> = ledger.paths(List::Outputs).into_iter().collect();
    let found = seat.incomplete(ledger).find(&ledger.paths(List::Places));
    let is_copy =
        |path: &PathBuf| path.extension().is_none_or(|extension| extension != "a") && !outputs.contains(path);
    let was_copied = found.iter().any(is_copy);
    let stays = |path: &&PathBuf| fs::remove_file(path).is_err() && path.symlink_metadata().is_ok();
    let stuck: Vec<_> = found.union(&outputs).filter(stays).collect();
    ensure!(
        stuck.is_empty(),
        "cannot remove what this shard left incomplete: {}",
        some(stuck.iter().map(|path| path.display()))
    );

    let place = seat.header.shard;

    let due: Vec<Due> = ledger.list(List::Due);
    let undone = || due.iter().filter(|due| !outputs.contains(&*due.output));
    if !ending.status.success() {
        if !stopped_for_want_of_others(ledger, ending.status, was_copied)
            || undone().any(|due| due.is_certain)
        {
            say(format_args!("shard {place} failed, and wrote no manifest"));
            return Ok(ending.status);
        }
        say(format_args!(
            "the build stopped where it needs the other shards' files, which is no failure of a shard"
        ));
    }
    let undivided: BTreeSet<_> = ledger.list::<String>(List::Undivided).into_iter().collect();
    if !undivided.is_empty() {
        say(format_args!("these cannot be sharded, so every shard compiles them: {}", some(undivided)));
    }
    let units: Vec<_> =
        ledger.list::<Met>(List::Met).into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    let sources: Vec<String> = ledger.list(List::Sources);
    let unseen: BTreeSet<_> =
        undone().filter(|due| due.is_certain).map(|due| &due.source).chain(&ending.bypassing).collect();
    ensure!(
        !sources.is_empty() || seat.header.filter == Filter::Source && unseen.is_empty(),
        "shard {place} is empty: it met no compile to shard. A compile that bypasses the shims cannot be sharded, and one that is up to date does not run; start from a clean build"
    );
    if !unseen.is_empty() {
        say(format_args!(
            "these bypass the shims or were up to date, and so cannot be sharded: {}",
            some(unseen)
        ));
    }

    ending.measured.write(seat.folder.join(delivery::PROFILE))?;
    let manifest = Manifest { header: seat.header.clone(), units, files: delivery::artifacts(&seat.folder)? };
    manifest.write(&seat.folder.join(manifest::FILE_NAME))?;
    let stored = manifest.units.iter().filter(|unit| unit.parcel.is_some()).count();
    say(format_args!(
        "shard {place} compiled {stored} of {} sharded files, and wrote {}",
        manifest.units.len(),
        seat.folder.display()
    ));
    if let Some(why) = manifest.units.iter().find_map(|unit| unit.obstacle.as_ref()) {
        let hindered = manifest.units.iter().filter(|unit| unit.obstacle.is_some());
        say(format_args!(
            "left for --assemble to compile: {}: {why}",
            some(hindered.map(|unit| &unit.key.source))
        ));
    }
    seat.header.globs.check_against(&sources.iter().map(String::as_str).collect::<Vec<_>>())?;
    ensure!(
        !manifest.units.is_empty() || sources.is_empty(),
        "shard_include and shard_exclude leave no file to shard"
    );
    Ok(ExitStatus::default())
}

/// Whether a failed command is what placeholders bring about, rather than a fault of the build.
fn stopped_for_want_of_others(ledger: &Ledger, status: ExitStatus, was_copied: bool) -> bool {
    let [started, done] = [List::Started, List::Done].map(|list| BTreeSet::from_iter(ledger.paths(list)));
    if status.code().is_none_or(|code| code > 128) || started != done {
        return false;
    }
    let links: Vec<Shape> = ledger.list(List::Links);
    let is_listed = !ledger.list::<bool>(List::Listed).is_empty();
    // Placeholders fail a link that bypasses the shims, an installer that edits them, and a Python tool that loads them.
    let met_a_placeholder =
        links.is_empty() || was_copied || ledger.list::<bool>(List::UnderPython).contains(&true);
    links.contains(&Shape::Gap) || is_listed && met_a_placeholder
}
