//! Forwards an attempt's output as it comes, leaving out what an earlier attempt has already shown.
//!
//! The build tool must see one attempt only. So a line that may be the *last words* of an attempt that will be
//! discarded, such as a compiler's report that a step was killed, is kept back with all that follows it. Those lines
//! are shown if the attempt turns out to count.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use platform::conventions::REFUSES_ALLOCATIONS;
use platform::events::EventSource;
use platform::exit;
use platform::terminal::{self, Redirect, Stream};

use super::gpu::{ShortageScan, may_open_a_report};
use super::shown::ShownOutput;
use crate::compilers;
use crate::compilers::{AllocationScan, Announcement};

/// This many bytes of the end of the output are kept, to tell a kill from an error.
const TAIL: usize = 4096;
/// Output that is kept back and grows beyond this size is no last words, and is forwarded.
const MOST_KEPT_BACK: usize = 256 << 10;
/// An incomplete line is forwarded after this time, since it may be a prompt.
const LINE_PATIENCE: Duration = Duration::from_millis(50);
/// Output is kept back no longer than this. An attempt that still runs by then was not ended by the kill that it has
/// reported, and another program may be waiting for the output.
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(5);
/// Replaces [`LAST_WORDS_PATIENCE`] for a line that only may open a report. The rest of a report follows at once, and
/// what is kept back is lost if the runner kills the command for a time limit.
const REPORT_PATIENCE: Duration = Duration::from_millis(500);
/// A command that still runs this long after its stdout has closed has closed the stream on purpose, and is not
/// exiting.
const CLOSING_PATIENCE: Duration = Duration::from_millis(100);
/// One drain reads at most this many chunks, which is more than a pipe's capacity. With no limit, a child that never
/// stops writing would keep the shim from handling Ctrl-C.
const MOST_CHUNKS_PER_DRAIN: usize = 256;
/// The words by which a compiler reports an error, and a shell a step that has crashed or is missing. A line that has
/// one by chance is only shown later.
const FAILURE_WORDS: [&str; 8] =
    ["error", "ERROR", "fatal", "fault", "Aborted", "Illegal", "found", "denied"];

#[derive(Clone, Copy)]
pub struct OutputHandling {
    pub kept_back: KeptBack,
    pub gpu: GpuScanning,
    /// See [`TaskOutput::has_own_stdout`].
    pub has_own_stdout: bool,
}

/// Which of a compiler's messages may be last words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeptBack {
    /// The task is not retried after a kill.
    Nothing,
    /// Reports of a kill, or of an allocation that the system has refused.
    Kills,
    /// Errors too, since a failed attempt would be repeated on the build's own threads, and then report them
    /// differently.
    KillsAndErrors,
    /// All output, since the reader gains nothing by seeing it early.
    Everything,
}

/// What is done about messages that say that GPU memory has run out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuScanning {
    Off,
    FindShortages,
    /// The task may be retried for GPU memory, so such a message, and the report around it, may be last words.
    KeepBackShortages,
    /// The same, with no time limit on a shortage, since the runner may judge the task by the text of its output.
    KeepBackShortagesToTheEnd,
}

/// What all of a task's attempts have shown.
#[derive(Default)]
pub struct TaskOutput {
    pub stdout: ShownOutput,
    stderr: ShownOutput,
    /// Stdout is a file that only this task has open, as after `> FILE`. The command writes that file directly, so that
    /// it can seek, and the file is emptied before a retry.
    pub has_own_stdout: bool,
    /// The files that the compiler has announced as ready, as rustc does for a crate's metadata. Each has its
    /// modification time at the first announcement.
    announced: HashMap<PathBuf, Option<SystemTime>>,
}

impl TaskOutput {
    pub fn new(has_own_stdout: bool) -> Self {
        Self { has_own_stdout, ..Self::default() }
    }

    pub fn begin_attempt(&mut self) {
        self.stdout.begin_attempt();
        self.stderr.begin_attempt();
    }

    /// Whether a retry could still leave out all that has been shown.
    pub fn can_be_skipped(&self) -> bool {
        self.stdout.can_be_skipped() && self.stderr.can_be_skipped()
    }

    fn of(&mut self, stream: Stream) -> &mut ShownOutput {
        if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr }
    }
}

