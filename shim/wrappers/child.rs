//! Running a build tool as a child, for a shim that has work to do while the tool runs, or after it.

use std::os::fd::AsFd;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use jobserver_broker::activity::Activity;
use jobserver_broker::process::{Process, Status};
use jobserver_broker::protocol::uptime;
use jobserver_broker::sys::{self, Signals};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::exit;
use crate::tool::Tool;

const TICK_MS: u16 = 100;

/// Runs `command` to its end, passing signals on. `tick` is called ten times a second meanwhile.
pub fn run(command: &mut Command, mut tick: impl FnMut()) -> Result<ExitStatus> {
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT])?;
    sys::ending_with_us(command);
    let mut child = command.spawn().map_err(|error| exit::cannot_run(command, error))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], TICK_MS) == Ok(0) {
            tick();
        }
        for caught in std::iter::from_fn(|| signals.next()) {
            if caught.signal != Signal::SIGCHLD && !caught.from_terminal {
                let _ = kill(Pid::from_raw(child.id() as i32), caught.signal);
            }
        }
    }
}

/// Tells for how long the processes below this one have made no progress.
#[derive(Default)]
pub struct Stall {
    activity: Activity,
    /// The commands that build tools were running at the last look.
    commands: Option<Vec<Process>>,
    pids: Vec<i32>,
}

impl Stall {
    pub fn length(&mut self) -> Duration {
        if self.commands.is_none() || self.activity.read(uptime(), self.pids.iter().copied()) {
            let below: Vec<_> =
                Process::current().descendants().iter().filter_map(|it| Status::of(it.pid)).collect();
            let tools = below.iter().filter(|status| Tool::of(&status.name).is_some_and(Tool::is_build_tool));
            let tools: Vec<_> = tools.map(|tool| tool.process.pid).collect();
            let commands =
                below.iter().filter(|status| tools.contains(&status.parent)).map(|status| status.process);
            let commands = Some(commands.collect());
            if self.commands != commands {
                self.activity.progress(uptime());
            }
            (self.commands, self.pids) = (commands, below.iter().map(|status| status.process.pid).collect());
        }
        self.activity.idle_time()
    }
}
