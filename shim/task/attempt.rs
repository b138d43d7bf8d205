//! One run of the real compiler, or of the command of `ramjob exec`.

use std::io;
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
use super::temp_dir::AttemptTempDir;
use crate::compilers;
use crate::compilers::{CompilerCall, OutOfMemory, Work};
use crate::console::ending;
use crate::context::nesting;

pub struct Attempt {
    pub container: Container,
    captures: Vec<Capture>,
    temp_dir: Option<AttemptTempDir>,
    output_file: Option<OutputFile>,
}

impl Attempt {
    /// With no `input` or no `handling`, it has this process's own streams.
    pub fn start(
        call: &CompilerCall,
        input: Option<&mut ReplayedInput>,
        temp_dir: Option<AttemptTempDir>,
        handling: Option<OutputHandling>,
    ) -> Result<Self> {
        let mut command = call.command();
        let temp_variables =
            temp_dir.iter().flat_map(|dir| TEMP_VARIABLES.iter().map(|name| (name, dir.path())));
        nesting::mark_inside(&mut command).envs(temp_variables);
        if call.writes_a_debug_database() {
            platform::msvc::start_debug_server(&call.compiler);
        }
        let is_in_place = call.work == Work::Command && input.is_none() && handling.is_none();
        input.map(|input| input.attach(&mut command)).transpose()?;
        let attach = |handling| Capture::attach(&mut command, call.toolchain.early_output, handling);
        let captures = handling.map(attach).transpose()?.unwrap_or_default();
        let output_file = call.output.as_deref().map(OutputFile::as_it_is);
        let spawn = if call.work == Work::Command { Container::spawn_in_place } else { Container::spawn };
        let container = spawn(&mut command).map_err(|error| ending::cannot_run(&command, error))?;
        if is_in_place {
            terminal::let_go_of_input();
            terminal::let_go_of_output();
        }
        Ok(Self { container, captures, temp_dir, output_file })
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.captures.iter().map(Capture::source)
    }

    /// How soon it must be attended to, although nothing happens.
    pub fn patience(&mut self) -> Option<Duration> {
        self.captures.iter().filter_map(Capture::patience).chain(self.container.repeat_resume()).min()
    }

    pub fn drain(&mut self, output: &mut TaskOutput) {
        self.captures.iter_mut().for_each(|capture| capture.drain(output));
    }

    /// Lets the reader of stdout see its end, if the command has closed it and `runs_on`.
    pub fn pass_closing_on(&mut self, runs_on: bool) {
        self.captures.iter_mut().for_each(|capture| capture.pass_closing_on(runs_on));
    }

    /// Collects the compiler if it has exited, and returns whether that happened just now.
    pub fn collect(&mut self, output: &mut TaskOutput) -> bool {
        let has_finished = self.container.collect();
        if has_finished {
            self.drain(output);
        }
        has_finished
    }

    pub fn looks_killed(&self) -> bool {
        let end_of_output = || self.captures.last().map(Capture::tail).unwrap_or_default();
        let is_short =
            |it: Finished| compilers::looks_killed(it.status, &end_of_output()) || self.was_refused(it);
        self.container.finished().filter(|it| !it.status.success()).is_some_and(is_short)
    }

    /// Whether it has failed because an allocation did. A crash alone says so only while memory is short.
    fn was_refused(&self, finished: Finished) -> bool {
        let told = self.captures.iter().filter_map(|capture| capture.refusals.as_ref()?.found()).max();
        let was_short = || {
            let is_short =
                |it: LimitReading| it.available() - finished.largest < it.limit.size.scaled(SHORT_SHARE);
            Limits::own().read().any(is_short)
        };
        match told.max(OutOfMemory::by_status(finished.status)).filter(|_| REFUSES_ALLOCATIONS) {
            Some(OutOfMemory::Certain) => true,
            Some(OutOfMemory::Possible) => was_short(),
            None => false,
        }
    }

    /// pytest reports on stdout, and most others on stderr. The text that says most counts.
    pub fn gpu_shortage(&self) -> Option<GpuShortage> {
        let found = self.captures.iter().filter_map(|capture| capture.scan.as_ref()?.found);
        found.max_by_key(|shortage| (shortage.names_the_gpu, shortage.asked))
    }

    /// Removes what a finished attempt has left, as after a kill: its processes, its temporary files, and an output
    /// that may be half-written.
    pub fn clear_away(&mut self) {
        self.container.kill_survivors();
        self.temp_dir = None;
        self.output_file.iter().for_each(OutputFile::discard_if_written);
    }

    /// Passes on the rest of the output and of the temporary files. A failed write is an error for results, but not
    /// for diagnostics: a compiler that cannot print a warning goes on too.
    pub fn release(&mut self, call: &CompilerCall, output: &mut TaskOutput) -> io::Result<()> {
        if let Some(temp_dir) = self.temp_dir.take() {
            let has_spoken = self.captures.last().is_none_or(|capture| !capture.tail().is_empty());
            temp_dir.hand_back(has_spoken, self.container.has_survivors());
        }
        self.captures.iter_mut().for_each(|capture| capture.release(output));
        let merged_holds_results = self.captures.len() == 1 && Stream::are_merged() && call.output.is_none();
        let results = self.captures.iter_mut().find(|it| it.stream == Stream::Stdout || merged_holds_results);
        results.and_then(|capture| capture.failure.take()).map_or(Ok(()), Err)
    }
}
