//! One run of the real compiler, or of the command of `ramjob exec`.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::Result;
use jobserver_broker::brokering::GpuShortage;
use jobserver_broker::store::output;
use jobserver_broker::tuning::shim::SHORT_SHARE;
use platform::contain::{self, Container, Finished};
use platform::conventions::{REFUSES_ALLOCATIONS, TEMP_VARIABLES};
use platform::events::EventSource;
use platform::input::ReplayedInput;
use platform::memory::{LimitReading, Limits};
use platform::terminal::Stream;

use super::capture::{Capture, EarlyOutputs, OutputHandling};
use super::temp_dir::AttemptTempDir;
use crate::console::ending;
use crate::context::nesting;
use crate::toolchain::{self, CompilerCall, OutOfMemory, Work};

pub struct Attempt {
    pub container: Container,
    captures: Vec<Capture>,
    temp_dir: Option<AttemptTempDir>,
    began: SystemTime,
}

/// Where an attempt's standard input comes from.
pub enum AttemptInput {
    Inherited,
    /// All of it was read before the first attempt.
    Saved(File),
    Replayed(ReplayedInput),
}

impl Attempt {
    pub fn start(
        call: &CompilerCall,
        input: &mut AttemptInput,
        temp_dir: Option<AttemptTempDir>,
        handling: OutputHandling,
    ) -> Result<Self> {
        let mut command = call.command();
        let temp_variables =
            temp_dir.iter().flat_map(|dir| TEMP_VARIABLES.iter().map(|name| (name, dir.path())));
        nesting::mark_inside(&mut command).envs(temp_variables);
        if call.writes_a_debug_database() {
            platform::msvc::start_debug_server(&call.compiler);
        }
        // A contained process is in the background, where reading the terminal would stop it for good.
        match io::stdin().is_terminal() {
            true if call.work == Work::Command => contain::reading_the_terminal(&mut command),
            true => _ = command.stdin(Stdio::null()),
            false => {}
        }
        match input {
            AttemptInput::Inherited => {}
            AttemptInput::Saved(file) => {
                file.rewind()?;
                command.stdin(file.try_clone()?);
            }
            AttemptInput::Replayed(input) => input.attach(&mut command)?,
        }
        let captures = if handling.is_held || handling.is_scanned {
            Capture::attach(&mut command, call.toolchain.early_output, handling)?
        } else {
            Vec::new()
        };
        let began = SystemTime::now();
        let container =
            Container::spawn(&mut command).map_err(|error| ending::cannot_run(&command, error))?;
        if call.work == Work::Command {
            container.pass_other_signals_on();
        }
        Ok(Self { container, captures, temp_dir, began })
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.captures.iter().map(Capture::source)
    }

    pub fn drain(&mut self) {
        self.captures.iter_mut().for_each(Capture::drain);
    }

    /// Passes on the lines that the build tool must not wait for.
    pub fn announce(&mut self, announced: &mut EarlyOutputs) {
        self.captures.iter_mut().for_each(|capture| capture.announce(announced));
    }

    /// Collects the compiler if it has exited, and returns whether that happened just now.
    pub fn collect(&mut self) -> bool {
        let has_finished = self.container.collect();
        if has_finished {
            self.temp_dir
                .iter_mut()
                .filter(|_| self.container.has_survivors())
                .for_each(AttemptTempDir::keep_if_in_use);
            self.drain();
        }
        has_finished
    }

    pub fn looks_killed(&self) -> bool {
        let end_of_output = || self.captures.last().map(Capture::tail).unwrap_or_default();
        let is_short =
            |it: Finished| toolchain::looks_killed(it.status, &end_of_output()) || self.was_refused(it);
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

    /// Removes an output that may be half-written.
    pub fn discard_output(&self, call: &CompilerCall) {
        call.output.iter().for_each(|file| output::discard_if_written_since(file, self.began));
    }

    /// Passes the held output on. A failed write is an error for results, but not for diagnostics: a compiler
    /// that cannot print a warning goes on too.
    pub fn release(&mut self, call: &CompilerCall) -> io::Result<()> {
        let merged_holds_results = self.captures.len() == 1 && call.output.is_none();
        let mut outcome = Ok(());
        for capture in &mut self.captures {
            let written = capture.release();
            if capture.stream == Stream::Stdout || merged_holds_results {
                outcome = written;
            }
        }
        outcome
    }
}
