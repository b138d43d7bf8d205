//! Commands that are no compiler's call: what they are called in history, and running one for `ramjob exec`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::iter;
use std::path::{Path, is_separator};
use std::process::ExitStatus;

use anyhow::Result;
use jobserver_broker::model::{Route, Unit, digest};
use platform::files::{self, name_of};
use platform::input::ReplayedInput;
use platform::process::ProcessId;

use super::grant::{self, Request};
use super::{gpu, time_limit};
use crate::console::{ending, say};
use crate::context::{Session, nesting, search, settings};
use crate::toolchain::CompilerCall;

/// A name goes into every message about its task, and into history.
pub const LONGEST_NAME: usize = 200;

const LONGEST_PIPELINE: usize = 32;

/// What `python -m` may be named for, although it is no file of the project's.
const PYTHON_TOOLS: [&str; 8] =
    ["pytest", "unittest", "pip", "build", "compileall", "mypy", "sphinx", "cython"];

/// The identity of the command `words`, run in `cwd`. It is named for its program, and for its first operand if that
/// is a file or a Python module that exists. Its other words may hold secrets, so only their digest is kept.
pub fn unit(words: &[OsString], cwd: &Path) -> Unit {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let [program, args @ ..] = &words[..] else { return Unit::command("command".into(), String::new()) };
    let is_a_module = |module: &&str| {
        let path = cwd.join(module.replace('.', "/"));
        PYTHON_TOOLS.contains(module)
            || path.with_extension("py").is_file()
            || path.join("__main__.py").is_file()
    };
    let subject = match args {
        [flag, module, ..] if flag == "-m" && name_of(&&**program).starts_with("python") => {
            Some(&**module).filter(is_a_module)
        }
        _ => args
            .iter()
            .find(|word| !word.starts_with('-'))
            .filter(|word| cwd.join(&***word).is_file())
            .and_then(|word| word.rsplit(is_separator).next()),
    };
    let file = program.rsplit(is_separator).next().unwrap_or_default();
    let program = name_of(&file);
    // Paths in and beside the working directory differ from one checkout to the next.
    let near: Vec<_> = cwd.ancestors().take(2).filter_map(Path::to_str).filter(|dir| dir.len() > 1).collect();
    let portable =
        args.iter().map(|word| near.iter().fold(word.to_string(), |word, dir| word.replace(dir, "")));
    let portable = portable.map(|word| files::with_slashes(&word).into_owned());
    let name = [program].into_iter().chain(subject).collect::<Vec<_>>().join(" ");
    Unit::command(name.chars().take(LONGEST_NAME).collect(), digest::hex(portable)[..8].to_owned())
}

/// For want of which memory a command may be run again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    ForGpuMemory,
    /// It may also be killed for the host's.
    ForAnyMemory,
}

pub struct CommandOptions {
    pub retry: Retry,
    pub may_use_a_gpu: bool,
    /// Its caller's time limit runs on while it waits.
    pub is_timed: bool,
}

/// Whether what this process runs is to be no task: ramjob is switched off, or it is part of a task already.
pub fn is_left_alone() -> bool {
    settings::is_disabled() || nesting::is_inside_a_compile()
}

/// Whether a command with this first word can be started from here.
pub fn names_a_program(word: &OsStr) -> bool {
    match word.to_str().filter(|_| !files::is_path(word)) {
        Some(name) if search::first(name).is_some() => true,
        _ => files::program_at(word.into()).is_some(),
    }
}

/// What a test is called in history and reports. Its parameters may hold secrets, so they are left out: pytest puts
/// them in brackets, and GoogleTest after `Suite.Test/`.
pub fn test_name(full: &str) -> String {
    let name = full.split(['[', '(', '<', '#', '=', '"']).next().unwrap_or_default();
    let parameter = name.rfind("::").or(name.find('.')).and_then(|at| Some(at + name[at..].find('/')?));
    name[..parameter.unwrap_or(name.len())].trim_end().chars().take(LONGEST_NAME).collect()
}

