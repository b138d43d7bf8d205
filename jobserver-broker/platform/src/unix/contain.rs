//! Running a command so that all of its processes can be paused or ended, and none is left behind.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::events::{END_REQUESTS, signal_for};
use super::means::{Family, Lifeline, Tether, orphans};
pub use super::means::{orphans::inherit_orphans, terminate_on_our_death};
use super::sys;
use super::witness::Witness;
use crate::control::{Control, EndRequest, Notice};
pub use crate::control::{Finished, PausedSteps};
use crate::identity::{Process, ProcessId, ProcessInfo};
use crate::pause::PausedProcesses;

/// The longest wait for killed processes to exit, and so to free their memory. They are not children of this
/// process, so they are polled.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a resume is repeated. See [`Container::repeat_resume`].
const RESUME_PERIOD: Duration = Duration::from_millis(250);

/// Signals to which each program gives its own meaning. They are forwarded to the command.
const FORWARDED_SIGNALS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM];

/// Which process group a command runs in. That decides how signals reach its processes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grouping {
    /// The command leads a process group, which one signal reaches at once. A wrapper such as `timeout` or
    /// `setsid` may move the real work out of that group, so its other descendants are signalled too.
    OwnGroup,
    /// The command stays in this process's group, so it can use the terminal whenever this process can. Its
    /// processes are signalled one by one.
    AtTheTerminal,
    /// The command stays in this process's group, as if this process had called exec. A request to end that this
    /// process gets is passed only to the command's first process.
    InPlace,
}

/// A command and all the processes that it starts. If this process dies, the command is killed, and so is any of
/// its processes that is paused.
pub struct Container {
    /// The command's first process. It is not reaped until its group has had the last signal, so that the id cannot
    /// be reused before then.
    top: Pid,
    grouping: Grouping,
    family: Family,
    /// Empty, except after [`Self::spawn_with_witness`].
    witness: Witness,
    /// The processes that have been signalled one by one, because they are not in a group that the command leads.
    strays: Vec<Process>,
    /// The paused processes, if the command has no group of its own.
    paused: PausedProcesses,
    /// One lifeline for the command, and one for each other group or process that may be paused.
    lifelines: Vec<(Pid, Lifeline)>,
    paused_steps: PausedSteps,
    /// When the command's group was last resumed. `None` if it has been paused since.
    resumed_at: Option<Instant>,
    finished: Option<Finished>,
}

