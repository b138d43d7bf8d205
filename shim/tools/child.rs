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

/// Signals stay caught from the first [`run`] on, since a shim may run its tool several times and must not miss a
/// Ctrl-C between two runs.
static NOTICES: OnceLock<Notices> = OnceLock::new();
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether Ctrl-C, SIGTERM or another request to end has come during a call of [`run`].
pub fn was_interrupted() -> bool {
    WAS_INTERRUPTED.load(Ordering::Relaxed)
}

/// Runs `command` to its end, and forwards requests to end to it. `tick` is called ten times a second.
pub fn run(command: &mut Command, mut tick: impl FnMut()) -> Result<ExitStatus> {
    let notices = match NOTICES.get() {
        Some(notices) => notices,
        None => Notices::catch(false).map(|caught| NOTICES.get_or_init(|| caught))?,
    };
    let mut child = ForegroundChild::spawn(command).map_err(|error| ending::cannot_run(command, error))?;
    // Planning may have read a large manifest, and the build needs that memory.
    platform::system::release_freed_memory();
    loop {
        let ended = child.try_wait();
        // Requests are taken after the exit too, since one that came during a tick may be what ended the command.
        for notice in notices.take() {
            WAS_INTERRUPTED.store(true, Ordering::Relaxed);
            if ended.is_none() {
                child.pass_on(&notice);
            }
        }
        if let Some(status) = ended {
            return Ok(status);
        }
        if events::wait([Some(notices.source())], Some(Duration::from_millis(100))) == [false] {
            tick();
        }
    }
}

/// Measures for how long this process's descendants have made no progress.
#[derive(Default)]
pub struct StallWatch {
    activity: Activity,
    /// The commands that build tools were running at the last reading, or `None` before the first reading. A change in
    /// this list counts as progress.
    commands: Option<Vec<Process>>,
    /// The descendants whose activity counts.
    watched: Vec<ProcessId>,
}

impl StallWatch {
    /// How long the stall has lasted. Call this regularly, since it takes the readings too.
    pub fn length(&mut self) -> Duration {
        self.length_apart_from(|_| false)
    }

    /// Like [`Self::length`], but ignores each process that `is_waiting`, and its descendants. Many processes that poll
    /// would together look like work.
    pub fn length_apart_from(&mut self, is_waiting: impl Fn(&ProcessId) -> bool) -> Duration {
        if self.commands.is_none() || self.activity.read(uptime(), self.watched.iter().copied()) {
            let below = Process::current().descendants();
            let tools: Vec<_> = below
                .iter()
                .filter(|info| BuildTool::of(&info.name).is_some())
                .map(|tool| tool.process.pid)
                .collect();
            let commands = Some(
                below.iter().filter(|info| tools.contains(&info.parent)).map(|info| info.process).collect(),
            );
            if self.commands != commands {
                self.activity.progress(uptime());
            }
            let all = || below.iter().map(|info| info.process);
            let waiting: Vec<_> = all()
                .filter(|process| is_waiting(&process.pid))
                .flat_map(Process::with_descendants)
                .collect();
            self.watched =
                all().filter(|process| !waiting.contains(process)).map(|process| process.pid).collect();
            self.commands = commands;
        }
        self.activity.idle_time()
    }
}
