//! `ramjob COMMAND...`, where the first word is no command of ramjob's own.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use anyhow::Result;

use super::{BuildTool, listing};
use crate::invocation::{Invocation, Work, options};
use crate::session::Session;
use crate::tool::{Tool, name_of};
use crate::{commands, compile, exit, lineage, search, settings, shell};

/// `words` may begin with `--compress` or `--no-compress`.
pub fn launch(words: &[OsString]) -> Result<ExitStatus> {
    let (flag, words) = words.split_at(
        words.first().is_some_and(|first| first == "--compress" || first == "--no-compress").into(),
    );
    let [program, args @ ..] = words else { return Ok(exit::status(0)) };
    // A CMake rule is shell text, and may begin with assignments.
    if let Some((name, value)) = program.to_str().and_then(shell::assignment).filter(|_| !args.is_empty()) {
        return exit::replace_with(
            Command::new(env::current_exe()?).arg0("ramjob").args(flag).args(args).env(name, value),
        );
    }
    let real = || search::real(program).map(|found| found.path);
    if settings::is_disabled() {
        let mut command =
            Command::new(search::real(program)?.cache.map_or_else(real, |_| Ok(program.into()))?);
        return exit::replace_with(command.args(args).env("PATH", search::path_without_shims()));
    }
    let starts_with_a_flag = args.first().is_none_or(|first| first.as_encoded_bytes().starts_with(b"-"));
    match Tool::of(program) {
        // `cmake -E env NAME=VALUE g++ ...` is a launcher like any other.
        Some(Tool::Cmake)
            if args.starts_with(&["-E".into(), "env".into()]) && args.iter().any(is_compiler) => {}
        Some(kind) if kind.is_build_tool() => {
            return super::build(&BuildTool::new(kind, program, real()?, true), args);
        }
        Some(Tool::Ccache | Tool::Sccache) if starts_with_a_flag => {
            return exit::replace_with(Command::new(real()?).args(args));
        }
        _ => {}
    }
    let invocation = Invocation::from_command(words, &settings::working_dir())?;
    if is_a_compilers_call(words, &invocation) {
        return compile::run(invocation, flag.first().map(|flag| flag == "--compress"));
    }
    // Anything else is a build, or a step of one, whose own compiles are to be scheduled.
    if listing::is_light(words) || compile::is_inside() || Session::supervised().is_some() {
        exit::replace_with(Command::new(program).args(args))
    } else if lineage::is_under_a_build_tool() {
        super::supervise(Command::new(program).args(args), None)
    } else {
        commands::run_as_build(flag, words)
    }
}

fn is_compiler(word: &OsString) -> bool {
    matches!(Tool::of(word), Some(Tool::Compiler(_)))
}

/// A program with an unknown name counts as a compiler if it is asked what only a compiler is asked.
fn is_a_compilers_call(words: &[OsString], invocation: &Invocation) -> bool {
    let is_front = |word: &&OsString| {
        name_of(word) == "ramjob" || matches!(Tool::of(word), Some(Tool::Ccache | Tool::Sccache))
    };
    if words.iter().find(|word| !is_front(word)).is_some_and(is_compiler) {
        return true;
    }
    let mut files = options(&invocation.expanded, invocation.family).filter(|option| option.flag.is_empty());
    let has_flag = |flags: &[&str]| {
        options(&invocation.expanded, invocation.family).any(|option| flags.contains(&option.flag))
    };
    let is_given =
        |source: &std::path::PathBuf| source.as_os_str() == "-" || invocation.cwd.join(source).is_file();
    match invocation.work {
        _ if lineage::is_shell(name_of(&invocation.compiler)) => false,
        Work::Compile | Work::Preprocess if Tool::of(&invocation.compiler).is_some() => true,
        // `python -c CODE` names no file.
        Work::Compile | Work::Preprocess => {
            has_flag(&["-c", "-o", "-S", "-E", "-M", "-MM"]) && invocation.sources.iter().any(is_given)
        }
        Work::Link => {
            files.any(|file| file.value.is_some_and(|file| crate::invocation::is_built(file.as_ref())))
        }
        Work::Probe => crate::invocation::is_question(invocation),
    }
}
