//! What ramjob knows about compilers. Each compiler has one file here, which fills in a [`Toolchain`]. The folder
//! `call` reads and edits command lines with that knowledge, and needs no change for a new compiler.
//!
//! # Adding a compiler
//!
//! Write one file, declare its module below, and add one line to [`TOOLCHAINS`]:
//!
//! ```ignore
//! //! ACME's C++ compiler.
//!
//! use super::{DEFAULTS, Toolchain};
//!
//! pub static ACME: Toolchain = Toolchain {
//!     name: "acme",
//!     programs: &["acme", "acme++"],
//!     takes_a_value: &["-tune"],
//!     reports_a_kill: |_, line| line.contains("died of signal 9"),
//!     ..DEFAULTS
//! };
//! ```
//!
//! The compiler's programs now get shims, the exec hook knows them, and their calls are scheduled. The usual flags
//! (`-c`, `-o`, `-I`, `-MD` and so on) come from `generic.rs`, so list only the compiler's own. `hip.rs` is a short
//! real example, and `nvcc.rs` a long one. [`Toolchain`] explains every field, and this is when to set each:
//!
//! | fields | set them if |
//! |---|---|
//! | `name`, `programs` | always |
//! | `takes_a_value` | a flag takes the next word as its value, which would otherwise pass for a file |
//! | `reports_a_kill` | the driver runs steps, so that an OOM kill shows only in its error message |
//! | `signature`, `has_only_a_banner` | it is also installed as `cc`, or has no `--version` |
//! | `systems` | its name is another program's on some systems |
//! | `roles` | it has its own spelling of a flag such as `-c` or `-o` |
//! | `affects_memory`, `spares_memory` | one of its own flags changes how much memory a compile needs |
//! | `flag_variables`, `options_file`, `has_comma_lists` | it reads flags from variables, files or lists |
//! | `syntax`, `is_for_windows`, `joins_a_value`, `linker` | its flags are Microsoft's; start from `msvc.rs` |
//! | `is_probe`, `unit_name` | the paths in a call do not show what the call is |
//! | `steps` | its driver runs heavy steps one after another, each of which may safely run twice |
//! | `threads`, `sources_at_once` | one call can use several cores |
//! | `lean` | a setting makes the same output in less memory |
//! | `early_output`, `embeds_variables`, `step_variable` | a retry or a nested call needs special care |
//! | `toolkit_program`, `names_architectures`, `host_compiler`, `compression` | it compiles for GPUs |
//! | `unportable`, `header_list`, `list_all_headers`, `preprocess` | `--shard` would miss an input or an output |
//! | `side_outputs`, `redirect` | a flag makes it write a file that does not go beside the output |
//! | `time_trace`, `economies` | `ramjob why` can learn more from it |
//!
//! Add a few of its command lines to the tests in `call/mod.rs`. Only two cases need edits elsewhere:
//!
//! - **Threads, or steps that name a GPU architecture:** add them to `model/gpu_compile.rs` in the library, since the
//!   broker and the simulator have no command line to read.
//! - **A new language:** add its suffixes to `call/gcc.rs`, and CMake's name for it to `cmake/Ramjob.cmake` and
//!   `tools/cmake/RamjobFreshTree.cmake`. To shard it, add the suffixes to `shard/plan/listing.rs` too. That is safe
//!   only if one source makes one object and no other file.

mod cache;
mod call;
mod clang;
mod compression;
mod economy;
mod fortran;
mod generic;
mod gnu;
mod hip;
mod intel;
mod lean;
mod module_files;
mod msvc;
mod names;
mod nvcc;
mod out_of_memory;
mod rustc;

use std::env::consts::OS;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use self::cache::CompilerCache;
pub use self::call::CompilerCall;
use self::call::depfile::HeaderList;
pub use self::call::identity::version_in;
use self::call::option::Syntax;
pub use self::call::option::{CallOption, Role};
pub use self::call::parse::options;
pub use self::call::work::{Work, is_built};
pub use self::compression::Compression;
pub use self::economy::Economy;
pub use self::generic::GENERIC;
pub use self::lean::Lean;
pub use self::module_files::is_fortran;
pub use self::nvcc::CUDA_TOOLKIT;
pub use self::out_of_memory::{AllocationScan, OutOfMemory, looks_killed};
pub use self::rustc::{RUSTC_PROGRAM, RUSTC_WRAPPERS};

/// Every known compiler. If the output of `--version` has the `signature` of two, the earlier one wins.
pub const TOOLCHAINS: &[&Toolchain] = &[
    &nvcc::NVCC,
    &hip::HIP,
    &intel::INTEL,
    &clang::CLANG,
    &fortran::GFORTRAN,
    &gnu::GNU,
    &fortran::FLANG,
    &fortran::IFX,
    &fortran::NVFORTRAN,
    &rustc::RUSTC,
    &GENERIC,
    &msvc::CL,
    &msvc::CLANG_CL,
    &msvc::LINK,
    &msvc::LLD_LINK,
];

