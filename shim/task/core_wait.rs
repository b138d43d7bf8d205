//! A build tool's command that is no task, such as a generator or an archiver. Under look-ahead it is started long
//! before there is a core for it, so it waits for one.

use std::process;
use std::thread;
use std::time::Duration;

use jobserver_broker::brokering::{CommandLimits, ToBroker, ToClient, Wire};
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use jobserver_broker::tuning::shim::MOST_BROKERS;
use platform::process::{EndRequest, Process};
use platform::terminal::Stream;
use platform::{events, exit};

use crate::context::Session;
use crate::tools::make;
use crate::tools::ninja::early_stop::NinjaCommand;

/// How often a parked command looks whether it must run after all.
const RECHECK: Duration = Duration::from_millis(50);

enum CoreAnswer {
    Run,
    AskAgain,
}

/// Returns when this process may become the command, which then counts against one core until it exits. With no
/// broker that is at once. If the build fails or is aborted meanwhile, this process ends instead.
pub fn wait_for_a_core(session: &Session, limits: CommandLimits) {
    let mut may_park = true;
    for _ in 0..MOST_BROKERS {
        let Ok(wire) = session.address.connect() else { return };
        if let CoreAnswer::Run = ask(wire, session, limits, &mut may_park) {
            return;
        }
    }
}

fn ask(mut wire: Wire, session: &Session, limits: CommandLimits, may_park: &mut bool) -> CoreAnswer {
    // A broker that has died shows as the end of the connection.
    let _ = wire.send(&ToBroker::AwaitCore(session.build.clone(), Process::current(), limits));
    let is_detached = super::is_detached(session);
    let mut watches_reader = Stream::are_merged();
    loop {
        let ready = events::wait(
            [Some(wire.source()), watches_reader.then(|| Stream::Stdout.closing())],
            Some(PULSE_PERIOD),
        );
        watches_reader &= !ready[1];
        if ready[1] && Stream::Stdout.has_lost_its_reader() {
            end_unstarted();
        }
        if !ready[0] && wire.has_fallen_silent() {
            session.address.desert(&wire);
            return CoreAnswer::AskAgain;
        }
        let Ok(messages) = (if ready[0] { wire.receive() } else { Ok(Vec::new()) }) else {
            return CoreAnswer::AskAgain;
        };
        for message in messages {
            match message {
                ToClient::Grant { .. } | ToClient::Inside => return CoreAnswer::Run,
                ToClient::Abort if is_detached => return CoreAnswer::Run,
                ToClient::Abort => end_unstarted(),
                ToClient::Withdraw(stopping) if make::early_stop::stopping_make() == Some(stopping.tool) => {
                    make::early_stop::give_way(session, stopping.tool);
                    end_unstarted();
                }
                ToClient::Withdraw(stopping) if *may_park => {
                    let Some(parked) = NinjaCommand::park(session, stopping) else { continue };
                    drop(wire);
                    while !parked.is_over() && !parked.is_called_off() {
                        thread::sleep(RECHECK);
                    }
                    if parked.is_over() {
                        end_unstarted();
                    }
                    *may_park = false;
                    return CoreAnswer::AskAgain;
                }
                _ => {}
            }
        }
    }
}

/// Ends as the command would have, had it been terminated before it did anything.
fn end_unstarted() -> ! {
    let status = exit::on_request(EndRequest::Terminate);
    exit::like(status);
    process::exit(exit::number(status))
}