/// Reads one output stream of an attempt, or both where they are one file.
pub struct Capture {
    /// `None` for a task that uses no GPU.
    pub scan: Option<ShortageScan>,
    /// Looks for failed allocations. `None` on a system that has an OOM killer, and so refuses no allocation.
    pub refusals: Option<AllocationScan>,
    /// The stream of this process to which the output is forwarded.
    pub stream: Stream,
    /// The error of the first write that has failed. The rest of the output is dropped.
    pub failure: Option<io::Error>,
    handling: OutputHandling,
    /// The pipe or terminal that the child writes to. `None` once it is closed.
    redirect: Option<Redirect>,
    /// When the child closed its stdout. `None` before that, and after [`Self::forward_closed_stdout`] has dealt with
    /// it.
    closed_at: Option<Instant>,
    announcement: Option<Announcement>,
    /// An incomplete line, and when its first bytes came.
    line: Vec<u8>,
    line_began: Instant,
    /// The lines that may be the attempt's last words, when the first of them came, and for how long from then they are
    /// kept.
    kept_back: Vec<u8>,
    kept_since: Instant,
    kept_for: Duration,
    tail: Vec<u8>,
}

impl Capture {
    /// Redirects the output of `command`. Where stdout and stderr are one file, the order of their lines
    /// matters, so the two share one capture.
    pub fn attach(
        command: &mut Command,
        announcement: Option<Announcement>,
        handling: OutputHandling,
    ) -> io::Result<Vec<Self>> {
        Self::of_streams(|streams| Redirect::attach(command, streams), announcement, handling)
    }

    /// Like [`Self::attach`], where `redirect` redirects some of a process's streams.
    pub fn of_streams(
        mut redirect: impl FnMut(&[Stream]) -> io::Result<Redirect>,
        announcement: Option<Announcement>,
        handling: OutputHandling,
    ) -> io::Result<Vec<Self>> {
        let capture = |streams: &[Stream]| {
            Ok(Self {
                scan: (handling.gpu != GpuScanning::Off).then(ShortageScan::default),
                refusals: REFUSES_ALLOCATIONS.then(AllocationScan::default),
                stream: streams[streams.len() - 1],
                failure: None,
                handling,
                redirect: Some(redirect(streams)?),
                closed_at: None,
                announcement,
                line: Vec::new(),
                line_began: Instant::now(),
                kept_back: Vec::new(),
                kept_since: Instant::now(),
                kept_for: Duration::ZERO,
                tail: Vec::new(),
            })
        };
        let mut streams = vec![Stream::Stdout, Stream::Stderr];
        streams
            .retain(|&stream| !(stream.is_closed() || (stream == Stream::Stdout && handling.has_own_stdout)));
        streams.chunks(if Stream::are_merged() { 2 } else { 1 }).map(capture).collect()
    }

    /// Drops all that has been kept back so far, and from now on keeps back only shortages.
    pub fn skip_kept_back(&mut self) {
        (self.kept_back, self.line, self.handling.kept_back) = (Vec::new(), Vec::new(), KeptBack::Nothing);
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.redirect.as_ref().map(Redirect::source)
    }

    /// How soon [`Self::drain`] must be called again, even if no more output comes.
    pub fn timeout(&self) -> Option<Duration> {
        [self.line_patience(), self.last_words_patience(), self.closing_patience()]
            .into_iter()
            .flatten()
            .min()
    }

    fn closing_patience(&self) -> Option<Duration> {
        self.closed_at.map(|closed_at| CLOSING_PATIENCE.saturating_sub(closed_at.elapsed()))
    }

    /// If the child has closed its stdout and `is_running` still, this process closes its stdout too, so that the
    /// reader sees the end of the stream.
    pub fn forward_closed_stdout(&mut self, is_running: bool) {
        if self.closing_patience() == Some(Duration::ZERO) {
            self.closed_at = None;
            if is_running && self.kept_back.is_empty() && self.line.is_empty() {
                terminal::close_stdout();
            }
        }
    }

    fn line_patience(&self) -> Option<Duration> {
        (!self.line.is_empty()).then(|| LINE_PATIENCE.saturating_sub(self.line_began.elapsed()))
    }

    fn last_words_patience(&self) -> Option<Duration> {
        (!self.kept_back.is_empty() && self.kept_for < Duration::MAX)
            .then(|| self.kept_for.saturating_sub(self.kept_since.elapsed()))
    }

    /// Forwards what the child has written so far.
    pub fn drain(&mut self, output: &mut TaskOutput) {
        let mut chunk = [0; 8192];
        for _ in 0..MOST_CHUNKS_PER_DRAIN {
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
            self.show_or_keep_back(&line, output);
        }
        if self.kept_back.len() > MOST_KEPT_BACK || self.last_words_patience() == Some(Duration::ZERO) {
            let news = output.of(self.stream).news_in(&std::mem::take(&mut self.kept_back));
            self.write(&news);
        }
    }

