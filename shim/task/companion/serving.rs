//! A companion's event loop, from its process's first request until that process has gone.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use jobserver_broker::brokering::{Activity, AttemptExit, ToBroker};
use jobserver_broker::model::{Event, Millis};
use jobserver_broker::tuning::gpu::{RESTING, TEARDOWN};
use platform::companion::{DeviceOpening, GpuDir, HookLine, ProcessOrder, ProcessRequest};
use platform::events::{self, uptime};
use platform::exit;
use platform::process::{Control, EndRequest, ExitWatch, PausedProcesses, ProcessId, ProcessInfo};

use super::clocks::RunnerClocks;
use super::output::RelayedOutput;
use super::process::{GpuProcess, ProcessAbilities};
use crate::context::Session;
use crate::task::POLL_PERIOD;
use crate::task::client::{BrokerClient, ClientRole, ScheduledWork};
use crate::task::connection::{BrokerConnection, BrokerLine};
use crate::tools::time_limit;

/// A file with this prefix and a process's id exists while that process waits for GPU memory.
const WAITS: &str = "waits-";
/// A file with this prefix and a process's id exists if a process below that one has opened a GPU too.
const RUNS_OTHERS: &str = "runs-others-";
/// A file with this name exists once the build has been warned of a time limit that ramjob cannot stop.
const TOLD_OF_LIMITS: &str = "told-of-limits";

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProcessStage {
    /// The process waits in its call of `open`.
    AtTheDevice,
    Running,
    /// The process has run out of GPU memory, and waits to hear whether it may exit.
    Failed,
    /// The process is running its program again, and has yet to reach the device.
    Restarted,
    /// The process has been allowed to exit with this status.
    Exiting(i32),
    /// The process is past its time limit, and was told at this moment to free its memory. It only waits for its
    /// runner to notice.
    GivenUp(Instant),
}

/// The files that stand for one process in the build's GPU directory. They are removed on drop.
struct ProcessMarks {
    dir: GpuDir,
    pid: ProcessId,
    is_waiting: bool,
}

impl ProcessMarks {
    fn file(&self, prefix: &str, pid: ProcessId) -> PathBuf {
        self.dir.path().join(format!("{prefix}{pid}"))
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            let file = self.file(WAITS, self.pid);
            let _ = if is_waiting { fs::write(file, "") } else { fs::remove_file(file) };
        }
    }
}

impl Drop for ProcessMarks {
    fn drop(&mut self) {
        for file in [self.file(WAITS, self.pid), self.file(RUNS_OTHERS, self.pid), self.dir.socket(self.pid)]
        {
            let _ = fs::remove_file(file);
        }
    }
}

struct Companion {
    session: Session,
    info: ProcessInfo,
    exit: ExitWatch,
    client: BrokerClient<GpuProcess>,
    stage: ProcessStage,
    clocks: RunnerClocks,
    /// `None` if the process cannot be retried, and so keeps its own output.
    output: Option<RelayedOutput>,
    /// The pipes that the program has inherited. `None` once the process has gone on to another program.
    channels: Option<Vec<u64>>,
    activity: Activity,
    caches_emptied_at: Option<Instant>,
    marks: ProcessMarks,
}

/// Accompanies the process `pid` until it has exited. If this fails, the process goes on as no task.
pub fn serve(pid: ProcessId, is_hooked: bool) -> Result<()> {
    let session = Session::inherited().context("a companion needs a build")?;
    let marks = ProcessMarks { dir: session.scratch.gpu_dir(), pid, is_waiting: false };
    let Some(info) = pid.info() else { return Ok(()) };
    let mut line = HookLine::inherited(pid)?;
    let exit = ExitWatch::new(info.process);
    let opening = if is_hooked { first_request(&mut line, &exit) } else { None };
    for above in info.parent.ancestry().filter(|above| marks.dir.has_companion(above.process.pid)) {
        fs::write(marks.file(RUNS_OTHERS, above.process.pid), "")?;
    }
    let mut clocks = RunnerClocks::new(&marks.dir, time_limit::stoppable_above(&info, &session));
    clocks.backdate(opening.as_ref().map(|opening| opening.age).unwrap_or_default());
    clocks.tick(true);

    let repeatable =
        opening.as_ref().filter(|opening| opening.can_restart && are_unread(&marks.dir, &opening.channels));
    let output = repeatable
        .map(|_| RelayedOutput::begin(&mut line, info.process, session.build.anchor))
        .transpose()?;
    let abilities = ProcessAbilities {
        may_retry: output.is_some(),
        can_choose_gpu: opening.as_ref().is_some_and(|opening| opening.can_choose_gpu),
        stops_clocks: clocks.stop_its_limit(),
        is_in_a_pool: is_hooked && output.is_none(),
    };
    let session = session.at(info.parent, &pid.working_dir().unwrap_or_default(), None);
    let work = GpuProcess::new(&session, &info, line, abilities);
    log::debug!(
        "{}: opens a GPU, and {} be retried",
        work.name(),
        if abilities.may_retry { "can" } else { "cannot" }
    );
    let mut client = BrokerClient::new(ClientRole::Parent, work, BrokerConnection::to(&session.address));
    // The broker has heard of the process, and so resumes it if this companion dies.
    client.work.set_paused(!is_hooked);
    let mut companion = Companion {
        session,
        info,
        exit,
        client,
        stage: ProcessStage::AtTheDevice,
        clocks,
        output,
        channels: opening.map(|opening| opening.channels),
        activity: Activity::default(),
        caches_emptied_at: None,
        marks,
    };
    let outcome = companion.run();
    companion.client.work.set_paused(false);
    outcome
}

