//! The open builds, from a build's first request until it has ended and been tidied up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;
use std::{io, mem};

use platform::events::uptime;
use platform::process::ProcessId;

use super::build_log::BuildLog;
use super::gpus;
use super::pools::{BuildEnd, PoolRecords};
use super::storage::Storage;
use super::task::BrokerTask;
use super::twins::HeaviestTwins;
use crate::brokering::client::Address;
use crate::brokering::protocol::{BuildSpec, StoppingTool};
use crate::model::{Binding, BuildId, Event, Mechanism, TaskId};
use crate::store::runtime;
use crate::tuning::broker::ABORT_LINGER;

pub struct OpenBuild {
    pub spec: BuildSpec,
    pub log: BuildLog,
    /// The connections that keep the build open.
    pub keepers: BTreeSet<TaskId>,
    pub is_aborted: bool,
    /// Where the build's compilers keep temporary files. The broker sweeps these in case the supervisor was
    /// killed.
    pub temp_dirs: BTreeSet<PathBuf>,
    pub stopping: Option<StoppingTool>,
    pub pools: PoolRecords,
    pub twins: HeaviestTwins,
    pub active_at: Duration,
    /// systemd stops the whole build after an OOM kill of any of its processes.
    pub stops_on_oom: bool,
    /// The mechanisms that have failed in this build.
    pub lost: BTreeSet<Mechanism>,
    /// The anchor was already dead at the first request, so the shims have inherited the environment of a
    /// build that is over.
    is_orphan: bool,
}

impl OpenBuild {
    fn save_pools(&mut self, end: BuildEnd, storage: &mut Storage) {
        if let Some(name) = self.pools.crowded().filter(|_| end == BuildEnd::Failed) {
            self.log.warn("crowded pool", &gpus::messages::may_have_run_out(name));
        }
        mem::take(&mut self.pools).into_records(end).for_each(|record| storage.save(self.spec.id, record));
    }

    /// Whether a build that has no tasks will get no more.
    fn is_over(&self, now: Duration, longest_gap: Duration) -> bool {
        let idle = now.saturating_sub(self.active_at);
        self.keepers.is_empty()
            && match self.spec.owned_since {
                _ if self.is_aborted => idle > ABORT_LINGER,
                Some(_) => !self.spec.anchor.is_alive(),
                None => idle >= longest_gap || (!self.is_orphan && !self.spec.anchor.is_alive()),
            }
    }
}

pub struct Builds {
    pub storage: Storage,
    /// Directories in which a killed process may have left temporary files.
    pub to_sweep: BTreeSet<PathBuf>,
    open: BTreeMap<BuildId, OpenBuild>,
    address: Address,
}

impl Builds {
    pub fn new(address: &Address) -> io::Result<Self> {
        let (storage, to_sweep) =
            (Storage::start(&address.state)?, [address.runtime.path().to_owned()].into());
        Ok(Self { storage, to_sweep, open: BTreeMap::new(), address: address.clone() })
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The build of a task. A build stays open for as long as it has a task.
    pub fn of(&self, task: &BrokerTask) -> &OpenBuild {
        &self.open[&task.build]
    }

    pub fn get(&self, id: BuildId) -> Option<&OpenBuild> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: BuildId) -> Option<&mut OpenBuild> {
        self.open.get_mut(&id)
    }

    pub fn kept_open_by(&mut self, client: TaskId) -> Option<&mut OpenBuild> {
        self.open.values_mut().find(|build| build.keepers.contains(&client))
    }

    /// The connection `client` no longer keeps its build open.
    pub fn let_go(&mut self, client: TaskId) {
        if let Some(build) = self.kept_open_by(client) {
            build.keepers.remove(&client);
        }
    }

