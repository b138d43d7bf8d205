//! All that the processes of one shard, or of one assembly, tell each other: one variable, and one directory.
//!
//! The [`ShardVariable`] leads to the [`SharedDir`], which lasts as long as the build and contains:
//!
//! | file | content | written by | read by |
//! |---|---|---|---|
//! | `notes` | a list of [`ShardNote`]s | any process | the supervisor, when the build ends |
//! | `fact-*` | one value for each [`ShardFact`] | the first process to work the value out | any process, by key |
//! | `misses` | one byte for each object that was not reused | an assembly's shims | an assembly's shims |
//! | `accesses-*` | the files that one compile has used | the supervisor | the shim of that compile |
//!
//! No compile reads the list of notes, so a compile costs the same however many files the build has.
//!
//! The journal of changed files is elsewhere, because it has to outlive a killed build: see `placeholder/journal.rs`.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::model::RawPath;
use platform::process::ProcessId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store::ShardedUnit;
use crate::context::{SharedList, SharedMap};

const NOTES: SharedList<ShardNote> = SharedList::new("notes");
const FACTS: &str = "fact";
const MISS_TALLY: &str = "misses";
/// How the name of each compile's access log begins.
pub const ACCESS_LOG_PREFIX: &str = "accesses-";

/// The value of the private variable that is set throughout a shard or an assembly.
pub enum ShardVariable {
    /// Compiles are sharded. The value is the directory's path.
    Sharding(SharedDir),
    /// The process is part of a compile whose file accesses the supervisor logs. The value is the log's file name.
    Watched(String),
    /// Every compile really runs. The value is empty.
    Off,
}

impl ShardVariable {
    pub const NAME: &str = "_RAMJOB_SHARD";

    /// `None` outside a shard or an assembly, and where the build has cleaned the environment.
    pub fn inherited() -> Option<Self> {
        env::var_os(Self::NAME).map(Self::parse)
    }

    /// The value that another process was started with.
    pub fn of_process(pid: ProcessId) -> Option<Self> {
        pid.initial_variable(Self::NAME).map(|value| Self::parse(value.into()))
    }

    fn parse(value: OsString) -> Self {
        match value.to_str() {
            Some("") => Self::Off,
            Some(name) if name.starts_with(ACCESS_LOG_PREFIX) => Self::Watched(name.to_owned()),
            _ => Self::Sharding(SharedDir(value.into())),
        }
    }

    pub fn value(self) -> OsString {
        match self {
            Self::Sharding(shared) => shared.0.into(),
            Self::Watched(log_name) => log_name.into(),
            Self::Off => OsString::new(),
        }
    }
}

/// Something that has happened in the build, and that the supervisor needs to know when the build ends.
#[derive(Serialize, Deserialize)]
pub enum ShardNote {
    /// A shim has met a source that could be sharded, whether or not the globs select it. `name` is the source's
    /// path within its project.
    Source { name: String, path: RawPath },
    /// A compile that the globs select, whichever shard owns it. It becomes a row of the manifest.
    Sharded(ShardedUnit),
    /// A compile that every shard has to run: its source, and the reason.
    Unshardable(String),
    /// A build tool has listed its compiles, and they have been divided among the shards.
    Listed,
    /// ninja has listed this compile, and this shard owns it. So the shard is incomplete without it.
    Due { source: String, output: RawPath },
    /// A shim has met the compile that [`Self::Due`] lists with this output.
    Met(RawPath),
    /// Real work has begun: the compile of this object, or the on-demand build of the program with this id.
    Started(RawPath),
    /// The work that [`Self::Started`] has announced under the same name has succeeded.
    Done(RawPath),
    /// The shard is about to write this file, as a placeholder or as one of its own objects.
    Output(RawPath),
    /// A directory or file to search for copies of placeholders that the journal does not list.
    Place(RawPath),
    /// A link has been answered with a placeholder.
    PlaceholderLink,
    /// A Python extension or a library that is being installed lacks objects, so the installer is bound to fail.
    UninstallableLibrary,
    /// A compile or link has run below a Python process.
    UnderPython,
    /// The shard's command is certain to run this build tool or compiler, unless the command stops early.
    ExpectedBuilder(String),
    /// The build has run a program of this name.
    Ran(String),
    /// The build has run this set-user-ID program, which got no privileges because the build is watched.
    Unprivileged(String),
    /// The process that was writing this wheel was kept from reading a placeholder.
    RefusedWheel(RawPath),
    /// The build was kept from changing a file, since the journal could not save a copy for this reason.
    RefusedChange(String),
    /// The supervisor has been asked to stop, as by SIGINT or SIGTERM.
    Interrupted,
    /// The assembly has reused an object.
    Reused,
    /// The assembly has compiled this source itself, because another release of ramjob made the shard.
    Unproven(String),
    /// The assembly could not reuse an object, which counts against `min_reuse`.
    Missed(MissedFile),
}