/// `None` if the process has exited first.
fn first_request(line: &mut HookLine, exit: &ExitWatch) -> Option<DeviceOpening> {
    while !exit.has_exited() {
        if let Some(ProcessRequest::Open(opening)) = line.next_request() {
            return Some(opening);
        }
        events::wait(line.sources().into_iter().chain([exit.source()]), Some(POLL_PERIOD));
    }
    None
}

fn are_unread(dir: &GpuDir, pipes: &[u64]) -> bool {
    pipes.iter().all(|&pipe| dir.unread_mark(pipe).exists())
}

impl Companion {
    fn run(&mut self) -> Result<()> {
        while !self.exit.has_exited() {
            while let Some(request) = self.client.work.line.next_request() {
                self.take(request);
            }
            self.client.hear()?;
            self.client.end_if_interrupted();
            if self.client.waits_without_broker() {
                self.client.start(1)?;
            }
            if self.client.ending().is_some() && self.client.broker.is_connected() {
                self.client.release(&ToBroker::Leave);
            }
            self.answer()?;
            self.client.work.renew_pause();
            let is_waiting = self.stage == ProcessStage::AtTheDevice || self.client.work.is_paused;
            self.clocks.tick(is_waiting);
            self.marks.set_waiting(is_waiting);
            if self.stage == ProcessStage::Running && !is_waiting {
                self.empty_caches_if_idle();
                self.give_up_if_overdue();
            } else if let ProcessStage::GivenUp(at) = self.stage {
                self.finish_giving_up(at);
            }
            self.wait();
        }
        self.warn_if_killed_after_a_wait();
        self.release_output();
        self.report_exit();
        Ok(())
    }

    /// Sleeps until something happens, and forwards the output that the process has written meanwhile.
    fn wait(&mut self) {
        PausedProcesses::resume_late_followers();
        let timeout = self.output.as_ref().and_then(RelayedOutput::timeout).unwrap_or(POLL_PERIOD);
        let sources = self.client.work.line.sources().into_iter().chain([self.exit.source()]);
        let sources = sources.chain(self.output.iter().flat_map(RelayedOutput::sources));
        self.client.broker.wait(sources, Some(timeout.min(POLL_PERIOD)));
        self.output.iter_mut().for_each(RelayedOutput::drain);
    }

    /// Moves on to the stage that a request of the process begins.
    fn take(&mut self, request: ProcessRequest) {
        match request {
            ProcessRequest::Open(_) if self.stage == ProcessStage::Restarted => {
                self.output.iter_mut().for_each(RelayedOutput::skip_start);
                self.stage = ProcessStage::AtTheDevice;
            }
            // The process has called exec. Running the new program again would not repeat the whole task.
            ProcessRequest::Open(_) => (self.stage, self.channels) = (ProcessStage::AtTheDevice, None),
            ProcessRequest::End { status, can_restart } => {
                self.output.iter_mut().for_each(RelayedOutput::drain);
                let output = self.output.as_ref().filter(|_| can_restart && self.may_run_again());
                match output.and_then(RelayedOutput::shortage) {
                    Some(shortage) if self.client.is_running() => {
                        let gpu_shortage = Some(shortage);
                        self.client.attempt_ended(AttemptExit {
                            is_seen: true,
                            gpu_shortage,
                            ..AttemptExit::default()
                        });
                        self.stage = ProcessStage::Failed;
                    }
                    _ => self.let_exit(status),
                }
            }
        }
    }

    fn may_run_again(&self) -> bool {
        self.channels.as_ref().is_some_and(|pipes| are_unread(&self.marks.dir, pipes))
            && !self.marks.file(RUNS_OTHERS, self.marks.pid).exists()
            && self.output.as_ref().is_some_and(RelayedOutput::can_be_repeated)
    }