impl Container {
    /// Starts a command for which a request to end goes to every process, as a compiler's steps need.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let has_terminal = File::open("/dev/tty").is_ok();
        Self::spawn_as(command, if has_terminal { Grouping::AtTheTerminal } else { Grouping::OwnGroup })
    }

    /// Starts a command as if this process had become it.
    pub fn spawn_in_place(command: &mut Command) -> io::Result<Self> {
        Self::spawn_as(command, Grouping::InPlace)
    }

    /// [`Self::spawn_in_place`] for a user's command, which must not get a signal twice. That costs one more process.
    pub fn spawn_with_witness(command: &mut Command) -> io::Result<Self> {
        let mut witness = Witness::start();
        let container = Self::spawn_in_place(command)?;
        witness.begin();
        Ok(Self { witness, ..container })
    }

    #[cfg(test)]
    pub(super) fn spawn_in_own_group(command: &mut Command) -> io::Result<Self> {
        Self::spawn_as(command, Grouping::OwnGroup)
    }

    fn spawn_as(command: &mut Command, grouping: Grouping) -> io::Result<Self> {
        let (family, lifeline, leads_a_group) =
            (Family::expect(), Lifeline::new()?, grouping == Grouping::OwnGroup);
        if leads_a_group {
            command.process_group(0);
        }
        let spawn = || Ok((lifeline.spawn_tied(sys::with_inherited_signals(command), leads_a_group)?, ()));
        let (top, ()) = sys::passing_signals_on(&FORWARDED_SIGNALS, spawn)?;
        Ok(Self {
            top,
            grouping,
            family,
            witness: Witness::default(),
            strays: Vec::new(),
            paused: PausedProcesses::default(),
            lifelines: vec![(top, lifeline)],
            paused_steps: PausedSteps::default(),
            resumed_at: None,
            finished: None,
        })
    }

    /// Passes on a request that this process has received, unless it has reached the command too.
    pub fn pass_on(&mut self, notice: &Notice) {
        let has_reached = self.witness.has_reached(self.top, notice);
        match (self.grouping, notice.request) {
            _ if self.finished.is_some() => {}
            (Grouping::AtTheTerminal | Grouping::InPlace, _) if has_reached => {}
            (_, Control::Suspend) => self.control(Control::Pause),
            (Grouping::InPlace, request) => _ = kill(self.top, signal_for(request)),
            (_, request) => self.control(request),
        }
    }

    /// Applies `control` to all of the command's processes except daemons, which serve other commands too. Does
    /// nothing once the command has finished.
    pub fn control(&mut self, control: Control) {
        if self.finished.is_some() {
            return;
        }
        // The children of a killed parent can no longer be found below it, so all are first paused and listed.
        if control == Control::Kill {
            self.control(Control::Pause);
        }
        if self.grouping == Grouping::OwnGroup {
            self.control_group(control)
        } else {
            self.control_each(control)
        }
    }

    fn control_group(&mut self, control: Control) {
        self.resumed_at = match control {
            Control::Resume => Some(Instant::now()),
            Control::End(_) => self.resumed_at,
            Control::Pause | Control::Suspend | Control::Kill => None,
        };
        if control == Control::Resume && !self.paused_steps.0.is_empty() {
            return self.paused_steps.resume_others(self.members().into_iter().chain(self.strays.clone()));
        }
        let _ = killpg(self.top, signal_for(control));
        if control == Control::Kill || control == Control::Resume {
            return self.strays.iter().for_each(|stray| _ = stray.control(control));
        }
        let mut pending = self.tops();
        while let Some(pid) = pending.pop() {
            if getpgid(Some(pid.raw())).is_ok_and(|group| group != self.top)
                && let Some(info) = pid.info()
            {
                self.note_stray(info.process);
                info.process.control(control);
            }
            pending.extend(pid.children());
        }
    }

    fn control_each(&mut self, control: Control) {
        match control {
            Control::Pause | Control::Suspend => {
                let mut paused = std::mem::take(&mut self.paused);
                let tops = self.tops().into_iter().filter_map(ProcessId::info);
                let mut tie = |info: &ProcessInfo| {
                    self.note_stray(info.process);
                    true
                };
                tops.for_each(|top| paused.pause_tree(&top, &mut tie));
                self.paused = paused;
            }
            Control::Resume => {
                self.paused.resume(&self.paused_steps.0);
                let is_paused_step = |pid: Pid| self.paused_steps.0.iter().any(|step| step.pid.raw() == pid);
                let running =
                    self.lifelines.extract_if(.., |(pid, _)| *pid != self.top && !is_paused_step(*pid));
                running.for_each(|(_, lifeline)| lifeline.untie());
                self.strays.retain(|stray| stray.is_alive());
            }
            Control::Kill => self.paused.processes().for_each(|process| _ = process.control(control)),
            Control::End(_) => self.members().into_iter().for_each(|process| _ = process.control(control)),
        }
    }

    /// Pauses the steps with these leaf ids, and keeps them paused even when the command is resumed. Any other step
    /// that an earlier call has paused is resumed.
    pub fn pause_steps(&mut self, steps: &[u32]) {
        let mut named = if steps.is_empty() { Vec::new() } else { self.members() };
        named.retain(|member| steps.contains(&(member.pid.0 as u32)));
        for &member in &named {
            if getpgid(Some(member.pid.raw())).is_ok_and(|group| group != self.top) {
                self.note_stray(member);
            }
        }
        self.paused_steps.replace(named.into_iter(), steps);
    }

    /// Repeats the last resume if that is due. Returns how soon to call this again, or `None` if there is no need.
    ///
    /// If a process is inside `fork` while its group is paused and resumed, Linux gives the child the SIGSTOP but
    /// not the SIGCONT. Without another SIGCONT, that child would never run.
    pub fn repeat_resume(&mut self) -> Option<Duration> {
        let resumed_at = self.resumed_at.filter(|_| self.finished.is_none());
        if resumed_at.is_some_and(|at| at.elapsed() >= RESUME_PERIOD) {
            self.control(Control::Resume);
        }
        (PausedProcesses::resume_late_followers() || resumed_at.is_some()).then_some(RESUME_PERIOD)
    }

    /// Reaps the command if it has exited, and returns `true` if this call has done so. Any process that the
    /// command has left behind runs on.
    pub fn collect(&mut self) -> bool {
        self.family.collect_orphans(self.top);
        if self.finished.is_some() || !sys::has_exited(self.top) {
            return false;
        }
        sys::stop_passing_signals_on();
        self.pause_steps(&[]);
        // A pause may have come after the command's exit, and stopped a process that the command left behind.
        self.control(Control::Resume);
        self.lifelines.drain(..).for_each(|(_, lifeline)| lifeline.untie());
        self.finished = sys::try_reap(Some(self.top)).map(|reaped| Finished {
            status: reaped.status,
            largest: reaped.largest,
            cpu: reaped.cpu,
        });
        self.finished.is_some()
    }

    /// Kills the processes that the finished command has left behind, except daemons, and waits until they have
    /// freed their memory.
    pub fn kill_survivors(&mut self) {
        let mut paused = PausedProcesses::default();
        let strays = self.strays.iter().filter(|stray| stray.is_alive()).map(|stray| stray.pid);
        let tops = self.tops().into_iter().chain(strays).filter_map(ProcessId::info);
        tops.for_each(|top| paused.pause_tree(&top, &mut |_| true));
        paused.processes().for_each(|process| _ = process.control(Control::Kill));
        let began = Instant::now();
        while paused.processes().any(|process| process.is_alive()) && began.elapsed() < TEARDOWN_TIMEOUT {
            thread::sleep(Duration::from_millis(1));
        }
        self.family.collect_orphans(self.top);
    }

    pub fn finished(&self) -> Option<Finished> {
        self.finished
    }

    /// Whether more output may come from a process that has outlived the finished command.
    pub fn may_write_late(&self) -> bool {
        self.has_survivors()
    }

    /// Whether a process may have outlived the finished command.
    pub fn has_survivors(&self) -> bool {
        self.family.has_survivors(self.top)
    }

    /// Records a process that is about to be signalled individually, and ties a lifeline to it or to its group.
    fn note_stray(&mut self, stray: Process) {
        if !self.strays.contains(&stray) {
            self.strays.push(stray);
        }
        // This process's own group contains the build tool too, and must never be killed.
        let group = getpgid(Some(stray.pid.raw())).ok().filter(|&group| Ok(group) != getpgid(None));
        let target = group.unwrap_or(stray.pid.raw());
        if self.lifelines.iter().any(|(tied, _)| *tied == target) {
            return;
        }
        match Lifeline::new() {
            Ok(lifeline) => {
                if group.is_some() {
                    lifeline.tie(target)
                } else {
                    lifeline.tie_process(target)
                }
                self.lifelines.push((target, lifeline));
            }
            Err(error) => log::debug!(
                "process {target} would outlive a killed ramjob, since it has no lifeline: {error}"
            ),
        }
    }

    /// The roots of the command's process trees: its first process, and its orphans other than daemons.
    fn tops(&self) -> Vec<ProcessId> {
        self.family.tops(self.top, &self.strays)
    }

    /// The command's processes, without daemons.
    pub fn members(&self) -> Vec<Process> {
        let tops = self.tops().into_iter().filter_map(ProcessId::info);
        tops.flat_map(|top| top.process.with_descendants()).collect()
    }
}

