//! `ramjob gpu-command`, which `ramjob run --gpu` puts in front of each command of make, ninja and ctest. The
//! command becomes a GPU task, unless it only compiles, runs another build or is trivial.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use jobserver_broker::model::Unit;
use platform::files;
use platform::process::ProcessId;
use platform::text::OsStrExt;

use crate::console::ending;
use crate::context::{Session, hook, naming};
use crate::settings;
use crate::task::command::{self, CommandOptions, Retry};
use crate::tools::gpu_commands::{BEFORE_THE_COMMAND, gpu_part, runs_a_build, unit_of};
use crate::tools::make::recipe::simple_words;

/// Runs a command of ninja's. The parent shell has the command as a comment in its script: see
/// `gpu_commands::in_a_rule`.
pub fn run_rule() -> Result<ExitStatus> {
    let mut words = ProcessId::of_parent().arguments();
    let text = words.pop().unwrap_or_default();
    let start = memchr::memmem::find(text.as_bytes(), BEFORE_THE_COMMAND.as_bytes())
        .context("gpu-command was given no command; it is only for the ninja rules that ramjob writes")?;
    words.push(std::ffi::OsStr::from_bytes(&text.as_bytes()[start + BEFORE_THE_COMMAND.len()..]).into());
    run_script(words, None)
}

/// Runs a line of a make recipe. `words` are a shell, the shell's flags and the line.
pub fn run_recipe(words: Vec<OsString>) -> Result<ExitStatus> {
    let without_shell = match &words[..] {
        [shell, flag, text] if shell == "/bin/sh" && (flag == "-c" || flag == "-ec") => {
            text.to_str().and_then(simple_words)
        }
        _ => None,
    };
    run_script(words, without_shell)
}

/// `words` are a shell with its script last. `without_shell` is the same command, if make would have run it
/// with no shell.
fn run_script(words: Vec<OsString>, without_shell: Option<Vec<OsString>>) -> Result<ExitStatus> {
    let text = words.last().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
    if let Some(part) = gpu_part(&text) {
        let options = CommandOptions { retry: Retry::ForGpuMemory, may_use_a_gpu: true, is_timed: false };
        return command::run(&without_shell.unwrap_or(words), unit_of(&text, &part), options);
    }
    run_as_part_of_the_build(&without_shell.unwrap_or(words))
}

/// Runs a command that is no GPU task. The compilers and build tools that it starts get their shims.
fn run_as_part_of_the_build(words: &[OsString]) -> Result<ExitStatus> {
    let hook = Session::supervised().and_then(|session| session.hook.ok());
    ending::replace_with(&mut hook::command(words, hook.as_ref())?.0)
}

/// Runs the ctest test called `name`.
pub fn run_test(name: &str, mut words: Vec<OsString>) -> Result<ExitStatus> {
    // ctest looks in the test's directory before it looks in PATH.
    let beside = Path::new(".").join(&words[0]);
    if beside.is_file() && files::is_executable(&beside) {
        words[0] = std::path::absolute(beside)?.into();
    }
    let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    if runs_a_build(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>()) {
        return run_as_part_of_the_build(&words);
    }
    let unit = Unit { source: naming::test_name(name), ..naming::unit(&words, &settings::working_dir()) };
    command::run(
        &words,
        unit,
        CommandOptions { retry: Retry::ForGpuMemory, may_use_a_gpu: true, is_timed: true },
    )
}
