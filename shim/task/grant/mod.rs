//! The event loop of a shim, which runs its task as a child process: a compiler, or the command of `ramjob exec`.
//!
//! The loop passes signals, the child's exit and the broker's messages to the client, which decides what happens next.

mod child;
mod fallback;
mod turnstile;

use std::env;
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::Result;
use jobserver_broker::brokering::ToBroker;
use jobserver_broker::tuning::shim::CANCELLATION_LAG;
use platform::events::{self, Notice, Notices};
use platform::exit;
use platform::process::{Control, EndRequest};

use self::child::ChildTask;
use self::turnstile::Turnstile;
use super::POLL_PERIOD;
use super::attempt::Attempt;
use super::client::{BrokerClient, ClientRole, ScheduledWork, TaskEnding};
use super::connection::{BrokerConnection, BrokerLine};
use super::request::Request;
use crate::compilers::{CompilerCall, Work};
use crate::console::say;
use crate::context::{Session, callers};
use crate::tools::early_stop::ToolAbove;

/// Runs a compile or a link as a task.
pub fn run(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    obey(session, call, Request::of_compile(session, call))
}

/// Runs `call` when the broker grants `request`, and again for as long as the broker says so. Returns the status with
/// which this process is to exit.
pub fn obey(session: &Session, call: &CompilerCall, request: Request) -> Result<ExitStatus> {
    let task = &request.task;
    log::debug!("{}: asks for a grant, as {:?} by route {:?}", task.unit.source, task.unit.kind, task.route);
    let notices = match Notices::catch(true) {
        Ok(notices) => notices,
        Err(error) => return fallback::run_uncontained(session, call, &error.into()),
    };
    let tool = if call.work == Work::Command { None } else { ToolAbove::find() };
    let child = ChildTask::new(session, call, request);
    let client = BrokerClient::new(ClientRole::Parent, child, BrokerConnection::to(&session.address));
    let mut runner = Runner { client, notices, tool };
    let status = runner.run().and_then(|ending| runner.status_for(ending));
    if let Err(error) = &status
        && !runner.client.work.has_started()
    {
        runner.client.release(&ToBroker::Leave);
        drop(runner);
        return fallback::run_uncontained(session, call, error);
    }
    runner.client.work.warnings.iter().for_each(say);
    status
}

struct Runner<'a> {
    client: BrokerClient<ChildTask<'a>>,
    notices: Notices,
    /// The build tool whose death aborts the task. `None` if there is no such tool, or once it has died.
    tool: Option<ToolAbove>,
}

