//! The process at the top of a build. It runs the build's command, passes signals on to it, looks after
//! the tasks that no shim has asked for, and leaves no compile behind of a build that is cancelled.

use std::collections::HashSet;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::brokering::BuildSpec;
use jobserver_broker::model::Event;
use jobserver_broker::store::runtime;
use jobserver_broker::tuning::shim::BUILD_GRACE;
use platform::contain::ForegroundChild;
use platform::events::{Notice, Notices};
use platform::process::{Control, Process, ProcessId};
use platform::{contain, events, exit, terminal};

use super::adoption::Adoption;
use super::link::BuildLink;
use crate::console::{ending, say};
use crate::context::{BuildTool, Session, callers, lineage, search, shims, variables, width_limits};
use crate::report::model::{LoggedBuild, bottleneck};
use crate::report::render::{Progress, summary};
use crate::tools::make;

/// How often the progress line is redrawn, and a dead broker replaced.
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

    /// Runs `command` to the end. By then the log and the history are saved.
    pub fn run(&mut self, command: &mut Command, progress: Option<Progress>) -> Result<ExitStatus> {
        let status = self.watch(command, progress);
        let status = status.and_then(|status| crate::shard::after_command(&self.session, status));
        self.log_bottlenecks();
        self.link.close(status.as_ref().map_or(127, |&status| exit::number(status)));
        status
    }

    /// Says what memory may have had to do with a failure, for a build that gets no summary.
    pub fn explain_failure(&self) {
        if let Some(Ok(build)) = self.link.log.as_deref().map(LoggedBuild::read) {
            summary::of_failure(&build).iter().for_each(say);
        }
    }

    /// Logs each limit of the build's own that has left cores idle.
    fn log_bottlenecks(&mut self) {
        let limits = width_limits::take(&self.session);
        if !limits.is_empty()
            && let Some(Ok(build)) = self.link.written_log().map(LoggedBuild::read)
        {
            let warnings = limits.iter().filter_map(|it| bottleneck::warning(&build, it));
            warnings.for_each(|text| self.link.log(Event::Warning { text }));
        }
    }

    fn watch(&mut self, command: &mut Command, mut progress: Option<Progress>) -> Result<ExitStatus> {
        command
            .env(variables::SESSION, self.session.encoded()?)
            .env(variables::LAUNCHER, shims::own_launcher()?);
        let _record = lineage::SessionRecord::leave(&self.session, command);
        if self.session.settings.gpu_tasks {
            make::gpu::wrap_recipes(command, &self.session)?;
        }
        let notices = Notices::catch(true)?;
        // Orphans stay below this process, where they can be adopted, and ended with the build.
        contain::inherit_orphans();
        let child = ForegroundChild::spawn(command).map_err(|error| ending::cannot_run(command, error))?;
        // A gate and a report may be written to stdout, and a shard may run its command again.
        let settings = &self.session.settings;
        if !settings.gate && settings.report_json.is_none() && settings.shard.is_none() {
            terminal::let_go_of_input();
            terminal::let_go_of_output();
        }
        let (mut adoption, mut interrupted_at) = (Adoption::new(self.session.clone()), None);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        adoption.outside.look_at_command(&words.map(Into::into).collect::<Vec<_>>());
        let mut tick_at = Instant::now() + TICK;
        let status = loop {
            let sources = [self.link.source(), Some(notices.source())].into_iter().chain(adoption.sources());
            if events::wait(
                sources,
                Some(tick_at.min(adoption.scan_at).saturating_duration_since(Instant::now())),
            )[0]
            {
                self.link.check();
            }
            for Notice { request, from_terminal } in notices.take() {
                if !from_terminal {
                    child.control(request);
                }
                if request == Control::Suspend {
                    progress.iter_mut().for_each(Progress::clear);
                    suspend(&child, &mut adoption);
                } else {
                    // A script may handle the request and go on. A build tool waits for what it has started ahead.
                    interrupted_at = Some(Instant::now());
                    adoption.interrupt();
                    crate::shard::note_interrupt(&self.session);
                    if child.id().info().is_some_and(|it| BuildTool::of(&it.name).is_some()) {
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
                progress.iter_mut().for_each(Progress::tick);
                tick_at = Instant::now() + TICK;
            }
        };
        adoption.finish();
        adoption.outside.warnings().for_each(|text| self.link.log(Event::Warning { text: text.into() }));
        let has_given_in =
            !status.success() && interrupted_at.is_some_and(|at| at.elapsed() < 2 * BUILD_GRACE);
        if has_given_in || (status.code().is_none() && (interrupted_at.is_some() || exit::is_kill(status))) {
            self.link.abort();
            end_build_tools();
        }
        Ok(status)
    }
}

/// Ends the build tools, compilers and shims that a cancelled command has left, with all below them. Anything else lives
/// on as it would without ramjob, such as a logger that has yet to finish its file.
fn end_build_tools() {
    let mut ending = HashSet::new();
    contain::end_descendants(BUILD_GRACE, |process| {
        let mut line = process.pid.ancestry().take_while(|above| above.process.pid != ProcessId::current());
        let must_end = line.any(|above| {
            ending.contains(&above.process)
                || search::is_tool(&above.name)
                || search::runs_ramjob(above.process.pid)
        });
        ending.extend(must_end.then_some(process));
        must_end
    });
}

/// Ctrl-Z. It returns when the build has been resumed.
fn suspend(child: &ForegroundChild, adoption: &mut Adoption) {
    // The terminal does not reach ninja's commands, so their shims are told here.
    let mut shims = Process::current().descendants();
    shims.retain(callers::is_compiler_shim);
    shims.iter().for_each(|shim| _ = shim.process.control(Control::Suspend));
    adoption.suspend();
    events::suspend_self();
    adoption.resume();
    shims.iter().for_each(|shim| _ = shim.process.control(Control::Resume));
    // A command that ninja was just starting has stopped in a new process group, where `fg` does not reach it,
    // and ninja waits for it. It still has ninja's name.
    let mut tools = Process::current().descendants();
    tools.retain(|it| BuildTool::of(&it.name) == Some(BuildTool::Ninja));
    tools.iter().for_each(|tool| _ = tool.process.control(Control::Resume));
    child.control(Control::Resume);
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.session.build.owned_since.is_some() {
            let _ = self.session.scratch.make().and_then(fs::remove_dir_all);
        }
    }
}
