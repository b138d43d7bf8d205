//! Running a command so that all of its processes can be paused or ended, and none is left behind.

use std::cell::RefCell;
use std::os::windows::io::AsHandle;
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use windows_sys::Win32::Foundation::ERROR_COMMITMENT_LIMIT;
use windows_sys::Win32::System::Threading::CREATE_SUSPENDED;

use super::sys::job::JobObject;
use super::{events, exit, fence, lifeline, process, sccache, sys};
use crate::bytes::Bytes;
use crate::control::{Control, EndRequest, Notice};
pub use crate::control::{Finished, PausedSteps};
use crate::identity::{Process, ProcessId};

/// The longest wait for killed processes to exit, and so to free their memory.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// For how long a spawn is retried if it fails for lack of memory. The process that has taken the memory is likely
/// to fail soon, and free it.
const SPAWN_RETRY_TIME: Duration = Duration::from_secs(10);

/// Gets `command` killed if this process dies, unless this process exits through [`exit::like`].
pub fn terminate_on_our_death(_command: &mut Command) {
    tie();
}

fn tie() {
    if let Err(error) = lifeline::tie() {
        log::debug!("children would outlive a killed ramjob, since it cannot join a job object: {error}");
    }
}

fn lacks_memory(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory || error.raw_os_error() == Some(ERROR_COMMITMENT_LIMIT as i32)
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    tie();
    let began = Instant::now();
    let mut child = loop {
        match command.spawn() {
            Err(error) if lacks_memory(&error) && began.elapsed() < SPAWN_RETRY_TIME => {
                thread::sleep(Duration::from_millis(200));
            }
            spawned => break spawned?,
        }
    };
    process::forget_list();
    events::announce_end_of(&child).inspect_err(|_| _ = child.kill()).map(|()| child)
}

/// A command and all that it starts, in a [fence] of their own. If this process dies, they are killed.
pub struct Container {
    job: JobObject,
    child: Child,
    paused_steps: PausedSteps,
    /// Whether the command has ever been paused. If not, a resume can skip the slow listing of its processes.
    has_paused: bool,
    finished: Option<Finished>,
}

