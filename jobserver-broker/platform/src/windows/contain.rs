//! Running a command so that all of its processes can be paused or ended, and none is left behind.

use std::cell::RefCell;
use std::os::windows::io::AsHandle;
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use windows_sys::Win32::Foundation::ERROR_COMMITMENT_LIMIT;
use windows_sys::Win32::System::Threading::CREATE_SUSPENDED;

use super::sys::job::JobObject;
use super::{events, exit, process, sys};
use crate::bytes::Bytes;
use crate::control::{Control, EndRequest, Notice};
pub use crate::control::{Finished, PausedSteps};
use crate::identity::{Process, ProcessId};

/// How long killed processes are given to free their memory.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);
/// For how long a start is tried again that fails for lack of memory. Whoever took that is about to fail too.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);

/// A job that holds this process, and so each child from its birth. Only this process has a handle to it, so the
/// system kills them all, suspended or not, if this process dies.
static LIFELINE: OnceLock<Option<JobObject>> = OnceLock::new();

fn tie() {
    let make = || JobObject::new().and_then(|job| job.add_this_process().map(|()| job)).ok();
    LIFELINE.get_or_init(make).iter().for_each(|job| _ = job.kill_on_close(true));
}

/// Lets what is still running outlive this process.
pub(super) fn untie() {
    LIFELINE.get().into_iter().flatten().for_each(|job| _ = job.kill_on_close(false));
}

/// Has `command` ended if this process dies, rather than ending by [`exit::like`].
pub fn ending_with_us(_command: &mut Command) {
    tie();
}

fn lacks_memory(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory || error.raw_os_error() == Some(ERROR_COMMITMENT_LIMIT as i32)
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    tie();
    let began = Instant::now();
    let mut child = loop {
        match command.spawn() {
            Err(error) if lacks_memory(&error) && began.elapsed() < MEMORY_PATIENCE => {
                thread::sleep(Duration::from_millis(200));
            }
            spawned => break spawned?,
        }
    };
    process::forget_list();
    events::announce_end_of(&child).inspect_err(|_| _ = child.kill()).map(|()| child)
}

/// A command and all that it starts, in a job of their own. If this process dies, they are killed.
pub struct Container {
    job: JobObject,
    child: Child,
    held: PausedSteps,
    /// Until then there is nothing to resume, and no need to list the processes.
    has_paused: bool,
    finished: Option<Finished>,
}

