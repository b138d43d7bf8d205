//! Running a command so that all of its processes can be paused or ended, and none is left behind.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::events::signal_for;
use super::means::{Family, Lifeline, Tether, orphans};
pub use super::means::{ending_with_us, orphans::inherit_orphans};
use super::sys;
use crate::control::{Control, EndRequest};
pub use crate::control::{Finished, HeldSteps};
use crate::identity::{Process, ProcessId};
pub use crate::os::sys::reading_the_terminal;

/// How long a killed process that cannot be waited for is given to free its memory.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);
/// How often a resume is repeated. See [`Container::repeat_resume`].
const RESUME_PERIOD: Duration = Duration::from_millis(250);

/// A command and all that it starts. If this process dies, they are killed.
///
/// The command leads a process group, which one signal reaches at once. A wrapper such as `timeout` or
/// `setsid` may move the real work out of that group, so its other descendants are signalled too.
pub struct Container {
    /// The command. It is not collected until the group has had its last signal, so the id cannot be reused.
    group: Pid,
    family: Family,
    /// The processes outside the group that have been paused or killed.
    strays: Vec<Process>,
    /// One for each group that may have a paused process.
    lifelines: Vec<(Pid, Lifeline)>,
    held: HeldSteps,
    /// When it was last resumed, unless it has been paused since.
    resumed_at: Option<Instant>,
    finished: Option<Finished>,
}

impl Container {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let (family, lifeline) = (Family::expect(), Lifeline::new()?);
        let group = Pid::from_raw(lifeline.spawn_tied(command)?.id() as i32);
        Ok(Self {
            group,
            family,
            strays: Vec::new(),
            lifelines: vec![(group, lifeline)],
            held: HeldSteps::default(),
            resumed_at: None,
            finished: None,
        })
    }

    /// Controls every process but daemons, which serve other commands too. It does nothing once finished.
    pub fn control(&mut self, control: Control) {
        if self.finished.is_some() {
            return;
        }
        self.resumed_at = match control {
            Control::Resume => Some(Instant::now()),
            Control::End(_) => self.resumed_at,
            Control::Pause | Control::Suspend | Control::Kill => None,
        };
        if control == Control::Resume && !self.held.0.is_empty() {
            return self.held.resume_others(self.members().into_iter().chain(self.strays.clone()));
        }
        // Once a parent is dead its children look like daemons, so all are paused and listed first.
        if control == Control::Kill {
            self.control(Control::Pause);
        }
        let _ = killpg(self.group, signal_for(control));
        if control == Control::Kill || control == Control::Resume {
            return self.strays.iter().for_each(|stray| _ = stray.control(control));
        }
        let mut pending = self.tops();
        while let Some(pid) = pending.pop() {
            let group = getpgid(Some(pid.raw())).ok().filter(|&group| group != self.group);
            if let Some((group, info)) = group.and_then(|group| Some((group, pid.info()?))) {
                self.note_stray(info.process, group);
                info.process.control(control);
            }
            pending.extend(pid.children());
        }
    }

    /// Has the command receive the signals whose meaning is each program's own, in place of this process.
    pub fn pass_other_signals_on(&self) {
        sys::pass_signals_on(
            &[Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGWINCH],
            self.group,
        );
    }

    /// Keeps these of its processes, by their ids in a sample, standing still through any resume. Those that
    /// were held before go on.
    pub fn hold(&mut self, steps: &[u32]) {
        let mut named = if steps.is_empty() { Vec::new() } else { self.members() };
        named.retain(|member| steps.contains(&(member.pid.0 as u32)));
        for &member in &named {
            if let Some(group) = getpgid(Some(member.pid.raw())).ok().filter(|&group| group != self.group) {
                self.note_stray(member, group);
            }
        }
        self.held.replace(named.into_iter(), steps);
    }

    /// Repeats the last resume if that is due, and returns how soon it must be called again.
    ///
    /// If a process is inside `fork` while its group is paused and resumed, Linux gives the child the pause
    /// but not the resume. Without another, that child would never run.
    pub fn repeat_resume(&mut self) -> Option<Duration> {
        if self.resumed_at.filter(|_| self.finished.is_none())?.elapsed() >= RESUME_PERIOD {
            self.control(Control::Resume);
        }
        Some(RESUME_PERIOD)
    }

    /// Collects the command if it has exited, and returns whether that happened just now. If it failed, its
    /// other processes are killed, and have freed their memory by then.
    pub fn collect(&mut self) -> bool {
        let success = self.finished.is_none().then(|| sys::peek_at_success(self.group)).flatten();
        let Some(failed) = success.map(|success| !success) else { return false };
        sys::stop_passing_signals_on();
        self.hold(&[]);
        // A pause may have landed after the command's exit, on something that it left running.
        self.control(if failed { Control::Kill } else { Control::Resume });
        self.lifelines.drain(..).for_each(|(_, lifeline)| lifeline.untie());
        self.finished =
            sys::try_reap(Some(self.group)).map(|it| Finished { status: it.status, largest: it.largest });
        if failed {
            let dying = [orphans::collect_killed(self.group), self.strays.clone()].concat();
            let began = Instant::now();
            while dying.iter().any(|process| process.is_alive()) && began.elapsed() < TEARDOWN_PATIENCE {
                thread::sleep(Duration::from_millis(1));
            }
        }
        self.finished.is_some()
    }

    pub fn finished(&self) -> Option<Finished> {
        self.finished
    }

    /// Whether a process may have outlived the finished command.
    pub fn has_survivors(&self) -> bool {
        self.family.has_survivors(self.group)
    }

    fn note_stray(&mut self, stray: Process, group: Pid) {
        if !self.strays.contains(&stray) {
            self.strays.push(stray);
        }
        // This process's own group holds the build tool too, and must never be killed.
        let is_new = Ok(group) != getpgid(None) && self.lifelines.iter().all(|(tied, _)| *tied != group);
        if let Some(lifeline) = is_new.then(Lifeline::new).and_then(Result::ok) {
            lifeline.tie(group);
            self.lifelines.push((group, lifeline));
        }
    }

    /// The command, and the orphans that it has left, but for daemons.
    fn tops(&self) -> Vec<ProcessId> {
        self.family.tops(self.group, &self.strays)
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
        let (child, tether) = Tether::spawn(command)?;
        Ok(Self(Pid::from_raw(child.id() as i32), tether))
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
        self.1.untie();
        Some(ended.status)
    }
}

/// Asks all descendants but daemons to end, and kills those that are still there after `grace`.
pub fn end_descendants(grace: Duration) {
    let (began, mut asked) = (Instant::now(), Vec::new());
    while began.elapsed() < 2 * grace {
        while sys::try_reap(None).is_some() {}
        let mut left = orphans::and_descendants();
        left.retain(|process| !process.pid.is_detached());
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