impl Container {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        sccache::start_server_for(command.get_program());
        let empty = JobObject::new()?;
        // The child is created stopped, so that it joins the job before it can start another process.
        let mut child = spawn(command.creation_flags(CREATE_SUSPENDED))?;
        // Some sandboxes allow no job inside their own. The child's descendants can then still be found by their
        // parents.
        let top = ProcessId::from(child.id()).info().ok_or_else(|| io::ErrorKind::NotFound.into());
        let job = top.and_then(|top| fence::around(child.as_handle(), top.process)).unwrap_or_else(|error| {
            log::debug!(
                "the command's orphans will be lost from sight, since it cannot join a job object: {error}"
            );
            empty
        });
        // A child that cannot be resumed has run no code yet, so the caller may start the command in another way.
        sys::process::resume(child.as_handle()).inspect_err(|_| _ = child.kill())?;
        Ok(Self { job, child, paused_steps: PausedSteps::default(), has_paused: false, finished: None })
    }

    /// The same as [`Self::spawn`], since a job changes nothing that the command could notice.
    pub fn spawn_in_place(command: &mut Command) -> io::Result<Self> {
        Self::spawn(command)
    }

    /// The same as [`Self::spawn`], since only a console sends a request to several processes.
    pub fn spawn_with_witness(command: &mut Command) -> io::Result<Self> {
        Self::spawn(command)
    }

    /// Passes on a request that this process has received.
    pub fn pass_on(&mut self, notice: &Notice) {
        self.control(notice.request);
    }

    /// Applies `control` to all of the command's processes except shared servers. Does nothing once the command has
    /// finished.
    pub fn control(&mut self, control: Control) {
        match control {
            _ if self.finished.is_some() => {}
            Control::Pause | Control::Suspend => drop(self.pause()),
            Control::Resume if self.has_paused => self.paused_steps.resume_others(self.members().into_iter()),
            Control::Kill | Control::End(EndRequest::Terminate) => self.end(control),
            // The console has sent Ctrl-C or its closing to the command's processes too.
            Control::Resume | Control::End(_) => {}
        }
    }

    /// Pauses the steps with these leaf ids, and keeps them paused even when the command is resumed. Any other step
    /// that an earlier call has paused is resumed.
    pub fn pause_steps(&mut self, steps: &[u32]) {
        let members = if steps.is_empty() { Vec::new() } else { self.members() };
        self.paused_steps.replace(members.into_iter(), steps);
    }

    /// Always `None`: only on Unix can a resume get lost.
    pub fn repeat_resume(&mut self) -> Option<Duration> {
        None
    }

    /// Records the command's status if it has exited, and returns `true` if this call has done so. Any process that
    /// the command has left behind runs on.
    pub fn collect(&mut self) -> bool {
        let Some(Ok(Some(status))) = self.finished.is_none().then(|| self.child.try_wait()) else {
            return false;
        };
        self.pause_steps(&[]);
        self.control(Control::Resume);
        let (largest, cpu) = (Bytes(self.job.largest_process()), self.job.processor_time());
        self.finished = Some(Finished { status, largest, cpu });
        true
    }

    /// Kills the processes that the finished command has left behind, and waits until they have freed their memory.
    pub fn kill_survivors(&mut self) {
        self.end(Control::Kill);
        let began = Instant::now();
        while !self.members().is_empty() && began.elapsed() < TEARDOWN_TIMEOUT {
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

    /// [`Self::has_survivors`], apart from servers such as mspdbsrv, which write no output.
    pub fn may_write_late(&self) -> bool {
        in_job(&self.job).any(|pid| pid.exists() && !pid.is_shared_server())
    }

    /// Pauses all of the command's processes, and returns them. A process may start a child just before it is
    /// paused, so the processes are listed again until none is new.
    fn pause(&mut self) -> Vec<Process> {
        self.has_paused = true;
        // The job's own list is much faster to get than the system's, and is most often complete.
        let mut paused: Vec<_> =
            in_job(&self.job).filter_map(ProcessId::info).map(|info| info.process).collect();
        paused.retain(|process| process.control(Control::Pause));
        loop {
            let new: Vec<_> = self.members().into_iter().filter(|member| !paused.contains(member)).collect();
            if new.is_empty() {
                return paused;
            }
            new.iter().for_each(|process| _ = process.control(Control::Pause));
            paused.extend(new);
        }
    }

    fn end(&mut self, how: Control) {
        self.pause().into_iter().for_each(|process| _ = process.control(how));
        // Terminating the job also reaches a process that cannot be opened, but it would kill a shared server too.
        if !in_job(&self.job).any(ProcessId::is_shared_server) {
            self.job.terminate(exit::KILLED);
        }
    }

    /// The processes in the job, and any descendants that have left it, as the children of Python's launcher do.
    /// Shared servers are left out, with what they have started.
    pub fn members(&self) -> Vec<Process> {
        let top = ProcessId(self.child.id() as i32).info();
        let mut members: Vec<_> = top.iter().flat_map(|top| top.process.with_descendants()).collect();
        for orphan in in_job(&self.job).filter_map(ProcessId::info) {
            if !members.contains(&orphan.process) {
                members.push(orphan.process);
            }
        }
        members.retain(|member| !member.pid.serves_others());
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

    /// Passes on a request that this process has received, unless the console has sent it to the command too.
    pub fn pass_on(&mut self, notice: &Notice) {
        if !notice.from_terminal {
            self.control(notice.request);
        }
    }

    /// Applies `control` to the command's first process only.
    pub fn control(&self, control: Control) {
        if let Some(info) = self.id().info() {
            info.process.control(control);
        }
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

/// Resumes each descendant for which `must_end` is true, so that it can react to the console's Ctrl-C, and kills
/// those still there after `grace`. Daemons are left alone. Returns when all have gone, or after twice `grace`.
pub fn end_descendants(grace: Duration, mut must_end: impl FnMut(Process) -> bool) {
    let began = Instant::now();
    while began.elapsed() < 2 * grace {
        let tied = lifeline::job().into_iter().flat_map(in_job).filter_map(ProcessId::info);
        let mut left: Vec<_> =
            tied.chain(Process::current().descendants()).map(|info| info.process).collect();
        left.retain(|process| process.pid != ProcessId::current() && !process.pid.serves_others());
        left.retain(|&process| must_end(process));
        if left.is_empty() {
            return;
        }
        let control = if began.elapsed() > grace { Control::Kill } else { Control::Resume };
        left.iter().for_each(|process| _ = process.control(control));
        thread::sleep(Duration::from_millis(10));
    }
}
