//! One process, as its handle and the system's list show it.

use std::collections::{HashMap, HashSet};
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
use super::{exit, fence, files};
use crate::bytes::Bytes;
use crate::command_line;
use crate::control::Control;
use crate::identity::{Attention, Process, ProcessId, ProcessInfo, WorkDone};
use crate::paths::name_of;

/// MSVC's servers, and the console's host. Each is started by the first process that needs it, and then serves
/// others too. So ramjob never pauses, kills or measures one.
const SHARED_SERVERS: [&str; 3] = ["mspdbsrv", "vctip", "conhost"];
/// sccache's server is shared too. It has the name of its clients, and only this variable tells it from them.
const SCCACHE_SERVER_VARIABLE: &str = "SCCACHE_START_SERVER";
/// A process's children can be found only in the list of all processes, which takes a millisecond or more to make.
/// So a list is reused for this many times as long as it took, unless this process starts or controls another.
const LIST_LIFE: u32 = 10;
const LONGEST_LIST_LIFE: Duration = Duration::from_millis(40);
/// Stands for a parent that has gone. It is the id of the idle process, which cannot be opened.
const NOBODY: ProcessId = ProcessId(0);
const MOST_REMEMBERED: usize = 256;

/// The last list of all processes, with the time at which it becomes stale.
static LIST: Mutex<Option<(Instant, Arc<[ListedProcess]>)>> = Mutex::new(None);

/// The processes that this one has paused. Windows counts the calls of `NtSuspendProcess`, so each process must be
/// paused only once. It must also be resumed only if ramjob has paused it, since Windows itself keeps a process
/// stopped while creating it. If this process dies they are killed, so no other process has to resume them.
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

    /// `None` once the process has exited. An orphan's parent is the keeper of its [fence], if it is in one.
    pub fn info(self) -> Option<ProcessInfo> {
        let handle = self.open(Purpose::Look)?;
        let (started, parent) = (handle.started()?, Self(handle.parent()? as i32));
        // An orphan keeps its dead parent's id, which a younger process may have taken since.
        let is_older = parent
            .open(Purpose::Look)
            .and_then(|parent| parent.started())
            .is_some_and(|parent_started| parent_started <= started);
        let process = Process { pid: self, started };
        let keeper = || fence::keeper_of(process, &handle).map_or(NOBODY, |keeper| keeper.pid);
        Some(ProcessInfo {
            process,
            name: name_of(&handle.program()?).to_owned(),
            parent: if is_older { parent } else { keeper() },
        })
    }

    /// Whether any process has this id. It is cheaper than [`Self::info`].
    pub fn exists(self) -> bool {
        self.open(Purpose::Look).is_some()
    }

    /// The process's own children, and then the orphans in its fence.
    pub fn children(self) -> Vec<Self> {
        let list = recent_list();
        let row_of = |pid: u32| list.iter().find(|row| row.pid == pid);
        let named = list.iter().filter(|row| row.parent == self.0 as u32).map(|row| Self(row.pid as i32));
        let is_an_orphan = |pid: &Self| {
            row_of(pid.0 as u32).is_some_and(|row| {
                row.parent != self.0 as u32
                    && row_of(row.parent).is_none_or(|parent| !parent.may_have_started(row))
            })
        };
        let fenced =
            row_of(self.0 as u32).map(|row| fence::members(fence::process_of(row))).unwrap_or_default();
        let all = named.chain(fenced.into_iter().filter(is_an_orphan));
        all.filter(|child| child.info().is_some_and(|info| info.parent == self)).collect()
    }

    /// A process's arguments never change, and every scan asks for them, so they are read from its memory only once.
    pub fn arguments(self) -> Vec<OsString> {
        static KNOWN: LazyLock<Mutex<HashMap<Process, Vec<OsString>>>> = LazyLock::new(Mutex::default);
        let Some(handle) = self.open(Purpose::ReadMemory) else { return Vec::new() };
        let Some(started) = handle.started() else { return Vec::new() };
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        // The list stays empty until the new process has its command line.
        let words = known.entry(Process { pid: self, started }).or_default();
        if words.is_empty() {
            let line = String::from_utf16_lossy(&handle.command_line().unwrap_or_default());
            words.extend(command_line::words(&line).into_iter().map(|word| word.value.into()));
        }
        words.clone()
    }

    /// The current value of one of the process's variables. Windows does not keep the initial environment.
    pub fn initial_variable(self, name: &str) -> Option<String> {
        let block = String::from_utf16_lossy(&self.open(Purpose::ReadMemory)?.environment()?);
        let mut entries =
            block.split('\0').take_while(|entry| !entry.is_empty()).flat_map(|entry| entry.split_once('='));
        entries.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    }

    /// The process's private committed memory. Windows charges that against the commit limit, touched or not.
    pub fn memory(self) -> Bytes {
        Bytes(self.open(Purpose::Look).map_or(0, |handle| handle.committed()))
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        let dir = PathBuf::from(OsString::from_wide(&self.open(Purpose::ReadMemory)?.working_dir()?));
        // This drops the backslash that Windows keeps at the end.
        Some(dir.components().collect())
    }

    /// The binary that the process runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        self.open(Purpose::Look)?.program()
    }

    pub fn runs_this_program(self) -> bool {
        self.program().is_some_and(|program| files::is_this_program(&program))
    }

    /// Always `false`: on Windows no parent stops itself when its child is paused.
    pub fn is_stopped(self) -> bool {
        false
    }

    /// Always `None`: Windows does not show which pipes another process has open.
    pub fn earlier_stage(self) -> Option<Process> {
        None
    }

    /// The process's priority class, on the scale of `nice`.
    pub fn nice(self) -> Option<i32> {
        self.open(Purpose::Look)?.nice()
    }

    /// Always [`Attention::Unattended`]: all processes of a console share its keyboard.
    pub fn attention(self) -> Attention {
        Attention::Unattended
    }

    /// Whether the process is a daemon, which serves other commands too.
    pub fn is_detached(self) -> bool {
        self.is_shared_server()
    }

    /// Whether the process may have a socket open. No cheap call shows that, so this is `true` for any live
    /// process.
    pub fn has_connection(self) -> bool {
        self.exists()
    }

    pub fn work_done(self) -> Option<WorkDone> {
        let (handle, list) = (self.open(Purpose::Look)?, recent_list());
        let row = list.iter().find(|row| row.pid == self.0 as u32);
        // A process that is newer than the list has only just begun to run.
        Some(WorkDone {
            cpu_time: row.map_or(Duration::ZERO, |row| row.cpu_time),
            bytes_read_or_written: handle.bytes_read_or_written(),
            is_runnable: row.is_none_or(|row| row.busy_threads > 0),
        })
    }

    /// How many threads the process has, and how many of them are running or ready to run.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        let list = recent_list();
        list.iter().find(|row| row.pid == self.0 as u32).map_or((0, 0), |row| (row.threads, row.busy_threads))
    }

    pub(crate) fn is_shared_server(self) -> bool {
        self.program().is_some_and(|program| self.is_a_server_called(name_of(&program)))
    }

    pub(super) fn is_sccache_server(self) -> bool {
        self.program()
            .is_some_and(|program| name_of(&program) == "sccache" && self.is_a_server_called("sccache"))
    }

    /// Whether the process is a shared server, or works for one.
    pub(super) fn serves_others(self) -> bool {
        let mut ancestry = self.ancestry().take_while(|info| info.process.pid != Self::current());
        ancestry.any(|info| info.process.pid.is_a_server_called(&info.name))
    }

    fn is_a_server_called(self, name: &str) -> bool {
        SHARED_SERVERS.contains(&name)
            || (name == "sccache" && self.initial_variable(SCCACHE_SERVER_VARIABLE).is_some())
    }

    /// Opens the process, unless it has exited. Windows itself lets an exited process be opened for as long as
    /// anybody has a handle to it.
    fn open(self, purpose: Purpose) -> Option<ProcessHandle> {
        ProcessHandle::open(self.0 as u32, purpose).filter(|handle| !is_signalled(handle.handle()))
    }
}

