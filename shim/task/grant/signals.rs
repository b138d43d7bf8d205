//! What a compile does when its build is cancelled or suspended.

use std::env;
use std::time::Instant;

use jobserver_broker::brokering::ToBroker;
use jobserver_broker::tuning::shim::{CANCELLATION_LAG, COMPILER_GRACE};
use platform::events::{self, EventSource, Notice};
use platform::process::{Control, EndRequest, Process, ProcessId};
use platform::terminal::Stream;

use super::{Runner, WaitsOn};
use crate::context::{BuildTool, callers};

/// The ninja that has started a compile. It gives each command one pipe and a process group of its own, so the pipe's
/// closing is the only sign that ninja was killed. Any other reader may leave early, as `head` does.
pub(super) struct NinjaAbove {
    process: Process,
    pub is_pipe_closed: bool,
}

impl NinjaAbove {
    pub fn find() -> Option<Self> {
        let tool = ProcessId::of_parent().ancestry().find(|above| BuildTool::of(&above.name).is_some())?;
        (BuildTool::of(&tool.name) == Some(BuildTool::Ninja))
            .then_some(Self { process: tool.process, is_pipe_closed: false })
    }

    pub fn source(&self) -> Option<EventSource<'static>> {
        (!self.is_pipe_closed).then(|| Stream::Stdout.closing())
    }

    /// A dying process closes its files a moment before it is gone, so this must be asked again after a `false`.
    pub fn has_died(&mut self, is_source_ready: bool) -> bool {
        self.is_pipe_closed |= is_source_ready;
        self.is_pipe_closed && !self.process.is_alive()
    }
}

impl Runner<'_> {
    /// Passes a request to end on. The command must be running to hear it, and may handle it and go on.
    pub(super) fn interrupt(&mut self, notice: &Notice) {
        let Control::End(request) = notice.request else { return };
        self.interrupted = Some((request, Instant::now()));
        self.attempt.iter_mut().for_each(|attempt| attempt.container.pass_on(notice));
        self.obey_holds();
    }

    /// A command that has outlived a request to end is a task like any other again.
    pub(super) fn forget_handled_interruption(&mut self) {
        let is_handled = |(_, at): &mut (_, Instant)| at.elapsed() > COMPILER_GRACE;
        if self.is_running() && self.kill_at.is_none() && self.interrupted.take_if(is_handled).is_some() {
            self.obey_holds();
        }
    }

    pub(super) fn abort(&mut self) {
        if self.interrupted.is_none() {
            self.interrupt(&Notice { request: Control::End(EndRequest::Terminate), from_terminal: false });
        }
        self.kill_at = self.kill_at.or(Some(Instant::now() + COMPILER_GRACE));
    }

    /// Ctrl-Z. The task leaves the broker meanwhile, so that other builds do not wait for it.
    pub(super) fn suspend(&mut self, notice: &Notice) {
        self.attempt.iter_mut().for_each(|attempt| attempt.container.pass_on(notice));
        if matches!(self.waits_on, WaitsOn::Parked(_)) || (self.attempt.is_some() && !self.is_running()) {
            // The verdict on a failure is on its way, and would be lost with the connection.
            return events::suspend_self();
        }
        self.send(&ToBroker::Leave);
        self.waits_on = WaitsOn::None;
        events::suspend_self();
        self.silent_brokers = 0;
        self.connect();
    }

    /// Waits a moment for the signal that would show a kill to be a cancellation, which is not retried.
    pub(super) fn await_cancellation(&mut self) {
        let deadline = Instant::now() + CANCELLATION_LAG;
        while self.interrupted.is_none() && Instant::now() < deadline {
            events::wait([Some(self.notices.source())], Some(CANCELLATION_LAG));
            self.take_end_request().iter().for_each(|notice| self.interrupt(notice));
        }
    }

    /// A compiler hears Ctrl-C later than make does, which deletes its output at once. One that succeeds in
    /// between may have written only the last part again. One that goes on for longer ignores the signal, and
    /// outside a build tool nobody deletes anything.
    pub(super) fn has_outrun_an_interruption(&mut self) -> bool {
        self.take_end_request().iter().for_each(|notice| self.interrupt(notice));
        self.interrupted.is_some_and(|(_, at)| at.elapsed() < CANCELLATION_LAG)
            && (self.kill_at.is_some()
                || callers::is_under_a_build_tool()
                || env::var_os("MAKELEVEL").is_some())
    }

    fn take_end_request(&self) -> Option<Notice> {
        self.notices.take().find(|notice| matches!(notice.request, Control::End(_)))
    }
}