#[derive(Serialize, Deserialize)]
pub struct MissedFile {
    pub source: String,
    pub why: String,
}

/// All of a build's notes, gathered by kind. [`ShardNote`] explains each kind.
#[derive(Default)]
pub struct ShardNotes {
    pub source_names: Vec<String>,
    pub source_paths: BTreeSet<PathBuf>,
    pub sharded: BTreeSet<ShardedUnit>,
    pub unshardable: BTreeSet<String>,
    pub is_listed: bool,
    due: Vec<(String, PathBuf)>,
    met: BTreeSet<PathBuf>,
    started: BTreeSet<PathBuf>,
    done: BTreeSet<PathBuf>,
    pub outputs: BTreeSet<PathBuf>,
    pub places: BTreeSet<PathBuf>,
    pub has_placeholder_link: bool,
    pub has_uninstallable_library: bool,
    pub is_under_python: bool,
    pub expected_builders: Vec<String>,
    pub programs_run: BTreeSet<String>,
    pub unprivileged: BTreeSet<String>,
    pub refused_wheels: BTreeSet<PathBuf>,
    pub refused_changes: BTreeSet<String>,
    pub was_interrupted: bool,
    pub reused: usize,
    pub unproven: Vec<String>,
    pub misses: Vec<MissedFile>,
}

impl ShardNotes {
    fn add(&mut self, note: ShardNote) {
        match note {
            ShardNote::Source { name, path } => {
                self.source_names.push(name);
                self.source_paths.insert(path.0);
            }
            ShardNote::Sharded(unit) => _ = self.sharded.insert(unit),
            ShardNote::Unshardable(compile) => _ = self.unshardable.insert(compile),
            ShardNote::Listed => self.is_listed = true,
            ShardNote::Due { source, output } => self.due.push((source, output.0)),
            ShardNote::Met(output) => _ = self.met.insert(output.0),
            ShardNote::Started(work) => _ = self.started.insert(work.0),
            ShardNote::Done(work) => _ = self.done.insert(work.0),
            ShardNote::Output(file) => _ = self.outputs.insert(file.0),
            ShardNote::Place(place) => _ = self.places.insert(place.0),
            ShardNote::PlaceholderLink => self.has_placeholder_link = true,
            ShardNote::UninstallableLibrary => self.has_uninstallable_library = true,
            ShardNote::UnderPython => self.is_under_python = true,
            ShardNote::ExpectedBuilder(program) => self.expected_builders.push(program),
            ShardNote::Ran(program) => _ = self.programs_run.insert(program),
            ShardNote::Unprivileged(program) => _ = self.unprivileged.insert(program),
            ShardNote::RefusedWheel(wheel) => _ = self.refused_wheels.insert(wheel.0),
            ShardNote::RefusedChange(reason) => _ = self.refused_changes.insert(reason),
            ShardNote::Interrupted => self.was_interrupted = true,
            ShardNote::Reused => self.reused += 1,
            ShardNote::Unproven(source) => self.unproven.push(source),
            ShardNote::Missed(miss) => self.misses.push(miss),
        }
    }

    /// The sources that ninja has listed for this shard, and whose compiles no shim has seen.
    pub fn unmet_sources(&self) -> impl Iterator<Item = &String> {
        self.due.iter().filter(|(_, output)| !self.met.contains(output)).map(|(source, _)| source)
    }

    /// Whether the shard is known to have work left: a compile that has not succeeded, or one that never began.
    pub fn has_work_left(&self) -> bool {
        self.started != self.done || self.unmet_sources().next().is_some()
    }
}

