//! The *supervisor*: the process at the top of a build. It runs the build's command, passes signals on to the
//! command, and adopts the tasks that no shim stands for. When a build is cancelled, the supervisor ends
//! every compile of it, and what was measured so far is kept.

use std::collections::HashSet;
use std::env;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::BuildSpec;
use jobserver_broker::model::Event;
use jobserver_broker::store::runtime;
use jobserver_broker::tuning::shim::BUILD_GRACE;
use platform::contain::ForegroundChild;
use platform::events::Notices;
use platform::process::{Control, Process, ProcessId, ProcessInfo};
use platform::{contain, events, exit, terminal};

use super::adoption::Adoption;
use super::link::BuildLink;
use crate::console::{ending, say};
use crate::context::{BuildTool, Session, callers, lineage, search, shims, variables, width_limits};
use crate::report::model::{LoggedBuild, bottleneck};
use crate::report::render::{Progress, summary};

/// How often the progress line is redrawn, and a broker that has died is replaced.
const TICK: Duration = Duration::from_millis(250);

pub struct Supervisor {
    pub session: Session,
    pub(super) link: BuildLink,
}

impl Supervisor {
    pub fn new(mut session: Session) -> Self {
        session.begin_supervising();
        let BuildSpec { id, cores, ceiling, budget, .. } = &session.build;
        log::debug!(
            "build {id}: {cores} cores, ceiling {ceiling:?}, budget {budget:?}, threads {:?}",
            session.threads
        );
        let link = BuildLink::open(&session);
        runtime::sweep(&env::temp_dir());
        Self { session, link }
    }

    /// Runs `command` to its end. When this returns, the build's log and history are saved.
    pub fn run(&mut self, command: &mut Command, progress: Option<Progress>) -> Result<ExitStatus> {
        let status = self.watch(command, progress);
        let status = status.and_then(|status| crate::shard::after_command(&self.session, status));
        self.log_bottlenecks();
        self.link.close(status.as_ref().map_or(127, |&status| exit::number(status)));
        status
    }

    /// Says what memory may have had to do with a failure. This is for a build that gets no summary.
    pub fn explain_failure(&self) {
        if let Some(Ok(build)) = self.link.log.as_deref().map(LoggedBuild::read) {
            summary::of_failure(&build).iter().for_each(say);
        }
    }

    /// Logs a warning for each of the build's own limits on its width that has left cores idle.
    fn log_bottlenecks(&mut self) {
        let limits = width_limits::take(&self.session);
        if !limits.is_empty()
            && let Some(Ok(build)) = self.link.written_log().map(LoggedBuild::read)
        {
            for text in limits.iter().filter_map(|limit| bottleneck::warning(&build, limit)) {
                self.link.log(Event::Warning { text });
            }
        }
    }

    /// Starts `command`, and attends to the build until the command has exited.
    fn watch(&mut self, command: &mut Command, mut progress: Option<Progress>) -> Result<ExitStatus> {
        command
            .env(variables::SESSION, self.session.encoded()?)
            .env(variables::LAUNCHER, shims::own_launcher()?);
        platform::msvc::disable_node_reuse(command);
        let _record = lineage::SessionRecord::leave(&self.session, command);
        let notices = Notices::catch(true)?;
        let (mut adoption, mut interrupted_at) = (Adoption::new(self.session.clone()), None);
        let mut child = self.spawn(command)?;
        let words = [command.get_program()].into_iter().chain(command.get_args());
        adoption.outside.look_at_command(&words.map(Into::into).collect::<Vec<_>>());
        let mut tick_at = Instant::now() + TICK;
        let status = loop {
            let sources = [self.link.source(), Some(notices.source())].into_iter().chain(adoption.sources());
            let timeout = tick_at.min(adoption.scan_at).saturating_duration_since(Instant::now());
            let is_link_ready = events::wait(sources, Some(timeout))[0];
            if is_link_ready {
                self.link.check();
            }
            for notice in notices.take() {
                child.pass_on(&notice);
                if notice.request == Control::Suspend {
                    if let Some(progress) = &mut progress {
                        progress.clear();
                    }
                    suspend(&child, &mut adoption);
                } else {
                    interrupted_at = Some(Instant::now());
                    adoption.interrupt();
                    crate::shard::note_interrupt(&self.session);
                    // A script may handle the signal and go on, so its tasks stay. A build tool would wait
                    // for all the commands that it has started ahead, so those are ended.
                    if child.id().info().is_some_and(|info| BuildTool::of(&info.name).is_some()) {
                        self.link.abort();
                    }
                }
            }
            if let Some(status) = child.try_wait() {
                break status;
            }
            adoption.attend();
            if Instant::now() >= tick_at {
                self.link.reconnect();
                if let Some(progress) = &mut progress {
                    progress.tick();
                }
                tick_at = Instant::now() + TICK;
            }
        };
        adoption.finish();
        for text in adoption.warnings() {
            self.link.log(Event::Warning { text });
        }
        if was_cancelled(status, interrupted_at) {
            self.link.abort();
            end_build_tools();
        }
        Ok(status)
    }

