//! What a compile does when its build is cancelled or suspended.

use std::time::Instant;

use jobserver_broker::brokering::ToBroker;
use jobserver_broker::tuning::shim::{CANCELLATION_LAG, COMPILER_GRACE};
use platform::events::{self, Notice};
use platform::process::{Control, EndRequest};

use super::{Runner, WaitsOn};

impl Runner<'_> {
    pub(super) fn interrupt(&mut self, request: EndRequest) {
        self.interrupted = Some((request, Instant::now()));
        self.control(Control::End(request));
        self.hold(&[]);
        self.control(Control::Resume);
    }

    pub(super) fn abort(&mut self) {
        if self.interrupted.is_none() {
            self.interrupt(EndRequest::Terminate);
        }
        self.kill_at = self.kill_at.or(Some(Instant::now() + COMPILER_GRACE));
    }

    /// Ctrl-Z. The task leaves the broker meanwhile, so that other builds do not wait for it.
    pub(super) fn suspend(&mut self) {
        self.control(Control::Pause);
        if matches!(self.waits_on, WaitsOn::Parked(_)) || (self.attempt.is_some() && !self.is_running()) {
            // The verdict on a failure is on its way, and would be lost with the connection.
            return events::suspend_self();
        }
        self.send(&ToBroker::Leave);
        self.waits_on = WaitsOn::None;
        events::suspend_self();
        self.silent_brokers = 0;
        self.connect();
        self.control(Control::Resume);
    }

    /// Waits a moment for the signal that would show a kill to be a cancellation, which is not retried.
    pub(super) fn await_cancellation(&mut self) {
        let deadline = Instant::now() + CANCELLATION_LAG;
        while self.interrupted.is_none() && Instant::now() < deadline {
            events::wait([Some(self.notices.source())], Some(CANCELLATION_LAG));
            self.interrupted = self.take_end_request().map(|request| (request, Instant::now()));
        }
    }

    /// A compiler hears Ctrl-C later than make does, which deletes its output at once. One that succeeds in
    /// between may have written only the last part again. One that goes on for longer ignores the signal.
    pub(super) fn has_outrun_an_interruption(&mut self) -> bool {
        self.take_end_request().into_iter().for_each(|request| self.interrupt(request));
        self.interrupted.is_some_and(|(_, at)| at.elapsed() < CANCELLATION_LAG)
    }

    fn take_end_request(&self) -> Option<EndRequest> {
        let end =
            |notice: Notice| if let Control::End(request) = notice.request { Some(request) } else { None };
        self.notices.take().find_map(end)
    }
}
