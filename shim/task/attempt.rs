//! An attempt: one run of the real compiler, or of the command of `ramjob exec`.

use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jobserver_broker::brokering::GpuShortage;
use jobserver_broker::store::output::OutputFile;
use jobserver_broker::tuning::shim::SHORT_SHARE;
use platform::contain::{Container, Finished};
use platform::conventions::{REFUSES_ALLOCATIONS, TEMP_VARIABLES};
use platform::events::EventSource;
use platform::input::ReplayedInput;
use platform::memory::{LimitReading, Limits};
use platform::terminal::{self, Stream};

use super::capture::{Capture, OutputHandling, TaskOutput};
use super::steps::StepRelay;
use super::temp_dir::AttemptTempDir;
use crate::compilers;
use crate::compilers::{CompilerCall, OutOfMemory, Work};
use crate::console::ending;
use crate::context::nesting;

pub struct Attempt {
    pub container: Container,
    /// `None` if the compiler's steps have no shims.
    pub relay: Option<StepRelay>,
    /// One for each output stream, with stderr last. Empty if the output goes straight to this process's streams.
    captures: Vec<Capture>,
    temp_dir: Option<AttemptTempDir>,
    output_file: Option<OutputFile>,
}

impl Attempt {
    /// With no `input`, the child inherits this process's standard input. With no `handling`, it inherits the output
    /// streams. `attach_relay` may give the command's steps shims.
    pub fn start(
        call: &CompilerCall,
        input: Option<&mut ReplayedInput>,
        temp_dir: Option<AttemptTempDir>,
        handling: Option<OutputHandling>,
        attach_relay: impl FnOnce(&mut Command) -> Option<StepRelay>,
    ) -> Result<Self> {
        let mut command = call.command();
        let temp_variables =
            temp_dir.iter().flat_map(|dir| TEMP_VARIABLES.iter().map(|name| (name, dir.path())));
        nesting::mark_inside(&mut command).envs(temp_variables);
        let relay = attach_relay(&mut command);
        if call.writes_a_debug_database() {
            platform::msvc::start_debug_server(&call.compiler);
        }
        let is_in_place = call.work == Work::Command && input.is_none() && handling.is_none();
        if let Some(input) = input {
            input.attach(&mut command)?;
        }
        let captures = match handling {
            Some(handling) => Capture::attach(&mut command, call.toolchain.early_output, handling)?,
            None => Vec::new(),
        };
        let output_file = call.output.as_deref().map(OutputFile::as_it_is);
        let spawn = if call.work == Work::Command { Container::spawn_with_witness } else { Container::spawn };
        let container = spawn(&mut command).map_err(|error| ending::cannot_run(&command, error))?;
        // The other ends of the command's pipes must see them close when the command closes them.
        if is_in_place {
            terminal::close_stdin();
            terminal::close_stdout();
        }
        Ok(Self { container, relay, captures, temp_dir, output_file })
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.captures.iter().map(Capture::source).chain(self.relay.iter().flat_map(StepRelay::sources))
    }

    /// The longest that the event loop may sleep if no event comes. `None` for no limit.
    pub fn timeout(&mut self) -> Option<Duration> {
        self.captures.iter().filter_map(Capture::timeout).chain(self.container.repeat_resume()).min()
    }

    /// Forwards what the child has written so far.
    pub fn drain(&mut self, output: &mut TaskOutput) {
        self.captures.iter_mut().for_each(|capture| capture.drain(output));
    }

    /// See [`Capture::forward_closed_stdout`].
    pub fn forward_closed_stdout(&mut self, is_running: bool) {
        self.captures.iter_mut().for_each(|capture| capture.forward_closed_stdout(is_running));
    }

    /// Reaps the child if it has exited, and returns whether this call did so.
    pub fn collect(&mut self, output: &mut TaskOutput) -> bool {
        let has_finished = self.container.collect();
        if has_finished {
            self.drain(output);
        }
        has_finished
    }

    /// Whether the attempt has failed in a way that suggests a kill or a lack of memory, by its status or its last
    /// output.
    pub fn looks_killed(&self) -> bool {
        self.container.finished().filter(|finished| !finished.status.success()).is_some_and(|finished| {
            let end_of_output = self.captures.last().map(Capture::tail).unwrap_or_default();
            compilers::looks_killed(finished.status, &end_of_output) || self.was_refused_memory(finished)
        })
    }

    /// Whether the attempt has failed because an allocation did, on a system that refuses allocations and has no OOM
    /// killer. A crash with no message counts only if memory was short.
    fn was_refused_memory(&self, finished: Finished) -> bool {
        let by_output = self.captures.iter().filter_map(|capture| capture.refusals.as_ref()?.found()).max();
        let was_short = || {
            let is_short = |reading: LimitReading| {
                reading.available() - finished.largest < reading.limit.size.scaled(SHORT_SHARE)
            };
            Limits::own().read().any(is_short)
        };
        match by_output.max(OutOfMemory::by_status(finished.status)).filter(|_| REFUSES_ALLOCATIONS) {
            Some(OutOfMemory::Certain) => true,
            Some(OutOfMemory::Possible) => was_short(),
            None => false,
        }
    }

    /// What the output says about running out of GPU memory. pytest reports that on stdout, and most other programs on
    /// stderr, so the more informative of the two counts.
    pub fn gpu_shortage(&self) -> Option<GpuShortage> {
        let found = self.captures.iter().filter_map(|capture| capture.scan.as_ref()?.found);
        found.max_by_key(|shortage| (shortage.names_the_gpu, shortage.asked))
    }

    /// Removes what a finished attempt has left, as after a kill: its processes, its temporary files, and an output
    /// that may be half-written.
    pub fn clear_away(&mut self) {
        self.container.kill_survivors();
        self.temp_dir = None;
        if let Some(file) = &self.output_file {
            file.discard_if_written();
        }
    }

    /// Makes the attempt count: forwards the rest of its output, and moves its temporary files to the real TMPDIR.
    ///
    /// A failed write is an error on the stream that carries results. It is none for diagnostics, since a compiler that
    /// cannot print a warning goes on too.
    pub fn release(&mut self, call: &CompilerCall, output: &mut TaskOutput) -> io::Result<()> {
        if let Some(temp_dir) = self.temp_dir.take() {
            let has_printed = self.captures.last().is_none_or(|capture| !capture.tail().is_empty());
            temp_dir.hand_back(has_printed, self.container.has_survivors());
        }
        self.captures
            .iter_mut()
            .for_each(|capture| capture.release(output, || self.container.may_write_late()));
        let results_are_merged = self.captures.len() == 1 && Stream::are_merged() && call.output.is_none();
        let results =
            self.captures.iter_mut().find(|capture| capture.stream == Stream::Stdout || results_are_merged);
        results.and_then(|capture| capture.failure.take()).map_or(Ok(()), Err)
    }
}
