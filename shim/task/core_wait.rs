//! Making a build tool's command wait for a core, where that command is no task: a generator, an archiver or a C++20
//! module scan. Under look-ahead, ninja starts such a command long before a core is free for it.

use std::process;

use jobserver_broker::brokering::{CommandLimits, StoppingTool, ToBroker};
use jobserver_broker::model::CommandKey;
use platform::process::{EndRequest, Process, ProcessId};
use platform::terminal::Stream;
use platform::{events, exit};

use super::POLL_PERIOD;
use super::client::{BrokerClient, ClientRole, ScheduledWork, TaskEnding};
use super::connection::{BrokerConnection, BrokerLine};
use crate::context::Session;
use crate::tools::early_stop::{self, Withdrawal};

struct HeldCommand<'a> {
    session: &'a Session,
    limits: CommandLimits,
    key: CommandKey,
}

impl ScheduledWork for HeldCommand<'_> {
    fn name(&self) -> &str {
        "a command that waits for a core"
    }

    fn request(&self, _: bool) -> ToBroker {
        ToBroker::AwaitCore(self.session.build.clone(), Process::current(), self.limits, self.key)
    }

    fn withdraw(&mut self, stopping: StoppingTool, may_park: bool) -> Option<Withdrawal> {
        early_stop::withdraw(self.session, stopping, may_park)
    }
}

/// Returns when this process may become the shell command `text`, which then counts as one core until it exits. If
/// the build fails or is aborted meanwhile, this process ends instead.
pub fn wait_for_a_core(session: &Session, limits: CommandLimits, text: &str) {
    let role = ClientRole::CoreWaiter { is_detached: super::is_detached(session) };
    let command = HeldCommand { session, limits, key: CommandKey::of_text(text) };
    let mut client = BrokerClient::new(role, command, BrokerConnection::to(&session.address));
    // A build tool that reads both streams from one pipe closes that pipe when it dies.
    let mut watches_pipe = Stream::are_merged();
    while client.ending().is_none() {
        let timeout = client.must_be_polled().then_some(POLL_PERIOD);
        if client.broker.wait([watches_pipe.then(|| Stream::Stdout.closing())], timeout) == [true] {
            if Stream::Stdout.has_lost_its_reader() {
                end_unstarted();
            }
            watches_pipe = false;
        }
        // Only starting an attempt can fail, and this client starts none.
        let _ = client.hear();
        client.check_parking();
    }
    if client.ending() == Some(TaskEnding::Withdrawn) {
        end_unstarted();
    } else if !client.broker.is_connected() {
        wait_as_without_look_ahead(limits.siblings);
    }
}

/// With no broker, returns when the build tool would have started this command at its own `-j` of `jobs`: once fewer
/// than that many of its earlier commands are left.
fn wait_as_without_look_ahead(jobs: u32) {
    let (own, tool) = (Process::current(), ProcessId::of_parent());
    let earlier = tool.children().into_iter().filter_map(ProcessId::info).map(|info| info.process);
    let mut earlier: Vec<_> = earlier.filter(|command| command.number() < own.number()).collect();
    while earlier.len() >= jobs.max(1) as usize {
        events::wait([], Some(POLL_PERIOD));
        if ProcessId::of_parent() != tool {
            end_unstarted();
        }
        earlier.retain(|command| command.is_alive());
    }
}

/// Ends this process as the command would have ended, had it got SIGTERM before it did anything.
fn end_unstarted() -> ! {
    let status = exit::on_request(EndRequest::Terminate);
    exit::like(status);
    process::exit(exit::number(status))
}
