//! The progress line of `ramjob run`. pip hides the build tool's own, so the user would otherwise see no progress.
//!
//! On a terminal the line is in the bottom row while tasks run. If stderr is a file or a pipe, `TERM` is `dumb`, or
//! `CI` is set, a plain line is printed each minute instead.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use platform::terminal::Stream;

use crate::console::{Footer, say};
use crate::context::BuildTool;
use crate::report::model::{FollowedLog, Outlook};

/// How often a line is printed where there is no terminal.
const PLAIN_PERIOD: Duration = Duration::from_secs(60);
/// How long the bottom row stays after the last task has ended, so that it does not flicker between tasks.
const LINGER: Duration = Duration::from_secs(2);

pub struct Progress {
    path: PathBuf,
    /// `None` until the log has been opened.
    log: Option<FollowedLog>,
    /// `true` once the debug log has said why the event log cannot be read.
    has_logged_failure: bool,
    /// `true` if the build tool shows its own count of commands. ramjob counts only tasks, and a second, different
    /// count would confuse.
    tool_shows_a_count: bool,
    /// `None` without a terminal.
    footer: Option<Footer>,
    last_line: Instant,
    /// When the build last had a task.
    last_busy: Option<Instant>,
}

impl Progress {
    pub fn new(log: &Path, command: &[OsString]) -> Self {
        // Some CI systems give a job a terminal, and then store every redraw in the job's log.
        let in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
        Self {
            path: log.to_owned(),
            log: None,
            has_logged_failure: false,
            tool_shows_a_count: command.first().and_then(BuildTool::of).is_some_and(BuildTool::shows_a_count),
            footer: Stream::Stderr.terminal_size().filter(|_| !in_ci).map(|_| Footer::default()),
            last_line: Instant::now(),
            last_busy: None,
        }
    }

    /// Brings the line up to date. If the event log cannot be read there is no line, and the summary reports the error.
    pub fn tick(&mut self) {
        if self.footer.is_none() && self.last_line.elapsed() < PLAIN_PERIOD {
            return;
        }
        self.last_line = Instant::now();
        match self.read_outlook() {
            Ok(outlook) => self.show(&outlook),
            Err(_) if self.has_logged_failure => {}
            Err(error) => {
                log::debug!("no progress is shown: {error:#}");
                self.has_logged_failure = true;
            }
        }
    }

    /// Removes the line from the terminal, until the next tick.
    pub fn clear(&mut self) {
        if let Some(footer) = &mut self.footer {
            footer.clear();
        }
    }

    fn read_outlook(&mut self) -> anyhow::Result<Outlook> {
        let log = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(FollowedLog::open(&self.path)?),
        };
        log.catch_up()?;
        Ok(Outlook::of(&log.build))
    }

    fn show(&mut self, outlook: &Outlook) {
        if !outlook.is_idle() {
            self.last_busy = Some(Instant::now());
        }
        let line = if self.tool_shows_a_count {
            outlook.activity()
        } else {
            format!("{}, {}", outlook.progress(), outlook.activity())
        };
        match &mut self.footer {
            Some(footer) if self.last_busy.is_some_and(|busy| busy.elapsed() < LINGER) => {
                footer.show(&format!(" ramjob: {line} "));
            }
            Some(footer) => footer.clear(),
            None => say(line),
        }
    }
}