    /// The build that a request from process `pid` belongs to. A new build is opened here.
    pub fn enter(&mut self, mut spec: BuildSpec, pid: ProcessId) -> &mut OpenBuild {
        let build = self.open.entry(spec.id).or_insert_with(|| {
            let is_orphan = !spec.anchor.is_alive();
            spec.owned_since = spec.owned_since.filter(|_| !is_orphan);
            self.storage.ask_systemd(spec.id, pid);
            self.storage.load_profile(&spec);
            let log = BuildLog::open(&spec, pid, &mut self.storage);
            let (keepers, temp_dirs, stopping, active_at) = Default::default();
            OpenBuild {
                spec,
                log,
                keepers,
                is_aborted: false,
                temp_dirs,
                stopping,
                pools: PoolRecords::default(),
                twins: HeaviestTwins::default(),
                active_at,
                stops_on_oom: false,
                lost: BTreeSet::new(),
                is_orphan,
            }
        });
        build.active_at = uptime();
        build
    }

    pub fn log(&mut self, id: BuildId, event: Event) {
        self.open.entry(id).and_modify(|build| build.log.add(event));
    }

    pub fn warn(&mut self, id: BuildId, topic: &str, text: &str) {
        self.open.entry(id).and_modify(|build| _ = build.log.warn(topic, text));
    }

    pub fn warn_of_slow_history(&mut self, id: BuildId) {
        let dir = self.address.state.path().display();
        let text = format!("the history in {dir} is too slow to read; set RAMJOB_STATE_DIR to a local disk");
        self.warn(id, "slow history", &text);
    }

    /// Cleans up after a task whose shim was killed: its temporary files, and an output that may be half written.
    pub fn tidy_up_after(&mut self, task: &BrokerTask) {
        self.to_sweep.extend(task.spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
        if let Some(output) = task.spec.output.clone().filter(|_| task.attempt.began.is_some()) {
            self.storage.tidy(move || output.discard_if_written());
        }
    }

    /// Notes that the build has no task just now.
    pub fn note_idle(&mut self, id: BuildId) {
        if let Some(build) = self.open.get_mut(&id) {
            build.log.set_binding(Binding::Dependencies);
            build.log.flush(&mut self.storage);
        }
    }

    /// Saves the history that depends on the `status` with which `client` is closing its build.
    pub fn note_status(&mut self, client: TaskId, status: i32) {
        if let Some(build) = self.open.values_mut().find(|build| build.keepers.contains(&client)) {
            let end = match status {
                _ if build.is_aborted => BuildEnd::Interrupted,
                0 => BuildEnd::Passed,
                _ => BuildEnd::Failed,
            };
            build.save_pools(end, &mut self.storage);
        }
    }

    /// `client` ceases to keep its build open. If the client is the build's supervisor, the log ends with
    /// `status`.
    pub fn close(&mut self, client: TaskId, status: i32) {
        if let Some(build) = self.open.values_mut().find(|build| build.keepers.contains(&client)) {
            build.keepers.remove(&client);
            match build.spec.owned_since {
                Some(_) => build.log.end(Some(status), &mut self.storage),
                None => build.log.flush(&mut self.storage),
            }
        }
        self.storage.confirm_log(client, None, true);
    }

    /// Flushes the logs, and ends the builds that are over and not `busy`. Returns the ids of the ended
    /// builds.
    pub fn upkeep(&mut self, busy: &BTreeSet<BuildId>, longest_gap: Duration) -> Vec<BuildId> {
        // Sweeping happens one round after the kills, so the killed processes have stopped writing.
        for dir in mem::take(&mut self.to_sweep) {
            self.storage.tidy(move || runtime::sweep(&dir));
        }
        let mut ended = Vec::new();
        for (&id, build) in &mut self.open {
            if busy.contains(&id) || !build.is_over(uptime(), longest_gap) {
                build.log.watch_machine();
                build.log.flush(&mut self.storage);
                continue;
            }
            build.save_pools(BuildEnd::Interrupted, &mut self.storage);
            build.log.end(None, &mut self.storage);
            self.storage.drop_profiles(id);
            self.to_sweep.append(&mut build.temp_dirs);
            self.to_sweep.insert(self.address.runtime.path().to_owned());
            ended.push(id);
        }
        self.open.retain(|id, _| !ended.contains(id));
        ended
    }
}
