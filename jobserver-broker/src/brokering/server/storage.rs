//! Everything that the broker does with files: history, timings, profiles, logs, statistics and tidying up.
//!
//! The work is done on other threads. Answers come back as [`StorageAnswer`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use platform::events::EventSource;
use platform::memory;
use platform::process::ProcessId;

use super::chains::LoadedTree;
use super::worker::BackgroundThread;
use crate::brokering::channel::WakingChannel;
use crate::brokering::protocol::{BuildSpec, TreeSpec};
use crate::model::{BuildGraph, BuildId, CommandChain, LogEntry, Millis, Record, TaskId, Timings, Unit};
use crate::store::{History, LogWriter, Profile, StateDir, Statistics, TimingsFile};
use crate::tuning::broker::HISTORY_PATIENCE;

pub enum StorageAnswer {
    LookedUp {
        task: TaskId,
        known: Known,
    },
    TreeLoaded(LoadedTree),
    /// All history that was handed over before `client` asked to close its build is saved.
    HistorySaved {
        client: TaskId,
    },
    /// The build's log is written out, up to where `client` asked.
    LogWritten {
        client: TaskId,
        path: Option<PathBuf>,
        was_closing: bool,
    },
    Warning {
        build: BuildId,
        topic: &'static str,
        text: String,
    },
    /// systemd stops the whole build after an OOM kill of any of its processes.
    StopsOnOom {
        build: BuildId,
    },
}

/// The records of one source, newest first.
#[derive(Default)]
pub struct Known {
    pub history: Vec<Record>,
    pub profile: Vec<Record>,
}

impl Known {
    /// The architectures that `unit` had when it was last recorded, and has no more, as a list to show.
    /// `None` if there are none. A source that a build compiles once for each architecture has a record for
    /// each, and so has lost none.
    pub fn dropped_architectures(&self, unit: &Unit) -> Option<String> {
        [&self.history, &self.profile].into_iter().find_map(|records| {
            let last =
                records.first().filter(|_| records.iter().all(|record| record.unit.archs != unit.archs))?;
            let dropped: Vec<_> =
                last.unit.archs.iter().filter(|arch| !unit.archs.contains(arch)).cloned().collect();
            (!dropped.is_empty()).then(|| dropped.join(", "))
        })
    }
}

pub struct Storage {
    state: StateDir,
    /// History and profiles have a thread apart from logs and tidying, so that grants do not wait while
    /// gigabytes of temporary files are removed.
    records: BackgroundThread<HashMap<(BuildId, PathBuf), Profile>>,
    files: BackgroundThread<HashMap<BuildId, LogWriter>>,
    /// Counting a large log takes a while, and the build that is starting must not wait for that.
    statistics: BackgroundThread<()>,
    answers: WakingChannel<StorageAnswer>,
}

impl Storage {
    pub fn start(state: &StateDir) -> io::Result<Self> {
        Ok(Self {
            state: state.clone(),
            records: BackgroundThread::start(),
            files: BackgroundThread::start(),
            statistics: BackgroundThread::start(),
            answers: WakingChannel::new()?,
        })
    }