/// Whether this process reads what another task writes, in a shell's pipeline.
fn is_a_later_stage() -> bool {
    let earlier = iter::successors(ProcessId::current().earlier_stage(), |stage| stage.pid.earlier_stage());
    // The stages may form a ring.
    let mut processes = earlier.take(LONGEST_PIPELINE).flat_map(|stage| stage.with_descendants());
    processes.any(|process| search::runs_ramjob(process.pid))
}

/// Runs `words` as one task.
pub fn run(words: &[OsString], unit: Unit, options: CommandOptions) -> Result<ExitStatus> {
    // A first word that names no program may be a secret, as in `KEY=value make`, and must reach no log.
    if is_left_alone() || !names_a_program(&words[0]) {
        return ending::replace_with(&mut search::command(words));
    }
    let cwd = settings::working_dir();
    let session = Session::current()?.at(ProcessId::of_parent(), &cwd, None);
    let may_use_a_gpu = options.may_use_a_gpu || session.settings.gpu_tasks;
    // A retry needs a copy of the output, and a terminal in between would not be the one that has the keys and the
    // job control. A GPU task's output is read in any case.
    let keeps_its_terminal = !may_use_a_gpu && (io::stdout().is_terminal() || io::stderr().is_terminal());
    if keeps_its_terminal && options.retry != Retry::Never {
        log::debug!("{}: runs only once, since it writes to a terminal", unit.source);
    }
    let replayed = (options.retry != Retry::Never && !keeps_its_terminal)
        .then(ReplayedInput::new)
        .transpose()
        .unwrap_or_else(|error| {
            say(format_args!(
                "{} runs only once, since its standard input cannot be replayed: {error}",
                unit.source
            ));
            None
        });
    let may_retry = replayed.is_some();
    let route = if may_retry && options.retry == Retry::ForAnyMemory { Route::Shim } else { Route::Once };
    let call = CompilerCall::of_any_program(search::runnable(&words[0]).into(), words[1..].to_vec(), &cwd);
    let mut request = Request::of_command(unit.in_package(session.package.as_deref()), route, replayed);
    request.task.traits = time_limit::traits_below(ProcessId::of_parent(), &session);
    request.task.traits.is_timed |= options.is_timed;
    request.task.traits.is_later_stage = is_a_later_stage();
    request.gpu = may_use_a_gpu.then(|| gpu::spec(&session.settings, may_retry));
    grant::obey(&session, &call, request)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit_of(line: &str, cwd: &str) -> Unit {
        unit(&line.split(' ').map(OsString::from).collect::<Vec<_>>(), cwd.as_ref())
    }

    #[test]
    fn a_command_is_named_for_its_program_and_its_first_file_and_for_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("gen")).unwrap();
        std::fs::write(dir.path().join("gen/tables.py"), "").unwrap();
        for (line, name) in [
            ("/usr/bin/python3 -u gen/tables.py out.h", "python3 tables.py"),
            ("python -m pytest -k x", "python pytest"),
            ("python -m gen.tables", "python gen.tables"),
            ("python -m s3cr3t", "python"),
            ("./hog 240 1.5", "hog"),
            ("upload --password Winter2031.Xk7 gen/tables.py", "upload"),
            ("curl https://user:pass.word@example.org", "curl"),
        ] {
            assert_eq!(unit_of(line, dir.path().to_str().unwrap()).source, name);
        }
    }

    #[test]
    fn a_test_is_named_without_its_parameters() {
        for (full, name) in [
            ("v1.2/test_a.py::TestB::test_c[key/a::b]", "v1.2/test_a.py::TestB::test_c"),
            ("Keys/Login.Works/hunter2", "Keys/Login.Works"),
            ("Login.Works  # GetParam() = hunter2", "Login.Works"),
            ("vectors can be resized", "vectors can be resized"),
        ] {
            assert_eq!(test_name(full), name);
        }
    }

    #[test]
    fn its_identity_survives_another_checkout_but_not_other_arguments() {
        let first = unit_of("gen /a/p/x.in -o /a/p/build/x.h", "/a/p/build");
        assert_eq!(first, unit_of("gen /b/q/x.in -o /b/q/out/x.h", "/b/q/out"));
        assert_ne!(first, unit_of("gen /a/p/x.in -o /a/p/build/y.h", "/a/p/build"));
    }
}
