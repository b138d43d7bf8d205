//! The shim of every build tool. The tool's folder in `tools` reads the call and returns a plan, which
//! `run::execute` carries out.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::brokering::Address;
use jobserver_broker::store::StateDir;
use platform::process::ProcessId;

use crate::compress;
use crate::console::ending;
use crate::context::{Anchor, DashJ, Hook, Session, nesting};
use crate::project::probe_paths::is_probe_path;
use crate::run::{self, Supervisor};
use crate::settings::{self, Settings};
use crate::tools::{self, BuildCall, CalledTool, unhooked, visible_shims};

pub fn run(mut called: CalledTool, args: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() || visible_shims::is_left_behind(&called) {
        return ending::replace_with(&mut called.without_shims(args));
    }
    if nesting::is_inside_a_compile() {
        return ending::replace_with(&mut called.with_args(args));
    }
    let (tool, cwd, session) = (tools::of(called.kind), settings::working_dir(), Session::supervised());
    // The tiny build of a configure check needs no plan, and any message of ramjob's could make the check
    // fail.
    if !tool.builds(&called, args) || is_probe_path(&cwd) {
        visible_shims::set_path_for_another_call(session.as_ref(), &called);
        called.hook = session.map_or_else(hook_without_a_supervisor, |session| session.hook.ok());
        return ending::replace_with(&mut tool.command_that_builds_nothing(&called, args));
    }
    let DashJ { jobs, rest } = DashJ::take(called.kind, args);
    let Some(session) = session else {
        // This process becomes the supervisor, and starts the shim once more below itself.
        let typed = jobs.filter(|&jobs| !BuildCall::is_a_guess(jobs)).and_then(|jobs| jobs.count());
        let mut again = called.again()?;
        again.args(args);
        return supervise(|_| Ok(again), typed);
    };
    let session = session.at(ProcessId::of_parent(), &cwd.join(tool.tree(&rest)), None);
    called.hook = session.hook.clone().ok();
    visible_shims::set_path_for_a_build(&session, &called, &rest);
    run::execute(&session, tool.plan(&BuildCall { session: &session, tool: &called, args, jobs, rest })?)
}

/// Installs the hook for a call that builds nothing itself, but may start a compiler or a build tool.
fn hook_without_a_supervisor() -> Option<Hook> {
    let install = || -> Result<Hook> {
        let (address, settings) = (Address::new(StateDir::locate()?)?, Settings::load(Vec::new(), &[])?);
        Ok(Hook::install(&address, &settings)?)
    };
    install().inspect_err(|error| log::debug!("the tool runs without the exec hook: {error:#}")).ok()
}

/// Supervises `command` in a build that has no `ramjob run` above it, as when the shims are only in PATH.
/// Unlike `ramjob run`, this prints no summary and sets no `MAX_JOBS`. `dash_j` is a `-j` that the user
/// typed.
pub fn supervise(
    command: impl FnOnce(&Session) -> Result<Command>,
    dash_j: Option<u32>,
) -> Result<ExitStatus> {
    let anchor = Anchor::find().unwrap_or_else(Anchor::own);
    let mut supervisor = Supervisor::new(Session::new(Settings::load(Vec::new(), &[])?, &anchor, dash_j)?);
    let mut command = command(&supervisor.session)?;
    command.envs(unhooked::path_if_it_has_no_shims(&supervisor.session)?);
    let status = supervisor.run(&mut command, None)?;
    if status.success() {
        compress::after_run(&supervisor.session)?;
    } else {
        supervisor.explain_failure();
    }
    Ok(status)
}