    fn spawn(&self, command: &mut Command) -> Result<ForegroundChild> {
        // Orphans stay below this process, where they can be adopted, and ended with the build.
        contain::inherit_orphans();
        let child = ForegroundChild::spawn(command).map_err(|error| ending::cannot_run(command, error))?;
        // The other end of a pipe must notice when the command closes stdin or stdout, so this process closes
        // its copies. It keeps them where it may write a gate's result or a report, or run a shard's command
        // again.
        let settings = &self.session.settings;
        if !settings.gate && settings.report_json.is_none() && settings.shard.is_none() {
            terminal::close_stdin();
            terminal::close_stdout();
        }
        Ok(child)
    }
}

/// Whether the build's command has died of SIGKILL, died of any signal after a request to end, or failed soon
/// after such a request.
fn was_cancelled(status: ExitStatus, interrupted_at: Option<Instant>) -> bool {
    let has_given_in = !status.success() && interrupted_at.is_some_and(|at| at.elapsed() < 2 * BUILD_GRACE);
    has_given_in || (status.code().is_none() && (interrupted_at.is_some() || exit::is_kill(status)))
}

/// Ends the build tools, compilers and shims that a cancelled command has left, with all processes below
/// them. Any other process lives on as it would without ramjob, such as a logger that has yet to finish its
/// file.
fn end_build_tools() {
    let mut ending = HashSet::new();
    contain::end_descendants(BUILD_GRACE, |process| {
        let mut ancestry =
            process.pid.ancestry().take_while(|above| above.process.pid != ProcessId::current());
        let must_end = ancestry.any(|above| {
            ending.contains(&above.process)
                || search::is_tool(&above.name)
                || search::runs_ramjob(above.process.pid)
        });
        ending.extend(must_end.then_some(process));
        must_end
    });
}

/// Suspends the whole build for Ctrl-Z, and returns when the user has continued it.
fn suspend(child: &ForegroundChild, adoption: &mut Adoption) {
    // The terminal's signal does not reach a command in a process group of its own, so each shim is told
    // here.
    let mut shims = Process::current().descendants();
    shims.retain(callers::is_compiler_shim);
    signal_all(&shims, Control::Suspend);
    adoption.suspend();
    events::suspend_self();
    adoption.rejoin();
    signal_all(&shims, Control::Resume);
    // A command that its build tool was just starting may have stopped in a new process group, where `fg`
    // does not reach it. Such a command has not called `exec` yet, so it still has the tool's name.
    let mut forks = Process::current().descendants();
    forks.retain(|info| BuildTool::of(&info.name).is_some_and(|tool| tool.facts().detaches_commands));
    signal_all(&forks, Control::Resume);
    child.control(Control::Resume);
}

fn signal_all(processes: &[ProcessInfo], request: Control) {
    for info in processes {
        // The process may have exited meanwhile.
        let _ = info.process.control(request);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // If the build's anchor is another process, later commands may share the scratch directory, and the
        // broker removes it.
        if self.session.build.owned_since.is_some() {
            let _ = self.session.scratch.remove();
        }
    }
}
