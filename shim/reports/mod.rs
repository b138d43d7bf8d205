//! Everything that reads the event log.
//!
//! [`log`] yields the entries, [`Build`] puts them together, and the rest are views of a build.

mod advice;
mod binding;
mod build;
mod footer;
mod gate;
mod github;
mod job;
pub mod json;
mod lanes;
pub mod live;
mod log;
mod machine;
mod outlook;
pub mod page;
mod progress;
mod summary;
pub mod text;
mod totals;
pub mod trace;
mod usage;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub use build::Build;
use gate::Verdict;
pub use gate::{GATE_FAILED, Ruling, Thresholds};
pub use log::{Log, Remark};
pub use progress::Progress;
pub use usage::Usage;

/// What to do at the end of a build, besides the summary.
pub struct Conclusion {
    pub report_json: Option<PathBuf>,
    pub gate: Option<Thresholds>,
}

/// Prints the summary, runs the gate and writes the JSON report. Returns false if the gate failed.
pub fn conclude(log: &Path, conclusion: &Conclusion) -> anyhow::Result<bool> {
    let build = Build::read(log)?;
    tell(&summary::lines(&build));
    let ruling = conclusion.gate.map(|thresholds| Ruling::on(&build, thresholds));
    let passed = ruling.as_ref().is_none_or(|ruling| announce(&build, ruling));
    if let Some(path) = &conclusion.report_json {
        save(path, &json::render(&build, ruling.as_ref())?, "--report-json")?;
    }
    Ok(passed)
}

/// Tells the person and CI of the gate's ruling. Returns false if the gate failed.
pub fn announce(build: &Build, ruling: &Ruling) -> bool {
    tell(&[ruling.line()]);
    github::publish(build, ruling);
    ruling.verdict != Verdict::Fail
}

/// Writes a report to the file that `flag` names.
pub fn save(path: &Path, content: &str, flag: &str) -> anyhow::Result<()> {
    if path.is_file() && Log::open(path).is_ok() {
        bail!("{path:?} is an event log, which {flag} would overwrite; give {flag} another file");
    }
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, content)).with_context(|| format!("cannot write {path:?} ({flag})"))
}

/// Writes to stdout. Returns false if its reader has had enough, as `head` does.
pub fn print(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// Writes to stderr in one piece. A closed stderr is no reason to fail a build.
fn tell(lines: &[String]) {
    let text: String = lines.iter().map(|line| format!("ramjob: {line}\n")).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}