    /// Answers the process, if the broker has decided what it waits to hear.
    fn answer(&mut self) -> Result<()> {
        let is_over = self.client.ending().is_some();
        match self.stage {
            ProcessStage::AtTheDevice if is_over || self.client.is_running() => {
                if is_over {
                    self.client.work.set_paused(false);
                }
                let must_listen = self.output.is_none() || self.clocks.have_a_known_limit();
                self.client.work.line.let_go_on(self.client.work.variable.as_deref(), must_listen);
                self.activity.progress(uptime());
                self.stage = ProcessStage::Running;
            }
            ProcessStage::Failed if is_over => self.let_exit(1),
            ProcessStage::Failed if !self.client.awaits_verdict() => {
                log::debug!("{}: has run out of GPU memory, and runs again", self.client.work.name());
                self.client.work.kill_descendants();
                self.output.as_mut().map(|output| output.restart(&mut self.client.work.line)).transpose()?;
                self.clocks.restart();
                self.client.work.line.restart();
                self.stage = ProcessStage::Restarted;
            }
            _ => {}
        }
        Ok(())
    }

    /// The process's caller may read the output as soon as the process has exited, so the output goes first. The
    /// broker is told last, when the GPU memory is free.
    fn let_exit(&mut self, status: i32) {
        self.release_output();
        self.client.work.line.let_go_on(None, false);
        self.stage = ProcessStage::Exiting(status);
    }

    fn release_output(&mut self) {
        self.output.take().into_iter().for_each(RelayedOutput::release);
    }

    /// A command that is killed after a wait has most likely met a time limit which the hook cannot stop. A pool's
    /// worker is left out, since a pool ends its workers by a signal.
    fn warn_if_killed_after_a_wait(&self) {
        let was_killed = match self.stage {
            ProcessStage::AtTheDevice => true,
            ProcessStage::Running => self.exit.status().is_some_and(|status| !status.success()),
            _ => false,
        };
        let is_a_command = self.output.is_some() && self.client.ending().is_none();
        let waited = self.clocks.time_waited();
        if was_killed
            && is_a_command
            && !self.clocks.stop_its_limit()
            && waited >= RESTING
            && fs::File::create_new(self.marks.dir.path().join(TOLD_OF_LIMITS)).is_ok()
        {
            let (name, waited) = (self.client.work.name(), Millis::from(waited));
            let text = format!(
                "{name} was killed after it had waited {waited} for GPU memory; if that was for a time limit that \
                counted the wait, put `timeout` in front of the command instead, whose limit ramjob stops"
            );
            self.session.log(Event::Warning { text });
        }
    }

    fn report_exit(&mut self) {
        let is_ended_by_its_pool =
            |status| self.client.work.is_in_a_pool() && status == exit::on_request(EndRequest::Terminate);
        let success = match self.stage {
            ProcessStage::Exiting(status) => Some(status == 0),
            // A pool ends its workers by SIGTERM, whether or not their jobs have passed.
            _ => self
                .exit
                .status()
                .filter(|&status| !is_ended_by_its_pool(status))
                .map(|status| status.success()),
        };
        let exit = AttemptExit {
            success: success == Some(true),
            is_seen: success.is_some(),
            ..AttemptExit::default()
        };
        let farewell = if self.client.is_running() { ToBroker::Exited(exit) } else { ToBroker::Leave };
        self.client.release(&farewell);
    }

    /// A pool's worker lives on between its jobs, and its framework keeps their memory. Another worker may need that
    /// memory for a job that it has already taken, and the pool ends only after that job. A job may look idle too,
    /// and end unnoticed, so the order is repeated.
    fn empty_caches_if_idle(&mut self) {
        if self.output.is_none()
            && self.activity.read(uptime(), [self.info.process.pid].into_iter())
            && self.activity.idle_time() >= RESTING
            && self.caches_emptied_at.is_none_or(|at| at.elapsed() >= RESTING)
            && self.marks.dir.listed(WAITS).next().is_some()
        {
            self.caches_emptied_at = Some(Instant::now());
            self.client.work.line.order(ProcessOrder::EmptyCaches);
        }
    }

    /// Takes the GPU from a test that hangs, while the tests that wait for it keep its runner's clock stopped.
    fn give_up_if_overdue(&mut self) {
        let Some(limit) = self.clocks.overdue() else { return };
        let (name, limit) = (self.client.work.name(), Millis::from(limit));
        let text = format!(
            "{name} ran past its time limit of {limit}, and gave its GPU memory to tests that waited"
        );
        self.session.log(Event::Warning { text });
        if !self.client.work.line.order(ProcessOrder::GiveUp) {
            self.info.process.control(Control::Kill);
        }
        self.stage = ProcessStage::GivenUp(Instant::now());
    }

    /// The broker is told only when the memory has had time to come free. Otherwise the next test would run out, and
    /// seem to have been alone.
    fn finish_giving_up(&mut self, ordered_at: Instant) {
        if self.client.is_running() && ordered_at.elapsed() >= TEARDOWN {
            self.client.release(&ToBroker::Exited(AttemptExit { is_seen: true, ..AttemptExit::default() }));
        }
        if self.clocks.have_lost_a_runner() {
            self.info.process.control(Control::Kill);
        }
    }
}
