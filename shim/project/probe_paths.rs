//! The paths at which build systems try a compiler out while they configure. Such a call is a probe: it must run at
//! once and untouched, since any extra output or delay may change what the build system concludes.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

/// The scratch directories of CMake and Meson.
const DIRS: &[&str] = &["CMakeScratch", "CMakeTmp", "meson-private"];
/// How the names of test files and their directories begin, in CMake, autoconf and the `cc` crate.
const PREFIXES: &[&str] = &[
    "CompilerIdC", "CompilerIdHIP", "CompilerIdASM", "CompilerIdOBJC", "CompilerIdFortran", "cmTC_",
    "conftest.", "flag_check.",
];

/// Whether a source, an output or a working directory belongs to a probe.
pub fn is_probe_path(path: &Path) -> bool {
    let is_probe =
        |part: &str| DIRS.contains(&part) || PREFIXES.iter().any(|prefix| part.starts_with(prefix));
    path.iter().filter_map(OsStr::to_str).any(is_probe)
}

/// CMake compiles a file in this directory to learn the words with which cl's `/showIncludes` begins its lines.
pub fn is_show_includes_dir(dir: &Path) -> bool {
    dir.ends_with("CMakeFiles/ShowIncludes")
}

/// Whether `dir` is within the scratch directory of the cargo build script that has started this process.
pub fn is_in_build_script_output(dir: &Path) -> bool {
    env::var_os("OUT_DIR").is_some_and(|out_dir| dir.starts_with(out_dir))
}