    /// Handles the complete lines in `bytes`. An incomplete last line waits for its rest, unless it is very long.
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
        self.show_or_keep_back(&lines, output);
    }

    fn show_or_keep_back(&mut self, lines: &[u8], output: &mut TaskOutput) {
        let mut news = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let patience = self.patience_for(line);
            if let Some(file) = self.announcement.and_then(|announcement| announcement(line)) {
                news.extend(if is_first_announcement(file, output) { line } else { &[] });
            } else if patience.is_some() || !self.kept_back.is_empty() {
                if self.kept_back.is_empty() {
                    (self.kept_since, self.kept_for) = (Instant::now(), Duration::ZERO);
                }
                self.kept_for = self.kept_for.max(patience.unwrap_or_default());
                self.kept_back.extend(line);
            } else {
                news.extend(output.of(self.stream).news_in(line));
            }
        }
        self.write(&news);
    }

    /// Feeds `line` to the scans, and returns for how long it is to be kept back. `None` if it is no last words.
    fn patience_for(&mut self, line: &[u8]) -> Option<Duration> {
        let OutputHandling { kept_back, gpu, .. } = self.handling;
        let reports_gpu_shortage = self.scan.as_mut().is_some_and(|scan| {
            let before = scan.found;
            scan.feed(line);
            scan.found != before
        });
        let reports_refusal = self.refusals.as_mut().is_some_and(|scan| {
            let before = scan.found();
            scan.feed(line);
            scan.found() != before
        });
        let reports_failure = || {
            let text = String::from_utf8_lossy(line);
            let mut words = text.split([' ', ':', '\r', '\n']);
            (kept_back == KeptBack::KillsAndErrors && words.any(|word| FAILURE_WORDS.contains(&word)))
                || compilers::looks_killed(exit::with_code(1), &text)
        };
        let reports_its_end = kept_back != KeptBack::Nothing
            && (reports_refusal || (self.stream == Stream::Stderr && reports_failure()));
        match (kept_back, gpu) {
            (KeptBack::Everything, _) => Some(Duration::MAX),
            // Under nvcc's threads an error always ends the attempt, but only once the other architectures have been
            // compiled.
            (KeptBack::KillsAndErrors, _) if reports_its_end => Some(Duration::MAX),
            (_, GpuScanning::KeepBackShortagesToTheEnd) if reports_gpu_shortage => Some(Duration::MAX),
            (_, GpuScanning::KeepBackShortages) if reports_gpu_shortage => Some(LAST_WORDS_PATIENCE),
            _ if reports_its_end => Some(LAST_WORDS_PATIENCE),
            (_, GpuScanning::Off | GpuScanning::FindShortages) => None,
            _ => may_open_a_report(line).then_some(REPORT_PATIENCE),
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.stream.write_all(bytes).err();
        }
        // Closing the pipe tells the command that its reader has gone.
        if self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            self.redirect = None;
        }
    }

    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail).into_owned()
    }

    /// Forwards the rest of the output of an attempt that counts. That includes what a process that outlives the
    /// attempt, such as a filter or a logger, has yet to write.
    pub fn release(&mut self, output: &mut TaskOutput, may_write_late: impl Fn() -> bool) {
        self.drain(output);
        let rest = [std::mem::take(&mut self.kept_back), std::mem::take(&mut self.line)].concat();
        let shown = output.of(self.stream);
        let news = [shown.news_in(&rest), shown.rest()].concat();
        self.write(&news);
        if let Some(Err(error)) =
            self.redirect.take().map(|redirect| redirect.hand_over(self.stream, may_write_late))
        {
            log::debug!("output that comes after its command has ended is lost: {error}");
        }
    }
}

/// A build tool acts on each announcement, as cargo does by starting the crates that depend on the file. So the tool
/// must hear of a file only once, however many attempts write that file.
fn is_first_announcement(file: PathBuf, output: &mut TaskOutput) -> bool {
    if let Some(&first_written) = output.announced.get(&file) {
        // The retry has written the file again. What has been built from the first copy must not seem out of date.
        if let Some(time) = first_written
            && let Err(error) = platform::files::set_modified(&file, time)
        {
            log::debug!("{} keeps the time of its second attempt: {error}", file.display());
        }
        return false;
    }
    let written = file.metadata().and_then(|file| file.modified()).ok();
    output.announced.insert(file, written);
    true
}
