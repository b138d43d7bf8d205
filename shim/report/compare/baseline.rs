//! Reading what `--against` names: a profile, a log, or an earlier build.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{Bytes, LogHeader};
use jobserver_broker::store::{Profile, StateDir, event_log};
use tempfile::NamedTempFile;

use super::file::{ComparedBaseline, MeasuredFile};
use super::measured;
use crate::console::plain;
use crate::report::model::{BuildStatus, LogReader, LoggedBuild};
use crate::settings::Settings;

/// This many bytes at the start of a file tell what kind of file it is.
const HEAD: u64 = 4096;
/// The most that is read from a pipe.
const LARGEST_STREAM: Bytes = Bytes::mib(256);
const WHAT_TO_GIVE: &str =
    "give a profile from `ramjob profile export`, a log, or a build from `ramjob report --list`";

/// The baseline that `settings` name, if any. `current` is the build to compare, or `None` if that has yet to begin.
pub fn read(settings: &Settings, current: Option<&LogHeader>) -> Result<Option<ComparedBaseline>> {
    let read = |name: &Path| {
        // A directory is not taken for a path, since a build's label is by default the name of its directory.
        if name.exists() && !name.is_dir() { of_file(name) } else { of_recent_build(name, current) }
    };
    settings.against.as_deref().map(read).transpose().with_context(|| settings.origin("against"))
}

fn of_file(path: &Path) -> Result<ComparedBaseline> {
    let unreadable = || format!("cannot read {path:?}");
    let (mut file, mut head) = (File::open(path).with_context(unreadable)?, Vec::new());
    file.by_ref().take(HEAD).read_to_end(&mut head).with_context(unreadable)?;
    // Without its zeros, UTF-16 spells these keys as UTF-8 does.
    let start = String::from_utf8_lossy(&head).replace('\0', "");
    let (is_profile, is_log) = (start.contains("\"ramjob_profile\""), start.contains("\"began\""));
    ensure!(!head.is_empty(), "{path:?} is empty; {WHAT_TO_GIVE}");
    ensure!(is_profile || is_log, "{path:?} is neither a profile nor an event log; {WHAT_TO_GIVE}");

    // A pipe, as in `--against <(git show main:profile.jsonl)`, cannot be opened again.
    let copy = (!path.is_file()).then(|| copy_of(head.chain(file))).transpose().with_context(unreadable)?;
    let readable = copy.as_ref().map_or(path, NamedTempFile::path);
    let name = path.file_name().filter(|_| copy.is_none());
    let name = name.map_or("the baseline".to_owned(), |name| plain(&name.to_string_lossy()));
    Ok(if is_profile {
        of_profile(name, &Profile::read(readable)?)
    } else {
        of_build(name, &LoggedBuild::read(readable)?)
    })
}

fn copy_of(stream: impl Read) -> Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    let size = io::copy(&mut stream.take(LARGEST_STREAM.0 + 1), &mut copy)?;
    ensure!(size <= LARGEST_STREAM.0, "it is past the limit of {LARGEST_STREAM} for a pipe");
    Ok(copy)
}

/// The build whose id or label is `name`. Of the builds with one label, it is the last that began before `current` and
/// compiled something, or else the last of any age but `current` itself.
fn of_recent_build(name: &Path, current: Option<&LogHeader>) -> Result<ComparedBaseline> {
    let logs = event_log::logs(&StateDir::locate().context("cannot find the logs; set RAMJOB_STATE_DIR")?);
    let mut logs: Vec<_> =
        logs.into_iter().filter_map(|log| Some((LogReader::open(&log).ok()?.1, log))).collect();
    if let Some(at) = logs.iter().position(|(header, _)| Some(header) == current) {
        logs.rotate_left(at + 1);
    }
    let has_id = |header: &LogHeader| name.as_os_str() == header.build.to_string().as_str();
    let has_label = |header: &LogHeader| name.as_os_str() == header.label.as_str();
    logs.retain(|(header, _)| has_id(header) || has_label(header));
    ensure!(!logs.is_empty(), "{name:?} is neither a file nor a recent build's id or label; {WHAT_TO_GIVE}");

    for (header, log) in &logs {
        if has_id(header) || (Some(header) != current && !event_log::is_live(log)) {
            let title = plain(&format!("build {} of {}", header.build, header.label));
            let baseline = of_build(title, &LoggedBuild::read(log)?);
            if has_id(header) || !baseline.files.is_empty() {
                return Ok(baseline);
            }
        }
    }
    bail!("no other finished build with the label {name:?} has compiled anything; {WHAT_TO_GIVE}")
}

fn of_profile(name: String, profile: &Profile) -> ComparedBaseline {
    let records = profile.records().filter(|record| measured::is_compared(&record.unit));
    ComparedBaseline { name, files: records.map(MeasuredFile::from).collect(), ..ComparedBaseline::default() }
}

fn of_build(name: String, build: &LoggedBuild) -> ComparedBaseline {
    ComparedBaseline {
        name,
        files: measured::files(build),
        unmeasured: measured::unmeasured(build),
        is_damaged: build.damaged_lines > 0 || build.status == BuildStatus::CutShort,
    }
}