impl Runner<'_> {
    fn run(&mut self) -> Result<TaskEnding> {
        loop {
            self.client.check_parking();
            if let Some(ending) = self.client.ending() {
                return Ok(ending);
            }
            self.take_turns_without_broker()?;
            self.wait();
            while let Some(notice) = { self.notices.take().next() } {
                match notice.request {
                    Control::End(_) => self.client.interrupt(&notice),
                    _ => self.suspend(&notice),
                }
            }
            self.client.check_grace(Instant::now());
            if self.client.is_running_unkilled() && self.client.work.give_up_impossible_retries() {
                self.client.renew_request();
            }
            if self.client.work.collect() {
                self.handle_exit()?;
            }
            let is_running = self.client.is_running_unkilled();
            self.client.work.forward_closed_stdout(is_running);
            self.client.hear()?;
            self.client.report_steps();
            self.client.end_if_interrupted();
        }
    }

    fn status_for(&mut self, ending: TaskEnding) -> Result<ExitStatus> {
        let (interruption, time_paused) = (self.client.interruption(), self.client.time_paused());
        let child = &mut self.client.work;
        match ending {
            TaskEnding::AsLastAttempt => Ok(child.conclude(interruption, time_paused)),
            TaskEnding::Interrupted(request) => {
                child.conclude(interruption, time_paused);
                Ok(exit::on_request(request))
            }
            TaskEnding::Withdrawn => Ok(exit::on_request(EndRequest::Terminate)),
            TaskEnding::Released => {
                log::debug!("{}: runs at once, as part of a task that has its grant", child.name());
                super::run_untouched(child.call)
            }
        }
    }

    /// With no broker, the task starts when it gets through the turnstile. With no turnstile either, it starts at once.
    fn take_turns_without_broker(&mut self) -> Result<()> {
        let (has_broker, is_running) = (self.client.broker.is_connected(), self.client.is_running());
        self.client.work.turnstile.take_if(|turnstile| has_broker || (is_running && turnstile.has_stalled()));
        if self.client.waits_without_broker()
            && self.client.work.turnstile.as_ref().is_none_or(Turnstile::try_pass)
        {
            self.client.start(1)?;
        }
        Ok(())
    }

    /// Sleeps until something happens, and forwards the output that the child has written meanwhile.
    fn wait(&mut self) {
        let must_poll = self.client.must_be_polled()
            || self.client.work.turnstile.is_some()
            || self.tool.as_ref().is_some_and(ToolAbove::must_be_polled);
        let BrokerClient { work: child, broker, .. } = &mut self.client;
        let timeout = child.attempt.as_mut().and_then(Attempt::timeout);
        let timeout = timeout.into_iter().chain(must_poll.then_some(POLL_PERIOD)).min();
        let own = [self.tool.as_ref().and_then(ToolAbove::source), Some(self.notices.source())];
        let ready =
            broker.wait(own.into_iter().chain(child.attempt.iter().flat_map(Attempt::sources)), timeout);

        child.drain();
        if self.tool.take_if(|tool| tool.has_died(ready[0])).is_some() {
            self.client.abort();
        }
    }

    /// Ctrl-Z. Returns when this process has been continued.
    fn suspend(&mut self, notice: &Notice) {
        self.client.work.forward(notice);
        self.client.suspend();
        self.client.work.turnstile = None;
        events::suspend_self();
        self.client.rejoin();
    }

    /// The child has just exited.
    fn handle_exit(&mut self) -> Result<()> {
        let is_unkilled = self.client.is_running_unkilled();
        if is_unkilled && self.client.interruption().is_none() && self.client.work.repeat_error_as_called()? {
            self.client.attempt_replaced();
            return Ok(());
        }
        let Some(exit) = self.client.work.exit_report() else { return Ok(()) };
        if exit.success && self.client.work.call.work != Work::Command && self.has_outrun_an_interruption() {
            self.client.discard();
            return Ok(());
        }
        if exit.looks_killed && is_unkilled {
            self.await_cancellation();
        }
        self.client.attempt_ended(exit);
        Ok(())
    }

    /// When a build is cancelled, a compiler may get its signal before its shim does, and then looks like the victim of
    /// an OOM kill. So the shim waits a moment for its own signal, since a cancelled compile must not be retried.
    fn await_cancellation(&mut self) {
        let deadline = Instant::now() + CANCELLATION_LAG;
        while self.client.interruption().is_none() && Instant::now() < deadline {
            events::wait([Some(self.notices.source())], Some(CANCELLATION_LAG));
            self.take_end_request();
        }
    }

    /// Whether a compile that has succeeded must count as interrupted all the same.
    ///
    /// On Ctrl-C, make deletes the output file at once, and the compiler hears the signal later, through its shim. A
    /// compiler that finishes in between may have written only the last part of the file again. A compiler that goes on
    /// for longer than [`CANCELLATION_LAG`] has ignored the signal, and outside a build tool nobody deletes the file.
    fn has_outrun_an_interruption(&mut self) -> bool {
        self.take_end_request();
        self.client.interruption().is_some_and(|interruption| {
            interruption.at.elapsed() < CANCELLATION_LAG
                && (interruption.is_abort()
                    || callers::is_under_a_build_tool()
                    || env::var_os("MAKELEVEL").is_some())
        })
    }

    fn take_end_request(&mut self) {
        if let Some(notice) = self.notices.take().find(|notice| matches!(notice.request, Control::End(_))) {
            self.client.interrupt(&notice);
        }
    }
}
