//! Running a build tool as a child, for a shim that has work to do while the tool runs, or after it.

use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use jobserver_broker::brokering::Activity;
use platform::contain::ForegroundChild;
use platform::events::{self, Notices, uptime};
use platform::process::{Process, ProcessId};

use crate::console::ending;
use crate::context::BuildTool;

/// A shim may run its tool several times, and must miss no request to end in between.
static NOTICES: OnceLock<Notices> = OnceLock::new();
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether [`run`] has had a request to end.
pub fn was_interrupted() -> bool {
    WAS_INTERRUPTED.load(Ordering::Relaxed)
}

/// Runs `command` to its end, and forwards Ctrl-C and the like to it. `tick` is called ten times a second.
pub fn run(command: &mut Command, mut tick: impl FnMut()) -> Result<ExitStatus> {
    let notices = match NOTICES.get() {
        Some(notices) => notices,
        None => Notices::catch(false).map(|caught| NOTICES.get_or_init(|| caught))?,
    };
    let child = ForegroundChild::spawn(command).map_err(|error| ending::cannot_run(command, error))?;
    loop {
        if let Some(status) = child.try_wait() {
            return Ok(status);
        }
        let is_due = events::wait([Some(notices.source())], Some(Duration::from_millis(100))) == [false];
        for notice in notices.take() {
            WAS_INTERRUPTED.store(true, Ordering::Relaxed);
            if !notice.from_terminal {
                child.control(notice.request);
            }
        }
        if is_due {
            tick();
        }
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
        self.length_apart_from(|_| false)
    }

    /// Leaves out each process that `is_waiting`, with those below it. Many that poll would look like work.
    pub fn length_apart_from(&mut self, is_waiting: impl Fn(&ProcessId) -> bool) -> Duration {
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
            let all = || below.iter().map(|info| info.process);
            let waiting: Vec<_> =
                all().filter(|it| is_waiting(&it.pid)).flat_map(Process::with_descendants).collect();
            self.below = all().filter(|it| !waiting.contains(it)).map(|it| it.pid).collect();
            self.commands = commands;
        }
        self.activity.idle_time()
    }
}
