//! Running a command so that all of its processes can be paused or ended, and none is left behind.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::events::signal_for;
use super::means::{Family, Lifeline, Tether, orphans};
pub use super::means::{ending_with_us, orphans::inherit_orphans};
use super::sys;
use crate::control::{Control, EndRequest, Notice};
pub use crate::control::{Finished, PausedSteps};
use crate::identity::{Process, ProcessId, ProcessInfo};
use crate::pause::PausedProcesses;

/// How long a killed process that cannot be waited for is given to free its memory.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);
/// How often a resume is repeated. See [`Container::repeat_resume`].
const RESUME_PERIOD: Duration = Duration::from_millis(250);

/// The signals whose meaning is each program's own.
const OTHER_SIGNALS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grouping {
    /// The command leads a process group, which one signal reaches at once. A wrapper such as `timeout` or
    /// `setsid` may move the real work out of that group, so its other descendants are signalled too.
    OwnGroup,
    /// It stays in this process's group, where it has the terminal whenever this process does.
    AtTheTerminal,
    /// It stays there too, and a request to this process is meant for its first process alone.
    InPlace,
}

/// A command and all that it starts. If this process dies, the command is killed, and none of the rest stays paused.
pub struct Container {
    /// The command. It is not collected until its group has had the last signal, so the id cannot be reused.
    top: Pid,
    grouping: Grouping,
    family: Family,
    /// The processes outside its own group that have been paused or killed.
    strays: Vec<Process>,
    /// What is paused, where it has no group.
    paused: PausedProcesses,
    /// One for the command, and one for each group or process that may be paused.
    lifelines: Vec<(Pid, Lifeline)>,
    held: PausedSteps,
    /// When its group was last resumed, unless it has been paused since.
    resumed_at: Option<Instant>,
    finished: Option<Finished>,
}

