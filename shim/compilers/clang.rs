//! clang, which also compiles CUDA, HIP and SYCL.

use std::ffi::OsString;

use super::call::CompilerCall;
use super::call::option::Role;
use super::compression::Compression;
use super::lean::Lean;
use super::{DEFAULTS, Toolchain, TraceFlags, lean};

pub static CLANG: Toolchain = Toolchain {
    name: "clang",
    programs: &["clang", "clang++", "amdclang", "amdclang++"],
    signature: Some("clang"),
    roles: &[
        (Role::OtherCode, &["--precompile"]),
        (Role::Architectures, &["--offload-arch", "--cuda-gpu-arch"]),
        (Role::NoCompression, &["--no-offload-compress"]),
    ],
    unportable: &["-ftime-trace", "-include-pch", "-MJ", "--offload-arch=native"],
    lean,
    reports_a_kill: |_, line| {
        ["unable to execute command: Killed", "unable to execute command: Terminated"]
            .iter()
            .any(|report| line.contains(report))
    },
    compression: |call| compression(call, false),
    side_outputs: &[
        "-MJ*", "-dependency-file", "--serialize-diagnostics", "-serialize-diagnostic-file", "-ftime-trace*",
        "-fmodule-output", "-fmodules-cache-path", "-foptimization-record-file", "-fproc-stat-report",
        "-fcrash-diagnostics-dir", "-fthin-link-bitcode", "-index-store-path", "-save-stats", "--save-stats",
    ],
    time_trace: TIME_TRACE,
    ..DEFAULTS
};

/// The driver passes `-ftime-trace` only to the host's compile. For the GPU's it is passed by hand, and the host's is
/// left out, since it would overwrite the file.
pub const TIME_TRACE: Option<TraceFlags> = Some(|dir, is_for_gpu| {
    if !is_for_gpu {
        return vec!["-ftime-trace".into()];
    }
    let mut trace = OsString::from("-ftime-trace=");
    trace.push(dir.join("trace.json"));
    vec!["--cuda-device-only".into(), "-fno-integrated-cc1".into(), "-Xclang".into(), trace]
});

/// LLVM's drivers have no setting that lowers a compile's memory, but a link needs less on one thread.
pub fn lean(call: &CompilerCall) -> Option<Lean> {
    let flags = lean::serial_link(call, "-flto=thin", "-flto-jobs=1");
    (!flags.is_empty()).then_some(Lean::Flags(flags))
}

/// A compression flag is used by the compile or by the link, but not by both. These flags silence the warning about
/// an unused argument, which `-Werror` would make fatal.
const MAY_BE_UNUSED: Option<[&str; 2]> = Some(["--start-no-unused-arguments", "--end-no-unused-arguments"]);

/// For HIP and SYCL. icpx has no flag that undoes `--offload-compress`, so ramjob removes the build's own.
pub const OFFLOAD: Compression = Compression {
    on: &["--offload-compress", "--offload-compression-level=22"],
    off: &[],
    replaced: &["--offload-compress", "--offload-compression-level"],
    to_fatbinary: &[],
    brackets: MAY_BE_UNUSED,
    oldest: None,
    packs_preprocessed: true,
};

/// For CUDA, where clang runs NVIDIA's fatbinary itself.
const CUDA: Compression = Compression {
    on: &["-Xcuda-fatbinary", "--compress-all", "-Xcuda-fatbinary", "--compress-mode=size"],
    off: &["-Xcuda-fatbinary", "--compress=false"],
    replaced: &[],
    to_fatbinary: &["-Xcuda-fatbinary"],
    brackets: MAY_BE_UNUSED,
    oldest: None,
    packs_preprocessed: false,
};

/// The compression flags for the call's language. `None` if the language is not CUDA, HIP or SYCL.
pub fn compression(call: &CompilerCall, is_sycl_by_default: bool) -> Option<&'static Compression> {
    let language = call.values(Role::Language).pop().filter(|&language| language != "none");
    let has_language = |name: &str, suffix: &str| match language {
        Some(language) => language == name,
        None => call.sources.iter().any(|source| source.extension().is_some_and(|found| found == suffix)),
    };
    let switch = call.expanded.iter().rfind(|word| *word == "-fsycl" || *word == "-fno-sycl");
    let is_sycl = switch.map_or(is_sycl_by_default, |flag| flag == "-fsycl");
    if is_sycl || has_language("hip", "hip") || call.expanded.iter().any(|word| word == "--hip-link") {
        Some(&OFFLOAD)
    } else {
        has_language("cuda", "cu").then_some(&CUDA)
    }
}
