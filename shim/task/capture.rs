//! Passes an attempt's output on as it comes, without what an earlier attempt has shown.
//!
//! Only the last words of an attempt that may be discarded are kept back, such as a compiler's report of a kill.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use platform::conventions::REFUSES_ALLOCATIONS;
use platform::events::EventSource;
use platform::exit;
use platform::terminal::{self, Redirect, Stream};

use super::gpu::ShortageScan;
use super::shown::ShownOutput;
use crate::compilers;
use crate::compilers::{AllocationScan, Announcement};

/// So much of the end of the output is kept, to tell a kill from an error.
const TAIL: usize = 4096;
/// Anything longer than this is no attempt's last words, and is passed on.
const MOST_KEPT_BACK: usize = 256 << 10;
/// How long the start of a line waits for the rest. It may be a prompt.
const LINE_PATIENCE: Duration = Duration::from_millis(50);
/// A task that outlives a report of a kill by this long was not ended by it, and somebody may await what follows.
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(5);
/// A command that runs on for this long without its stdout has closed it, and is not just ending.
const CLOSING_PATIENCE: Duration = Duration::from_millis(100);
/// A pipe holds less than this many chunks. Passing more on at once could keep a shim from hearing Ctrl-C.
const MOST_CHUNKS_PASSED_ON: usize = 256;

/// Which lines may be the last words of an attempt that is then discarded.
#[derive(Clone, Copy)]
pub struct OutputHandling {
    pub keeps_back_kills: bool,
    /// A failure would be repeated on the build's own threads, and be reported in other words.
    pub keeps_back_errors: bool,
    pub keeps_back_gpu_shortages: bool,
    /// It may run out of GPU memory.
    pub is_scanned: bool,
    /// Stdout is a file of the task's own, in which it may seek. Each attempt writes that afresh.
    pub has_own_stdout: bool,
}

/// What all of a task's attempts have passed on.
#[derive(Default)]
pub struct TaskOutput {
    pub stdout: ShownOutput,
    stderr: ShownOutput,
    /// The files that have been announced, with the times at which they were first written.
    announced: HashMap<PathBuf, Option<SystemTime>>,
}

impl TaskOutput {
    pub fn begin_attempt(&mut self) {
        self.stdout.begin_attempt();
        self.stderr.begin_attempt();
    }

    pub fn can_be_skipped(&self) -> bool {
        self.stdout.can_be_skipped() && self.stderr.can_be_skipped()
    }

    fn of(&mut self, stream: Stream) -> &mut ShownOutput {
        if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr }
    }
}

pub struct Capture {
    pub scan: Option<ShortageScan>,
    /// `None` on a system that kills rather than refuse memory.
    pub refusals: Option<AllocationScan>,
    /// Where it goes.
    pub stream: Stream,
    /// The first write that has failed. The rest of the output is dropped.
    pub failure: Option<io::Error>,
    handling: OutputHandling,
    /// `None` once every writer has closed it.
    redirect: Option<Redirect>,
    /// When stdout was closed, until that has been passed on.
    closed_at: Option<Instant>,
    announcement: Option<Announcement>,
    /// The start of a line, and when that came.
    line: Vec<u8>,
    line_began: Instant,
    /// What may be its last words, and when they began.
    kept_back: Vec<u8>,
    kept_since: Instant,
    tail: Vec<u8>,
}

impl Capture {
    /// Redirects the output of `command`. Where stdout and stderr are one file, their order matters, so
    /// they share a capture.
    pub fn attach(
        command: &mut Command,
        announcement: Option<Announcement>,
        handling: OutputHandling,
    ) -> io::Result<Vec<Self>> {
        let capture = |streams: &[Stream]| {
            Ok(Self {
                scan: handling.is_scanned.then(ShortageScan::default),
                refusals: REFUSES_ALLOCATIONS.then(AllocationScan::default),
                stream: streams[streams.len() - 1],
                failure: None,
                handling,
                redirect: Some(Redirect::attach(command, streams)?),
                closed_at: None,
                announcement,
                line: Vec::new(),
                line_began: Instant::now(),
                kept_back: Vec::new(),
                kept_since: Instant::now(),
                tail: Vec::new(),
            })
        };
        let mut streams = vec![Stream::Stdout, Stream::Stderr];
        streams
            .retain(|&stream| !(stream.is_closed() || (stream == Stream::Stdout && handling.has_own_stdout)));
        streams.chunks(if Stream::are_merged() { 2 } else { 1 }).map(capture).collect()
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.redirect.as_ref().map(Redirect::source)
    }

    /// How soon [`Self::drain`] must be called, although nothing more comes.
    pub fn patience(&self) -> Option<Duration> {
        [self.line_patience(), self.last_words_patience(), self.closing_patience()]
            .into_iter()
            .flatten()
            .min()
    }

    fn closing_patience(&self) -> Option<Duration> {
        self.closed_at.map(|at| CLOSING_PATIENCE.saturating_sub(at.elapsed()))
    }

    /// Closes this process's stdout too, if a command has closed its own and `runs_on`.
    pub fn pass_closing_on(&mut self, runs_on: bool) {
        if self.closing_patience() == Some(Duration::ZERO) {
            self.closed_at = None;
            if runs_on && self.kept_back.is_empty() && self.line.is_empty() {
                terminal::let_go_of_output();
            }
        }
    }

