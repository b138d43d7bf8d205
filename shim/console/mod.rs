//! Talking to the person: messages, the debug log, and how ramjob ends.

pub mod ending;
mod footer;
mod wording;

use std::io::{self, Write};
use std::{env, fmt};

use anyhow::Context;

pub use self::ending::MissingProgram;
pub use self::footer::Footer;
pub use self::wording::{count, date, plain, shortened, some, table};

/// Writes one line to stderr in one piece, whatever names it holds. A closed stderr fails no build.
pub fn say(text: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("ramjob: {}\n", plain(&text.to_string())).as_bytes());
}

/// Writes to stdout. Returns false if its reader has had enough, as `head` does.
pub fn print(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// With `RAMJOB_LOG=debug`, each `log::debug!` becomes a line on stderr. Nothing may log on the way to a
/// compiler probe, since a configure script takes any output for a failure.
pub fn start_debug_log() {
    if let Some(level) = env::var("RAMJOB_LOG").ok().and_then(|level| level.trim().parse().ok()) {
        let _ = log::set_logger(&DebugLog).map(|()| log::set_max_level(level));
    }
}

struct DebugLog;

impl log::Log for DebugLog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("ramjob")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
            say(format_args!("debug: {now} {}", record.args()));
        }
    }

    fn flush(&self) {}
}
