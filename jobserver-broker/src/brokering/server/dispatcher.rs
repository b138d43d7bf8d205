//! Routes each request, and each answer from the storage, to the part of the broker that handles it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{io, mem};

use platform::events::{EventSource, uptime};
use platform::process::{Process, ProcessId};

use super::builds::Builds;
use super::coordinator::Coordinator;
use super::history_waits::HistoryWaits;
use super::outbox::Outbox;
use super::storage::{Known, StorageAnswer};
use super::task::BrokerTask;
use crate::brokering::client::Address;
use crate::brokering::protocol::{BuildSpec, CommandLimits, TaskSpec, ToBroker, ToClient};
use crate::model::{Bytes, CommandKey, Outcome, RawPath, TaskId, TaskState};
use crate::tuning::broker::{KILL_PATIENCE, LONGEST_BUILD_GAP};

pub struct Dispatcher {
    builds: Builds,
    coordinator: Coordinator,
    waits: HistoryWaits,
    /// Requests to close a build that have only just come, each with the build's exit status.
    close_requests: Vec<(TaskId, i32)>,
    /// The process that each client has adopted. The client may have paused that process even if it was given
    /// no task, so the broker resumes the process when the client dies.
    adopted: BTreeMap<TaskId, Process>,
    outbox: Outbox,
}

impl Dispatcher {
    pub fn new(address: &Address, outbox: Outbox, open_files: u64) -> io::Result<Self> {
        let (builds, coordinator) = (Builds::new(address)?, Coordinator::new(outbox.clone(), open_files)?);
        let (waits, close_requests, adopted) = Default::default();
        Ok(Self { builds, coordinator, waits, close_requests, adopted, outbox })
    }

    pub fn is_idle(&self) -> bool {
        self.builds.is_empty()
    }

    pub fn has_close_requests(&self) -> bool {
        !self.close_requests.is_empty()
    }

    /// The first source is ready when the storage has answers, and the second when the GPUs have been read.
    pub fn sources(&self) -> [EventSource<'_>; 2] {
        [self.builds.storage.source(), self.coordinator.gpu_watch.source()]
    }

    pub fn collect_gpu_reading(&mut self) {
        self.coordinator.collect_gpu_reading(&mut self.builds);
    }

    /// Each source is ready when a command that has a core, but no connection, has exited.
    pub fn exits(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.coordinator.core_queue.exits()
    }

    pub fn collect_exits(&mut self) {
        self.coordinator.collect_exits(&mut self.builds);
    }

    /// When [`Self::decide`] next has work, if no request comes first.
    pub fn next_decision(&self) -> Option<Duration> {
        self.coordinator.next_decision()
    }

    pub fn decide(&mut self) {
        self.coordinator.decide(&mut self.builds);
        self.coordinator.hand_out_spare_cores(&mut self.builds);
    }

    /// `pid` is the process at the other end of the connection `client`.
    pub fn handle(&mut self, client: TaskId, pid: ProcessId, message: ToBroker) {
        if message == ToBroker::Ping {
            let is_in_a_crowd = self.coordinator.backlog.contains(client);
            return self
                .outbox
                .send(client, if is_in_a_crowd { ToClient::PingLater } else { ToClient::Pong });
        }
        // A task that a new broker takes over reports its steps at once, and still waits for its history.
        if let (ToBroker::Steps(steps), Some((_, task))) = (&message, self.waits.arrivals.get_mut(&client)) {
            return task.attempt.step_report = Some(steps.clone());
        }
        // A task that is running already may send its next message before its history has been read. The task
        // then goes on without history.
        self.submit_now(client);
        match message {
            ToBroker::Open(spec) => {
                let build = spec.id;
                self.builds.enter(spec, pid).keepers.insert(client);
                self.builds.storage.confirm_log(client, Some(build), false);
            }
            ToBroker::Abort => self.abort(client),
            ToBroker::Close { status } => self.close_requests.push((client, status)),
            ToBroker::EndIdleBuilds => {
                self.end_builds(Duration::ZERO);
                self.close_requests.push((client, 0));
            }
            ToBroker::Note(spec, event) => self.builds.enter(spec, pid).log.add(event),
            ToBroker::Follow(spec, tree) => {
                let build = self.builds.enter(spec, pid).spec.id;
                self.builds.storage.load_tree(build, tree, self.coordinator.chain_around(pid));
            }
            ToBroker::Acquire(..) if self.coordinator.tasks.contains_key(&client) => {}
            ToBroker::Acquire(build, task) => self.acquire(client, pid, build, task),
            ToBroker::AwaitCore(build, process, limits, key) => {
                self.await_core(client, pid, build, process, limits, key)
            }
            ToBroker::Steps(steps) => self.coordinator.note_steps(client, steps),
            ToBroker::Exited(exit) => {
                if let Some(outcome) = self.coordinator.judge_exit(client, &exit, &mut self.builds) {
                    self.end(client, outcome, exit.largest);
                }
            }
            ToBroker::Lost(mechanism) => self.coordinator.lose(client, mechanism, &mut self.builds),
            ToBroker::Leave => self.end(client, Outcome::Abandoned, Bytes::ZERO),
            ToBroker::Stopping(build, tool) => {
                self.coordinator.withdraw_from(tool.into(), self.builds.enter(build, pid))
            }
            ToBroker::Desert => {
                self.builds.let_go(client);
                self.end(client, Outcome::Abandoned, Bytes::ZERO);
            }
            ToBroker::Ping => {}
        }
    }