    fn line_patience(&self) -> Option<Duration> {
        (!self.line.is_empty()).then(|| LINE_PATIENCE.saturating_sub(self.line_began.elapsed()))
    }

    /// An error under nvcc's threads always ends the attempt, however long the other architectures take.
    fn last_words_patience(&self) -> Option<Duration> {
        (!self.kept_back.is_empty() && !self.handling.keeps_back_errors)
            .then(|| LAST_WORDS_PATIENCE.saturating_sub(self.kept_since.elapsed()))
    }

    /// Passes on what has been written so far.
    pub fn drain(&mut self, output: &mut TaskOutput) {
        let mut chunk = [0; 8192];
        for _ in 0..MOST_CHUNKS_PASSED_ON {
            match self.redirect.as_mut().map(|redirect| redirect.read(&mut chunk)) {
                Some(Ok(length @ 1..)) => self.take(&chunk[..length], output),
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => break,
                _ => {
                    if self.redirect.take().is_some() && self.stream == Stream::Stdout {
                        self.closed_at = Some(Instant::now());
                    }
                    break;
                }
            }
        }
        if self.line_patience() == Some(Duration::ZERO) {
            let line = std::mem::take(&mut self.line);
            self.sort(&line, output);
        }
        if self.kept_back.len() > MOST_KEPT_BACK || self.last_words_patience() == Some(Duration::ZERO) {
            let news = output.of(self.stream).news_in(&std::mem::take(&mut self.kept_back));
            self.write(&news);
        }
    }

    fn take(&mut self, bytes: &[u8], output: &mut TaskOutput) {
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        let mut lines = std::mem::take(&mut self.line);
        let had_begun = !lines.is_empty();
        lines.extend(bytes);
        let whole = memchr::memrchr(b'\n', &lines).map_or(0, |end| end + 1);
        if lines.len() - whole < TAIL {
            self.line = lines.split_off(whole);
        }
        if !(had_begun && lines.is_empty()) {
            self.line_began = Instant::now();
        }
        self.sort(&lines, output);
    }

    /// Shows each of these lines, or keeps it back.
    fn sort(&mut self, lines: &[u8], output: &mut TaskOutput) {
        let mut news = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let may_be_last_words = self.may_be_last_words(line);
            if let Some(file) = self.announcement.and_then(|announcement| announcement(line)) {
                news.extend(if is_first_announcement(file, output) { line } else { &[] });
            } else if may_be_last_words || !self.kept_back.is_empty() {
                if self.kept_back.is_empty() {
                    self.kept_since = Instant::now();
                }
                self.kept_back.extend(line);
            } else {
                news.extend(output.of(self.stream).news_in(line));
            }
        }
        self.write(&news);
    }

    fn may_be_last_words(&mut self, line: &[u8]) -> bool {
        let OutputHandling { keeps_back_kills, keeps_back_errors, keeps_back_gpu_shortages, .. } =
            self.handling;
        let found = |this: &Self| {
            (
                this.scan.as_ref().and_then(|it| it.found),
                this.refusals.as_ref().and_then(AllocationScan::found),
            )
        };
        let before = found(self);
        self.scan.iter_mut().for_each(|scan| scan.feed(line));
        self.refusals.iter_mut().for_each(|scan| scan.feed(line));
        let after = found(self);
        let is_a_last_message = || {
            let text = String::from_utf8_lossy(line);
            (keeps_back_errors && text.split([' ', ':']).any(|word| word == "error"))
                || (keeps_back_kills && compilers::looks_killed(exit::with_code(1), &text))
        };
        (keeps_back_gpu_shortages && after.0 != before.0)
            || (keeps_back_kills && after.1 != before.1)
            || (self.stream == Stream::Stderr && is_a_last_message())
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.stream.write_all(bytes).err();
        }
        // Closing the pipe tells the command that its reader has gone.
        self.redirect.take_if(|_| self.failure.as_ref().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe));
    }

    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail).into_owned()
    }

    /// Passes on the rest, of an attempt that counts. That includes what a filter or a logger is yet to write.
    pub fn release(&mut self, output: &mut TaskOutput) {
        self.drain(output);
        let rest = [std::mem::take(&mut self.kept_back), std::mem::take(&mut self.line)].concat();
        let shown = output.of(self.stream);
        let news = [shown.news_in(&rest), shown.rest()].concat();
        self.write(&news);
        if let Some(Err(error)) = self.redirect.take().map(|redirect| redirect.hand_over(self.stream)) {
            log::debug!("output that comes after its command has ended is lost: {error}");
        }
    }
}

/// A build tool acts on each announcement, so it must hear of a file once, however many attempts write it.
fn is_first_announcement(file: PathBuf, output: &mut TaskOutput) -> bool {
    if let Some(first) = output.announced.get(&file) {
        // What has been built from the file since must not seem out of date.
        first.iter().for_each(|&time| _ = platform::files::set_modified(&file, time));
        return false;
    }
    let written = file.metadata().and_then(|file| file.modified()).ok();
    output.announced.insert(file, written);
    true
}
