//! What every shim of one build knows. `ramjob run` hands it down in the environment, so that no shim
//! has to read a settings file; a shim that finds none works it out for itself.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io, thread};

use anyhow::Result;
use jobserver_broker::client::Address;
use jobserver_broker::event::{Event, Limit};
use jobserver_broker::process::{self, Process};
use jobserver_broker::protocol::{self, BuildSpec, Moment, ToBroker};
use jobserver_broker::quantity::BuildId;
use jobserver_broker::raw_path::RawPath;
use jobserver_broker::scheduler::Threads;
use jobserver_broker::state::{self, StateDir};
use jobserver_broker::{digest, runtime};
use serde::{Deserialize, Serialize};

use crate::ceiling;
use crate::lineage::Anchor;
use crate::settings::{self, Settings};

pub const VARIABLE: &str = "_RAMJOB_SESSION";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    protocol: u32,
    pub build: BuildSpec,
    pub address: Address,
    pub settings: Settings,
    pub threads: Threads,
    /// `--jobs` was given, so a `-j` inside the build is no ceiling.
    pub overrides_typed_jobs: bool,
    /// Set while a supervisor runs the build.
    pub pool: Option<PoolAddress>,
    /// That supervisor's directory for compilers' temporary files.
    pub spool: Option<RawPath>,
    scratch: RawPath,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolAddress {
    pub fifo: RawPath,
    /// It is somebody else's jobserver, and the build must not run wider than its tokens.
    pub foreign: bool,
}

impl Session {
    /// `dash_j` is a `-j` that a person typed on the build's command line.
    pub fn new(settings: Settings, anchor: &Anchor, dash_j: Option<u32>) -> Result<Self> {
        let address = Address::new(StateDir::locate()?)?;
        let cores = settings
            .jobs
            .unwrap_or_else(|| thread::available_parallelism().map_or(1, |cores| cores.get() as u32));
        let ceiling = ceiling::jobs(&settings, anchor, dash_j)?;
        // One shell may run commands with different settings one after another.
        let traits = format!(
            "{} {cores} {:?}",
            anchor.process.number(),
            (&ceiling, settings.budget, &settings.profile)
        );
        let folder = || {
            let dir = process::link_of(anchor.process.pid, "cwd").unwrap_or_else(settings::working_dir);
            dir.file_name().unwrap_or(OsStr::new("build")).to_string_lossy().into_owned()
        };
        let build = BuildSpec {
            id: BuildId(digest::number([traits]) >> 16),
            label: settings.label.clone().unwrap_or_else(folder).chars().take(200).collect(),
            anchor: anchor.process,
            owned_since: (anchor.process == Process::current()).then(Moment::now),
            cores,
            ceiling,
            budget: settings.budget.map(|size| Limit { size, origin: settings.origin("budget") }),
            profile: settings.profile.clone().filter(|profile| profile.exists()),
        };
        Ok(Self {
            protocol: protocol::VERSION,
            threads: ceiling::threads(&settings, anchor, build.width())?,
            overrides_typed_jobs: ceiling::overridden(&settings),
            pool: None,
            spool: None,
            scratch: RawPath(
                address.runtime.path().join(runtime::scratch_name(anchor.process.pid, build.id.0)),
            ),
            build,
            address,
            settings,
        })
    }

    /// The session that was handed down, unless it is another release's.
    pub fn inherited() -> Option<Self> {
        let session: Self = serde_json::from_str(&env::var(VARIABLE).ok()?).ok()?;
        (session.protocol == protocol::VERSION).then_some(session)
    }

    pub fn current() -> Result<Self> {
        let own = || {
            Self::new(Settings::load(Vec::new(), &[])?, &Anchor::find().unwrap_or_else(Anchor::parent), None)
        };
        Self::inherited().map_or_else(own, Ok)
    }

    pub fn encoded(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// A private directory that lasts as long as the build.
    pub fn scratch(&self) -> io::Result<&Path> {
        if !self.scratch.is_dir() {
            self.address.runtime.ensure()?;
            state::make_private(&self.scratch)?;
        }
        Ok(&self.scratch)
    }

    /// Adds an event to the build's log, if the broker can be reached.
    pub fn note(&self, event: Event) {
        let _ = self.address.connect().and_then(|wire| wire.send(&ToBroker::Note(self.build.clone(), event)));
    }

    /// What `program` prints when given `arguments`. It is asked once in a build, since asking
    /// costs more than all the rest that a shim does.
    pub fn ask(&self, program: &Path, arguments: &[&str]) -> String {
        let edition = fs::metadata(program).map(|file| (file.ino(), file.mtime(), file.len())).ok();
        let memo: PathBuf =
            self.scratch.join(digest::hex([format!("{program:?} {edition:?} {arguments:?}")]));
        fs::read_to_string(&memo).unwrap_or_else(|_| {
            let mut command = Command::new(program);
            crate::compile::mark_inside(
                command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).stderr(Stdio::null()),
            );
            let answer = command
                .output()
                .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
                .unwrap_or_default();
            let draft = memo.with_extension(std::process::id().to_string());
            let _ = self
                .scratch()
                .and_then(|_| fs::write(&draft, &answer))
                .and_then(|()| fs::rename(&draft, &memo));
            answer
        })
    }

    pub fn version(&self, program: &Path) -> String {
        version_in(&self.ask(program, &["--version"])).to_owned()
    }

    pub fn is_at_least(&self, program: &Path, wanted: [u32; 2]) -> bool {
        self.version(program).split('.').map(|part| part.parse::<u32>().unwrap_or(0)).ge(wanted)
    }
}

/// The first dotted number in what `--version` prints, preferring one with three parts.
pub fn version_in(answer: &str) -> &str {
    let runs = || answer.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let with_dots =
        |dots| runs().map(|run| run.trim_matches('.')).find(|run| run.matches('.').count() >= dots);
    with_dots(2).or_else(|| with_dots(1)).unwrap_or_default()
}