    /// Cleans up after a closed connection. If the client still had a task or a build, its process was
    /// killed.
    pub fn disconnect(&mut self, client: TaskId) {
        self.coordinator.core_queue.leave(client);
        if let Some(process) = self.adopted.remove(&client) {
            process.resume_with_watchers();
        }
        self.submit_now(client);
        if let Some(task) = self.coordinator.tasks.get(&client) {
            self.builds.tidy_up_after(task);
            self.end(client, Outcome::Abandoned, Bytes::ZERO);
        }
        if self.builds.kept_open_by(client).is_some_and(|build| build.spec.owned_since.is_some()) {
            self.abort(client);
        }
        self.builds.let_go(client);
    }

    /// A build is closed once its history has been saved, and its client is answered once the log is too.
    pub fn begin_closing(&mut self) {
        for (client, status) in mem::take(&mut self.close_requests) {
            self.waits.closings.insert(client, (uptime(), status));
            if let Some(build) = self.builds.kept_open_by(client).map(|build| build.spec.id) {
                self.coordinator.save_timings(build, &mut self.builds);
            }
            self.builds.note_status(client, status);
            self.builds.storage.confirm_history(client);
        }
    }

    pub fn collect_storage_answers(&mut self) {
        for answer in self.builds.storage.answers() {
            self.waits.is_stuck &= !matches!(answer, StorageAnswer::LookedUp { .. });
            match answer {
                StorageAnswer::LookedUp { task, known } => self.submit(task, known),
                StorageAnswer::TreeLoaded(tree) if self.builds.get(tree.build).is_none() => {}
                StorageAnswer::TreeLoaded(tree) => self.coordinator.follow(tree, &mut self.builds),
                StorageAnswer::HistorySaved { client } => self.close(client),
                StorageAnswer::LogWritten { client, was_closing: true, .. } => {
                    self.outbox.send(client, ToClient::Closed)
                }
                StorageAnswer::LogWritten { client, path, .. } => {
                    self.outbox.send(client, ToClient::Opened { log: path.map(RawPath) })
                }
                StorageAnswer::Warning { build, topic, text } => self.builds.warn(build, topic, &text),
                StorageAnswer::StopsOnOom { build } => {
                    if let Some(build) = self.builds.get_mut(build) {
                        build.stops_on_oom = true;
                    }
                }
            }
        }
    }

    pub fn upkeep(&mut self) {
        self.give_up_on_slow_history();
        self.give_up_on_kills();
        self.collect_exits();
        self.end_builds(LONGEST_BUILD_GAP);
    }

    /// Ends the builds that are over. One with no supervisor is over when it has had no task for `longest_gap`.
    fn end_builds(&mut self, longest_gap: Duration) {
        let mut busy: BTreeSet<_> = self.all_tasks().map(|(_, task)| task.build).collect();
        busy.extend(self.coordinator.core_queue.builds());
        for ended in self.builds.upkeep(&busy, longest_gap) {
            self.coordinator.groups.forget(ended);
            self.coordinator.save_timings(ended, &mut self.builds);
        }
    }

    pub fn finish(&mut self) {
        self.builds.storage.finish();
    }

    /// The tasks in the scheduler, and those that still wait for their history. The backlog is left out.
    fn all_tasks(&self) -> impl Iterator<Item = (&TaskId, &BrokerTask)> {
        self.coordinator.tasks.iter().chain(self.waits.arrivals.iter().map(|(id, (_, task))| (id, task)))
    }

