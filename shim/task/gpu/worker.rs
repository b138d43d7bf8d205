//! Scheduling the tests of a worker process that runs many, as pytest's workers do.
//!
//! Each worker has a *relay*, which is its client of the broker. The worker writes [`WorkerLine`]s to the relay's
//! input, and reads one line of answer for each. The relay is no child of the worker's, so a test that lists or
//! waits for its children never meets it.
//!
//! | the worker says | the relay answers |
//! |---|---|
//! | `variables NAME=VALUE...`, its variables that choose among GPUs | nothing |
//! | `choose NUMBER` | the variables that give this worker its GPU: `NAME=VALUE` to set, and `NAME` to remove |
//! | `test NAME` | `run` when the test may run, and meanwhile `free` if the worker must free its GPU memory |
//! | `freed`, when it has done so | nothing |
//! | `failure TEXT` | `shortage` if the text tells of a lack of GPU memory, or else `other` |
//! | `passed PEAK`, `failed PEAK` | `over` |
//! | `short PEAK`, after a shortage | `over`, or else `again` and then as for `test` |
//!
//! A zero byte separates variables, and stands for a line break in a text. PEAK is the GPU memory that the test has
//! taken, as its framework counts it. Any other line ends the relay, and the worker then runs its tests unscheduled.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::process::Command;
use std::time::Instant;
use std::{io, thread};

use anyhow::Result;
use jobserver_broker::brokering::{
    AttemptExit, BuildSpec, GpuShortage, GpuSpec, TaskSpec, ToBroker, ToClient, WakingChannel,
};
use jobserver_broker::model::{Bytes, FrameworkSwitches, Route, Unit, digest};
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use jobserver_broker::tuning::gpu::RECLAIM_PERIOD;
use platform::gpus::{Gpu, GpuFilter, GpuReader};
use platform::process::{Control, Process, ProcessId};
use platform::{events, files};

use super::ShortageScan;
use crate::console::{print, say};
use crate::context::naming::test_name;
use crate::context::{Session, variables};
use crate::settings;
use crate::task::client::{BrokerClient, ClientRole, ScheduledWork};
use crate::task::command::is_left_alone;
use crate::task::connection::{BrokerConnection, NoBroker};
use crate::task::request::Request;

enum WorkerLine {
    Variables(GpuFilter),
    Choose(usize),
    Test(String),
    Freed,
    Failure(Option<GpuShortage>),
    Ended(TestResult, Bytes),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TestResult {
    Passed,
    Failed,
    RanShort,
}

impl WorkerLine {
    fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let ended = |result| Some(Self::Ended(result, Bytes(rest.parse().ok()?)));
        match word {
            "variables" => {
                let values: BTreeMap<_, _> =
                    rest.split('\0').filter_map(|pair| pair.split_once('=')).collect();
                Some(Self::Variables(GpuFilter::of(|name| values.get(name).map(|&value| value.to_owned()))))
            }
            "choose" => rest.parse().ok().map(Self::Choose),
            "test" => Some(Self::Test(rest.to_owned())),
            "freed" => Some(Self::Freed),
            "failure" => {
                let mut scan = ShortageScan::default();
                scan.feed(rest.replace('\0', "\n").as_bytes());
                Some(Self::Failure(scan.found))
            }
            "passed" => ended(TestResult::Passed),
            "failed" => ended(TestResult::Failed),
            "short" => ended(TestResult::RanShort),
            _ => None,
        }
    }
}

