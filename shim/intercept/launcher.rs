//! `ramjob COMMAND...`, where the first word is no command of ramjob's own.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use platform::exit;
use platform::files::{is_path, name_of};

use super::build_tool::CalledTool;
use super::{build_tool, compiler, listing};
use crate::buildtool::{BuildTool, shell};
use crate::console::{MissingProgram, ending};
use crate::context::settings::value::SettingValue;
use crate::context::{Session, callers, nesting, search, settings, shims};
use crate::toolchain::{CompilerCache, CompilerCall, Toolchain, Work};
use crate::{supervisor, toolchain};

/// `words` may begin with `--compress` or `--no-compress`.
pub fn launch(words: &[OsString]) -> Result<ExitStatus> {
    let (flag, words) = words.split_at(
        words.first().is_some_and(|first| first == "--compress" || first == "--no-compress").into(),
    );
    let compress = flag.first().map(|flag| flag == "--compress");
    let [program, args @ ..] = words else { return Ok(exit::with_code(0)) };
    // A CMake rule is shell text, and may begin with assignments.
    if let Some((name, value)) = program.to_str().and_then(shell::assignment).filter(|_| !args.is_empty()) {
        return ending::replace_with(
            exit::command_named(platform::files::own_program()?, "ramjob")
                .args(flag)
                .args(args)
                .env(name, value),
        );
    }
    if let Some(newer) = shims::replacement_for_tree_copy() {
        return ending::replace_with(exit::pass_on(Command::new(newer).args(flag), words));
    }
    let real = || search::real(program).map(|found| found.path);
    if settings::is_disabled() {
        let mut command =
            Command::new(search::real(program)?.cache.map_or_else(real, |_| Ok(program.into()))?);
        return ending::replace_with(
            exit::pass_on(&mut command, args).env("PATH", search::path_without_shims()),
        );
    }
    let starts_with_a_flag = args.first().is_none_or(|first| first.as_encoded_bytes().starts_with(b"-"));
    match BuildTool::of(program) {
        // `cmake -E env NAME=VALUE g++ ...` is a launcher like any other.
        Some(BuildTool::Cmake)
            if args.starts_with(&["-E".into(), "env".into()]) && args.iter().any(is_compiler) => {}
        // In front of these, as of any other program, ramjob is short for `ramjob run`.
        Some(BuildTool::Cargo | BuildTool::Ctest | BuildTool::RattlerBuild)
            if Session::supervised().is_none() =>
        {
            return run_as_a_build(words, flag);
        }
        Some(kind) => return build_tool::run(&CalledTool::new(kind, program, real()?, true), args),
        None if starts_with_a_flag && CompilerCache::of(program).is_some() => {
            return ending::replace_with(Command::new(real()?).args(args));
        }
        None => {}
    }
    let call = read_call(words, &settings::working_dir())?;
    if is_a_compilers_call(words, &call) {
        return compiler::run(call, compress);
    }
    run_as_a_build(words, flag)
}

/// Runs a build, or a step of one, whose own compiles are to be scheduled. `flag` is ramjob's own, if any.
fn run_as_a_build(words: &[OsString], flag: &[OsString]) -> Result<ExitStatus> {
    let mut command = search::command(words);
    if listing::is_light(words) || nesting::is_inside_a_compile() || Session::supervised().is_some() {
        ending::replace_with(&mut command)
    } else if callers::is_under_a_build_tool() {
        build_tool::supervise(&mut command, None)
    } else {
        log::debug!("{:?} is no compiler, so it is run as a build", words[0]);
        let setting = |flag: &OsString| {
            (
                "compress_device_code",
                SettingValue::new((flag == "--compress").to_string(), &flag.to_string_lossy()),
            )
        };
        supervisor::run(flag.iter().map(setting).collect(), words)
    }
}

/// Reads a whole command, such as `ramjob ccache nvcc -c a.cu`, that runs in `cwd`.
fn read_call(words: &[OsString], cwd: &Path) -> Result<CompilerCall, MissingProgram> {
    // In `mycc -x c++` the last word names no program.
    let takes_a_value =
        |word: &OsString| word != "--" && !is_ours(word) && word.as_encoded_bytes().starts_with(b"-");
    let names_compiler =
        |&at: &usize| is_compiler(&words[at]) && !words[..at].last().is_some_and(takes_a_value);
    let before_flags =
        words.iter().position(|word| word == "-c" || word == "-o" || word == "/c").unwrap_or(words.len());
    let start =
        (0..before_flags).find(names_compiler).or_else(|| words.iter().position(|word| !is_front(word)));
    let start = start.ok_or_else(|| MissingProgram("the compiler".into()))?;

    let resolve = |word: &OsString| {
        search::real(&if is_path(word) { cwd.join(word).into_os_string() } else { word.clone() })
    };
    let mut wrappers: Vec<_> = words[..start].iter().filter(|word| !is_ours(word)).cloned().collect();
    let mut call = resolve(&words[start])?.call(words[start + 1..].to_vec(), cwd);
    if let Some(first) = wrappers.first_mut() {
        *first = resolve(first)?.path.into();
        call.wrappers = wrappers;
    }
    Ok(call)
}

fn is_ours(word: &OsString) -> bool {
    name_of(word) == "ramjob" || word == "--compress" || word == "--no-compress"
}

/// Whether a word is one that stands in front of a compiler.
fn is_front(word: &OsString) -> bool {
    is_ours(word) || CompilerCache::of(word).is_some()
}

fn is_compiler(word: &OsString) -> bool {
    Toolchain::of(word).is_some()
}

/// A program with an unknown name counts as a compiler if it is asked what only a compiler is asked.
fn is_a_compilers_call(words: &[OsString], call: &CompilerCall) -> bool {
    if words.iter().find(|word| !is_front(word)).is_some_and(is_compiler) {
        return true;
    }
    let mut files = call.options().filter(|option| option.flag.is_empty());
    let has_flag = |flags: &[&str]| call.options().any(|option| flags.contains(&option.flag));
    let is_given = |source: &std::path::PathBuf| source.as_os_str() == "-" || call.cwd.join(source).is_file();
    match call.work {
        Work::Command => false,
        _ if shell::is_shell(name_of(&call.compiler)) => false,
        Work::Compile | Work::Preprocess if search::is_tool(&call.compiler) => true,
        // `python -c CODE` names no file.
        Work::Compile | Work::Preprocess => {
            has_flag(&["-c", "-o", "-S", "-E", "-M", "-MM"]) && call.sources.iter().any(is_given)
        }
        Work::Link => files.any(|file| file.value.is_some_and(|file| toolchain::is_built(file.as_ref()))),
        Work::Probe => call.is_question(),
    }
}