    fn acquire(&mut self, id: TaskId, pid: ProcessId, build: BuildSpec, spec: TaskSpec) {
        self.adopted.extend(spec.adopted.map(|process| (id, process)));
        if self.is_part_of_a_task(pid, &build) || self.is_part_of_a_test(&spec) {
            return self.outbox.send(id, ToClient::Inside);
        }
        let open = self.builds.enter(build.clone(), pid);
        open.temp_dirs.extend(spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
        if open.is_aborted && !spec.traits.is_detached {
            return self.outbox.send(id, ToClient::Abort);
        }
        let group = self.coordinator.groups.find(&build, spec.adopted.map_or(pid, |compiler| compiler.pid));
        if !self.waits.is_stuck {
            self.builds.storage.look_up(id, &build, &spec.unit);
        }
        self.waits.arrivals.insert(id, (uptime(), BrokerTask::new(build.id, group, spec, pid)));
        if self.waits.is_stuck {
            self.give_up_on_slow_history();
        }
    }

    fn await_core(
        &mut self,
        id: TaskId,
        pid: ProcessId,
        build: BuildSpec,
        process: Process,
        limits: CommandLimits,
        key: CommandKey,
    ) {
        if self.is_part_of_a_task(pid, &build) {
            return self.outbox.send(id, ToClient::Inside);
        }
        let open = self.builds.enter(build.clone(), pid);
        if open.is_aborted {
            return self.outbox.send(id, ToClient::Abort);
        }
        if let Some(stopping) = open.stopping {
            self.outbox.send(id, ToClient::Withdraw(stopping));
        }
        self.coordinator.place_command(id, build.id, key);
        self.coordinator.await_core(id, build.id, process, limits);
    }

    /// Whether the process that asks for a grant is part of a task that has one. Usually a variable in the
    /// environment says so, but an adopted compiler lacks that variable, and a wrapper may clear the
    /// environment.
    fn is_part_of_a_task(&self, pid: ProcessId, build: &BuildSpec) -> bool {
        let may_have_lost_variables = build.owned_since.is_none() || build.anchor.pid == pid;
        let may_enclose = |task: &&BrokerTask| {
            match task.spec.adopted {
                // The processes that an adopted command starts are tasks of their own.
                Some(_) => !task.spec.unit.is_command(),
                None => may_have_lost_variables && task.state != TaskState::Waiting,
            }
        };
        let enclosing: Vec<_> = self.all_tasks().map(|(_, task)| task).filter(may_enclose).collect();
        let is_a_root = |pid| enclosing.iter().any(|task| task.tree.root() == pid);
        // An adopted wrapper script may `exec` a shim, which then asks under the wrapper's own process id.
        enclosing.iter().any(|task| task.spec.adopted.is_some_and(|wrapper| wrapper.pid == pid))
            || (!enclosing.is_empty() && pid.ancestry().skip(1).any(|info| is_a_root(info.process.pid)))
    }

    /// Whether `spec` is a test of a pytest that another test has started. The outer test has the GPU memory for both.
    fn is_part_of_a_test(&self, spec: &TaskSpec) -> bool {
        let worker_of = |spec: &TaskSpec| {
            spec.adopted.filter(|_| spec.gpu.as_ref().is_some_and(|gpu| gpu.is_in_a_worker))
        };
        let runs_a_test = |process| self.all_tasks().any(|(_, task)| worker_of(&task.spec) == Some(process));
        worker_of(spec)
            .is_some_and(|worker| worker.pid.ancestry().skip(1).any(|above| runs_a_test(above.process)))
    }

    fn submit(&mut self, id: TaskId, known: Known) {
        if let Some((_, task)) = self.waits.arrivals.remove(&id) {
            self.coordinator.submit(id, task, known, &mut self.builds);
        }
    }

    /// Brings the client's task, if it has one, into the scheduler without waiting for its history or its turn.
    fn submit_now(&mut self, client: TaskId) {
        self.submit(client, Known::default());
        self.coordinator.take_from_backlog(client);
    }

    fn end(&mut self, id: TaskId, outcome: Outcome, largest: Bytes) {
        self.adopted.remove(&id);
        let Some(build) = self.coordinator.finish(id, outcome, largest, &mut self.builds) else { return };
        if !self.all_tasks().any(|(_, other)| other.build == build) {
            self.builds.note_idle(build);
        }
    }

    fn abort(&mut self, keeper: TaskId) {
        let Some(build) = self.builds.kept_open_by(keeper) else { return };
        (build.is_aborted, build.active_at) = (true, uptime());
        let build = build.spec.id;
        self.all_tasks()
            .chain(self.coordinator.backlog.tasks_of(build))
            .filter(|(_, task)| task.build == build && !task.spec.traits.is_detached)
            .map(|(&id, _)| id)
            .chain(self.coordinator.core_queue.waiting_in(build))
            .for_each(|id| self.outbox.send(id, ToClient::Abort));
    }

    fn close(&mut self, client: TaskId) {
        if let Some((_, status)) = self.waits.closings.remove(&client) {
            self.builds.close(client, status);
        }
    }

    /// Forgets the tasks whose clients have not obeyed a kill in time, as when a client is frozen or blocked
    /// on its output. Other tasks must not wait for that memory for ever, so it counts as another program's
    /// from now on.
    fn give_up_on_kills(&mut self) {
        let is_overdue =
            |task: &BrokerTask| task.attempt.killed_at.is_some_and(|at| uptime() > at + KILL_PATIENCE);
        let overdue: Vec<_> =
            self.all_tasks().filter(|(_, task)| is_overdue(task)).map(|(&id, _)| id).collect();
        for id in overdue {
            self.outbox.send(id, ToClient::AskAgain);
            self.end(id, Outcome::Abandoned, Bytes::ZERO);
        }
    }

    fn give_up_on_slow_history(&mut self) {
        let (arrivals, closings) = self.waits.overdue(uptime());
        for (id, build) in arrivals {
            self.builds.warn_of_slow_history(build);
            self.submit(id, Known::default());
        }
        closings.into_iter().for_each(|client| self.close(client));
    }
}