/// A write fails only if the worker has gone, which the relay's loop notices.
fn answer(line: &str) {
    let _ = print(&format!("{line}\n"));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WorkerState {
    AwaitsTurn,
    /// The worker has been told to free its memory, and still awaits its turn.
    Frees,
    Runs,
    AwaitsVerdict,
}

struct WorkerTest {
    worker: Process,
    build: BuildSpec,
    task: TaskSpec,
    state: WorkerState,
    is_paused: bool,
    /// When the worker last finished freeing its memory.
    freed_at: Option<Instant>,
    /// `None` for as long as the test has a broker.
    no_broker: Option<NoBroker>,
}

impl ScheduledWork for WorkerTest {
    fn name(&self) -> &str {
        &self.task.unit.source
    }

    fn request(&self, _: bool) -> ToBroker {
        ToBroker::Acquire(self.build.clone(), self.task.clone())
    }

    fn start(&mut self, _: u32) -> Result<()> {
        self.state = WorkerState::Runs;
        answer("run");
        Ok(())
    }

    /// A needless SIGCONT is not sent, since a test may have a handler for it.
    fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.worker.control(if is_paused { Control::Pause } else { Control::Resume });
        }
    }

    fn discard(&mut self) {
        self.state = WorkerState::AwaitsTurn;
        answer("again");
    }

    fn note(&mut self, message: ToClient) {
        // An order that comes just after the worker has freed its memory may rest on an earlier reading.
        let is_current = self.freed_at.is_none_or(|at| at.elapsed() > RECLAIM_PERIOD / 2);
        match message {
            ToClient::Warn(text) | ToClient::Tell(text) => say(text),
            ToClient::FreeGpuMemory if self.state == WorkerState::AwaitsTurn && is_current => {
                log::debug!("{}: its worker must free GPU memory for another's test", self.name());
                self.state = WorkerState::Frees;
                answer("free");
            }
            _ => {}
        }
    }

    fn go_without_broker(&mut self, reason: NoBroker) {
        self.no_broker = Some(reason);
    }
}

/// Starts the relay of this process's parent, with this process's input and output, and returns at once.
pub fn start_relay() -> Result<()> {
    if is_left_alone() {
        return Ok(());
    }
    // A build with no supervisor is found among the ancestors, which the relay is about to lose.
    let session = Session::current()?.encoded()?;
    let mut relay = Command::new(files::own_program()?);
    relay
        .args(["gpu-test", "--worker", &ProcessId::of_parent().to_string()])
        .env(variables::SESSION, session);
    Ok(relay.spawn().map(drop)?)
}

/// Is the relay of the process `worker`, until that ends or closes the line.
pub fn relay(worker: ProcessId) -> Result<()> {
    let Some(worker) = worker.info().map(|info| info.process) else { return Ok(()) };
    let session = Session::current()?.at(worker.pid, &settings::working_dir(), None);
    let gpu = GpuSpec {
        is_in_a_worker: true,
        may_move: false,
        switches: FrameworkSwitches::default(),
        ..super::spec(&session.settings, true)
    };
    let mut relay = Relay { worker, session, gpu, test: None, shortage: None };
    let outcome = relay.serve(&read_lines()?);
    if let Some(client) = &mut relay.test {
        client.release(&ToBroker::Leave);
    }
    outcome
}

struct Relay {
    worker: Process,
    session: Session,
    /// What the next test asks of a GPU.
    gpu: GpuSpec,
    /// `None` between tests, and while a test runs unscheduled.
    test: Option<BrokerClient<WorkerTest>>,
    /// What the text of the last failure has said.
    shortage: Option<GpuShortage>,
}

impl Relay {
    fn serve(&mut self, lines: &WakingChannel<Option<WorkerLine>>) -> Result<()> {
        // A fork of the worker may keep the line open for longer than the worker lives.
        while self.worker.is_alive() {
            if let Some(client) = &mut self.test {
                client.broker.wait([Some(lines.source())], None);
                client.hear()?;
            } else {
                events::wait(vec![Some(lines.source())], Some(PULSE_PERIOD));
            }
            self.close_if_over();
            for line in lines.take_all() {
                let Some(line) = line else { return Ok(()) };
                self.handle(line);
                self.close_if_over();
            }
        }
        Ok(())
    }

