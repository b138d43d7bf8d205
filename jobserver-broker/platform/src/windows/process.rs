//! One process, as its handle and the system's list show it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::events::EventSource;
use super::sys::process::{self as sys, ListedProcess, ProcessHandle, Purpose};
use super::sys::sync::is_signalled;
use super::{exit, files};
use crate::bytes::Bytes;
use crate::command_line;
use crate::control::Control;
use crate::identity::{Process, ProcessId, ProcessInfo, WorkDone};
use crate::paths::name_of;

/// MSVC's helpers, and the console's host. Whichever process needs one first starts it, and it then serves others.
const SHARED_SERVERS: [&str; 3] = ["mspdbsrv", "vctip", "conhost"];
/// Only a list of all processes shows a process's children, and it takes a millisecond or more to make. So it is
/// used for this many times as long as that took, unless this process has started or controlled another since.
const LIST_LIFE: u32 = 10;
const LONGEST_LIST_LIFE: Duration = Duration::from_millis(40);
/// The idle process, which cannot be opened.
const NOBODY: ProcessId = ProcessId(0);

static LIST: Mutex<Option<(Instant, Arc<[ListedProcess]>)>> = Mutex::new(None);

/// The processes that this one has paused. Suspensions add up, and a resume must not undo one of the system's own,
/// as a process has while it is created. No other process has to resume them, since they die with this one.
static PAUSED: LazyLock<Mutex<HashSet<Process>>> = LazyLock::new(Mutex::default);

fn recent_list() -> Arc<[ListedProcess]> {
    let mut kept = LIST.lock().unwrap_or_else(PoisonError::into_inner);
    kept.take_if(|(stale_at, _)| Instant::now() > *stale_at);
    let make = || {
        let (began, list) = (Instant::now(), sys::list().into());
        (Instant::now() + (began.elapsed() * LIST_LIFE).min(LONGEST_LIST_LIFE), list)
    };
    kept.get_or_insert_with(make).1.clone()
}

pub(super) fn forget_list() {
    LIST.lock().unwrap_or_else(PoisonError::into_inner).take();
}

impl ProcessId {
    pub fn current() -> Self {
        Self(std::process::id() as i32)
    }

