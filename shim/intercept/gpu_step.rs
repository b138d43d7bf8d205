//! What `ramjob run --gpu` puts in front of each command of make, ninja and ctest. It makes the command a GPU task,
//! unless that only compiles, runs another build or is trivial.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use jobserver_broker::model::Unit;
use platform::files::{self, name_of};
use platform::process::ProcessId;
use platform::text::OsStrExt;

use crate::buildtool::{BuildTool, shell};
use crate::console::ending;
use crate::context::gpu_hooks::STEP_COMMAND;
use crate::context::{Session, hook, search, settings};
use crate::exec::command::{self, CommandOptions, Retry};
use crate::toolchain::Toolchain;
use crate::tools::listing;

/// In a ninja rule, the command follows this, as a comment. No quoting of its variables' values is needed then.
const BEFORE_THE_COMMAND: &str = "; exit # ";
/// make runs a recipe without its shell, unless it has one of these.
const SHELL_SIGNS: &str = "#;\"*?[]&|<>(){}$`^~!\n";
const SHELL_WORDS: [&str; 4] = ["test", "command", "cd", "wait"];

/// A ninja rule's `command`, so that it goes through `launcher`.
pub fn in_a_rule(launcher: &str, command: &str) -> String {
    format!("{launcher} {STEP_COMMAND}{BEFORE_THE_COMMAND}{command}")
}

/// Runs the command that the shell above has been given by [`in_a_rule`].
pub fn run_rule() -> Result<ExitStatus> {
    let mut words = ProcessId::of_parent().arguments();
    let text = words.pop().unwrap_or_default();
    let start = memchr::memmem::find(text.as_bytes(), BEFORE_THE_COMMAND.as_bytes())
        .context("it is for ninja's rules")?;
    words.push(std::ffi::OsStr::from_bytes(&text.as_bytes()[start + BEFORE_THE_COMMAND.len()..]).into());
    run_script(words, None)
}

/// `words` are a shell, its flags and a line of a recipe.
pub fn run_recipe(words: Vec<OsString>) -> Result<ExitStatus> {
    let without_shell = match &words[..] {
        [shell, flag, text] if shell == "/bin/sh" && (flag == "-c" || flag == "-ec") => {
            text.to_str().and_then(simple_words)
        }
        _ => None,
    };
    run_script(words, without_shell)
}

/// The words of a line that make would have run itself. A shell's own `echo` may print something else.
fn simple_words(text: &str) -> Option<Vec<OsString>> {
    let words = shlex::split(text).filter(|_| !text.contains(|it| SHELL_SIGNS.contains(it)))?;
    let program =
        words.first().filter(|it| !it.contains(['/', '=']) && !SHELL_WORDS.contains(&it.as_str()))?;
    search::first(program).map(|_| words.iter().map(OsString::from).collect())
}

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
    let unit = Unit { source: command::test_name(name), ..command::unit(&words, &settings::working_dir()) };
    command::run(
        &words,
        unit,
        CommandOptions { retry: Retry::ForGpuMemory, may_use_a_gpu: true, is_timed: true },
    )
}

fn tokens(text: &str) -> Vec<&str> {
    text.split(|it: char| it.is_whitespace() || ";&|()`'\"".contains(it))
        .filter(|it| !it.is_empty())
        .collect()
}

/// The commands of such a build are tasks in their turn.
fn runs_a_build(tokens: &[&str]) -> bool {
    tokens.iter().any(|token| match BuildTool::of(token) {
        Some(BuildTool::Cmake) => tokens.contains(&"--build"),
        tool => tool.is_some() || name_of(token) == "ramjob",
    })
}

/// Whether a shell command names a compiler, and runs nothing else of any weight.
pub fn only_compiles(text: &str) -> bool {
    tokens(text).iter().any(|token| Toolchain::of(token).is_some()) && gpu_part(text).is_none()
}

/// The words of the part of a shell command that may use a GPU. Of one that is too intricate to take apart, that is all.
fn gpu_part(text: &str) -> Option<Vec<String>> {
    let tokens = tokens(text);
    let compiles = || tokens.contains(&"-c") && tokens.iter().any(|token| Toolchain::of(token).is_some());
    (!runs_a_build(&tokens)).then_some(())?;
    match shell::plain_parts(text) {
        Some(parts) => main_part(parts),
        // The words before its first program may be parts of an assignment, and so secrets.
        None => (!compiles()).then(|| {
            let from_a_program = tokens.iter().skip_while(|token| !command::names_a_program(token.as_ref()));
            from_a_program.map(|&token| token.to_owned()).collect()
        }),
    }
}

/// The last part of a command that is no compile and not trivial, without its assignments.
fn main_part(parts: Vec<Vec<String>>) -> Option<Vec<String>> {
    let without_assignments = |part: Vec<String>| {
        part.into_iter().skip_while(|word| shell::assignment(word).is_some()).collect::<Vec<_>>()
    };
    let is_main = |part: &Vec<String>| match part.first().map(|program| (program, BuildTool::of(program))) {
        // Of CMake's own commands, only these run a program of the user's.
        Some((_, Some(BuildTool::Cmake))) => {
            part.iter().any(|it| it == "-P" || listing::CMAKE_WRAPPERS.contains(&it.as_str()))
        }
        Some((program, _)) => !search::is_tool(program) && !listing::is_light(part),
        None => false,
    };
    parts.into_iter().map(without_assignments).rfind(is_main)
}

/// It is named for this `part`, and told from others by all of its text.
fn unit_of(text: &str, part: &[String]) -> Unit {
    let (cwd, part) = (settings::working_dir(), part.iter().map(OsString::from).collect::<Vec<_>>());
    Unit { source: command::unit(&part, &cwd).source, ..command::unit(&["sh".into(), text.into()], &cwd) }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn builds_compiles_and_trivial_commands_are_no_gpu_tasks() {
        for text in [
            "",
            "make -C sub all",
            "for d in a b; do /usr/bin/make -C $d; done",
            "cmake --build out",
            "mkdir -p a && echo b",
            "cd a && ccache g++ -c b.cpp",
            "dep=`echo a`; gcc -c a.c && mv a b",
            "/usr/bin/cmake -E cmake_echo_color x",
            "ramjob exec -- ./a",
        ] {
            assert_eq!(gpu_part(text), None, "{text}");
        }
        let unit_of = |text| unit_of(text, &gpu_part(text).expect(text));
        for (text, name) in [
            ("python3 Cargo.toml 0.4 a", "python3 Cargo.toml"),
            ("cd run && SIZE=3 ./bench && touch done", "bench"),
            ("nvcc a.cu && ./a.out", "a.out"),
            ("KEY='a secret' sleep 1 | tee log", "sleep"),
            ("cmake -E env A=1 ./test", "cmake"),
        ] {
            assert_eq!(unit_of(text).source, name);
        }
        assert_ne!(unit_of("SIZE=3 ./bench"), unit_of("SIZE=4 ./bench"));
    }
}
