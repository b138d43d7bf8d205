//! What every shim of one build knows. `ramjob run` hands it down in the environment, so that no shim
//! has to read a settings file; a shim that finds none works it out for itself.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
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
const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    release: String,
    pub build: BuildSpec,
    pub address: Address,
    pub settings: Settings,
    pub threads: Threads,
    /// The most commands that a build tool may run at once, by ramjob's own settings or the limit on
    /// processes. A `-j` that a person typed stands if it is no higher.
    pub cap: Option<u32>,
    pub supervisor: Option<Process>,
    scratch: RawPath,
}

impl Session {
    /// `dash_j` is a `-j` that a person typed on the build's command line.
    pub fn new(settings: Settings, anchor: &Anchor, dash_j: Option<u32>) -> Result<Self> {
        let address = Address::new(StateDir::locate()?)?;
        let cores = settings.jobs.unwrap_or_else(available_cores);
        let ceiling = ceiling::jobs(&settings, anchor, dash_j);
        let is_owner = anchor.process == Process::current();
        // One shell may run commands with different settings one after another, and then become the last.
        let traits = format!(
            "{} {cores} {:?}",
            anchor.process.number(),
            (&ceiling, settings.budget, &settings.profile, is_owner)
        );
        let folder = || {
            let dir = process::link_of(anchor.process.pid, "cwd").unwrap_or_else(settings::working_dir);
            dir.file_name().unwrap_or(OsStr::new("build")).to_string_lossy().into_owned()
        };
        let build = BuildSpec {
            id: BuildId(digest::number([traits]) >> 16),
            label: settings.label.clone().unwrap_or_else(folder).chars().take(200).collect(),
            anchor: anchor.process,
            owned_since: is_owner.then(Moment::now),
            cores,
            ceiling,
            budget: settings.budget.map(|size| Limit { size, origin: settings.origin("budget") }),
            profile: settings.profile.clone().filter(|profile| profile.exists()),
        };
        Ok(Self {
            release: protocol::RELEASE.to_owned(),
            threads: ceiling::threads(&settings, anchor, build.width()),
            cap: settings.jobs.into_iter().chain(settings.max_jobs).min(),
            supervisor: None,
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
        (session.release == protocol::RELEASE).then_some(session)
    }

    /// The session that was handed down, if its supervisor still runs.
    pub fn supervised() -> Option<Self> {
        Self::inherited().filter(|session| session.supervisor.is_some_and(Process::is_alive))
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

    /// The same, for a caller that can do without it if it cannot be made.
    pub fn scratch_path(&self) -> &Path {
        self.scratch().unwrap_or(&self.scratch)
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
            let draft = memo.with_extension(std::process::id().to_string());
            let _ = self.scratch().and_then(|_| answer_into(&draft, program, arguments));
            let answer = String::from_utf8_lossy(&fs::read(&draft).unwrap_or_default()).into_owned();
            let _ = fs::rename(&draft, &memo);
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

/// A wrapper may wait for a lock that a paused compile holds, or leave a daemon that keeps a pipe open. So
/// the answer goes to a file, and is not waited for for ever.
fn answer_into(file: &Path, program: &Path, arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(fs::File::create(file)?)
        .stderr(Stdio::null());
    let (mut child, began) = (crate::compile::mark_inside(&mut command).spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if began.elapsed() > ANSWER_PATIENCE {
            child.kill()?;
        }
        thread::sleep(Duration::from_micros(300) + began.elapsed() / 20);
    }
    Ok(())
}

/// Slurm does not always confine a job to the cores that it was given.
fn available_cores() -> u32 {
    let allocated =
        env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok()).filter(|&count| count > 0);
    thread::available_parallelism().map_or(1, |cores| cores.get() as u32).min(allocated.unwrap_or(u32::MAX))
}

/// The first dotted number in what `--version` prints, preferring one with three parts.
pub fn version_in(answer: &str) -> &str {
    let runs = || answer.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let with_dots =
        |dots| runs().map(|run| run.trim_matches('.')).find(|run| run.matches('.').count() >= dots);
    with_dots(2).or_else(|| with_dots(1)).unwrap_or_default()
}