    pub fn of_parent() -> Self {
        Self::current().info().map_or(NOBODY, |info| info.parent)
    }

    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        sys::list().into_iter().map(|row| Self(row.pid as i32))
    }

    /// Nothing once the process has ended.
    pub fn info(self) -> Option<ProcessInfo> {
        let handle = self.open(Purpose::Look)?;
        let (started, parent) = (handle.times()?.0, Self(handle.parent()? as i32));
        // An orphan keeps its parent's id, which a younger process may have now.
        let is_older = parent.open(Purpose::Look).and_then(|it| it.times()).is_some_and(|it| it.0 <= started);
        Some(ProcessInfo {
            process: Process { pid: self, started },
            name: name_of(&handle.program()?).to_owned(),
            parent: if is_older { parent } else { NOBODY },
        })
    }

    /// Whether any process has this id. It is cheaper than [`Self::info`].
    pub fn exists(self) -> bool {
        self.open(Purpose::Look).is_some()
    }

    pub fn children(self) -> Vec<Self> {
        let list = recent_list();
        let named = list.iter().filter(|row| row.parent == self.0 as u32).map(|row| Self(row.pid as i32));
        named.filter(|child| child.info().is_some_and(|it| it.parent == self)).collect()
    }

    pub fn arguments(self) -> Vec<OsString> {
        let line = self.open(Purpose::ReadMemory).and_then(|it| it.command_line()).unwrap_or_default();
        command_line::words(&String::from_utf16_lossy(&line))
            .into_iter()
            .map(|word| word.value.into())
            .collect()
    }

    /// The value of one of its environment variables. The system keeps only the present ones.
    pub fn initial_variable(self, name: &str) -> Option<String> {
        let block = String::from_utf16_lossy(&self.open(Purpose::ReadMemory)?.environment()?);
        let mut entries =
            block.split('\0').take_while(|entry| !entry.is_empty()).flat_map(|it| it.split_once('='));
        entries.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    }

    /// The memory that it has committed for itself, which the system counts whether it is touched or not.
    pub fn memory(self) -> Bytes {
        Bytes(self.open(Purpose::Look).map_or(0, |handle| handle.committed()))
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        let dir = PathBuf::from(OsString::from_wide(&self.open(Purpose::ReadMemory)?.working_dir()?));
        // The system keeps it with a backslash at its end.
        Some(dir.components().collect())
    }

    /// The binary that it runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        self.open(Purpose::Look)?.program()
    }

    pub fn runs_this_program(self) -> bool {
        self.program().is_some_and(|program| files::is_this_program(&program))
    }

    /// No process stops itself here.
    pub(crate) fn is_stopped(self) -> bool {
        false
    }

    /// Windows does not show which pipes another process has.
    pub fn earlier_stage(self) -> Option<Process> {
        None
    }

    /// Whether it is a daemon, which serves other commands too.
    pub fn is_detached(self) -> bool {
        self.is_shared_server()
    }

    /// Whether it may have a socket open. No cheap call tells that it has none.
    pub fn has_connection(self) -> bool {
        self.exists()
    }

    pub fn work_done(self) -> Option<WorkDone> {
        let handle = self.open(Purpose::Look)?;
        Some(WorkDone {
            cpu_time: handle.times()?.1,
            bytes_read_or_written: handle.bytes_read_or_written(),
            is_runnable: self.thread_counts().1 > 0,
        })
    }

    /// How many threads it has, and how many of them are running or ready to.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        let list = recent_list();
        list.iter().find(|row| row.pid == self.0 as u32).map_or((0, 0), |row| (row.threads, row.busy_threads))
    }

    pub(crate) fn is_shared_server(self) -> bool {
        self.program().is_some_and(|program| SHARED_SERVERS.contains(&name_of(&program)))
    }

    /// A process that has ended can be opened for as long as anybody has a handle to it.
    fn open(self, purpose: Purpose) -> Option<ProcessHandle> {
        ProcessHandle::open(self.0 as u32, purpose).filter(|it| !is_signalled(it.handle()))
    }
}

impl Process {
    /// Returns whether the process was there. A later process with the same id is never affected, and nor is a
    /// server that other commands share. No process can be asked to end, so it is ended.
    pub fn control(self, control: Control) -> bool {
        let Some(handle) = self.open(Purpose::Control).filter(|_| !self.pid.is_shared_server()) else {
            return false;
        };
        let mut paused = PAUSED.lock().unwrap_or_else(PoisonError::into_inner);
        match control {
            Control::Pause | Control::Suspend if paused.insert(self) => handle.suspend(),
            Control::Resume if paused.remove(&self) => sys::resume(handle.handle()),
            Control::Pause | Control::Suspend | Control::Resume => {}
            Control::Kill => handle.terminate(exit::KILLED),
            Control::End(request) => handle.terminate(exit::code_on(request)),
        }
        forget_list();
        true
    }

    /// No process hears that another has been suspended.
    pub(crate) fn stop_watcher(self) -> Option<Self> {
        None
    }

    pub(crate) fn await_stop(self) {}

    fn open(self, purpose: Purpose) -> Option<ProcessHandle> {
        self.pid.open(purpose).filter(|handle| handle.times().is_some_and(|it| it.0 == self.started))
    }
}

/// Notices the end of a process that is not this one's child.
pub struct ExitWatch(Option<ProcessHandle>);

impl ExitWatch {
    pub fn new(process: Process) -> Self {
        Self(process.open(Purpose::Look))
    }

    /// Nothing if it had ended already.
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.0.as_ref().map(|process| EventSource::signalled(process.handle()))
    }

    pub fn has_exited(&self) -> bool {
        self.source().is_none_or(EventSource::is_ready)
    }

    /// How it has ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.0.as_ref().filter(|_| self.has_exited())?.exit_code().map(ExitStatus::from_raw)
    }
}