impl Process {
    /// Applies `control`, and returns `false` if the process has gone or is a shared server. A later process with
    /// the same id is never affected. Windows cannot ask a process to end, so such a request terminates it.
    pub fn control(self, control: Control) -> bool {
        let Some(handle) = self.open(Purpose::Control).filter(|_| !self.pid.is_shared_server()) else {
            return false;
        };
        let mut paused = PAUSED.lock().unwrap_or_else(PoisonError::into_inner);
        match control {
            Control::Pause | Control::Suspend if paused.insert(self) => handle.pause(),
            // After a failure the process still counts as paused, so that the next resume tries again.
            Control::Resume if paused.contains(&self) => match sys::resume(handle.handle()) {
                Ok(()) => _ = paused.remove(&self),
                Err(error) => log::debug!("process {} stays paused: {error}", self.pid),
            },
            Control::Pause | Control::Suspend | Control::Resume => {}
            Control::Kill => handle.terminate(exit::KILLED),
            Control::End(request) => handle.terminate(exit::code_on(request)),
        }
        forget_list();
        true
    }

    /// Always `None`: on Windows no process is told that another has been paused.
    pub(crate) fn stop_observer(self) -> Option<Self> {
        None
    }

    pub(crate) fn await_stop(self) {}

    fn open(self, purpose: Purpose) -> Option<ProcessHandle> {
        self.pid.open(purpose).filter(|handle| handle.started() == Some(self.started))
    }
}

/// Notices the exit of a process that is not a child of this one.
pub struct ExitWatch(Option<ProcessHandle>);

impl ExitWatch {
    pub fn new(process: Process) -> Self {
        Self(process.open(Purpose::Look))
    }

    /// An event source that is ready once the process has exited. `None` if it had exited before [`Self::new`].
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.0.as_ref().map(|process| EventSource::signalled(process.handle()))
    }

    pub fn has_exited(&self) -> bool {
        self.source().is_none_or(EventSource::is_ready)
    }

    /// The process's exit status, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.0.as_ref().filter(|_| self.has_exited())?.exit_code().map(ExitStatus::from_raw)
    }
}
