//! What ramjob becomes under another tool's name, or in front of that tool.

mod cmake;
pub mod dash_j;
mod listing;
mod make;
mod ninja;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use dash_j::DashJ;

use crate::invocation::{Invocation, is_probe_path};
use crate::lineage::{self, Anchor, Author};
use crate::session::{PoolAddress, Session};
use crate::settings::{self, Settings};
use crate::supervisor::{self, Supervisor};
use crate::tool::Tool;
use crate::{compile, exit, search};

/// Called through a link named `name`.
pub fn shim(name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let real = search::behind_shim(name)?;
    match Tool::of(name) {
        Some(Tool::Compiler(_)) => {
            compile::run(Invocation::new(real, args.to_vec(), &settings::working_dir()), None)
        }
        _ => launch(&[&[real.path.into()], args].concat()),
    }
}

/// Called as `ramjob [--compress | --no-compress] COMMAND...`.
pub fn launch(words: &[OsString]) -> Result<ExitStatus> {
    let [program, args @ ..] = words else { return Ok(exit::status(0)) };
    let real = || search::real(program).map(|found| found.path);
    let starts_with_a_flag = args.first().is_none_or(|first| first.as_encoded_bytes().starts_with(b"-"));
    match Tool::of(program) {
        // `cmake -E env NAME=VALUE g++ ...` is a launcher like any other.
        Some(Tool::Cmake)
            if args.starts_with(&["-E".into(), "env".into()]) && args.iter().any(is_compiler) => {}
        Some(tool) if tool.is_build_tool() => return build(tool, &real()?, args),
        Some(Tool::Ccache | Tool::Sccache) if starts_with_a_flag => {
            return exit::replace_with(Command::new(real()?).args(args));
        }
        _ => {}
    }
    let flag = |name| words.iter().take(3).any(|word| word == name);
    let compress = if flag("--compress") { Some(true) } else { flag("--no-compress").then_some(false) };
    let compress = compress.filter(|_| program.as_encoded_bytes().starts_with(b"--"));
    compile::run(Invocation::from_command(words, &settings::working_dir())?, compress)
}

fn is_compiler(word: &OsString) -> bool {
    matches!(Tool::of(word), Some(Tool::Compiler(_)))
}

/// A build tool that is about to build, under a supervisor.
struct Call<'a> {
    session: &'a Session,
    pool: &'a PoolAddress,
    real: &'a Path,
    /// Without any `-j`.
    args: Vec<OsString>,
    /// A `-j` that a person wrote inside the build, and that is below the build's own width.
    narrowed: Option<u32>,
}

fn build(tool: Tool, real: &Path, args: &[OsString]) -> Result<ExitStatus> {
    let builds = match tool {
        Tool::Ninja => ninja::builds(args),
        Tool::Make => make::builds(args),
        _ => cmake::builds(args),
    };
    if compile::is_inside() || is_probe_path(&settings::working_dir()) {
        return exit::replace_with(Command::new(real).args(args));
    }
    if !builds {
        return exit::replace_with(&mut if tool == Tool::Cmake {
            cmake::configure(real, args)
        } else {
            unchanged(real, args)
        });
    }
    let DashJ { jobs, rest } = DashJ::take(tool, args);
    let session =
        Session::inherited().filter(|session| session.pool.as_ref().is_some_and(|pool| pool.fifo.exists()));
    let Some((session, pool)) = session.as_ref().and_then(|session| Some((session, session.pool.as_ref()?)))
    else {
        return supervise(real, rest, jobs);
    };
    let narrowed = jobs.filter(|&jobs| {
        jobs < session.build.width() && !session.overrides_typed_jobs && lineage::author() == Author::Person
    });
    let call = Call { session, pool, real, args: rest, narrowed };
    match tool {
        Tool::Ninja => ninja::run(call),
        Tool::Make => make::run(call),
        _ => cmake::run(call),
    }
}

fn unchanged(real: &Path, args: &[OsString]) -> Command {
    let mut command = Command::new(real);
    command.args(args);
    command
}

/// With only the shims in PATH, the outermost build tool does what `ramjob run` would, silently.
fn supervise(real: &Path, args: Vec<OsString>, dash_j: Option<u32>) -> Result<ExitStatus> {
    if env::var_os(supervisor::RELAUNCHED)
        .is_some_and(|pid| pid == std::os::unix::process::parent_id().to_string().as_str())
    {
        // The pool has vanished already. Another supervisor would fare no better.
        return exit::replace_with(&mut unchanged(real, &args));
    }
    let anchor = Anchor::find().unwrap_or_else(Anchor::own);
    let typed = dash_j.filter(|_| lineage::author() != Author::Packager);
    let session = Session::new(Settings::load(Vec::new(), &[])?, &anchor, typed)?;
    let mut supervisor = Supervisor::new(session)?;
    let status = supervisor.run(&[vec![real.into()], args].concat(), Vec::new(), None)?;
    if status.success() {
        crate::device::compress::after_run(&supervisor.session)?;
    }
    Ok(status)
}
