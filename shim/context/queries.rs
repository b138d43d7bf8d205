//! Asking a tool for its version and the like. Each answer is kept for the rest of the build, since running a
//! tool takes longer than everything else that a shim does.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use jobserver_broker::model::{Unit, digest};
use jobserver_broker::store::lock;
use jobserver_broker::tuning::shim::{SHARED_ANSWER_PATIENCE, VERSION_PATIENCE};
use platform::files::{self, FileId};
use platform::process::{Control, ProcessId};

use super::nesting;
use super::session::Session;
use crate::compilers::{CompilerCall, Toolchain, version_in};

/// What `program` prints when given `arguments`. Empty if it cannot be run.
pub fn ask(session: &Session, program: &Path, arguments: &[&str]) -> String {
    // A build may replace its own compiler, so the answer is for this version of the file.
    let edition =
        fs::metadata(program).map(|file| (FileId::at(program), file.modified().ok(), file.len())).ok();
    let saved = session.scratch.path().join(digest::hex([format!("{program:?} {edition:?} {arguments:?}")]));
    let ask_now = |_| {
        // A build starts many shims at once. One of them asks, and the others wait for its answer.
        let turn = fs::File::create(saved.with_extension("lock"))?;
        if let Err(error) = lock::within(&turn, SHARED_ANSWER_PATIENCE) {
            log::debug!("{} is asked {arguments:?} once more: {error}", program.display());
        }
        if !saved.exists() {
            files::replace(&saved, |draft| answer_into(draft, program, arguments))?;
        }
        fs::read(&saved)
    };
    match fs::read(&saved).or_else(ask_now) {
        Ok(answer) => String::from_utf8_lossy(&answer).into_owned(),
        Err(error) => {
            log::debug!("{} cannot be asked {arguments:?}: {error}", program.display());
            String::new()
        }
    }
}

/// What `program` prints about its version.
pub fn about(session: &Session, program: &Path) -> String {
    ask(session, program, if banner_of(program).is_some() { &[] } else { &["--version"] })
}

/// [`about`] for a compiler, whose version is part of a unit's identity. A wrapper script may count or log
/// its calls, so a script is not asked. The exception is a script for a GPU compiler, whose use of memory
/// changes much between versions.
pub fn about_compiler(session: &Session, call: &CompilerCall) -> String {
    if call.toolchain.toolkit_program.is_none() && files::is_script(&call.compiler) {
        return String::new();
    }
    about(session, &call.compiler)
}

/// The toolchain of `program`, if that has no `--version`, and prints its version when given no arguments.
fn banner_of(program: &Path) -> Option<&'static Toolchain> {
    Toolchain::of(program).filter(|toolchain| toolchain.has_only_a_banner)
}

/// Whether `program` has the major and minor version `wanted`, or a later one.
pub fn is_at_least(session: &Session, program: &Path, wanted: [u32; 2]) -> bool {
    version_in(&about(session, program)).split('.').map(|part| part.parse::<u32>().unwrap_or(0)).ge(wanted)
}

pub fn unit_of(session: &Session, call: &CompilerCall) -> Unit {
    call.unit(&about_compiler(session, call)).in_package(session.package.as_deref())
}

/// Runs `program` with its output in `file`. A pipe would not do: a wrapper may leave a daemon behind that
/// keeps the pipe open.
fn answer_into(file: &Path, program: &Path, arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).stderr(Stdio::null());
    let answer = fs::File::create(file)?;
    if let Some(toolchain) = banner_of(program) {
        command.stderr(answer.try_clone()?);
        // The flags in these variables may include `/nologo`, or even sources.
        for name in toolchain.flag_variables.into_iter().flatten() {
            command.env_remove(name);
        }
    }
    run_briefly(nesting::mark_inside(command.stdout(answer)))
}

/// Runs a command that should answer at once, and kills it if it hangs.
pub fn run_briefly(command: &mut Command) -> io::Result<()> {
    let (mut child, began) = (command.spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if began.elapsed() > VERSION_PATIENCE {
            kill_with_descendants(&mut child);
        }
        thread::sleep(Duration::from_micros(300) + began.elapsed() / 20);
    }
    Ok(())
}

/// Kills a tool that was asked a question. `child` may be only a starter, as Chocolatey's and Scoop's ninja is, and the
/// real tool below it would go on.
pub fn kill_with_descendants(child: &mut Child) {
    // Pausing the top first keeps it from starting a process that the list would miss.
    if let Some(top) = ProcessId::from(child.id()).info().filter(|top| top.process.control(Control::Pause)) {
        top.process.descendants().iter().for_each(|below| _ = below.process.control(Control::Kill));
    }
    // It may have exited already.
    let _ = child.kill().and_then(|()| child.wait());
}
