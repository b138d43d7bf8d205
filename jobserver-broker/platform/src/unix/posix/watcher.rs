//! Watchers: small processes that send a signal when this process cannot, because it is dead or stopped. They stand
//! in for Linux's `F_SETSIG`, `PR_SET_PDEATHSIG` and timers.
//!
//! A watcher is a shell, so it starts cheaply and survives `killall ramjob`. It is a daemon, so it counts as no
//! part of a compile, and survives a kill of the build's whole group. If a shim and its watcher are both killed,
//! the compile is left behind.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;

use super::sys;
use crate::identity::ProcessId;
use crate::unix::files::SHELL;
use crate::unix::sys::as_daemon;

/// A script that reads to the end of its input, and then sends the signal `$1` to the process or group that the
/// last line names. If the last line is empty, no signal is sent.
const SIGNAL_AT_END: &str = r#"while read -r line; do id=$line; done; [ -z "$id" ] || kill -s "$1" -- "$id""#;
/// A script that sends SIGCONT to the process `$2` every `$1` seconds, until that process has gone.
const KEEP_RESUMING: &str = r#"while /bin/sleep "$1" && kill -s CONT "$2"; do :; done"#;
/// The script's `$0`, by which a watcher can be recognised in `ps`.
const NAME: &str = "ramjob-watcher";

fn start(script: &str, args: &[&str], input: Stdio) -> io::Result<()> {
    let mut shell = Command::new(SHELL);
    shell.args(["-c", script, NAME]).args(args).env_clear().current_dir("/");
    as_daemon(shell.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()));
    shell.spawn().map(|mut launcher| _ = launcher.wait())
}

pub fn is_watcher(pid: ProcessId) -> bool {
    pid.arguments().get(3).is_some_and(|word| word == NAME)
}

/// Signals a process or a group when the `Watcher` is dropped, or when this process dies in any way. Only this
/// process has the writing end of the watcher's input, so either event ends that input.
struct Watcher {
    orders: Arc<PipeWriter>,
    /// Keeping a reading end open means that a write raises no SIGPIPE, even if somebody has killed the watcher.
    _reader: PipeReader,
}

impl Watcher {
    fn new(signal: &str) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        start(SIGNAL_AT_END, &[signal], reader.try_clone()?.into())?;
        Ok(Self { orders: writer.into(), _reader: reader })
    }

    /// Aims the watcher at the child that `command` starts, or with the `prefix` `-` at that child's group. The
    /// child sends its own id before exec, since this process may be killed right after the fork.
    fn aim_at_child(&self, command: &mut Command, prefix: &'static str) {
        sys::announcing_itself(command, prefix, Arc::downgrade(&self.orders));
    }

    fn aim_at(&self, target: &str) {
        let _ = (&*self.orders).write_all(format!("{target}\n").as_bytes());
    }

    fn call_off(&self) {
        self.aim_at("");
    }
}

/// Gets a process or a group killed with SIGKILL, paused or not, when this process dies in any way.
pub struct Lifeline(Watcher);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        Watcher::new("KILL").map(Self)
    }

    pub fn tie(&self, group: Pid) {
        self.0.aim_at(&format!("-{group}"));
    }

    pub fn tie_process(&self, process: Pid) {
        self.0.aim_at(&process.to_string());
    }

    /// Starts `command`, with the lifeline tied from the start: to its group if it `leads_a_group`, or else to its
    /// process.
    pub fn spawn_tied(&self, command: &mut Command, leads_a_group: bool) -> io::Result<Child> {
        self.0.aim_at_child(command, if leads_a_group { "-" } else { "" });
        command.spawn().inspect_err(|_| self.untie())
    }

    /// Lets the tied process or group outlive this process.
    pub fn untie(&self) {
        self.0.call_off();
    }
}

/// Gets a child sent SIGTERM when this process dies.
pub struct Tether(Watcher);

impl Tether {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let tether = Self::attach(command)?;
        Ok((command.spawn().inspect_err(|_| tether.untie())?, tether))
    }

    /// Must be called once the child has been reaped, since its id may then be reused.
    pub fn untie(&self) {
        self.0.call_off();
    }

    fn attach(command: &mut Command) -> io::Result<Self> {
        Watcher::new("TERM").inspect(|watcher| watcher.aim_at_child(command, "")).map(Self)
    }
}

/// Gets the child of `command` sent SIGTERM if this process dies before it has dropped `command`.
pub fn terminate_on_our_death(command: &mut Command) {
    struct UntiedAtDrop(Tether);

    impl Drop for UntiedAtDrop {
        fn drop(&mut self) {
            self.0.untie();
        }
    }

    match Tether::attach(command) {
        Ok(tether) => sys::keep_with(command, UntiedAtDrop(tether)),
        Err(error) => {
            log::debug!("a child would outlive a killed ramjob, since no watcher can be started: {error}")
        }
    }
}

/// Gets this process sent SIGCONT regularly, in case somebody sends it SIGSTOP.
pub struct ResumeTimer {
    is_running: bool,
}

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        Some(Self { is_running: false })
    }

    /// From now on, no stop lasts longer than `delay`. The SIGCONT has no effect on a process that is running.
    pub fn set(&mut self, delay: Duration) {
        let (seconds, own) = (delay.as_secs_f32().to_string(), ProcessId::current().to_string());
        self.is_running = self.is_running || start(KEEP_RESUMING, &[&seconds, &own], Stdio::null()).is_ok();
    }
}
