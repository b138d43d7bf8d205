//! What a shim asks the broker for, and how its attempts are to be run.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{env, iter};

use jobserver_broker::brokering::TaskSpec;
use jobserver_broker::model::{RawPath, Route, TaskTraits, Threads, Unit};
use jobserver_broker::store::output::OutputFile;
use platform::files;
use platform::input::ReplayedInput;
use platform::process::ProcessId;

use crate::compilers::{CompilerCache, CompilerCall, Lean};
use crate::context::{Session, queries, search};
use crate::tools::time_limit;

/// At most this many earlier stages of a pipeline are looked at, since stages may be connected in a ring.
const LONGEST_PIPELINE: usize = 32;

pub struct Request {
    pub task: TaskSpec,
    /// Replays standard input for each attempt. `None` where an attempt simply inherits standard input.
    pub input: Option<ReplayedInput>,
    /// How to run the task with less memory and the same output, if it does not fit otherwise.
    pub lean: Option<Lean>,
}

impl Request {
    pub fn of_compile(session: &Session, call: &CompilerCall) -> Self {
        // A retry needs the source text again. Given an exhausted stdin, gcc makes an empty object and exits with 0.
        let reads_stdin = call.sources.iter().any(|source| files::is_stdin(source));
        let mut input = None;
        if reads_stdin && !io::stdin().is_terminal() {
            match ReplayedInput::new() {
                Ok(replayed) => input = Some(replayed),
                Err(error) => {
                    log::debug!("a compile runs only once, since its input cannot be replayed: {error}")
                }
            }
        }
        // What has been read from a pipe, or written to one, cannot be taken back for a retry.
        let is_special = |file: &PathBuf| {
            !files::is_stdin(file)
                && file != Path::new(files::NULL_DEVICE)
                && file.metadata().is_ok_and(|file| !file.is_file())
        };
        // With `-fmodule-mapper=<`, gcc exchanges messages with its build tool over inherited descriptors.
        let is_a_stream =
            |word: &str| files::names_an_open_file(word) || word.starts_with("-fmodule-mapper=<");
        let has_stream = (reads_stdin && input.is_none())
            || call.args.iter().any(|arg| arg.to_str().is_some_and(is_a_stream))
            || call.sources.iter().chain(&call.output).any(is_special);
        let route = match call.cache() {
            _ if has_stream => Route::Once,
            Some(CompilerCache::Sccache) => Route::Unwatched,
            _ => Route::Shim,
        };
        let about = queries::about_compiler(session, call);
        // A compile through sccache gets no memory-saving (lean) flags, since they would change its cache key.
        let lean =
            (call.identify(&about).lean)(call).filter(|_| route == Route::Shim && !session.build.is_aside);
        let can_be_lean = matches!(lean, Some(Lean::Flags(_) | Lean::NoTokens(_)));
        let task = TaskSpec {
            unit: without_arguments(call.unit(&about), call).in_package(session.package.as_deref()),
            source_size: call.source_size(),
            route,
            threads: match call.sources_at_once() {
                1 => session.threads,
                processes => Threads::UpTo(processes),
            },
            traits: TaskTraits {
                can_be_lean,
                is_later_stage: reads_stdin && is_a_later_stage(),
                ..time_limit::traits_below(ProcessId::of_parent(), session)
            },
            running: false,
            adopted: None,
            // Two kinds of compile keep the real TMPDIR. sccache may start its server, which needs the directory for
            // longer than the compile does, and a Rust source may put the value of TMPDIR into the output.
            temp_dir: (route != Route::Unwatched && !call.toolchain.embeds_variables)
                .then(|| RawPath(call.cwd.join(env::temp_dir()))),
            output: call.output.as_deref().map(OutputFile::as_it_is),
            gpu: None,
        };
        Self { task, input, lean }
    }

    /// A command keeps the real TMPDIR, since what it leaves there may be its result.
    pub fn of_command(unit: Unit, route: Route, input: Option<ReplayedInput>) -> Self {
        let task = TaskSpec {
            unit,
            source_size: 0,
            route,
            threads: Threads::Exactly(1),
            traits: TaskTraits::default(),
            running: false,
            adopted: None,
            temp_dir: None,
            output: None,
            gpu: None,
        };
        Self { task, input, lean: None }
    }
}

/// Whether this process reads what another task writes, in a shell's pipeline. All stages of a pipeline share one
/// core, so that no stage waits for the core of another.
pub fn is_a_later_stage() -> bool {
    let earlier = iter::successors(ProcessId::current().earlier_stage(), |stage| stage.pid.earlier_stage());
    let mut processes = earlier.take(LONGEST_PIPELINE).flat_map(|stage| stage.with_descendants());
    // A shim that only preprocesses is about to replace itself with its compiler, and takes no core.
    let only_preprocesses = |pid: ProcessId| pid.arguments().iter().any(|word| word == "-E");
    processes.any(|process| search::runs_ramjob(process.pid) && !only_preprocesses(process.pid))
}

/// Keeps a command's arguments out of logs and history. A unit is named for its source, but a supposed source that is
/// no file may be any argument, even a secret. Such a unit is named for its compiler instead.
pub fn without_arguments(unit: Unit, call: &CompilerCall) -> Unit {
    match call.sources.first() {
        Some(source) if !files::is_stdin(source) && !call.cwd.join(source).exists() => {
            Unit { source: files::name_of(&call.compiler).to_owned(), ..unit }
        }
        _ => unit,
    }
}