impl Container {
    /// Starts a command whose processes all hear a request to end, as a compiler's steps must.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let has_terminal = File::open("/dev/tty").is_ok();
        Self::spawn_as(command, if has_terminal { Grouping::AtTheTerminal } else { Grouping::OwnGroup })
    }

    /// Starts a command as if this process had become it.
    pub fn spawn_in_place(command: &mut Command) -> io::Result<Self> {
        Self::spawn_as(command, Grouping::InPlace)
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
        let (top, ()) = sys::passing_signals_on(&OTHER_SIGNALS, spawn)?;
        Ok(Self {
            top,
            grouping,
            family,
            strays: Vec::new(),
            paused: PausedProcesses::default(),
            lifelines: vec![(top, lifeline)],
            held: PausedSteps::default(),
            resumed_at: None,
            finished: None,
        })
    }

    /// Passes on a request that this process has had, unless the terminal has done so.
    pub fn pass_on(&mut self, notice: &Notice) {
        match (self.grouping, notice.request) {
            _ if self.finished.is_some() => {}
            (Grouping::AtTheTerminal | Grouping::InPlace, _) if notice.from_terminal => {}
            (_, Control::Suspend) => self.control(Control::Pause),
            (Grouping::InPlace, request) => _ = kill(self.top, signal_for(request)),
            (_, request) => self.control(request),
        }
    }

    /// Controls every process but daemons, which serve other commands too. It does nothing once finished.
    pub fn control(&mut self, control: Control) {
        if self.finished.is_some() {
            return;
        }
        // Once a parent is dead its children look like daemons, so all are paused and listed first.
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
        if control == Control::Resume && !self.held.0.is_empty() {
            return self.held.resume_others(self.members().into_iter().chain(self.strays.clone()));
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
                self.paused.resume(&self.held.0);
                let is_held = |pid: Pid| self.held.0.iter().any(|step| step.pid.raw() == pid);
                let running = self.lifelines.extract_if(.., |(pid, _)| *pid != self.top && !is_held(*pid));
                running.for_each(|(_, lifeline)| lifeline.untie());
                self.strays.retain(|stray| stray.is_alive());
            }
            Control::Kill => self.paused.processes().for_each(|process| _ = process.control(control)),
            Control::End(_) => self.members().into_iter().for_each(|process| _ = process.control(control)),
        }
    }

    /// Keeps these of its processes, by their ids in a sample, standing still through any resume. Those that
    /// were held before go on.
    pub fn hold(&mut self, steps: &[u32]) {
        let mut named = if steps.is_empty() { Vec::new() } else { self.members() };
        named.retain(|member| steps.contains(&(member.pid.0 as u32)));
        for &member in &named {
            if getpgid(Some(member.pid.raw())).is_ok_and(|group| group != self.top) {
                self.note_stray(member);
            }
        }
        self.held.replace(named.into_iter(), steps);
    }

    /// Repeats the last resume if that is due, and returns how soon it must be called again.
    ///
    /// If a process is inside `fork` while its group is paused and resumed, Linux gives the child the pause
    /// but not the resume. Without another, that child would never run.
    pub fn repeat_resume(&mut self) -> Option<Duration> {
        let resumed_at = self.resumed_at.filter(|_| self.finished.is_none());
        if resumed_at.is_some_and(|at| at.elapsed() >= RESUME_PERIOD) {
            self.control(Control::Resume);
        }
        (PausedProcesses::resume_late_followers() || resumed_at.is_some()).then_some(RESUME_PERIOD)
    }

    /// Collects the command if it has exited, and returns whether that happened just now. What it has left
    /// running goes on.
    pub fn collect(&mut self) -> bool {
        self.family.collect_orphans(self.top);
        if self.finished.is_some() || !sys::has_exited(self.top) {
            return false;
        }
        sys::stop_passing_signals_on();
        self.hold(&[]);
        // A pause may have landed after the command's exit, on something that it left running.
        self.control(Control::Resume);
        self.lifelines.drain(..).for_each(|(_, lifeline)| lifeline.untie());
        self.finished =
            sys::try_reap(Some(self.top)).map(|it| Finished { status: it.status, largest: it.largest });
        self.finished.is_some()
    }

    /// Kills what the finished command has left running, but for daemons. That has freed its memory when this
    /// returns.
    pub fn kill_survivors(&mut self) {
        let mut paused = PausedProcesses::default();
        let strays = self.strays.iter().filter(|stray| stray.is_alive()).map(|stray| stray.pid);
        let tops = self.tops().into_iter().chain(strays).filter_map(ProcessId::info);
        tops.for_each(|top| paused.pause_tree(&top, &mut |_| true));
        paused.processes().for_each(|process| _ = process.control(Control::Kill));
        let began = Instant::now();
        while paused.processes().any(|process| process.is_alive()) && began.elapsed() < TEARDOWN_PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
        self.family.collect_orphans(self.top);
    }

    pub fn finished(&self) -> Option<Finished> {
        self.finished
    }

    /// Whether a process may have outlived the finished command.
    pub fn has_survivors(&self) -> bool {
        self.family.has_survivors(self.top)
    }

    /// Notes a process that is about to be signalled by itself, and has it killed if this process dies.
    fn note_stray(&mut self, stray: Process) {
        if !self.strays.contains(&stray) {
            self.strays.push(stray);
        }
        // This process's own group holds the build tool too, and must never be killed.
        let group = getpgid(Some(stray.pid.raw())).ok().filter(|&group| Ok(group) != getpgid(None));
        let target = group.unwrap_or(stray.pid.raw());
        let is_new = self.lifelines.iter().all(|(tied, _)| *tied != target);
        if let Some(lifeline) = is_new.then(Lifeline::new).and_then(Result::ok) {
            if group.is_some() {
                lifeline.tie(target)
            } else {
                lifeline.tie_process(target)
            }
            self.lifelines.push((target, lifeline));
        }
    }

    /// The command, and the orphans that it has left, but for daemons.
    fn tops(&self) -> Vec<ProcessId> {
        self.family.tops(self.top, &self.strays)
    }

    fn members(&self) -> Vec<Process> {
        let tops = self.tops().into_iter().filter_map(ProcessId::info);
        tops.flat_map(|top| top.process.with_descendants()).collect()
    }
}

/// A command that keeps this process's terminal, and is asked to end if this process dies.
pub struct ForegroundChild(Pid, Tether);

impl ForegroundChild {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let spawn = || Tether::spawn(sys::with_inherited_signals(command));
        let (pid, tether) = sys::passing_signals_on(&OTHER_SIGNALS, spawn)?;
        sys::pass_ignored_signals_on(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
        Ok(Self(pid, tether))
    }

    pub fn id(&self) -> ProcessId {
        ProcessId(self.0.as_raw())
    }

    /// Controls the command's own process. It must not be called after [`Self::try_wait`] has given a status.
    pub fn control(&self, control: Control) {
        orphans::expect_some();
        let _ = kill(self.0, signal_for(control));
    }

    /// The command's status, if it has ended. Any inherited orphans that have ended are collected too.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        orphans::keep_track();
        let ended = iter::from_fn(|| sys::try_reap(None)).filter(|ended| ended.pid == self.0).last()?;
        sys::stop_passing_signals_on();
        self.1.untie();
        Some(ended.status)
    }
}

/// Asks the descendants that `must_end` to do so, and kills those that are still there after `grace`. Daemons live on.
pub fn end_descendants(grace: Duration, mut must_end: impl FnMut(Process) -> bool) {
    let (began, mut asked) = (Instant::now(), Vec::new());
    while began.elapsed() < 2 * grace {
        while sys::try_reap(None).is_some() {}
        let mut left = orphans::and_descendants();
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