/// The toolchain that reads the calls of a compiler whose name is not known.
const FALLBACK: &Toolchain = &GENERIC;

/// The value of [`OS`] on Windows.
const WINDOWS: &str = "windows";
const IS_WINDOWS: bool = OS.as_bytes().eq_ignore_ascii_case(WINDOWS.as_bytes());

pub type Words = &'static [&'static str];

/// The flags that make a compiler write a time trace, as `.json` files in `dir`, which is that of its output.
/// `is_for_gpu` says whether the trace is wanted of the GPU's code or of the host's.
pub type TraceFlags = fn(dir: &Path, is_for_gpu: bool) -> Vec<OsString>;

/// One family of compilers, such as gcc and g++.
///
/// Any compiler may be behind a wrapper with another name. So `roles`, `affects_memory`, `spares_memory`,
/// `unportable` and `side_outputs` apply to every call in the same `syntax`, and `reports_a_kill` to every call,
/// whichever toolchain lists them.
pub struct Toolchain {
    /// The compiler's name in history and profiles. Changing it loses that history.
    pub name: &'static str,
    /// The names of the drivers, without a target in front or a version behind: `g++` for `avr-g++-12`.
    pub programs: Words,
    /// The systems, as [`OS`] names them, on which `programs` are this compiler. `None` for all systems.
    pub systems: Option<Words>,
    /// `true` if the compiler has no `--version`, but prints its version on stdout or stderr when it is run with no
    /// arguments.
    pub has_only_a_banner: bool,
    /// Text in the output of `--version`, which identifies the compiler when it is called as `cc` or `c++`.
    pub signature: Option<&'static str>,
    /// The driver from whose real path builds work out where a GPU toolkit is installed. A shim of that name in PATH
    /// could mislead them, so `context/shims` takes care over it.
    pub toolkit_program: Option<&'static str>,