/// The key of a value that is worked out once in a build, and never changes. Each variant's comment begins with the
/// type of its value, which a reader has to ask for.
#[derive(Clone, Copy)]
pub enum ShardFact<'a> {
    /// `ShardedBuild`: what the supervisor has set up, before the build's command starts.
    Setup,
    /// `Split`: the plan for one package's part of the profile. The empty name has the plan for the whole profile.
    Plan(&'a str),
    /// `Split`: the plan for a package that the profile does not name, from the measurements that name no package.
    PlanOfOtherPackages,
    /// `()`: the compiles that this ninja process or compilation database lists have been given their owners.
    Divided(&'a OsStr),
    /// `u32`: the shard that compiles this object, which a build tool has listed.
    Owner(&'a Path),
    /// `()`: the notes about this calling process, and those above it, have been made.
    CallerNoted(u64),
    /// `()`: a placeholder exists. The date of the fact's file is when the first one was written.
    FirstPlaceholder,
    /// `RawPath`: the binary of which all placeholders of this description are copies.
    Template(&'a str),
    /// `Recipe`: the call that the placeholder with this id has answered.
    Recipe(&'a str),
    /// `RawPath`: the real file that has been built on demand for the placeholder with this id.
    Built(&'a str),
    /// `()`: under `shard_filter = source`, the shard has compiled at least one object.
    AnySelectedObject,
    /// `()`: under `shard_filter = source`, the shard has compiled the object with this path, or this digest.
    SelectedObject(&'a OsStr),
    /// `String`: the digest of the large file with this path, size and date.
    Digest(&'a str),
    /// `Candidates`: what the shards have delivered to the assembly for this source.
    Candidates(&'a str),
}

impl ShardFact<'_> {
    fn key(self) -> OsString {
        let join = |kind: &str, subject: &OsStr| [kind.as_ref(), subject].join(" ".as_ref());
        match self {
            Self::Setup => "setup".into(),
            Self::Plan(package) => join("plan", package.as_ref()),
            Self::PlanOfOtherPackages => "other-plan".into(),
            Self::Divided(list) => join("divided", list),
            Self::Owner(object) => join("owner", object.as_ref()),
            Self::CallerNoted(process) => format!("caller {process}").into(),
            Self::FirstPlaceholder => "first-placeholder".into(),
            Self::Template(description) => join("template", description.as_ref()),
            Self::Recipe(id) => join("recipe", id.as_ref()),
            Self::Built(id) => join("built", id.as_ref()),
            Self::AnySelectedObject => "any-selected".into(),
            Self::SelectedObject(object) => join("selected", object),
            Self::Digest(file) => join("digest", file.as_ref()),
            Self::Candidates(source) => join("candidates", source.as_ref()),
        }
    }
}

/// The directory that the processes of one sharded build share. They also keep their temporary files in it.
#[derive(Clone)]
pub struct SharedDir(PathBuf);

impl SharedDir {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Makes the directory, and returns the present time by the clock that dates files, which lags the real clock.
    pub fn create(&self) -> Result<SystemTime> {
        fs::create_dir_all(&self.0).with_context(|| self.cannot_write())?;
        Ok(fs::metadata(&self.0)?.modified()?)
    }

    pub fn note(&self, note: ShardNote) -> Result<()> {
        NOTES.add(self, &note)
    }

    /// [`Self::note`] for a caller that has no way to fail.
    pub fn note_or_log(&self, note: ShardNote) {
        if let Err(error) = self.note(note) {
            log::debug!("a note for the shard's supervisor is lost: {error:#}");
        }
    }

    /// Reads every note so far. That takes time in proportion to the build's size, so it is not for each compile.
    pub fn notes(&self) -> ShardNotes {
        let mut notes = ShardNotes::default();
        NOTES.read(self).into_iter().for_each(|note| notes.add(note));
        notes
    }

    /// Notes an object that the assembly cannot reuse, and adds it to [`Self::miss_count`].
    pub fn note_miss(&self, miss: MissedFile) -> Result<()> {
        self.note(ShardNote::Missed(miss))?;
        let tally = File::options().append(true).create(true).open(self.join(MISS_TALLY));
        tally.and_then(|mut tally| tally.write_all(b"x")).with_context(|| self.cannot_write())
    }

    pub fn miss_count(&self) -> usize {
        fs::metadata(self.join(MISS_TALLY)).map_or(0, |tally| tally.len() as usize)
    }

    /// Stores a fact's value, unless the fact has one already.
    pub fn put<T: Serialize + DeserializeOwned>(&self, fact: ShardFact<'_>, value: &T) -> Result<()> {
        SharedMap::new(FACTS).put(self, fact.key(), value)
    }

    pub fn get<T: Serialize + DeserializeOwned>(&self, fact: ShardFact<'_>) -> Option<T> {
        SharedMap::new(FACTS).get(self, fact.key())
    }

    pub fn has(&self, fact: ShardFact<'_>) -> bool {
        SharedMap::<()>::new(FACTS).has(self, fact.key())
    }

    /// A fact's value. The first process to ask calls `work_out`, and the others wait for the result.
    pub fn once<T: Serialize + DeserializeOwned>(
        &self,
        fact: ShardFact<'_>,
        work_out: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        SharedMap::new(FACTS).once(self, fact.key(), work_out)
    }

    /// The file of a fact's value. The process that works the value out may use the same name with an extension.
    pub fn file_of(&self, fact: ShardFact<'_>) -> PathBuf {
        SharedMap::<()>::new(FACTS).file(self, fact.key())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.display())
    }
}

impl Deref for SharedDir {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for SharedDir {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}
