//! What a shim asks the broker for, and how its attempts are to be run.

use std::env;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use jobserver_broker::brokering::{GpuSpec, TaskSpec};
use jobserver_broker::model::{RawPath, Route, TaskTraits, Threads, Unit};
use jobserver_broker::store::output::OutputFile;
use platform::files;
use platform::input::ReplayedInput;
use platform::process::ProcessId;

use crate::compilers::{CompilerCache, CompilerCall, Lean};
use crate::context::{Session, queries};
use crate::tools::time_limit;

pub struct Request {
    pub task: TaskSpec,
    /// `None` where each attempt has standard input as it is.
    pub input: Option<ReplayedInput>,
    pub lean: Option<Lean>,
    pub gpu: Option<GpuSpec>,
}

impl Request {
    pub fn of_compile(session: &Session, call: &CompilerCall) -> Self {
        // gcc given a drained stdin makes an empty object and exits 0, so a retry needs the text again.
        let reads_stdin = call.sources.iter().any(|source| files::is_stdin(source));
        let input = (reads_stdin && !io::stdin().is_terminal()).then(ReplayedInput::new).and_then(Result::ok);
        // What has been read from a pipe, or written to one, cannot be had back for a retry.
        let is_special = |file: &PathBuf| {
            !files::is_stdin(file)
                && file != Path::new(files::NULL_DEVICE)
                && file.metadata().is_ok_and(|file| !file.is_file())
        };
        // With this flag gcc converses with its build tool over open files.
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
        // In front of sccache, other flags would make another key.
        let lean = (call.identify(&about).lean)(call).filter(|_| route == Route::Shim);
        let can_be_lean = matches!(lean, Some(Lean::Flags(_) | Lean::NoTokens(_)));
        let task = TaskSpec {
            unit: without_arguments(call.unit(&about), call).in_package(session.package.as_deref()),
            source_size: call.source_size(),
            route,
            threads: match call.sources_at_once() {
                1 => session.threads,
                processes => Threads::UpTo(processes),
            },
            traits: TaskTraits { can_be_lean, ..time_limit::traits_below(ProcessId::of_parent(), session) },
            running: false,
            adopted: None,
            // A daemon that this compile starts needs its TMPDIR for longer than the compile.
            temp_dir: (route != Route::Unwatched && !call.toolchain.embeds_variables)
                .then(|| RawPath(call.cwd.join(env::temp_dir()))),
            output: call.output.as_deref().map(OutputFile::as_it_is),
            gpu: None,
        };
        Self { task, input, lean, gpu: None }
    }

    /// A command keeps its TMPDIR, since what it leaves there may be its result.
    pub fn of_command(unit: Unit, route: Route, input: Option<ReplayedInput>) -> Self {
        let (threads, running, adopted, temp_dir, output) = (Threads::Exactly(1), false, None, None, None);
        let task = TaskSpec {
            unit,
            source_size: 0,
            route,
            threads,
            traits: TaskTraits::default(),
            running,
            adopted,
            temp_dir,
            output,
            gpu: None,
        };
        Self { task, input, lean: None, gpu: None }
    }
}

/// A compile is named for its source. Where that is no file it may be any argument, even a secret, so the compiler's
/// name stands in.
pub fn without_arguments(unit: Unit, call: &CompilerCall) -> Unit {
    match call.sources.first() {
        Some(source) if !files::is_stdin(source) && !call.cwd.join(source).exists() => {
            Unit { source: files::name_of(&call.compiler).to_owned(), ..unit }
        }
        _ => unit,
    }
}
