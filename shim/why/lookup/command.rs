//! Finding the compiler's call within a command, which may have launchers in front and other programs around it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::digest;
use platform::files::{self, FileId, is_path, name_of};

use super::database::ListedCommand;
use crate::compilers::{CompilerCache, CompilerCall, RUSTC_PROGRAM, Role, Toolchain, Work, is_built};
use crate::context::search;
use crate::shell;

/// The launchers that are known even in front of a compiler that is not.
const LAUNCHERS: [&str; 6] = ["ramjob", "env", "time", "distcc", "icecc", "buildcache"];

/// One source, and the call that compiles it.
pub struct FoundCompile {
    pub call: CompilerCall,
    pub source: PathBuf,
}

/// The compile that the user has typed after `--`.
pub fn typed(words: &[OsString], cwd: &Path) -> Result<FoundCompile> {
    let call = call_in(words, cwd)?;
    let source = match (&call.sources[..], call.work) {
        (_, Work::Link) => bail!("this command only links, and `ramjob why` explains a compile"),
        (_, Work::Preprocess) => bail!("this command only preprocesses; give the one that compiles the file"),
        ([source], _) => call.absolute(source),
        ([], _) => bail!("this command names no source; write it as in `ramjob why -- g++ -c a.cpp`"),
        (sources, _) => bail!("this command has {} sources; give it only one", sources.len()),
    };
    FoundCompile::checked(call, source)
}

/// The compile of an entry's file. `None` if the entry does something else with the file, such as scanning it for
/// modules. A response file of ninja's is written to `scratch`.
pub fn listed(listed: &ListedCommand, scratch: &Path) -> Result<Option<FoundCompile>> {
    let ListedCommand { entry, response_file } = listed;
    let parts = match (&entry.arguments, &entry.command) {
        (Some(words), _) => vec![words.clone()],
        (None, Some(command)) => shell::plain_parts(command).context(
            "its command needs a shell; give the compiler's part as `ramjob why -- COMPILER ARGS...`",
        )?,
        (None, None) => bail!("its entry has no command"),
    };
    let (mut cwd, source) = (entry.directory.clone(), listed.source());
    ensure!(cwd.is_dir(), "its command runs in {}, which is gone; configure the build again", cwd.display());
    ensure!(source.is_file(), "{} does not exist; if it is generated, build first", source.display());
    let mut failure = None;
    for mut words in parts {
        if let [first, .., dir] = &words[..]
            && first == "cd"
        {
            cwd = cwd.join(dir);
            continue;
        }
        if let Some((name, text)) = response_file {
            let copy = scratch.join(format!("{}.rsp", digest::hex([text])));
            std::fs::write(&copy, text)?;
            let name = shell::first_word(name);
            for word in words.iter_mut().filter(|word| word.ends_with(&name)) {
                *word = format!("{}{}", &word[..word.len() - name.len()], copy.display());
            }
        }
        let is_the_source = |named: &PathBuf| FileId::at(cwd.join(named)) == FileId::at(&source);
        match call_in(&without_redirections(words), &cwd) {
            Ok(call) if compiles(&call) && call.sources.iter().any(is_the_source) => {
                return FoundCompile::checked(call, source).map(Some);
            }
            Ok(call) => failure = missing_response_file(&call).err().or(failure),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}

/// A program of an unknown name counts as a compiler only if it has `-c` and names an object, since it is about
/// to be run.
fn compiles(call: &CompilerCall) -> bool {
    let is_known = Toolchain::of(&call.compiler).is_some();
    let names_an_object = call.values(Role::Output).pop().is_some_and(|output| is_built(output.as_ref()));
    matches!(call.work, Work::Compile | Work::Probe)
        && (is_known || (call.makes_objects() && names_an_object))
}

impl FoundCompile {
    fn checked(call: CompilerCall, source: PathBuf) -> Result<Self> {
        ensure!(
            !call.toolchain.programs.contains(&RUSTC_PROGRAM),
            "`ramjob why` cannot explain a Rust crate"
        );
        ensure!(
            !call.sources.iter().any(|source| files::is_stdin(source)),
            "the source must be a file, not standard input"
        );
        ensure!(source.is_file(), "{} does not exist, or is no regular file", source.display());
        missing_response_file(&call)?;
        Ok(Self {
            call,
            source: files::resolve(source.parent().unwrap_or(&source))?
                .join(source.file_name().unwrap_or_default()),
        })
    }
}

fn missing_response_file(call: &CompilerCall) -> Result<()> {
    let mut files =
        call.options().filter(|option| option.flag.is_empty()).filter_map(|option| option.value?.to_str());
    match files.find_map(|file| file.strip_prefix('@')) {
        Some(name) => bail!("the response file {name} cannot be read; if the build makes it, build first"),
        None => Ok(()),
    }
}

fn without_redirections(words: Vec<String>) -> Vec<OsString> {
    let (mut kept, mut words) = (Vec::new(), words.into_iter());
    while let Some(word) = words.next() {
        match word.trim_start_matches(['1', '2', '&']) {
            ">" | ">>" | "<" => drop(words.next()),
            rest if rest.starts_with(['>', '<']) => {}
            _ => kept.push(word.into()),
        }
    }
    kept
}

/// The call without its launchers, since a cache or a remote compile would hide the memory. Variables that are set in
/// front of the compiler are kept.
fn call_in(words: &[OsString], cwd: &Path) -> Result<CompilerCall> {
    let assignment = |word: &OsString| {
        let (name, value) = shell::assignment(word.to_str()?)?;
        Some((OsString::from(name), Some(OsString::from(value))))
    };
    let is_program =
        |word: &OsString| !word.as_encoded_bytes().starts_with(b"-") && assignment(word).is_none();
    let is_launcher =
        |word: &OsString| LAUNCHERS.contains(&name_of(word)) || CompilerCache::of(word).is_some();
    // The last word of `mycc -x c++` names no program, and neither does that of `zig c++`.
    let is_compiler = |&at: &usize| {
        let is_a_value =
            words[..at].last().is_some_and(|before| before == "-x" || name_of(before).ends_with("zig"));
        is_program(&words[at]) && Toolchain::of(&words[at]).is_some() && !is_a_value
    };
    let before_flags = words.iter().position(|word| word == "-c" || word == "-o").unwrap_or(words.len());
    let start = (0..before_flags)
        .find(is_compiler)
        .or_else(|| words.iter().position(|word| is_program(word) && !is_launcher(word)))
        .context("the command names no compiler")?;
    let env: Vec<_> = words[..start].iter().filter_map(assignment).collect();
    let program = match (&words[start], env.iter().rfind(|(name, _)| name == "PATH")) {
        (program, _) if is_path(program) => cwd.join(program),
        (program, Some((_, Some(path)))) => {
            search::first_without_shims(name_of(program), path).unwrap_or(program.into())
        }
        (program, _) => program.into(),
    };
    let call =
        CompilerCall { env, ..CompilerCall::new(search::real(program.as_ref())?.path, Vec::new(), cwd) };
    Ok(call.with_args(words[start + 1..].to_vec()))
}