impl Container {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let job = JobObject::new()?;
        // It must be in the job before it can start anything.
        let child = spawn(command.creation_flags(CREATE_SUSPENDED))?;
        // Some sandboxes allow no job inside theirs. Its descendants can still be found then.
        let _ = job.add(child.as_handle());
        sys::process::resume(child.as_handle());
        Ok(Self { job, child, held: PausedSteps::default(), has_paused: false, finished: None })
    }

    /// The same. A job changes nothing that the command could notice.
    pub fn spawn_in_place(command: &mut Command) -> io::Result<Self> {
        Self::spawn(command)
    }

    /// Passes on a request that this process has had.
    pub fn pass_on(&mut self, notice: &Notice) {
        self.control(notice.request);
    }

    /// Controls every process but the servers that other commands share. It does nothing once finished.
    pub fn control(&mut self, control: Control) {
        match control {
            _ if self.finished.is_some() => {}
            Control::Pause | Control::Suspend => drop(self.pause()),
            Control::Resume if self.has_paused => self.held.resume_others(self.members().into_iter()),
            Control::Kill | Control::End(EndRequest::Terminate) => self.end(control),
            // The console has told them too.
            Control::Resume | Control::End(_) => {}
        }
    }

    /// Keeps these of its processes, by their ids in a sample, standing still through any resume. Those that
    /// were held before go on.
    pub fn hold(&mut self, steps: &[u32]) {
        let members = if steps.is_empty() { Vec::new() } else { self.members() };
        self.held.replace(members.into_iter(), steps);
    }

    /// No resume needs to be repeated here.
    pub fn repeat_resume(&mut self) -> Option<Duration> {
        None
    }

    /// Collects the command if it has exited, and returns whether that happened just now. What it has left
    /// running goes on.
    pub fn collect(&mut self) -> bool {
        let Some(Ok(Some(status))) = self.finished.is_none().then(|| self.child.try_wait()) else {
            return false;
        };
        self.hold(&[]);
        self.control(Control::Resume);
        self.finished = Some(Finished { status, largest: Bytes(self.job.largest_process()) });
        true
    }

    /// Kills what the finished command has left running. That has freed its memory when this returns.
    pub fn kill_survivors(&mut self) {
        self.end(Control::Kill);
        let began = Instant::now();
        while !self.members().is_empty() && began.elapsed() < TEARDOWN_PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn finished(&self) -> Option<Finished> {
        self.finished
    }

    /// Whether a process has outlived the finished command.
    pub fn has_survivors(&self) -> bool {
        in_job(&self.job).any(ProcessId::exists)
    }

    /// A process may start another just before it is suspended, so they are listed until none is new.
    fn pause(&mut self) -> Vec<Process> {
        self.has_paused = true;
        // The job's own list is much the quicker, and most often has them all.
        let mut paused: Vec<_> = in_job(&self.job).filter_map(ProcessId::info).map(|it| it.process).collect();
        paused.retain(|process| process.control(Control::Pause));
        loop {
            let new: Vec<_> = self.members().into_iter().filter(|it| !paused.contains(it)).collect();
            if new.is_empty() {
                return paused;
            }
            new.iter().for_each(|process| _ = process.control(Control::Pause));
            paused.extend(new);
        }
    }

    fn end(&mut self, how: Control) {
        self.pause().into_iter().for_each(|process| _ = process.control(how));
        // This reaches one that cannot be opened too.
        if !in_job(&self.job).any(ProcessId::is_shared_server) {
            self.job.terminate(exit::KILLED);
        }
    }

    /// Those in the job, and any descendants that have left it, as the children of Python's launcher do.
    fn members(&self) -> Vec<Process> {
        let top = ProcessId(self.child.id() as i32).info();
        let mut members: Vec<_> = top.iter().flat_map(|top| top.process.with_descendants()).collect();
        for orphan in in_job(&self.job).filter_map(ProcessId::info) {
            members.extend(Some(orphan.process).filter(|it| !members.contains(it)));
        }
        members.retain(|member| !member.pid.is_shared_server());
        members
    }
}

fn in_job(job: &JobObject) -> impl Iterator<Item = ProcessId> + use<> {
    job.process_ids().into_iter().map(|pid| ProcessId(pid as i32))
}

/// A command that keeps this process's console, and is ended if this process dies.
pub struct ForegroundChild(RefCell<Child>);

impl ForegroundChild {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        spawn(command).map(|child| Self(child.into()))
    }

    pub fn id(&self) -> ProcessId {
        ProcessId(self.0.borrow().id() as i32)
    }

    /// Controls the command's own process.
    pub fn control(&self, control: Control) {
        self.id().info().iter().for_each(|info| _ = info.process.control(control));
    }

    /// The command's status, if it has ended.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        self.0.borrow_mut().try_wait().ok()?
    }
}

/// From now on, a descendant whose parent dies can still be found by [`end_descendants`].
pub fn inherit_orphans() {
    tie();
}

/// Gives all descendants but daemons `grace` to end, and kills those that are still there.
pub fn end_descendants(grace: Duration, mut must_end: impl FnMut(Process) -> bool) {
    let began = Instant::now();
    while began.elapsed() < 2 * grace {
        let tied = LIFELINE.get().into_iter().flatten().flat_map(in_job).filter_map(ProcessId::info);
        let mut left: Vec<_> = tied.chain(Process::current().descendants()).map(|it| it.process).collect();
        left.retain(|process| process.pid != ProcessId::current() && !process.pid.is_detached());
        left.retain(|&process| must_end(process));
        if left.is_empty() {
            return;
        }
        let control = if began.elapsed() > grace { Control::Kill } else { Control::Resume };
        left.iter().for_each(|process| _ = process.control(control));
        thread::sleep(Duration::from_millis(10));
    }
}
