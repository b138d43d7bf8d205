//! The entry points for a shim in PATH, and for the *launcher* form `ramjob COMMAND...`, where COMMAND is not
//! one of ramjob's subcommands.
//!
//! The launcher treats COMMAND as a compiler if it is called with gcc's flags. For any other program,
//! `ramjob COMMAND` is short for `ramjob run -- COMMAND`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use platform::exit;
use platform::files::{is_path, name_of};

use super::{build_tool, compiler};
use crate::compilers::{self, CompilerCache, CompilerCall, Toolchain, Work};
use crate::console::{MissingProgram, ending};
use crate::context::{BuildTool, Session, callers, nesting, search};
use crate::settings::value::SettingValue;
use crate::tools::python::torch;
use crate::tools::{CalledTool, WayIn, cmake, listing};
use crate::{run, settings, shell, task};

/// Runs `ramjob WORDS...`. The words may begin with `--compress` or `--no-compress`.
pub fn launch(words: &[OsString]) -> Result<ExitStatus> {
    let (flag, words) = words.split_at(
        words.first().is_some_and(|first| first == "--compress" || first == "--no-compress").into(),
    );
    let compress = flag.first().map(|flag| flag == "--compress");
    // CMake passes an empty word for a launcher whose generator expression gives nothing.
    let words = &words[words.iter().take_while(|word| word.is_empty()).count()..];
    let [program, args @ ..] = words else { return Ok(exit::with_code(0)) };
    // CMake's `RULE_LAUNCH_COMPILE` is put in front of shell text, which may begin with assignments.
    if let Some((name, value)) = program.to_str().and_then(shell::assignment).filter(|_| !args.is_empty()) {
        return ending::replace_with(
            exit::command_named(platform::files::own_program()?, "ramjob")
                .args(flag)
                .args(args)
                .env(name, value),
        );
    }
    if let Some(newer) = cmake::launcher::replacement_for_this_copy() {
        return ending::replace_with(exit::pass_on(Command::new(newer).args(flag), words));
    }
    // A compiler's shim is a script whose interpreter is ramjob, so the kernel runs it as
    // `ramjob SCRIPT ARGS...`.
    if flag.is_empty() && is_path(program) && !is_ours(program) && search::is_shim(program.as_ref()) {
        return shim(program, args);
    }
    let real = || search::real(program).map(|found| found.path);
    if settings::is_disabled() || cmake::launcher::is_an_idle_copy() {
        let mut command =
            Command::new(search::real(program)?.cache.map_or_else(real, |_| Ok(program.into()))?);
        return ending::replace_with(search::hide_shims(exit::pass_on(&mut command, args)));
    }
    // CMake's wrapper needs no grant, and may run the linker twice. So ramjob moves in front of the linker.
    if let Some(linker) = listing::wrapped_linker(words) {
        let mut cmake = Command::new(real()?);
        exit::pass_on(&mut cmake, &words[1..linker]).arg(platform::files::own_program()?).args(flag);
        return ending::replace_with(exit::pass_on(&mut cmake, &words[linker..]));
    }
    let starts_with_a_flag = args.first().is_none_or(|first| first.as_encoded_bytes().starts_with(b"-"));
    match BuildTool::of(program) {
        // In `cmake -E env NAME=VALUE g++ ...`, CMake is only a wrapper in front of the compiler.
        Some(BuildTool::Cmake)
            if args.starts_with(&["-E".into(), "env".into()]) && args.iter().any(is_compiler) => {}
        Some(tool) if tool.facts().launcher_means_run && Session::supervised().is_none() => {
            return run_as_a_build(words, flag);
        }
        Some(kind) => return build_tool::run(CalledTool::new(kind, program, real()?, WayIn::Launcher), args),
        // A cache is being asked something itself, as in `ccache -s`.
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

/// Runs as the shim in PATH that was called as `name`.
pub fn shim(name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let linker = env::args_os().next().and_then(|typed| torch::real_linker(typed.to_str()?));
    let real = linker.map_or_else(|| search::behind_shim(name), |linker| search::real(linker.as_ref()))?;
    if let Some(tool) = BuildTool::of(&real.path) {
        return build_tool::run(CalledTool::new(tool, name, real.path, WayIn::Link), args);
    }
    if CompilerCache::of(&real.path).is_some() {
        return launch(&[&[real.path.into()], args].concat());
    }
    let (path, bare) = (real.path.clone(), name_of(&real.path).to_owned());
    let mut call = real.call(args.to_vec(), &settings::working_dir());
    // A shim that is first in PATH was most likely called by its bare name. The compiler gets that name too,
    // since it may print it.
    if call.wrappers.is_empty()
        && search::first(&bare).is_some_and(|first| search::is_shim(&first))
        && search::first_without_shims(&bare, &search::path()).as_ref() == Some(&path)
    {
        call = call.called_as(path, vec![bare.into()]);
    }
    if settings::is_disabled() { task::run_untouched(&call) } else { compiler::run(call, None) }
}

/// `words` as a compiler's call, perhaps with a cache or another wrapper in front. `None` for any other
/// command.
pub(super) fn compiler_call(words: &[OsString]) -> Option<CompilerCall> {
    read_call(words, &settings::working_dir()).ok().filter(|call| is_a_compilers_call(words, call))
}

/// Runs a command that is no compiler, so that the compiles below it are scheduled. `flag` is the launcher's
/// `--compress` or `--no-compress`, if any.
fn run_as_a_build(words: &[OsString], flag: &[OsString]) -> Result<ExitStatus> {
    let with_hook = |session: &Session| {
        let mut command = search::command(words);
        if let Ok(hook) = &session.hook {
            hook.give(&mut command);
        }
        Ok(command)
    };
    if nesting::is_inside_a_compile() {
        ending::replace_with(&mut search::command(words))
    } else if let Some(session) = Session::supervised() {
        ending::replace_with(&mut with_hook(&session)?)
    } else if listing::is_light(words) {
        ending::replace_with(&mut search::command(words))
    } else if callers::is_under_a_build_tool() {
        build_tool::supervise(with_hook, None)
    } else {
        log::debug!("{:?} is no compiler, so it is run as a build", words[0]);
        let setting = |flag: &OsString| {
            (
                "compress_device_code",
                SettingValue::new((flag == "--compress").to_string(), &flag.to_string_lossy()),
            )
        };
        run::run(flag.iter().map(setting).collect(), words)
    }
}

/// Divides a command that runs in `cwd`, such as `ramjob ccache nvcc -c a.cu`, into wrappers, compiler and
/// arguments.
fn read_call(words: &[OsString], cwd: &Path) -> Result<CompilerCall, MissingProgram> {
    // A word after a flag may be that flag's value: in `mycc -x c++`, the last word names no program.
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
    let spelt = [&wrappers[..], &words[start..=start]].concat();
    let mut call = resolve(&words[start])?.call(words[start + 1..].to_vec(), cwd);
    let is_masked = !call.wrappers.is_empty();
    if let Some(first) = wrappers.first_mut() {
        *first = resolve(first)?.path.into();
        call.wrappers = wrappers;
    }
    // The original words can be run again only if none leads to a shim, or to a cache that masquerades as the
    // compiler.
    if is_masked || spelt.iter().any(|word| is_path(word) && search::is_shim(word.as_ref())) {
        return Ok(call);
    }
    let program = call.wrappers.first().map_or_else(|| call.compiler.clone(), Into::into);
    Ok(call.called_as(program, spelt))
}

fn is_ours(word: &OsString) -> bool {
    name_of(word) == "ramjob" || word == "--compress" || word == "--no-compress"
}

/// Whether `word` is ramjob, one of its flags or a compiler cache, any of which may stand in front of a
/// compiler.
fn is_front(word: &OsString) -> bool {
    is_ours(word) || CompilerCache::of(word).is_some()
}

fn is_compiler(word: &OsString) -> bool {
    Toolchain::of(word).is_some()
}

/// Whether `words`, read as `call`, run a compiler. A program with an unknown name counts if its arguments
/// are ones that only a compiler would be given.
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
        Work::Link => files.any(|file| file.value.is_some_and(|file| compilers::is_built(file.as_ref()))),
        Work::Probe => call.is_question(),
    }
}
