//! Talking to the user: messages, the debug log, and how ramjob ends.

pub mod ending;
mod footer;
mod wording;

use std::io::{self, Write};
use std::{env, fmt};

use anyhow::Context;

pub use self::ending::MissingProgram;
pub use self::footer::Footer;
pub use self::wording::{count, date, plain, shortened, some, table};

/// Prints `ramjob: TEXT` on stderr. The line is one write, so that it does not mix with the output of other processes,
/// and control characters in it are escaped. A write error is ignored, since a closed stderr must not fail a build.
pub fn say(text: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("ramjob: {}\n", plain(&text.to_string())).as_bytes());
}

/// Writes to stdout. Returns `false` if the reader has closed the pipe, as `head` does.
///
/// A line may begin with a user's name for something. GitHub's runner would take a leading `::` there for a command,
/// even after spaces, so that is escaped.
pub fn print(text: &str) -> anyhow::Result<bool> {
    let escape = |line: &str| {
        if line.trim_start().starts_with("::") { line.replacen("::", r"\::", 1) } else { line.to_owned() }
    };
    let text: String = text.split_inclusive('\n').map(escape).collect();
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// With `RAMJOB_LOG=debug`, each `log::debug!` becomes a line on stderr.
///
/// Code that runs before a compiler probe must not log, since a configure script takes any output for a failure.
pub fn start_debug_log() {
    if let Ok(level) = env::var("RAMJOB_LOG")
        && let Ok(level) = level.trim().parse()
        && log::set_logger(&DebugLog).is_ok()
    {
        log::set_max_level(level);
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
