//! `ramjob profile`, which moves measurements between this machine's history and profile files.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{Bytes, Millis};
use jobserver_broker::store::{History, Profile, StateDir, event_log};

use crate::console::{count, plain, print, say, some};
use crate::plan::PackageSample;
use crate::project::package;
use crate::report::compare::measured;
use crate::report::log_files::readable_builds;
use crate::report::model::{LoggedBuild, Totals};
use crate::run;
use crate::shard::build_size;

/// A file in the state directory that records how many source files each imported profile's build had, since the history
/// has no place for that count. The file is itself a profile, without measurements.
pub(super) const IMPORTED_COUNTS: &str = "imported-counts.jsonl";

#[derive(clap::Args)]
pub struct ProfileArgs {
    #[command(subcommand)]
    action: ProfileAction,
    /// Use only this package
    #[arg(long, global = true, value_name = "NAME")]
    package: Option<String>,
}

#[derive(clap::Subcommand)]
enum ProfileAction {
    /// Print the history as a profile
    Export {
        /// Only what the last build compiled
        #[arg(long)]
        last: bool,
        /// Write this file, replacing it atomically
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Add profiles to the history, replacing older measurements
    Import {
        /// The profiles to add
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print several profiles as one; later files win
    Merge {
        /// The profiles to merge
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Write this file, which may be an input
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List a profile, or the history, heaviest first
    Show {
        /// The profile [default: the history]
        file: Option<PathBuf>,
    },
}

pub fn run(args: ProfileArgs) -> Result<ExitCode> {
    let chosen = |profile| of_package(profile, args.package.as_deref());
    match args.action {
        ProfileAction::Export { last, output } => write_or_print(&chosen(export(last)?)?, output)?,
        ProfileAction::Import { files } => import(&chosen(merge(&files)?)?)?,
        ProfileAction::Merge { files, output } => write_or_print(&chosen(merge(&files)?)?, output)?,
        ProfileAction::Show { file } => {
            let profile = file.map_or_else(|| export(false), |file| Ok(Profile::read(file)?))?;
            print(&listing(&chosen(profile)?)?).map(drop)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The part of `profile` that `--package` selects, or all of it if the flag is not given.
pub fn of_package(profile: Profile, package: Option<&str>) -> Result<Profile> {
    let Some(name) = package.map(package::normalise) else { return Ok(profile) };
    let known = profile.packages();
    ensure!(
        known.contains(&*name),
        "--package: nothing is measured of {:?}; {}",
        plain(&name),
        if known.is_empty() {
            "no unit names its package".into()
        } else {
            format!("there is {}", some(known))
        }
    );
    Ok(profile.of_package(Some(&name)))
}

/// The history as a profile, or with `last` only what the last build compiled. The builds' logs add how many files each
/// package has, so that `ramjob plan` can tell a partial profile from a whole one.
fn export(last: bool) -> Result<Profile> {
    run::await_saved_logs();
    let state = StateDir::locate()?;
    if last {
        let log = event_log::last_build(&state).context("no build has run yet")?;
        let build = LoggedBuild::read(&log)?;
        let logs = event_log::logs(&state).into_iter().skip_while(|newer| *newer != log).skip(1);
        let (mut profile, sources) = build_size::profile_of(&state, &build);
        if sources.is_none() {
            readable_builds(logs)
                .for_each(|earlier| build_size::note_earlier(&mut profile, &build, &earlier));
        }
        let hits = measured::unmeasured_hits(&build, &Totals::of(&build));
        if hits > 0 {
            say(format_args!(
                "the profile leaves out {}; for a baseline, build with CCACHE_RECACHE=1, or export without --last",
                count(hits, "cache hit")
            ));
        }
        return Ok(profile);
    }
    let newest_first: Vec<_> = History::new(&state).records().collect();
    let mut profile: Profile = newest_first.into_iter().rev().collect();
    profile.merge(imported_counts(&state));
    for build in readable_builds(event_log::logs(&state)) {
        build_size::note(&mut profile, &build);
    }
    Ok(profile)
}

fn imported_counts(state: &StateDir) -> Profile {
    Profile::read(state.path().join(IMPORTED_COUNTS))
        .inspect_err(|error| log::debug!("profile: no imported counts of files: {error}"))
        .unwrap_or_default()
}

fn import(profile: &Profile) -> Result<()> {
    let state = StateDir::locate()?;
    let history = History::new(&state);
    profile.records().try_for_each(|record| history.save(record)).with_context(|| {
        format!("cannot write the history in {}; set RAMJOB_STATE_DIR", state.path().display())
    })?;
    let mut counts = imported_counts(&state);
    counts.merge(profile.only_counts());
    if counts != Profile::default() {
        counts.write(state.path().join(IMPORTED_COUNTS))?;
    }
    say(format_args!("imported {}", count(profile.records().count(), "unit")));
    Ok(())
}

fn merge(files: &[PathBuf]) -> Result<Profile> {
    let mut merged = Profile::default();
    for file in files {
        merged.merge(Profile::read(file)?);
    }
    Ok(merged)
}

fn write_or_print(profile: &Profile, output: Option<PathBuf>) -> Result<()> {
    match output {
        Some(file) => Ok(profile.write(file)?),
        None => print(&profile.to_string()).map(drop),
    }
}

/// The text of `profile show`: a table of the units that have no package, and then a table for each package.
fn listing(profile: &Profile) -> Result<String> {
    let (packages, unnamed) = (profile.packages(), profile.of_package(None));
    let mut sections = Vec::new();
    if packages.is_empty() || unnamed.records().next().is_some() {
        sections.push(unit_table(&unnamed, "")?);
    }
    for name in packages {
        sections.push(unit_table(&profile.of_package(Some(name)), &format!(" of {}", plain(name)))?);
    }
    Ok(sections.join("\n"))
}

/// Lists the units, heaviest first, and then their total. `total_suffix` is empty, or such as ` of flash-attn`.
fn unit_table(profile: &Profile, total_suffix: &str) -> Result<String> {
    let mut records: Vec<_> = profile.records().collect();
    records.sort_by_cached_key(|record| Reverse(record.recording.peak()));
    let mut text = format!("{:>9} {:>8}  unit\n", "peak", "time");
    for record in &records {
        let (unit, recording) = (&record.unit, &record.recording);
        let details = [&unit.compiler].into_iter().chain(&unit.archs).map(String::as_str);
        let details = details.chain(unit.is_on_gpu.then_some("GPU memory"));
        let details: Vec<_> = details.chain(recording.cut_short.then_some("cut short")).collect();
        let name = plain(&format!("{} ({})", unit.source, details.join(", ")));
        writeln!(text, "{:>9} {:>8}  {name}", recording.stated_peak(), recording.length())?;
    }
    records.retain(|record| !record.unit.is_on_gpu);
    let peak = records.first().map_or(Bytes::ZERO, |record| record.recording.stated_peak());
    let time = Millis(records.iter().map(|record| record.recording.length().0).sum());
    writeln!(text, "{peak:>9} {time:>8}  all {} units{total_suffix}", records.len())?;
    for PackageSample { measured, files, .. } in
        PackageSample::of_each_package(profile).into_iter().filter(PackageSample::is_partial)
    {
        writeln!(
            text,
            "This profile is partial: it has {measured} of the build's {} files.",
            files.unwrap_or(measured)
        )?;
    }
    Ok(text)
}
