//! `ramjob run`'s own progress line, since pip hides the build tool's.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use platform::terminal::Stream;

use crate::console::{Footer, say};
use crate::report::model::{LogReader, LoggedBuild, Outlook};

/// How often a line is printed where there is no terminal.
const PLAIN_PERIOD: Duration = Duration::from_secs(60);
/// How long the row outlasts the last task, so that it does not flicker between tasks.
const LINGER: Duration = Duration::from_secs(2);

pub struct Progress {
    path: PathBuf,
    reading: Option<(LogReader, LoggedBuild)>,
    /// ninja counts every step of its own, and a second, different count would only confuse.
    command_counts: bool,
    /// `None` without a terminal.
    footer: Option<Footer>,
    last_line: Instant,
    last_busy: Option<Instant>,
}

impl Progress {
    pub fn new(log: &Path, command: &[OsString]) -> Self {
        // Some CI systems give a job a terminal, and then store whatever is written to it.
        let in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
        let program = command.first().and_then(|program| Path::new(program).file_name());
        Self {
            path: log.to_owned(),
            reading: None,
            command_counts: program.is_some_and(|name| name == "ninja"),
            footer: Stream::Stderr.terminal_size().filter(|_| !in_ci).map(|_| Footer::default()),
            last_line: Instant::now(),
            last_busy: None,
        }
    }

    /// Brings the line up to date. A log that cannot be read shows nothing, and the summary says why.
    pub fn tick(&mut self) {
        if self.footer.is_none() && self.last_line.elapsed() < PLAIN_PERIOD {
            return;
        }
        self.last_line = Instant::now();
        let Some(outlook) = self.look() else { return };
        if !outlook.is_idle() {
            self.last_busy = Some(Instant::now());
        }
        let line = match self.command_counts {
            true => outlook.activity(),
            false => format!("{}, {}", outlook.progress(), outlook.activity()),
        };
        match &mut self.footer {
            Some(footer) if self.last_busy.is_some_and(|busy| busy.elapsed() < LINGER) => {
                footer.show(&format!(" ramjob: {line} "));
            }
            Some(footer) => footer.clear(),
            None => say(line),
        }
    }

    /// Gives the terminal back as it was, until the next tick.
    pub fn clear(&mut self) {
        if let Some(footer) = &mut self.footer {
            footer.clear();
        }
    }

    fn look(&mut self) -> Option<Outlook> {
        if self.reading.is_none() {
            self.reading =
                LogReader::open(&self.path).ok().map(|(log, header)| (log, LoggedBuild::new(header)));
        }
        let (log, build) = self.reading.as_mut()?;
        build.catch_up(log, |_, _| {}).ok()?;
        Some(Outlook::of(build))
    }
}
