//! Everything that the broker does with files: history, profiles, logs and tidying up.
//!
//! The work is done on other threads. Answers come back as [`Done`], and make a descriptor readable.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::worker::Worker;
use crate::event::Entry;
use crate::history::History;
use crate::journal::Journal;
use crate::profile::Profile;
use crate::quantity::{BuildId, JobId, Millis};
use crate::recording::Record;
use crate::state::StateDir;
use crate::systemd;
use crate::unit::Unit;

/// How long the broker waits for the history before it goes on without.
pub const HISTORY_PATIENCE: Duration = Duration::from_secs(5);

pub enum Done {
    LookedUp {
        job: JobId,
        known: Known,
    },
    /// All history that was handed over before `peer` asked to close its build is saved.
    HistorySaved {
        peer: JobId,
    },
    /// The build's log is written out, up to where `peer` asked.
    LogWritten {
        peer: JobId,
        path: Option<PathBuf>,
        was_closing: bool,
    },
    Warning {
        build: BuildId,
        topic: &'static str,
        text: String,
    },
    /// systemd ends the whole build if the kernel kills one of its processes.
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

#[derive(Clone)]
struct Reply {
    sender: Sender<Done>,
    bell: Arc<UnixStream>,
}

impl Reply {
    fn send(&self, done: Done) {
        let _ = self.sender.send(done);
        let _ = (&*self.bell).write(&[0]);
    }
}

pub struct Storage {
    state: StateDir,
    /// These are apart, so that grants do not wait while gigabytes of temporary files are removed.
    records: Worker<HashMap<BuildId, Profile>>,
    files: Worker<HashMap<BuildId, Journal>>,
    reply: Reply,
    answers: Receiver<Done>,
    bell: UnixStream,
}

impl Storage {
    pub fn start(state: &StateDir) -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ringer.set_nonblocking(true)?;
        let (sender, answers) = mpsc::channel();
        let reply = Reply { sender, bell: Arc::new(ringer) };
        Ok(Self {
            state: state.clone(),
            records: Worker::start(),
            files: Worker::start(),
            reply,
            answers,
            bell,
        })
    }

    pub fn answers(&self) -> Vec<Done> {
        let _ = (&self.bell).read(&mut [0; 4096]);
        self.answers.try_iter().collect()
    }

    pub fn load_profile(&mut self, build: BuildId, path: PathBuf) {
        let reply = self.reply.clone();
        self.records.run(move |profiles| match Profile::read(path) {
            Ok(profile) => drop(profiles.insert(build, profile)),
            Err(error) => {
                let text = format!("the profile was not used: {error}");
                reply.send(Done::Warning { build, topic: "profile", text });
            }
        });
    }

    pub fn drop_profile(&mut self, build: BuildId) {
        self.records.run(move |profiles| drop(profiles.remove(&build)));
    }

    pub fn look_up(&mut self, job: JobId, build: BuildId, unit: &Unit) {
        let (reply, history) = (self.reply.clone(), History::new(&self.state));
        let (source, kind) = (unit.source.clone(), unit.kind);
        self.records.run(move |profiles| {
            let profiled = profiles.get(&build).into_iter().flat_map(|profile| profile.about(&source));
            let mut known = Known { history: history.about(&source), profile: profiled.cloned().collect() };
            known.history.retain(|record| record.unit.kind == kind);
            known.profile.retain(|record| record.unit.kind == kind);
            reply.send(Done::LookedUp { job, known });
        });
    }

    pub fn save(&mut self, build: BuildId, record: Record) {
        let (reply, state) = (self.reply.clone(), self.state.clone());
        self.records.run(move |_| {
            if let Err(error) = History::new(&state).save(&record) {
                let dir = state.path().display();
                let text = format!("history cannot be saved in {dir} ({error}); set RAMJOB_STATE_DIR");
                reply.send(Done::Warning { build, topic: "history", text });
            }
        });
    }

    pub fn confirm_history(&mut self, peer: JobId) {
        let reply = self.reply.clone();
        self.records.run(move |_| reply.send(Done::HistorySaved { peer }));
    }

    pub fn open_log(&mut self, build: BuildId, unix_time: Millis, first: Entry) {
        let state = self.state.clone();
        self.files.run(move |logs| {
            logs.extend(Journal::open(&state, unix_time, build, &first).map(|journal| (build, journal)));
        });
    }

    pub fn write_log(&mut self, build: BuildId, entries: Vec<Entry>) {
        self.files.run(move |logs| {
            if let Some(journal) = logs.get_mut(&build) {
                entries.iter().for_each(|entry| journal.write(entry));
                let _ = journal.flush();
            }
        });
    }

    pub fn close_log(&mut self, build: BuildId) {
        self.files.run(move |logs| drop(logs.remove(&build)));
    }

    pub fn confirm_log(&mut self, peer: JobId, build: Option<BuildId>, was_closing: bool) {
        let reply = self.reply.clone();
        self.files.run(move |logs| {
            let path = build.and_then(|build| Some(logs.get(&build)?.path.clone()));
            reply.send(Done::LogWritten { peer, path, was_closing });
        });
    }

    /// `pid` is one of the build's processes.
    pub fn ask_systemd(&mut self, build: BuildId, pid: i32) {
        let reply = self.reply.clone();
        self.files.run(move |_| {
            if systemd::unit_that_stops_on_oom(pid).is_some() {
                reply.send(Done::StopsOnOom { build });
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

impl AsFd for Storage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
