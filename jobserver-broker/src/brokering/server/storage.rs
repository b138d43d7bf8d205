//! Everything that the broker does with files: history, profiles, logs and tidying up.
//!
//! The work is done on other threads. Answers come back as [`StorageAnswer`].

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use platform::events::EventSource;
use platform::memory;
use platform::process::ProcessId;

use super::worker::BackgroundThread;
use crate::brokering::channel::WakingChannel;
use crate::brokering::protocol::BuildSpec;
use crate::model::{BuildId, LogEntry, Millis, Record, TaskId, Unit};
use crate::store::{History, LogWriter, Profile, StateDir};
use crate::tuning::broker::HISTORY_PATIENCE;

pub enum StorageAnswer {
    LookedUp {
        task: TaskId,
        known: Known,
    },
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
    answers: WakingChannel<StorageAnswer>,
}

impl Storage {
    pub fn start(state: &StateDir) -> io::Result<Self> {
        Ok(Self {
            state: state.clone(),
            records: BackgroundThread::start(),
            files: BackgroundThread::start(),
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
                profile.into_iter().flat_map(|profile| profile.about(&unit.source)).cloned().collect();
            let [history, profile] =
                [history.about(&unit.source), profiled].map(|records| Record::telling_of(&unit, records));
            reply.send(StorageAnswer::LookedUp { task, known: Known { history, profile } });
        });
    }

    pub fn save(&mut self, build: BuildId, record: Record) {
        let (reply, state) = (self.answers.sender(), self.state.clone());
        self.records.run(move |_| {
            if let Err(error) = History::new(&state).save(&record) {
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

    pub fn open_log(&mut self, build: BuildId, unix_time: Millis, first: LogEntry) {
        let state = self.state.clone();
        self.files.run(move |logs| {
            logs.extend(LogWriter::open(&state, unix_time, build, &first).map(|log| (build, log)));
        });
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
    }
}

fn profile_key(spec: &BuildSpec) -> Option<(BuildId, PathBuf)> {
    Some((spec.id, spec.profile.clone()?.0))
}