    /// The source is ready when there are answers.
    pub fn source(&self) -> EventSource<'_> {
        self.answers.source()
    }

    pub fn answers(&self) -> Vec<StorageAnswer> {
        self.answers.take_all()
    }

    /// Reads the profile that `spec` names, unless the build has that profile already. Each package of a
    /// build may name its own.
    pub fn load_profile(&mut self, spec: &BuildSpec) {
        let Some(key) = profile_key(spec) else { return };
        let reply = self.answers.sender();
        self.records.run(move |profiles| {
            profiles.entry(key).or_insert_with_key(|&(build, ref path)| {
                Profile::read(path).unwrap_or_else(|error| {
                    let text = format!("the profile was not used: {error}");
                    reply.send(StorageAnswer::Warning { build, topic: "profile", text });
                    Profile::default()
                })
            });
        });
    }

    pub fn drop_profiles(&mut self, build: BuildId) {
        self.records.run(move |profiles| profiles.retain(|(owner, _), _| *owner != build));
    }

    pub fn look_up(&mut self, task: TaskId, spec: &BuildSpec, unit: &Unit) {
        self.load_profile(spec);
        let (reply, history) = (self.answers.sender(), History::new(&self.state));
        let (key, unit) = (profile_key(spec), unit.clone());
        self.records.run(move |profiles| {
            let profile = key.and_then(|key| profiles.get(&key));
            let profiled =
                |name: &str| profile.into_iter().flat_map(|profile| profile.about(name)).cloned().collect();
            let (history, profile) =
                (records_for(&unit, |name| history.about(name)), records_for(&unit, profiled));
            reply.send(StorageAnswer::LookedUp { task, known: Known { history, profile } });
        });
    }

    /// Reads a tree's graph and timings. The answer comes before that to any later look-up.
    pub fn load_tree(
        &mut self,
        build: BuildId,
        TreeSpec { tool, dir, graph, window }: TreeSpec,
        outer: Option<CommandChain>,
    ) {
        let (reply, file) = (self.answers.sender(), TimingsFile::new(&self.state, &tool, &dir));
        self.records.run(move |_| {
            reply.send(match graph.map(|path| take_graph(&path)).transpose() {
                Ok(graph) => StorageAnswer::TreeLoaded(LoadedTree {
                    build,
                    timings: file.read(),
                    file,
                    graph,
                    window,
                    outer,
                }),
                Err(error) => {
                    let text = format!("the graph of {tool}'s commands was not used: {error}");
                    StorageAnswer::Warning { build, topic: "graph", text }
                }
            })
        });
    }

    pub fn save(&mut self, build: BuildId, record: Record) {
        self.save_with(build, move |state| History::new(state).save(&record));
    }

    pub fn save_timings(&mut self, build: BuildId, file: TimingsFile, timings: Timings) {
        self.save_with(build, move |_| file.write(&timings));
    }

    fn save_with(
        &mut self,
        build: BuildId,
        write: impl FnOnce(&StateDir) -> io::Result<()> + Send + 'static,
    ) {
        let (reply, state) = (self.answers.sender(), self.state.clone());
        self.records.run(move |_| {
            if let Err(error) = write(&state) {
                let dir = state.path().display();
                let text = format!("history cannot be saved in {dir} ({error}); set RAMJOB_STATE_DIR");
                reply.send(StorageAnswer::Warning { build, topic: "history", text });
            }
        });
    }

    pub fn confirm_history(&mut self, client: TaskId) {
        let reply = self.answers.sender();
        self.records.run(move |_| reply.send(StorageAnswer::HistorySaved { client }));
    }

    /// Also counts the earlier builds. That is not done as a build ends, since its user may then be copying or
    /// removing the state directory.
    pub fn open_log(&mut self, build: BuildId, unix_time: Millis, first: LogEntry) {
        let state = self.state.clone();
        self.files.run(move |logs| {
            logs.extend(LogWriter::open(&state, unix_time, build, &first).map(|log| (build, log)));
        });
        let state = self.state.clone();
        self.statistics.run(move |_| Statistics::update(&state));
    }

    pub fn write_log(&mut self, build: BuildId, entries: Vec<LogEntry>) {
        self.files.run(move |logs| {
            if let Some(log) = logs.get_mut(&build) {
                entries.iter().for_each(|entry| log.write(entry));
                let _ = log.flush();
            }
        });
    }

    pub fn close_log(&mut self, build: BuildId) {
        self.files.run(move |logs| drop(logs.remove(&build)));
    }

    pub fn confirm_log(&mut self, client: TaskId, build: Option<BuildId>, was_closing: bool) {
        let reply = self.answers.sender();
        self.files.run(move |logs| {
            let path = build.and_then(|build| Some(logs.get(&build)?.path.clone()));
            reply.send(StorageAnswer::LogWritten { client, path, was_closing });
        });
    }

    /// Finds out whether systemd stops the build after an OOM kill. `pid` is one of the build's processes.
    pub fn ask_systemd(&mut self, build: BuildId, pid: ProcessId) {
        let reply = self.answers.sender();
        self.files.run(move |_| {
            if memory::service_that_stops_on_oom(pid).is_some() {
                reply.send(StorageAnswer::StopsOnOom { build });
            }
        });
    }

    pub fn tidy(&mut self, chore: impl FnOnce() + Send + 'static) {
        self.files.run(|_| chore());
    }

    pub fn finish(&mut self) {
        self.records.finish(HISTORY_PATIENCE);
        self.files.finish(HISTORY_PATIENCE);
        self.statistics.finish(HISTORY_PATIENCE);
    }
}

/// The records that can guide `unit`. `about` gives all those of one name. A unit that has a detail in its name and no
/// record yet takes the records of its general name, under which earlier releases have stored it.
fn records_for(unit: &Unit, about: impl Fn(&str) -> Vec<Record>) -> Vec<Record> {
    let mut records = about(&unit.source);
    if let Some(general) = unit.general_name().filter(|_| records.is_empty()) {
        records = about(general);
        records.iter_mut().for_each(|record| record.unit.source.clone_from(&unit.source));
    }
    Record::telling_of(unit, records)
}

/// Reads the graph that a shim has left in its build's scratch directory, and removes the file.
fn take_graph(path: &Path) -> io::Result<BuildGraph> {
    let graph: BuildGraph = serde_json::from_slice(&fs::read(path)?)?;
    fs::remove_file(path)?;
    if graph.is_whole() { Ok(graph) } else { Err(io::Error::other("it needs a command that it lacks")) }
}

fn profile_key(spec: &BuildSpec) -> Option<(BuildId, PathBuf)> {
    Some((spec.id, spec.profile.clone()?.0))
}
