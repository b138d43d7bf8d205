//! NVIDIA's nvcc. It runs cicc and ptxas for each architecture, and a host compiler for the rest.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use jobserver_broker::model::gpu_compile::NVCC_STEPS;
use platform::files;
use platform::text::OsStrExt;

use super::call::CompilerCall;
use super::call::option::{CallOption, Role};
use super::call::work::Work;
use super::compression::Compression;
use super::economy::Economy;
use super::generic::GENERIC;
use super::{DEFAULTS, DryRun, IS_WINDOWS, ThreadsFlag, Toolchain, Words};

pub static NVCC: Toolchain = if IS_WINDOWS { ON_WINDOWS } else { ON_UNIX };

pub const ON_WINDOWS: Toolchain = Toolchain {
    is_for_windows: true,
    preprocess: |compile, dir, _| keeping_all_passes(compile, dir),
    ..ON_UNIX
};

const ON_UNIX: Toolchain = Toolchain {
    name: "nvcc",
    programs: &[CUDA_TOOLKIT.program],
    toolkit_program: Some(CUDA_TOOLKIT.program),
    takes_a_value: &[
        "--output-file", "-odir", "--output-directory", "-ccbin", "--compiler-bindir", "-gencode",
        "--generate-code", "--gpu-architecture", "-code", "--gpu-code", "-t", "--threads", "-optf",
        "--options-file", "--compiler-options", "--linker-options", "--ptxas-options", "--nvlink-options",
        "-std", "--std", "-rdc", "--relocatable-device-code", "-maxrregcount", "--maxrregcount", "-cudart",
        "--cudart", "--pre-include", "--include-path", "--system-include", "--library-path", "--library",
        "--define-macro", "--x", "--dependency-output", "--dependency-target-name", "-keep-dir",
        "--keep-dir", "-Werror", "--Werror", "-diag-suppress", "--diag-suppress", "--default-stream",
        "-default-stream", "--split-compile", "-split-compile", "--compress-mode", "-compress-mode",
        "--time", "-time", "--fdevice-time-trace", "-fdevice-time-trace",
    ],
    roles: &[
        (Role::Question, &["--dryrun", "-dryrun"]),
        (Role::Preprocess, &["--generate-dependencies"]),
        (Role::Object, &["-dc", "--device-c", "-dw", "--device-w"]),
        (Role::OtherCode, &["-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin"]),
        (Role::PartialLink, &["-dlink", "--device-link", "-lib", "--lib"]),
        (Role::Output, &["--output-file"]),
        (Role::OutputDir, &["-odir", "--output-directory"]),
        (Role::Language, &["--x"]),
        (Role::Define, &["--define-macro"]),
        (Role::IncludeDir, &["--include-path", "--system-include"]),
        (Role::ForcedInclude, &["--pre-include"]),
        (
            Role::Depfile,
            &["--generate-dependencies-with-compile", "--generate-nonsystem-dependencies-with-compile"],
        ),
        (Role::DepfilePath, &["--dependency-output"]),
        (Role::DepfileTarget, &["--dependency-target-name"]),
        (Role::DepfilePhony, &["--generate-dependency-targets"]),
        (Role::Architectures, &["-gencode", "--generate-code", "-code", "--gpu-code"]),
        (Role::NoCompression, &["--no-compress", "-no-compress"]),
        (Role::HostCompiler, &["-ccbin", "--compiler-bindir"]),
        (Role::HostFlags, &["-Xcompiler", "--compiler-options"]),
    ],
    affects_memory: &[
        "-G", "-lineinfo", "-rdc", "-dc", "-dlto", "-ptx", "-cubin", "--use_fast_math", "--maxrregcount",
        "-Xptxas", "--ptxas-options", "-Xcicc",
    ],
    // `-gencode` begins like `-g`, but a `Unit` records the architectures in a field of their own.
    spares_memory: &["-gencode"],
    unportable: &["-keep", "--keep", "-arch=native", "--gpu-architecture=native"],
    flag_variables: Some(["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]),
    options_file: &["--options-file", "-optf"],
    has_comma_lists: true,
    names_architectures,
    threads: Some(ThreadsFlag { matches: is_threads, spelling: "--threads=" }),
    steps: NVCC_STEPS,
    step_variable: Some("_NVVM_BRANCH_"),
    reports_a_kill: |_, line| line.contains("died due to signal 9") || line.contains("died due to signal 15"),
    compression: |_| Some(&COMPRESSION),
    host_compiler: Some(host_compiler),
    preprocess: |compile, dir, run| {
        all_preprocessing_passes(compile, dir, run)
            .inspect_err(|reason| {
                log::debug!("only nvcc's own -E is used for {:?}: {reason}", compile.sources)
            })
            .ok()
    },
    side_outputs: &[
        "-keep", "--keep", "-keep-dir", "--keep-dir", "-time", "--time", "-fdevice-time-trace",
        "--fdevice-time-trace", "-clean", "--clean-targets", "-run", "--run",
    ],
    // nvcc has this flag since 12.8, and adds the `.json` itself.
    time_trace: Some(|dir, _| vec!["--fdevice-time-trace".into(), dir.join("trace").into()]),
    economies: &[
        Economy { drops: &["-G", "--device-debug"], adds: &[], step: None },
        Economy { drops: &["-lineinfo", "--generate-line-info"], adds: &[], step: None },
        Economy { drops: &[], adds: &["-Xptxas=-O1"], step: Some("ptxas") },
    ],
    ..DEFAULTS
};

/// nvcc warns of a second `--compress-mode`, so ramjob removes the build's own.
const COMPRESSION: Compression = Compression {
    on: &["-Xfatbin=-compress-all", "--compress-mode=size"],
    off: &["--no-compress"],
    replaced: &["--compress-mode", "-compress-mode"],
    to_fatbinary: &["-Xfatbin", "--fatbin-options"],
    brackets: None,
    oldest: Some([12, 8]),
    packs_preprocessed: false,
};

/// How builds find a GPU toolkit.
pub struct Toolkit {
    /// Builds look this program up in PATH, and take the parent of its directory for the toolkit's root.
    pub program: &'static str,
    /// Environment variables that name the toolkit's root, and that builds prefer to PATH.
    pub home_variables: Words,
    /// The files and directories that builds look for under the root.
    pub parts: Words,
}

pub const CUDA_TOOLKIT: Toolkit = Toolkit {
    program: "nvcc",
    home_variables: &["CUDA_HOME", "CUDA_PATH"],
    parts: &[
        "include", "lib", "lib64", "nvvm", "targets", "extras", "version.json", "version.txt", "bin/crt",
        "bin/ptxas", "bin/nvlink", "bin/fatbinary", "bin/cudafe++", "bin/cuobjdump", "bin/nvdisasm",
        "bin/bin2c",
    ],
};

fn is_threads(flag: &str) -> bool {
    flag == "--threads"
        || flag.strip_prefix("-t").is_some_and(|count| count.bytes().all(|byte| byte.is_ascii_digit()))
}

/// If the call has `-code`, then `-arch` names only the intermediate PTX, and no architecture to compile for.
fn names_architectures(call: &CompilerCall, option: &CallOption<'_>) -> bool {
    let has_code = || call.options().any(|option| ["-code", "--gpu-code"].contains(&option.flag));
    option.is(Role::Architectures) || (["-arch", "--gpu-architecture"].contains(&option.flag) && !has_code())
}

/// `-ccbin` or `NVCC_CCBIN` may give a directory, a path, or a name to look up in PATH.
fn host_compiler(call: &CompilerCall) -> PathBuf {
    let named =
        call.values(Role::HostCompiler).pop().map(OsString::from).or_else(|| env::var_os("NVCC_CCBIN"));
    let default = if call.toolchain.is_for_windows { "cl.exe" } else { "gcc" };
    match named.map(PathBuf::from) {
        Some(dir) if call.absolute(&dir).is_dir() => call.absolute(dir).join(default),
        Some(path) if path.components().count() > 1 => call.absolute(path),
        named => named.unwrap_or_else(|| default.into()),
    }
}

/// [`all_preprocessing_passes`] for Windows, where the commands that `--dryrun` lists cannot be run by themselves.
/// nvcc's `-M` runs every pass too, and `--keep` leaves their results in `dir`. `None` if the source is not CUDA.
fn keeping_all_passes(compile: &CompilerCall, dir: &Path) -> Option<CompilerCall> {
    let is_cuda = match compile.values(Role::Language).pop() {
        Some(language) => language == "cu",
        None => compile.sources.first()?.extension()?.eq_ignore_ascii_case("cu"),
    };
    // `-dc` is short for `-c -rdc=true`, and the second part defines a macro.
    let is_relocatable = compile.options().any(|option| ["-dc", "--device-c"].contains(&option.flag));
    is_cuda.then(|| {
        compile
            .without(dir, |option| option.is(Role::Output) || option.is(Role::Object))
            .with_more(is_relocatable.then_some("-rdc=true"))
            .with_more(["-M", "-w", "--keep", "--keep-dir"])
            .with_more([dir])
            .with_more(compile.naming_output(&dir.join("headers.d")))
    })
}

#[derive(Debug, thiserror::Error)]
enum NoPasses {
    #[error("nvcc --dryrun cannot be run")]
    CannotRun,
    #[error("nvcc --dryrun lists no preprocessing pass")]
    NoneListed,
    #[error("nvcc --dryrun lists no PATH")]
    NoPath,
}

/// nvcc preprocesses a CUDA source once for the host and once for each architecture, while its `-E` shows only one of
/// those passes. The returned call is a shell that runs every pass, as `--dryrun` lists them.
fn all_preprocessing_passes(
    compile: &CompilerCall,
    dir: &Path,
    run: DryRun<'_>,
) -> Result<CompilerCall, NoPasses> {
    let mut dry_run = compile.on_threads(1, dir).with_more(["--dryrun", "-w"]);
    dry_run.wrappers.clear();
    dry_run.env.push(("TMPDIR".into(), Some(dir.into())));
    let listed = run(&dry_run).ok_or(NoPasses::CannotRun)?;
    let lines = || listed.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"#$ "));
    let passes: Vec<_> = lines().filter(|line| memchr::memmem::find(line, b" -E -x").is_some()).collect();
    if passes.is_empty() {
        return Err(NoPasses::NoneListed);
    }
    // The passes need nvcc's PATH, in which nvcc's own directories come first.
    let path = lines().find_map(|line| line.strip_prefix(b"PATH=")).ok_or(NoPasses::NoPath)?;
    let script = [b"PATH=$0; ", &passes.join(&b" && "[..])[..]].concat();
    Ok(CompilerCall {
        wrappers: Vec::new(),
        compiler: files::SHELL.into(),
        toolchain: &GENERIC,
        args: [b"-c", &script[..], path].map(|word| OsStr::from_bytes(word).into()).into(),
        work: Work::Preprocess,
        output: None,
        ..compile.clone()
    })
}