    fn handle(&mut self, line: WorkerLine) {
        match (line, &mut self.test) {
            (WorkerLine::Variables(filter), _) => self.gpu.filter = filter,
            (WorkerLine::Choose(number), _) => {
                let word = |(name, value): (String, Option<String>)| match value {
                    Some(value) => format!("{name}={value}"),
                    None => name,
                };
                answer(
                    &choose_gpu(&self.gpu.filter, number)
                        .into_iter()
                        .map(word)
                        .collect::<Vec<_>>()
                        .join("\0"),
                );
            }
            (WorkerLine::Test(name), _) => self.ask_for(&name),
            (WorkerLine::Freed, Some(client)) if client.work.state == WorkerState::Frees => {
                (client.work.state, client.work.freed_at) = (WorkerState::AwaitsTurn, Some(Instant::now()));
            }
            (WorkerLine::Freed, _) => {}
            (WorkerLine::Failure(shortage), _) => {
                self.shortage = shortage;
                answer(if shortage.is_some() { "shortage" } else { "other" });
            }
            (WorkerLine::Ended(result, peak), Some(client)) => {
                client.work.state = WorkerState::AwaitsVerdict;
                client.attempt_ended(AttemptExit {
                    success: result == TestResult::Passed,
                    is_seen: true,
                    gpu_shortage: self.shortage.take().filter(|_| result == TestResult::RanShort),
                    gpu_peak: Some(peak),
                    ..AttemptExit::default()
                });
            }
            (WorkerLine::Ended(..), None) => answer("over"),
        }
    }

    fn ask_for(&mut self, name: &str) {
        let unit =
            Unit::command(test_name(name), digest::hex([name])).in_package(self.session.package.as_deref());
        let task = TaskSpec {
            adopted: Some(self.worker),
            gpu: Some(self.gpu.clone()),
            ..Request::of_command(unit, Route::Once, None).task
        };
        self.gpu.may_keep_memory = true;
        let test = WorkerTest {
            worker: self.worker,
            build: self.session.build.clone(),
            task,
            state: WorkerState::AwaitsTurn,
            is_paused: false,
            freed_at: None,
            no_broker: None,
        };
        let broker = BrokerConnection::to(&self.session.address);
        self.test = Some(BrokerClient::new(ClientRole::TestWorker, test, broker));
    }

    /// Once the broker has no more to say about the test, gives the worker the answer that it waits for.
    fn close_if_over(&mut self) {
        let Some(mut client) = self.test.take_if(|client| client.ending().is_some()) else { return };
        client.work.set_paused(false);
        match client.work.no_broker {
            None | Some(NoBroker::Silent) => {}
            Some(reason) => {
                say(format_args!("the broker cannot be reached ({reason}), so a test runs unscheduled"))
            }
        }
        match client.work.state {
            WorkerState::AwaitsTurn | WorkerState::Frees => answer("run"),
            WorkerState::AwaitsVerdict => answer("over"),
            WorkerState::Runs => {}
        }
    }
}

/// The variables that give the worker of this `number` its GPU. Workers are dealt in turn to the GPUs that have at
/// least half as much free memory as the emptiest one.
fn choose_gpu(filter: &GpuFilter, number: usize) -> Vec<(String, Option<String>)> {
    let gpus = GpuReader::default().read(&super::library_path()).unwrap_or_else(|error| {
        log::debug!("worker {number} is given no GPU, since the GPUs cannot be read: {error}");
        Default::default()
    });
    let free = |gpu: &Gpu| gpu.total.unwrap_or_default() - gpu.used;
    let mut visible = filter.apply(&gpus);
    let most = visible.iter().map(|gpu| free(gpu)).max().unwrap_or_default();
    visible.retain(|gpu| free(gpu) >= most.scaled(0.5));
    number.checked_rem(visible.len()).map(|index| visible[index].variables()).unwrap_or_default()
}

/// Yields each line of standard input, and then `None` at the end of the input or at a line that is not understood.
fn read_lines() -> io::Result<WakingChannel<Option<WorkerLine>>> {
    let lines = WakingChannel::new()?;
    let sender = lines.sender();
    thread::Builder::new().spawn(move || {
        let parsed = io::stdin().lock().lines().map_while(|line| WorkerLine::parse(&line.ok()?));
        parsed.map(Some).chain([None]).for_each(|line| sender.send(line));
    })?;
    Ok(lines)
}
