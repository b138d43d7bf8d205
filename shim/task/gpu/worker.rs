//! Scheduling one test of a worker process that runs many, as pytest's workers do.
//!
//! The worker is this process's parent. Each line that this process prints tells the worker to run the test. The worker
//! then writes a [`TestReport`] to this process's standard input, as one line of JSON.

use std::{io, thread};

use anyhow::{Result, bail};
use jobserver_broker::brokering::{
    AttemptExit, BuildSpec, GpuSpec, TaskSpec, ToBroker, ToClient, WakingChannel,
};
use jobserver_broker::model::{Bytes, Route, Unit, digest};
use platform::gpus::{Gpu, GpuFilter, GpuReader};
use platform::process::{Control, Process, ProcessId};
use serde::Deserialize;

use super::ShortageScan;
use crate::console::{print, say};
use crate::context::Session;
use crate::context::naming::test_name;
use crate::settings;
use crate::task::client::{BrokerClient, ClientRole, ScheduledWork};
use crate::task::command::is_left_alone;
use crate::task::connection::{BrokerConnection, NoBroker};
use crate::task::request::Request;

#[derive(Deserialize)]
struct TestReport {
    /// The text of each failure in the test, its set-up or its teardown.
    failures: Vec<String>,
    /// The most GPU memory that the test used, as its framework counts it.
    peak: Bytes,
}

impl TestReport {
    fn as_exit(&self) -> AttemptExit {
        let mut scan = ShortageScan::default();
        scan.feed(self.failures.join("\n").as_bytes());
        AttemptExit {
            success: self.failures.is_empty(),
            is_seen: true,
            gpu_shortage: scan.found,
            gpu_peak: Some(self.peak),
            ..AttemptExit::default()
        }
    }
}

struct WorkerTest {
    worker: Process,
    build: BuildSpec,
    task: TaskSpec,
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
        print("run\n").map(drop)
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.worker.control(if is_paused { Control::Pause } else { Control::Resume });
    }

    fn note(&mut self, message: ToClient) {
        if let ToClient::Warn(text) | ToClient::Tell(text) = message {
            say(text);
        }
    }

    fn go_without_broker(&mut self, reason: NoBroker) {
        self.no_broker = Some(reason);
    }
}

/// The variables that give the worker of this `number` its GPU. Workers are dealt in turn to the GPUs that have at
/// least half as much free memory as the emptiest one.
pub fn choose_gpu(number: usize) -> Vec<(String, Option<String>)> {
    if is_left_alone() {
        return Vec::new();
    }
    let gpus = GpuReader::default().read(&super::library_path()).unwrap_or_else(|error| {
        log::debug!("worker {number} is given no GPU, since the GPUs cannot be read: {error}");
        Default::default()
    });
    let free = |gpu: &Gpu| gpu.total.unwrap_or_default() - gpu.used;
    let mut visible = GpuFilter::inherited().apply(&gpus);
    let most = visible.iter().map(|gpu| free(gpu)).max().unwrap_or_default();
    visible.retain(|gpu| free(gpu) >= most.scaled(0.5));
    number.checked_rem(visible.len()).map(|index| visible[index].variables()).unwrap_or_default()
}

/// Schedules the test called `name`. When this process exits, for whatever reason, the worker runs the test if it has
/// not done so yet, and then goes on to its next test.
pub fn run_test(name: &str) -> Result<()> {
    let Some(parent) = ProcessId::of_parent().info().filter(|_| !is_left_alone()) else { return Ok(()) };
    let worker = parent.process;
    let session = Session::current()?.at(worker.pid, &settings::working_dir(), None);
    let unit = Unit::command(test_name(name), digest::hex([name])).in_package(session.package.as_deref());
    let task = TaskSpec {
        adopted: Some(worker),
        gpu: Some(GpuSpec { is_in_a_worker: true, may_move: false, ..super::spec(&session.settings, true) }),
        ..Request::of_command(unit, Route::Once, None).task
    };
    let test = WorkerTest { worker, build: session.build.clone(), task, no_broker: None };
    let mut client = BrokerClient::new(ClientRole::TestWorker, test, BrokerConnection::to(&session.address));
    let outcome = relay(&mut client);
    worker.control(Control::Resume);
    match client.work.no_broker {
        None | Some(NoBroker::Silent) => outcome,
        Some(reason) => bail!("the broker cannot be reached ({reason}), so a test runs unscheduled"),
    }
}

/// Passes the broker's orders to the worker, and the worker's reports to the broker, until the test is over.
fn relay(client: &mut BrokerClient<WorkerTest>) -> Result<()> {
    let reports = read_reports()?;
    while client.ending().is_none() {
        client.broker.wait([Some(reports.source())], None);
        client.hear()?;
        for report in reports.take_all() {
            match report {
                _ if client.ending().is_some() => break,
                Some(report) => client.attempt_ended(report.as_exit()),
                None => client.release(&ToBroker::Leave),
            }
        }
    }
    Ok(())
}

/// Yields each report on standard input, and then `None` at the end of the input or at a line that is no report.
fn read_reports() -> io::Result<WakingChannel<Option<TestReport>>> {
    let reports = WakingChannel::new()?;
    let sender = reports.sender();
    thread::Builder::new().spawn(move || {
        let lines = io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        lines.map(Some).chain([None]).for_each(|report| sender.send(report));
    })?;
    Ok(reports)
}
