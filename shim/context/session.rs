//! What every shim of one build knows. The supervisor hands the session down in the environment, so that no
//! shim has to read a settings file. A shim that inherits none works the session out for itself.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use jobserver_broker::brokering::{Address, BuildSpec, Moment, RELEASE, ToBroker};
use jobserver_broker::model::{
    BuildId, Bytes, Ceiling, CeilingOrigin, Event, Limit, LimitOrigin, Threads, digest,
};
use jobserver_broker::store::StateDir;
use jobserver_broker::tuning::shim::PROCESSES_PER_COMPILE;
use platform::memory::Limits;
use platform::process::{Process, ProcessId};
use platform::system;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::callers::Anchor;
use super::hook::{Hook, NoHook};
use super::place::Place;
use super::scratch::Scratch;
use super::shared_files::{SharedList, SharedMap};
use super::{ceiling, variables};
use crate::compilers::CompilerCall;
use crate::project::package;
use crate::settings::{self, Settings};

/// The sessions of the packages whose settings differ from the run's, by the package's name.
const PACKAGES: SharedMap<Session> = SharedMap::new("package");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    /// The release of ramjob that made the session. Another release ignores the session.
    release: String,
    pub build: BuildSpec,
    pub address: Address,
    pub settings: Settings,
    pub threads: Threads,
    /// The most commands that a build tool may run at once, by the settings `jobs` and `max_jobs` or by the
    /// limit on processes. A `-j` that the user typed is lowered to this, and otherwise kept.
    pub cap: Option<u32>,
    pub supervisor: Option<Process>,
    /// The hook that the supervisor has installed for the build, or why there is none.
    pub hook: Result<Hook, NoHook>,
    pub scratch: Scratch,
    /// The package that this process works for, once [`Session::at`] has found it.
    #[serde(skip)]
    pub package: Option<String>,
}

impl Session {
    /// `dash_j` is a `-j` that the user typed on the build's command line.
    pub fn new(settings: Settings, anchor: &Anchor, dash_j: Option<u32>) -> Result<Self> {
        let address = Address::new(StateDir::locate()?)?;
        let cores = settings.jobs.unwrap_or_else(available_cores);
        let ceiling = ceiling::jobs(&settings, anchor, dash_j);
        let is_owner = anchor.process == Process::current();
        // The build's id is made from these. One shell may be the anchor of several commands with different
        // settings, and may then `exec` the last of them, so the anchor alone does not tell builds apart.
        let traits = format!(
            "{} {cores} {:?}",
            anchor.process.number(),
            (&ceiling, settings.budget, &settings.profile, is_owner)
        );
        let folder = || {
            let dir = anchor.process.pid.working_dir().unwrap_or_else(settings::working_dir);
            dir.file_name().unwrap_or(OsStr::new("build")).to_string_lossy().into_owned()
        };
        let build = BuildSpec {
            id: BuildId(digest::number([traits]) >> 16),
            label: settings.label.clone().unwrap_or_else(folder).chars().take(200).collect(),
            anchor: anchor.process,
            owned_since: is_owner.then(Moment::now),
            cores,
            ceiling,
            budget: settings
                .budget
                .map(|size| Limit { size, origin: LimitOrigin::Setting(settings.origin("budget")) }),
            profile: settings.profile.clone().filter(|profile| profile.exists()),
            wants_reasons: log::log_enabled!(log::Level::Debug),
            is_aside: false,
        };
        Ok(Self {
            release: RELEASE.to_owned(),
            threads: ceiling::threads(&settings, anchor, build.width()),
            cap: settings.jobs.into_iter().chain(settings.max_jobs).min(),
            supervisor: None,
            hook: Err(NoHook::NotNeeded),
            package: None,
            scratch: Scratch::new(address.runtime.clone(), anchor.process.pid, build.id),
            build,
            address,
            settings,
        })
    }

    /// Makes this process the build's supervisor and installs the hook. If the limit on processes leaves too
    /// little room for the build's width, the build is narrowed.
    pub fn begin_supervising(&mut self) {
        self.supervisor = Some(Process::current());
        let gpu_dir = self.settings.gpu_tasks.then(|| self.scratch.gpu_dir());
        self.hook = Hook::install(&self.address, &self.settings).map(|hook| hook.with_gpu_dir(gpu_dir));
        let jobs = (system::spare_processes() / PROCESSES_PER_COMPILE).saturating_sub(1).max(1);
        if jobs < self.build.width().into() {
            self.cap = Some(jobs as u32);
            self.build.ceiling = Some(Ceiling { jobs: jobs as u32, origin: CeilingOrigin::ProcessLimit });
        }
    }

