//! One test of a worker that runs many, as pytest's does. The worker is this process's parent, and runs the test
//! whenever a line is printed here. It then writes a [`TestReport`] to this process's input.

use std::{io, thread};

use anyhow::Result;
use jobserver_broker::brokering::{AttemptExit, GpuSpec, ToBroker, ToClient, WakingChannel};
use jobserver_broker::model::{Bytes, Route, Unit, digest};
use jobserver_broker::tuning::broker::PULSE_PERIOD;
use platform::events;
use platform::gpus::{Gpu, GpuFilter, GpuReader};
use platform::process::{Control, ProcessId};
use serde::Deserialize;

use super::ShortageScan;
use crate::console::{print, say};
use crate::context::Session;
use crate::context::naming::test_name;
use crate::settings;
use crate::task::command::is_left_alone;
use crate::task::grant::Request;

#[derive(Deserialize)]
struct TestReport {
    /// The text of each failure in the test, its set-up or its teardown.
    failures: Vec<String>,
    peak: Bytes,
}

/// The variables that give the worker of this `number` its GPU. Workers take turns among the roomier ones.
pub fn choose_gpu(number: usize) -> Vec<(String, Option<String>)> {
    let read = || GpuReader::default().read(&super::library_path()).ok();
    let gpus = (!is_left_alone()).then(read).flatten().unwrap_or_default();
    let (mut visible, free) =
        (GpuFilter::inherited().apply(&gpus), |gpu: &Gpu| gpu.total.unwrap_or_default() - gpu.used);
    let most = visible.iter().map(|gpu| free(gpu)).max().unwrap_or_default();
    visible.retain(|gpu| free(gpu) >= most.scaled(0.5));
    number.checked_rem(visible.len()).map(|at| visible[at].variables()).unwrap_or_default()
}

/// When this returns, for whatever reason, the worker runs the test if it has not yet, and then goes on.
pub fn run_test(name: &str) -> Result<()> {
    let Some(worker) = ProcessId::of_parent().info().filter(|_| !is_left_alone()).map(|it| it.process) else {
        return Ok(());
    };
    let session = Session::current()?.at(worker.pid, &settings::working_dir(), None);
    let unit = Unit::command(test_name(name), digest::hex([name]));
    let name = unit.source.clone();
    let mut request = Request::of_command(unit.in_package(session.package.as_deref()), Route::Once, None);
    request.task.adopted = Some(worker);
    let mut wire = session.address.connect()?;
    request.task.gpu =
        Some(GpuSpec { is_in_a_worker: true, may_move: false, ..super::spec(&session.settings, true) });
    wire.send(&ToBroker::Acquire(session.build.clone(), request.task))?;

    let reports = read_reports()?;
    let hear = || loop {
        let ready = events::wait([Some(wire.source()), Some(reports.source())], Some(PULSE_PERIOD));
        if !ready[0] && wire.has_fallen_silent() {
            session.address.desert(&wire);
            return Ok(());
        }
        for message in if ready[0] { wire.receive()? } else { Vec::new() } {
            match message {
                ToClient::Grant { .. } => _ = print("run\n")?,
                ToClient::Pause => _ = worker.control(Control::Pause),
                ToClient::Resume => _ = worker.control(Control::Resume),
                ToClient::Final | ToClient::Inside | ToClient::Abort => return Ok(()),
                ToClient::Reason(text) => log::debug!("{name}: {text}"),
                ToClient::Warn(text) | ToClient::Tell(text) => say(text),
                _ => {}
            }
        }
        for report in reports.take_all() {
            let Some(TestReport { failures, peak }) = report else { return Ok(wire.send(&ToBroker::Leave)?) };
            // A pause that was ordered just now must not outlast the attempt.
            worker.control(Control::Resume);
            let mut scan = ShortageScan::default();
            scan.feed(failures.join("\n").as_bytes());
            let success = failures.is_empty();
            wire.send(&ToBroker::Exited(AttemptExit {
                success,
                is_seen: true,
                gpu_shortage: scan.found,
                gpu_peak: Some(peak),
                ..AttemptExit::default()
            }))?;
            if success {
                return Ok(());
            }
        }
    };
    let outcome = { hear }();
    worker.control(Control::Resume);
    outcome
}

/// Each report on standard input, and then nothing for its end.
fn read_reports() -> io::Result<WakingChannel<Option<TestReport>>> {
    let reports = WakingChannel::new()?;
    let sender = reports.sender();
    thread::Builder::new().spawn(move || {
        let lines = io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        lines.map(Some).chain([None]).for_each(|report| sender.send(report));
    })?;
    Ok(reports)
}