/// A command that shares this process's terminal and group, such as a build tool. It gets SIGTERM if this process
/// dies.
pub struct ForegroundChild {
    pid: Pid,
    tether: Tether,
    witness: Witness,
}

impl ForegroundChild {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut witness = Witness::start();
        let spawn = || Tether::spawn(sys::with_inherited_signals(command));
        let (pid, tether) = sys::passing_signals_on(&FORWARDED_SIGNALS, spawn)?;
        sys::pass_ignored_signals_on(&END_REQUESTS.map(Control::End).map(signal_for));
        witness.begin();
        Ok(Self { pid, tether, witness })
    }

    /// Passes on a request that this process has received, unless it has reached the command too.
    pub fn pass_on(&mut self, notice: &Notice) {
        if !self.witness.has_reached(self.pid, notice) {
            self.control(notice.request);
        }
    }

    pub fn id(&self) -> ProcessId {
        ProcessId(self.pid.as_raw())
    }

    /// Signals the command's first process only. This must not be called after [`Self::try_wait`] has returned a
    /// status, since the id may have been reused.
    pub fn control(&self, control: Control) {
        orphans::list_before_signal();
        let _ = kill(self.pid, signal_for(control));
    }

    /// The command's status, if it has exited. Any inherited orphans that have exited are reaped too.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        orphans::keep_track();
        let ended = iter::from_fn(|| sys::try_reap(None)).filter(|ended| ended.pid == self.pid).last()?;
        sys::stop_passing_signals_on();
        self.tether.untie();
        Some(ended.status)
    }
}

/// Sends SIGTERM to each descendant for which `must_end` is true, and SIGKILL to those still there after `grace`.
/// Daemons are left alone. Returns when all have gone, or after twice `grace`.
pub fn end_descendants(grace: Duration, mut must_end: impl FnMut(Process) -> bool) {
    let (began, mut asked) = (Instant::now(), Vec::new());
    while began.elapsed() < 2 * grace {
        while sys::try_reap(None).is_some() {}
        let mut left = orphans::with_descendants();
        left.retain(|&process| !process.pid.is_detached() && must_end(process));
        if left.is_empty() {
            return;
        }
        for process in left {
            if began.elapsed() > grace {
                process.control(Control::Kill);
            } else if !asked.contains(&process) {
                process.control(Control::End(EndRequest::Terminate));
                process.control(Control::Resume);
                asked.push(process);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}
