//! Small processes that act when this one cannot, because it is dead or stopped.
//!
//! Each is a shell, and a daemon. So it starts cheaply, is no part of any compile or build, and outlives a
//! `killall ramjob` or a kill of the build's whole group.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;

use super::sys;
use crate::identity::ProcessId;
use crate::unix::files::SHELL;
use crate::unix::sys::as_daemon;

/// At the end of its input, it sends the signal `$1` to the process or group on the last line, if any.
const SIGNAL_AT_END: &str = r#"while read -r line; do id=$line; done; [ -z "$id" ] || kill -s "$1" -- "$id""#;
/// Every `$1` seconds it resumes the process `$2`, until that is gone.
const KEEP_RESUMING: &str = r#"while /bin/sleep "$1" && kill -s CONT "$2"; do :; done"#;
/// What `ps` shows after the script.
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

/// Signals a process or a group when this is dropped, or this process dies in any way. Only this process holds
/// the pipe that the watcher reads.
struct Watcher {
    orders: Arc<PipeWriter>,
    /// With it, a write raises no SIGPIPE even if somebody has killed the watcher.
    _reader: PipeReader,
}

impl Watcher {
    fn new(signal: &str) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        start(SIGNAL_AT_END, &[signal], reader.try_clone()?.into())?;
        Ok(Self { orders: writer.into(), _reader: reader })
    }

    /// The child names itself before the command runs, since this process may be killed before it gets to.
    /// `prefix` is `-` for the child's group.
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

/// Has a process or a group killed, stopped or not, when this process dies in any way.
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

    /// Starts `command`, and ties its group from the start if it `leads_a_group`, or else its process.
    pub fn spawn_tied(&self, command: &mut Command, leads_a_group: bool) -> io::Result<Child> {
        self.0.aim_at_child(command, if leads_a_group { "-" } else { "" });
        command.spawn().inspect_err(|_| self.untie())
    }

    /// Lets the group outlive this process.
    pub fn untie(&self) {
        self.0.call_off();
    }
}

/// Has a child asked to end when this process dies.
pub struct Tether(Watcher);

impl Tether {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let tether = Self::attach(command)?;
        Ok((command.spawn().inspect_err(|_| tether.untie())?, tether))
    }

    /// Must be called once the child is collected, since its id may then be reused.
    pub fn untie(&self) {
        self.0.call_off();
    }

    fn attach(command: &mut Command) -> io::Result<Self> {
        Watcher::new("TERM").inspect(|watcher| watcher.aim_at_child(command, "")).map(Self)
    }
}

/// Has `command` asked to end if this process dies before it has dropped `command`.
pub fn ending_with_us(command: &mut Command) {
    struct UntiedAtDrop(Tether);

    impl Drop for UntiedAtDrop {
        fn drop(&mut self) {
            self.0.untie();
        }
    }

    if let Ok(tether) = Tether::attach(command) {
        sys::keep_with(command, UntiedAtDrop(tether));
    }
}

/// Has this process resumed, should somebody pause it.
pub struct ResumeTimer {
    is_running: bool,
}

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        Some(Self { is_running: false })
    }

    /// From now on no pause lasts longer than `delay`. A process that is not paused does not notice.
    pub fn set(&mut self, delay: Duration) {
        let (seconds, own) = (delay.as_secs_f32().to_string(), ProcessId::current().to_string());
        self.is_running = self.is_running || start(KEEP_RESUMING, &[&seconds, &own], Stdio::null()).is_ok();
    }
}
