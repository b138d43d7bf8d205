//! Running a build tool as a child, for a shim that has work to do while the tool runs, or after it.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use jobserver_broker::brokering::Activity;
use platform::contain::ForegroundChild;
use platform::events::{self, Notices, uptime};
use platform::process::{Process, ProcessId};

use crate::buildtool::BuildTool;
use crate::console::ending;

/// Runs `command` to its end, and forwards Ctrl-C and the like to it. `tick` is called ten times a second.
pub fn run(command: &mut Command, mut tick: impl FnMut()) -> Result<ExitStatus> {
    let notices = Notices::catch(false)?;
    let child = ForegroundChild::spawn(command).map_err(|error| ending::cannot_run(command, error))?;
    loop {
        if let Some(status) = child.try_wait() {
            return Ok(status);
        }
        if events::wait([Some(notices.source())], Some(Duration::from_millis(100))) == [false] {
            tick();
        }
        notices
            .take()
            .filter(|notice| !notice.from_terminal)
            .for_each(|notice| child.control(notice.request));
    }
}

/// Tells for how long the processes below this one have made no progress.
#[derive(Default)]
pub struct StallWatch {
    activity: Activity,
    /// The commands that build tools were running at the last look. A change in those is progress.
    commands: Option<Vec<Process>>,
    below: Vec<ProcessId>,
}

impl StallWatch {
    pub fn length(&mut self) -> Duration {
        if self.commands.is_none() || self.activity.read(uptime(), self.below.iter().copied()) {
            let below = Process::current().descendants();
            let tools: Vec<_> = below
                .iter()
                .filter(|it| BuildTool::of(&it.name).is_some())
                .map(|it| it.process.pid)
                .collect();
            let commands =
                Some(below.iter().filter(|it| tools.contains(&it.parent)).map(|it| it.process).collect());
            if self.commands != commands {
                self.activity.progress(uptime());
            }
            (self.commands, self.below) = (commands, below.iter().map(|info| info.process.pid).collect());
        }
        self.activity.idle_time()
    }
}
