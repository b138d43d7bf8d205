//! The shim of one step, such as a cicc. It runs the real step when it is told to, and again after a kill.
//!
//! The step's output is kept back until the step ends, so the compiler sees the output and the status of one run only.
//! This process logs nothing in the usual course, since the compiler may treat its stderr as the step's.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, io, process};

use anyhow::Result;
use jobserver_broker::brokering::Wire;
use jobserver_broker::model::{ShimmedStep, StepOrder, StepState, gpu_compile};
use platform::contain::Container;
use platform::events::{self, Notices};
use platform::exit;
use platform::files::name_of;
use platform::ipc::Connection;
use platform::process::{Control, EndRequest};

use crate::compilers::TOOLCHAINS;
use crate::console::ending;
use crate::context::variables;
use crate::task::capture::{Capture, GpuScanning, KeptBack, OutputHandling, TaskOutput};

/// Whether the hook starts ramjob in place of `program` because that is a compiler's step. The hook also matches a
/// name that ends in a version.
pub fn is_for(program: &Path) -> bool {
    TOOLCHAINS.iter().flat_map(|toolchain| toolchain.steps).any(|step| name_of(&program).starts_with(step))
}

/// Runs the step `program`, with `name` as its `argv[0]`, and returns the status of its last run.
pub fn run(program: &Path, name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let command = || {
        let mut command = exit::command_named(program, name);
        command.args(args).env_remove(variables::STEPS);
        command
    };
    let (tool, arch) = (name_of(&program).to_owned(), gpu_compile::lane(args));
    let step = ShimmedStep { id: process::id(), tool, arch, state: StepState::Held };
    match StepShim::connect(step).and_then(|shim| shim.obey(command)) {
        Ok(Some(status)) => {
            // The socket is in the build's scratch directory, which is removed with the build.
            if let Some(scratch) = Path::new(&env::var_os(variables::STEPS).unwrap_or_default()).parent() {
                exit::dump_core_like(status, scratch);
            }
            return Ok(status);
        }
        Ok(None) => {}
        Err(error) => log::debug!("{} runs with no shim, and cannot be retried: {error}", program.display()),
    }
    ending::replace_with(&mut command())
}

struct StepShim {
    step: ShimmedStep,
    /// The line to the compiler's shim. `None` once the step is released or interrupted.
    wire: Option<Wire>,
    notices: Notices,
    /// `None` while the step is held.
    run: Option<StepRun>,
    output: TaskOutput,
}

/// One run of the real step.
struct StepRun {
    container: Container,
    captures: Vec<Capture>,
}

impl StepShim {
    fn connect(step: ShimmedStep) -> io::Result<Self> {
        let socket = env::var_os(variables::STEPS).ok_or(io::ErrorKind::NotConnected)?;
        let wire = Wire::new(Connection::open(socket.as_ref())?);
        let notices = Notices::catch(false)?;
        wire.send(&step)?;
        Ok(Self { step, wire: Some(wire), notices, run: None, output: TaskOutput::default() })
    }

    /// Returns the status with which this process is to exit. With `None` or an error, no step is running, and this
    /// process is to become the step.
    fn obey(mut self, command: impl Fn() -> Command) -> io::Result<Option<ExitStatus>> {
        loop {
            let has_orders = self.wait();
            for notice in self.notices.take() {
                match (&mut self.run, notice.request) {
                    (Some(run), _) => run.container.pass_on(&notice),
                    (None, Control::End(request)) => return Ok(Some(exit::on_request(request))),
                    (None, _) => {}
                }
                self.wire = None;
            }
            if let Some(status) = self.collect() {
                return Ok(Some(status));
            }
            let Some(wire) = self.wire.as_mut().filter(|_| has_orders) else { continue };
            let Ok(orders) = wire.receive::<StepOrder>() else {
                // The compiler's shim has died, or has discarded the attempt.
                self.kill();
                return Ok(Some(exit::on_request(EndRequest::Terminate)));
            };
            for order in orders {
                match (order, self.run.is_some()) {
                    (StepOrder::Start, false) => self.start(command())?,
                    (StepOrder::Start, true) => {}
                    (StepOrder::Retry, _) => {
                        self.kill();
                        self.enter(StepState::Held);
                    }
                    (StepOrder::Release, false) => return Ok(None),
                    (StepOrder::Release, true) => self.wire = None,
                }
            }
            if let Some(status) = self.collect() {
                return Ok(Some(status));
            }
        }
    }

    /// Sleeps until something happens. Returns whether the compiler's shim has sent something.
    fn wait(&self) -> bool {
        let captures = || self.run.iter().flat_map(|run| &run.captures);
        let own = [self.wire.as_ref().map(Wire::source), Some(self.notices.source())];
        let timeout =
            captures().filter(|capture| capture.source().is_some()).filter_map(Capture::timeout).min();
        events::wait(own.into_iter().chain(captures().map(Capture::source)), timeout)[0]
    }

    fn enter(&mut self, state: StepState) {
        if std::mem::replace(&mut self.step.state, state) != state
            && let Some(wire) = &self.wire
        {
            // If this fails, the next read finds the connection closed.
            let _ = wire.send(&self.step);
        }
    }

    fn start(&mut self, mut command: Command) -> io::Result<()> {
        let handling =
            OutputHandling { kept_back: KeptBack::Everything, gpu: GpuScanning::Off, has_own_stdout: false };
        let captures = Capture::attach(&mut command, None, handling)?;
        self.output.begin_attempt();
        self.run = Some(StepRun { container: Container::spawn_in_place(&mut command)?, captures });
        self.enter(StepState::Started);
        Ok(())
    }

    /// Reads the step's output. If the step has ended for good, forwards that output and returns the step's status.
    fn collect(&mut self) -> Option<ExitStatus> {
        let run = self.run.as_mut()?;
        run.container.collect();
        run.captures.iter_mut().for_each(|capture| capture.drain(&mut self.output));
        let status = run.container.finished()?.status;
        if exit::is_kill(status) && self.wire.is_some() {
            self.enter(StepState::Killed);
            return None;
        }
        run.captures.iter_mut().for_each(|capture| capture.release(&mut self.output, || false));
        Some(status)
    }

    /// Ends the present run, waits until its memory is free, and discards its output.
    fn kill(&mut self) {
        if let Some(StepRun { mut container, .. }) = self.run.take() {
            container.control(Control::Kill);
            container.kill_survivors();
            container.collect();
        }
    }
}