    pub syntax: Syntax,
    /// `true` if the compiler follows the conventions of Windows: a backslash is no escape, an object is a `.obj`,
    /// and the host compiler is cl.
    pub is_for_windows: bool,
    /// The flags whose value is the next word. In gcc's syntax, those of `generic.rs` and every `-X...` count too.
    pub takes_a_value: Words,
    /// In Microsoft's syntax, the flags whose value follows with no separator, as in `/Foa.obj`.
    pub joins_a_value: Words,
    /// In cl's syntax, the toolchain that reads the words after `/link`.
    pub linker: Option<&'static Toolchain>,
    /// The compiler's own spellings of the flags that ramjob has to understand.
    pub roles: &'static [(Role, Words)],
    /// Prefixes of the flags that change how much memory a compile needs. History keeps compiles apart that differ
    /// in such a flag.
    pub affects_memory: Words,
    /// Prefixes of the flags that match `affects_memory`, but do not change a compile's memory.
    pub spares_memory: Words,
    /// Prefixes of the flags with which a shard cannot make the object for another machine, because the compile
    /// writes further files, or depends on more than its command names.
    pub unportable: Words,
    /// The two environment variables whose flags the compiler reads before and after its command line.
    pub flag_variables: Option<[&'static str; 2]>,
    /// The flags whose value is a comma-separated list of response files. `@file` needs no entry.
    pub options_file: Words,
    /// `true` if one `-I` may name several directories, separated by commas.
    pub has_comma_lists: bool,
    /// Whether the value of an option lists the GPU architectures to compile for.
    pub names_architectures: fn(&CompilerCall, &CallOption<'_>) -> bool,

    /// Whether a call is a build system's test of the compiler, in cases that `project::probe_paths` misses.
    pub is_probe: fn(&CompilerCall) -> bool,
    /// The name of a compile in history and reports. With `None`, the name is the source's path within its project.
    pub unit_name: fn(&CompilerCall) -> Option<String>,

    /// The flag that sets how many steps run at once. ramjob replaces it with the number that the broker grants.
    pub threads: Option<ThreadsFlag>,
    /// How many of a call's sources the compiler works on at once, each in its own process.
    pub sources_at_once: fn(&CompilerCall) -> u32,
    /// How a call can make the same output in less memory. It is tried only if the call does not fit alone.
    pub lean: fn(&CompilerCall) -> Option<Lean>,
    /// For a compiler that announces a finished file while it still runs, so that the build tool can go on early:
    /// the function that recognises such a line of output.
    pub early_output: Option<Announcement>,
    /// `true` if a source can compile the value of any environment variable into the output, as Rust's `env!` does.
    /// ramjob then leaves TMPDIR as the build has set it.
    pub embeds_variables: bool,
    /// The programs among the driver's steps that get shims of their own, and so are held, killed and retried one by
    /// one. Such a step must not read standard input, and must write its files anew at each run.
    pub steps: Words,
    /// An environment variable that the driver sets for its steps. It shows that a process is part of a compile.
    pub step_variable: Option<&'static str>,
    /// Whether the driver's exit status and a line of its output say that one of its steps was killed.
    pub reports_a_kill: fn(ExitStatus, &str) -> bool,
    /// How to compress the GPU code of a call. `None` if the call makes no GPU code.
    pub compression: fn(&CompilerCall) -> Option<&'static Compression>,

    /// For a GPU compiler that passes the host's code to another compiler: the function that finds that compiler.
    pub host_compiler: Option<fn(&CompilerCall) -> PathBuf>,
    /// How the compiler is asked for the headers that it reads.
    pub header_list: HeaderList,
    /// The flags that the compiler needs beside `-MD` to list every header.
    pub list_all_headers: Words,
    /// For a compiler whose `-E` does not show all that a compile reads: a call that does, and that writes `.ii`
    /// files into the given directory. With `None`, `-E` is used.
    pub preprocess: fn(&CompilerCall, &Path, DryRun<'_>) -> Option<CompilerCall>,

    /// The flags that write a file somewhere other than beside the output. An entry that ends in `*` is a prefix.
    pub side_outputs: Words,
    /// The flags that send into a directory what the compiler writes even without its `side_outputs`, such as a
    /// module's interface. The arguments are the call, its source and that directory.
    pub redirect: fn(&CompilerCall, &Path, &Path) -> io::Result<Vec<OsString>>,
    pub time_trace: Option<TraceFlags>,
    /// The changes of flags that may save memory.
    pub economies: &'static [Economy],
}

/// The value of each field that a compiler's file does not set.
const DEFAULTS: Toolchain = Toolchain {
    name: "",
    programs: &[],
    systems: None,
    has_only_a_banner: false,
    signature: None,
    toolkit_program: None,
    syntax: Syntax::Gcc,
    is_for_windows: false,
    takes_a_value: &[],
    joins_a_value: &[],
    linker: None,
    roles: &[],
    affects_memory: &[],
    spares_memory: &[],
    unportable: &[],
    flag_variables: None,
    options_file: &[],
    has_comma_lists: false,
    names_architectures: |_, option| option.is(Role::Architectures),
    is_probe: |_| false,
    unit_name: |_| None,
    threads: None,
    sources_at_once: |_| 1,
    lean: |_| None,
    early_output: None,
    embeds_variables: false,
    steps: &[],
    step_variable: None,
    reports_a_kill: |_, _| false,
    compression: |_| None,
    host_compiler: None,
    header_list: HeaderList::Depfile,
    list_all_headers: &[],
    preprocess: |_, _, _| None,
    side_outputs: &[],
    redirect: |_, _, _| Ok(Vec::new()),
    time_trace: None,
    economies: &[economy::LESS_DEBUG_INFO, economy::LESS_OPTIMISATION],
};

pub struct ThreadsFlag {
    /// Whether a flag is one of the spellings of the threads flag.
    pub matches: fn(&str) -> bool,
    /// The spelling that ramjob writes, up to the number: `--threads=`.
    pub spelling: &'static str,
}

/// Reads a line of a compiler's output, and returns the file that the line announces as finished.
pub type Announcement = fn(&[u8]) -> Option<PathBuf>;

/// Runs a call, and returns its stderr. `None` if the call cannot be started.
pub type DryRun<'a> = &'a dyn Fn(&CompilerCall) -> Option<Vec<u8>>;

impl Toolchain {
    /// The toolchain that reads the flags which this one passes on to its host compiler.
    pub fn host(&self) -> &'static Self {
        if self.is_for_windows { &msvc::CL } else { &GENERIC }
    }

    /// Whether a word of a command keeps a shard from making the object for another machine. On Windows, nvcc's
    /// words are checked as cl's too, since nvcc passes them on.
    pub fn is_unportable(&self, word: &str) -> bool {
        let is_listed = |syntax: Syntax, flag| syntax.lists(flag, |toolchain| toolchain.unportable);
        let flag_for_cl = word.strip_prefix(['/', '-']).filter(|_| self.is_for_windows);
        flag_for_cl.is_some_and(|flag| is_listed(Syntax::Cl, flag))
            || (self.syntax == Syntax::Gcc && is_listed(Syntax::Gcc, word))
    }

    /// Whether the program is a linker, as against a compiler's driver that can also link.
    pub fn is_linker(&self) -> bool {
        self.syntax == Syntax::Link
    }

    pub fn is_generic(&self) -> bool {
        std::ptr::eq(self, &GENERIC)
    }
}
