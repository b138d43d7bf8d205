//! Reading what `--against` names: a profile, a log, a directory of logs, or an earlier build.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{Bytes, LogHeader};
use jobserver_broker::store::{Profile, event_log};
use tempfile::NamedTempFile;

use super::file::{ComparedBaseline, ComparedSide, MeasuredFile};
use super::measured;
use crate::console::plain;
use crate::report::log_files::{self, NamedLogs};
use crate::report::model::{BuildStatus, LoggedBuild};
use crate::settings::Settings;

/// This many bytes at the start of a file tell what kind of file it is.
const HEAD: u64 = 4096;
/// The most that is read from a pipe.
const LARGEST_STREAM: Bytes = Bytes::mib(256);
const WHAT_TO_GIVE: &str =
    "give a profile from `ramjob profile export`, a log, or a build from `ramjob report --list`";

/// The baseline that `settings` name, if any. `compared` has the builds to compare with it, and is empty if the build has
/// yet to begin.
pub fn read(settings: &Settings, compared: &[&LogHeader]) -> Result<Option<ComparedBaseline>> {
    let read = |name: &Path| match NamedLogs::find(name)? {
        NamedLogs::File(path) => of_file(&path),
        NamedLogs::Recent(builds) => of_recent_build(name, builds, compared),
        NamedLogs::Directory(logs) => of_logs(short_name(name), &logs),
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
    let name = if copy.is_some() { "the baseline".to_owned() } else { short_name(path) };
    if is_profile { Ok(of_profile(name, &Profile::read(readable)?)) } else { of_logs(name, &[readable]) }
}

fn short_name(path: &Path) -> String {
    plain(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy())
}

fn copy_of(stream: impl Read) -> Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    let size = io::copy(&mut stream.take(LARGEST_STREAM.0 + 1), &mut copy)?;
    ensure!(size <= LARGEST_STREAM.0, "it is past the limit of {LARGEST_STREAM} for a pipe");
    Ok(copy)
}

/// One of the `named` builds, which have `name` as their id or label. Of those with a label, it is the last that began
/// before the `compared` builds and compiled something, or else the last of any age that is not itself compared.
fn of_recent_build(
    name: &Path,
    mut named: Vec<(LogHeader, PathBuf)>,
    compared: &[&LogHeader],
) -> Result<ComparedBaseline> {
    let recent = log_files::recent_with_headers()?;
    if let Some((_, first_compared)) = recent.iter().rfind(|(header, _)| compared.contains(&header)) {
        // A log's file name begins with the time at which its build began.
        named.sort_by_key(|(_, log)| log.file_name() >= first_compared.file_name());
    }
    for (header, log) in &named {
        let has_id = log_files::has_id(header, name);
        if has_id || !(compared.contains(&header) || event_log::is_live(log)) {
            let baseline = of_logs(plain(&format!("build {} of {}", header.build, header.label)), &[log])?;
            if has_id || !baseline.side.files.is_empty() {
                return Ok(baseline);
            }
        }
    }
    bail!("no other finished build with the label {name:?} has compiled anything; {WHAT_TO_GIVE}")
}

fn of_profile(name: String, profile: &Profile) -> ComparedBaseline {
    let records = profile.records().filter(|record| measured::is_compared(&record.unit));
    let side = ComparedSide { files: records.map(MeasuredFile::from).collect(), ..ComparedSide::default() };
    ComparedBaseline { name, side, is_damaged: false }
}

fn of_logs(name: String, logs: &[impl AsRef<Path>]) -> Result<ComparedBaseline> {
    let builds = logs.iter().map(|log| LoggedBuild::read(log.as_ref())).collect::<Result<Vec<_>>>()?;
    Ok(ComparedBaseline {
        name,
        side: measured::side(&builds.iter().collect::<Vec<_>>()),
        is_damaged: builds
            .iter()
            .any(|build| build.damaged_lines > 0 || build.status == BuildStatus::CutShort),
    })
}