    /// Writes a session for each package that has settings of its own, where [`Self::at`] finds it. All the
    /// packages stay in one build, with one log.
    pub fn provide_for(&self, packages: BTreeMap<String, Settings>, dash_j: Option<u32>) -> Result<()> {
        let run_settings = serde_json::to_string(&self.settings)?;
        for (name, settings) in packages {
            let settings = self.settings.with_limits_of(settings);
            if serde_json::to_string(&settings)? != run_settings {
                let mut own =
                    Self { scratch: self.scratch.clone(), ..Self::new(settings, &Anchor::own(), dash_j)? };
                (own.build.id, own.build.owned_since) = (self.build.id, self.build.owned_since);
                own.begin_supervising();
                PACKAGES.put(self.scratch.make()?, name, &own)?;
            }
        }
        Ok(())
    }

    /// The session of a command that `parent` has started in `cwd`, with the command's package and that
    /// package's settings. `project` is the top of the project that the command's source file is in.
    pub fn at(&self, parent: ProcessId, cwd: &Path, project: Option<&Path>) -> Self {
        let place = Place { parent, top: self.supervisor.map(|supervisor| supervisor.pid), cwd, project };
        let package = self.settings.package.as_deref().map(package::normalise).or_else(|| place.package());
        let own = package.as_ref().and_then(|name| PACKAGES.get(self.scratch.path(), name));
        Self { package, ..own.unwrap_or_else(|| self.clone()) }
    }

    /// [`Self::at`] for a compiler's call.
    pub fn of_call(&self, parent: ProcessId, call: &CompilerCall) -> Self {
        self.at(parent, &call.cwd, call.project_root().as_deref())
    }

    /// The session in this process's environment. `None` if there is none, or if another release has written
    /// it.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str::<Self>(&env::var(variables::SESSION).ok()?)
            .ok()
            .filter(|session| session.release == RELEASE)
    }

    /// The inherited session, if its supervisor still runs.
    pub fn supervised() -> Option<Self> {
        Self::inherited().filter(|session| session.supervisor.is_some_and(Process::is_alive))
    }

    /// The inherited session, or else a new one for the build that this process seems to be part of.
    pub fn current() -> Result<Self> {
        let own = || {
            Self::new(Settings::load(Vec::new(), &[])?, &Anchor::find().unwrap_or_else(Anchor::parent), None)
        };
        Self::inherited().map_or_else(own, Ok)
    }

    /// The memory that the build may use now: its budget if one is set, or else what is available under the
    /// tightest limit.
    pub fn memory(&self) -> Bytes {
        let measured = || Limits::own().tightest().map(|reading| reading.available());
        self.build.budget.as_ref().map(|budget| budget.size).or_else(measured).unwrap_or_default()
    }

    pub fn encoded(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// Leaves a note for the build's supervisor, if the build has one.
    pub fn tell_supervisor<T: Serialize + DeserializeOwned>(&self, list: SharedList<T>, note: &T) {
        if let Some(supervisor) = self.supervisor
            && let Err(error) = list.add(&self.scratch.inbox(supervisor.pid), note)
        {
            log::debug!("a note for the supervisor is lost: {error:#}");
        }
    }

    /// The notes that have been left for this process.
    pub fn take_notes<T: Serialize + DeserializeOwned>(&self, list: SharedList<T>) -> Vec<T> {
        list.take(&self.scratch.own_inbox())
    }

    /// Adds an event to the build's log, if the broker can be reached.
    pub fn log(&self, event: Event) {
        let note = ToBroker::Note(self.build.clone(), event);
        if let Err(error) = self.address.connect().and_then(|wire| wire.send(&note)) {
            log::debug!("an event is not logged, since the broker cannot be reached: {error}");
        }
    }
}

/// The cores that this process may use. Slurm does not always confine a job to its allocation, so Slurm's
/// count is read too.
fn available_cores() -> u32 {
    let allocated =
        env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok()).filter(|&count| count > 0);
    system::cores().min(allocated.unwrap_or(u32::MAX))
}
