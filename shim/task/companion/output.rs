//! The output of a process that may be retried. From the moment at which the process opens the GPU, its output passes
//! through the companion, which looks for a shortage in it, and shows the caller only one attempt.

use std::io;
use std::time::Duration;

use jobserver_broker::brokering::GpuShortage;
use platform::companion::{self, HookLine};
use platform::events::EventSource;
use platform::process::Process;
use platform::terminal::Stream;

use crate::context::BuildTool;
use crate::task::capture::{Capture, GpuScanning, KeptBack, OutputHandling, TaskOutput};
use crate::task::gpu::ShortageScan;

pub struct RelayedOutput {
    process: Process,
    build: Process,
    scanning: GpuScanning,
    captures: Vec<Capture>,
    shown: TaskOutput,
}

impl RelayedOutput {
    /// Takes over the output of `process`, with the next answer on `line`. A file that the process alone writes is
    /// left to it, so that it can seek.
    pub fn begin(line: &mut HookLine, process: Process, build: Process) -> io::Result<Self> {
        let has_own_file =
            companion::is_stdout_an_empty_file() && companion::is_stdout_only_of(process, build);
        let mut callers = process.pid.ancestry().take_while(|above| above.process != build);
        // ctest has properties such as FAIL_REGULAR_EXPRESSION.
        let scanning = match callers.any(|above| BuildTool::of(&above.name) == Some(BuildTool::Ctest)) {
            true => GpuScanning::KeepBackShortagesToTheEnd,
            false => GpuScanning::KeepBackShortages,
        };
        let mut output =
            Self { process, build, scanning, captures: Vec::new(), shown: TaskOutput::new(has_own_file) };
        output.capture(line, KeptBack::Nothing).map(|()| output)
    }

    fn capture(&mut self, line: &mut HookLine, kept_back: KeptBack) -> io::Result<()> {
        let has_own_stdout = self.shown.has_own_stdout;
        let handling = OutputHandling { kept_back, gpu: self.scanning, has_own_stdout };
        self.shown.begin_attempt();
        if !(has_own_stdout && Stream::are_merged()) {
            self.captures = Capture::of_streams(|streams| line.redirect(streams), None, handling)?;
        }
        Ok(())
    }

    pub fn can_be_repeated(&self) -> bool {
        self.shown.can_be_skipped()
            && (!self.shown.has_own_stdout || companion::is_stdout_only_of(self.process, self.build))
    }

    /// Prepares for another attempt. Until [`Self::skip_start`], that attempt's output is kept back.
    pub fn restart(&mut self, line: &mut HookLine) -> io::Result<()> {
        if self.shown.has_own_stdout {
            Stream::Stdout.truncate()?;
        }
        self.capture(line, KeptBack::Everything)
    }

    /// Drops what a retry has written before it opens the GPU. The first attempt wrote that straight to the caller.
    pub fn skip_start(&mut self) {
        self.drain();
        self.captures.iter_mut().for_each(Capture::skip_kept_back);
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.captures.iter().map(Capture::source)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.captures.iter().filter_map(Capture::timeout).min()
    }

    /// Forwards what the process has written so far.
    pub fn drain(&mut self) {
        for capture in &mut self.captures {
            capture.drain(&mut self.shown);
            capture.forward_closed_stdout(true);
        }
    }

    pub fn shortage(&self) -> Option<GpuShortage> {
        let mut in_file = ShortageScan::default();
        if self.shown.has_own_stdout {
            in_file.feed(&companion::end_of_stdout().unwrap_or_default());
        }
        let captured = self.captures.iter().filter_map(|capture| capture.scan.as_ref()?.found);
        captured.chain(in_file.found).max_by_key(|shortage| (shortage.names_the_gpu, shortage.asked))
    }

    /// Makes the attempt count, and forwards the rest of its output.
    pub fn release(mut self) {
        self.captures.iter_mut().for_each(|capture| capture.release(&mut self.shown, || false));
    }
}
