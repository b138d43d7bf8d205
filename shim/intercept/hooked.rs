//! What ramjob does when the exec hook has started it in place of another program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use platform::exit;
use platform::files::name_of;
use platform::hook::Redirection;

use super::{build_tool, compiler, launcher};
use crate::compilers::{CompilerCache, RUSTC_WRAPPERS, Toolchain};
use crate::console::ending;
use crate::context::{BuildTool, Session, hook, search, variables};
use crate::task::{core_wait, steps};
use crate::tools::listing::CommandCounts;
use crate::tools::{CalledTool, WayIn};
use crate::{compress, settings};

/// `words` are the arguments that the other program was to get, with its name first.
pub fn run(Redirection { program, commands }: Redirection, words: &[OsString]) -> Result<ExitStatus> {
    let (name, args) = words.split_first().map_or((program.as_os_str(), words), |(name, args)| (name, args));
    if steps::shim::is_for(&program) {
        return steps::shim::run(&program, name, args);
    }
    let mut as_called = exit::command_named(&program, name);
    as_called.args(args);
    let session = Session::supervised();
    // A daemon or a background job may outlive its build, and still have the hook.
    let is_left_over = session.is_none() && env::var_os(variables::SESSION).is_some();
    // A shim in PATH is run as it was called, since it works out for itself which tool it stands for.
    if is_left_over || settings::is_disabled() || search::is_shim(&program) {
        return ending::replace_with(&mut as_called);
    }
    let cwd = settings::working_dir();
    if let Some(kind) = BuildTool::of(&program) {
        return build_tool::run(CalledTool::new(kind, name, program.clone(), WayIn::Hook), args);
    } else if Toolchain::of(&program).is_some() {
        if let Ok(real) = search::real(program.as_os_str()) {
            return compiler::run(
                real.call(args.to_vec(), &cwd).called_as(program.clone(), vec![name.into()]),
                None,
            );
        }
    } else if CompilerCache::of(&program).is_some() || RUSTC_WRAPPERS.contains(&name_of(&program)) {
        if let Some(call) = launcher::compiler_call(&[&[program.into()], args].concat()) {
            return compiler::run(call, None);
        }
    } else if hook::is_packer(&program) {
        if let Some(session) = &session {
            compress::before_packing(session, &cwd, args);
        }
    } else if let Some(session) = session {
        return run_other_program(&session, as_called, commands.as_deref(), &cwd);
    }
    ending::replace_with(&mut as_called)
}

/// Runs a program that is no tool: the shell for a command that ninja has started ahead, or a program whose
/// name only resembles a tool's. For such a shell, `limits` are the `CommandLimits` as JSON, and the command
/// is held until it has a core.
fn run_other_program(
    session: &Session,
    mut command: Command,
    limits: Option<&OsStr>,
    cwd: &Path,
) -> Result<ExitStatus> {
    if let Some(limits) = limits.and_then(|json| serde_json::from_str(json.to_str()?).ok()) {
        let text = command.get_args().last().unwrap_or_default().to_string_lossy();
        if !CommandCounts::is_one_scheduled(&text, cwd) {
            core_wait::wait_for_a_core(session, limits, &text);
        }
    }
    if let Ok(hook) = &session.hook {
        hook.give(&mut command);
    }
    ending::replace_with(&mut command)
}
