//! What a compiler's arguments ask it to do, and with which files.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::files;

use super::microsoft;
use super::options::{CallOption, Role, Syntax, options};
use crate::compilers::Toolchain;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A question to the compiler, or a build system's test of it. It runs untouched.
    Probe,
    Preprocess,
    Compile,
    Link,
    /// Any other program, which `ramjob exec` runs as a task.
    Command,
}

const SOURCE_SUFFIXES: &[&str] = &[
    "c", "cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "cu", "hip", "m", "mm", "i", "ii", "s", "S", "h", "hh",
    "hpp", "hxx", "cppm", "ixx", "ptx", "ll", "f", "F", "f90", "F90", "f95", "F95", "f03", "F03", "f08",
    "F08", "for", "FOR", "ftn", "FTN", "fpp", "cuf", "CUF", "rs",
];
/// Directories and files that build systems use to try the compiler out.
const PROBE_DIRS: &[&str] = &["CMakeScratch", "CMakeTmp", "meson-private"];
const PROBE_PREFIXES: &[&str] = &[
    "CompilerIdC", "CompilerIdHIP", "CompilerIdASM", "CompilerIdOBJC", "CompilerIdFortran", "cmTC_",
    "conftest.", "flag_check.",
];

pub fn is_probe_path(path: &Path) -> bool {
    let is_probe = |part: &str| {
        PROBE_DIRS.contains(&part) || PROBE_PREFIXES.iter().any(|prefix| part.starts_with(prefix))
    };
    path.iter().filter_map(OsStr::to_str).any(is_probe)
}

/// Whether a file is an object or a library.
pub fn is_built(file: &Path) -> bool {
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    [".o", ".a", ".so", ".obj", ".lo"].iter().any(|suffix| name.ends_with(suffix)) || name.contains(".so.")
}

impl Work {
    /// The work, the sources and the output of a call whose response files have been expanded.
    pub fn read(
        args: &[OsString],
        toolchain: &'static Toolchain,
        cwd: &Path,
    ) -> (Self, Vec<PathBuf>, Option<PathBuf>) {
        if toolchain.syntax != Syntax::Gcc {
            return microsoft::read_work(args, toolchain, cwd);
        }
        let (mut sources, mut others, mut output, mut roles) = (Vec::new(), Vec::new(), None, Vec::new());
        let (null, mut has_language, mut folder) = (Path::new(files::NULL_DEVICE), false, Path::new(""));
        for CallOption { flag, value, .. } in options(args, toolchain) {
            match (Role::of(flag), value.map(Path::new)) {
                (_, Some(file)) if flag.is_empty() && file != null => {
                    let suffix = file.extension().and_then(OsStr::to_str).unwrap_or_default();
                    if SOURCE_SUFFIXES.contains(&suffix) || (has_language && !is_built(file)) {
                        sources.push(file.to_owned());
                    } else {
                        others.push(file);
                    }
                }
                (Some(Role::Output), file) => output = file,
                (Some(Role::OutputDir), Some(dir)) => folder = dir,
                (Some(Role::Language), language) => has_language = language != Some(Path::new("none")),
                _ if flag.starts_with("-x") && !flag.starts_with("-xHost") => has_language = flag != "-xnone",
                (role, _) => roles.extend(role),
            }
        }
        let has = |role| roles.contains(&role);
        // With nothing to link, a file is a source whatever its suffix: .pcm, .bc, .f95, .cuh.
        if sources.is_empty() && (has(Role::Object) || has(Role::OtherCode)) {
            sources.extend(others.iter().filter(|file| !is_built(file)).map(|file| file.to_path_buf()));
        }
        let tries_out = sources.iter().map(PathBuf::as_path).chain(output).chain([cwd]).any(is_probe_path);
        let discards_stdin = output == Some(null) && sources == [Path::new("-")];
        let work = match (sources.is_empty(), output) {
            _ if has(Role::Question) || tries_out || discards_stdin => Self::Probe,
            (false, _) if has(Role::Preprocess) => Self::Preprocess,
            (false, _) => Self::Compile,
            (true, _) if others.is_empty() || has(Role::Preprocess) || has(Role::Object) => Self::Probe,
            // The launcher form may be given `ar qc`, and CMake asks `nvcc -v` about a file that is not there.
            (true, None) if toolchain.is_generic() || !cwd.join(others[0]).exists() => Self::Probe,
            (true, _) => Self::Link,
        };
        let suffix = if toolchain.is_for_windows { "obj" } else { "o" };
        let implied = || match &sources[..] {
            [source] if has(Role::Object) => Some(folder.join(source.file_name()?).with_extension(suffix)),
            _ => None,
        };
        let output = output.map(Path::to_owned).or_else(implied).filter(|file| !files::is_stdout(file));
        (work, sources, output.map(|file| cwd.join(file)))
    }
}
