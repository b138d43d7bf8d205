//! What a compiler's arguments ask for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::tool::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A question to the compiler, or a build system's test of it. It runs untouched.
    Probe,
    Preprocess,
    Compile,
    Link,
}

/// Flags whose value is the next word.
const TAKE_A_VALUE: &[&str] = &[
    "-o",
    "--output",
    "-x",
    "-I",
    "-L",
    "-l",
    "-D",
    "-U",
    "-B",
    "-T",
    "-u",
    "-e",
    "-z",
    "-MF",
    "-MT",
    "-MQ",
    "-MJ",
    "-include",
    "-include-pch",
    "-imacros",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-isysroot",
    "-iprefix",
    "--sysroot",
    "--param",
    "-target",
    "-arch",
    "-mllvm",
    "-dumpdir",
    "-dumpbase",
    "-dumpbase-ext",
    "-aux-info",
    "-specs",
    "-wrapper",
    "--serialize-diagnostics",
    "-dependency-file",
];
const TAKE_A_VALUE_IN_NVCC: &[&str] = &[
    "--output-file",
    "-odir",
    "--output-directory",
    "-ccbin",
    "--compiler-bindir",
    "-gencode",
    "--generate-code",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
    "-t",
    "--threads",
    "-optf",
    "--options-file",
    "--compiler-options",
    "--linker-options",
    "--ptxas-options",
    "--nvlink-options",
    "-std",
    "--std",
    "-rdc",
    "--relocatable-device-code",
    "-maxrregcount",
    "--maxrregcount",
    "-cudart",
    "--cudart",
    "--pre-include",
    "--include-path",
    "--system-include",
    "--library-path",
    "--library",
    "--define-macro",
    "--x",
    "--dependency-output",
    "--dependency-target-name",
    "-keep-dir",
    "--keep-dir",
    "-Werror",
    "--Werror",
    "-diag-suppress",
    "--diag-suppress",
    "--default-stream",
    "-default-stream",
    "--split-compile",
    "-split-compile",
    "--compress-mode",
    "-compress-mode",
];
const QUESTIONS: &[&str] =
    &["--version", "--help", "-###", "--dryrun", "-dryrun", "-dumpversion", "-dumpmachine"];
/// Flags other than `-c` that stop before the link.
const TRANSLATING: &[&str] =
    &["-S", "-fsyntax-only", "--precompile", "-ptx", "-cubin", "-fatbin", "--ptx", "--cubin", "--fatbin"];
const PREPROCESSING: &[&str] = &["-E", "-M", "-MM", "--preprocess", "--generate-dependencies"];
const SOURCE_SUFFIXES: &[&str] = &[
    "c", "cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "cu", "hip", "m", "mm", "i", "ii", "s", "S", "h", "hh",
    "hpp", "hxx", "cppm", "ixx", "ptx", "ll", "f", "F", "f90", "F90",
];
/// Directories and files that build systems use to try the compiler out.
const PROBE_DIRS: &[&str] = &["CMakeScratch", "CMakeTmp", "meson-private"];
const PROBE_PREFIXES: &[&str] = &[
    "CompilerIdC",
    "CompilerIdHIP",
    "CompilerIdASM",
    "CompilerIdOBJC",
    "CompilerIdFortran",
    "cmTC_",
    "conftest.",
    "flag_check.",
];

/// A flag with its value, or a file.
pub struct Opt<'a> {
    /// The flag up to any `=`; empty for a file.
    pub flag: &'a str,
    pub value: Option<&'a OsStr>,
    /// The one or two arguments that it was written as.
    pub words: &'a [OsString],
}

pub fn options(mut args: &[OsString], family: Family) -> impl Iterator<Item = Opt<'_>> {
    std::iter::from_fn(move || {
        let word = args.first()?.as_bytes();
        let equals = word.iter().position(|&byte| byte == b'=');
        let flag = str::from_utf8(&word[..equals.unwrap_or(word.len())]).unwrap_or("-");
        let takes_value = || {
            TAKE_A_VALUE.contains(&flag)
                || flag.starts_with("-X")
                || (family == Family::Nvcc && TAKE_A_VALUE_IN_NVCC.contains(&flag))
        };
        let (flag, value, count) = match equals {
            _ if !word.starts_with(b"-") || word == b"-" => ("", Some(OsStr::from_bytes(word)), 1),
            None if takes_value() => (flag, args.get(1).map(OsString::as_os_str), args.len().min(2)),
            _ if is_joined_output(word, flag) => ("-o", Some(OsStr::from_bytes(&word[2..])), 1),
            _ => (flag, equals.map(|at| OsStr::from_bytes(&word[at + 1..])), 1),
        };
        let (words, rest) = args.split_at(count);
        args = rest;
        Some(Opt { flag, value, words })
    })
}

/// `-oa.o`, as against `-o=a.o`, `-objtemp` or `-optf=flags.txt`.
fn is_joined_output(word: &[u8], flag: &str) -> bool {
    word.starts_with(b"-o")
        && flag != "-o"
        && !["-odir", "-opt", "-obj", "-openmp"].iter().any(|other| flag.starts_with(other))
}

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

/// Whether a flag asks the compiler about itself.
pub fn asks(flag: &str) -> bool {
    QUESTIONS.contains(&flag) || flag.starts_with("-print-")
}

/// The work, the sources and the output.
pub fn read(args: &[OsString], family: Family, cwd: &Path) -> (Work, Vec<PathBuf>, Option<PathBuf>) {
    let (mut sources, mut others, mut output) = (Vec::new(), Vec::new(), None);
    let (mut language, mut question, mut preprocess, mut no_link) = (false, false, false, false);
    let mut translates = false;
    for Opt { flag, value, .. } in options(args, family) {
        let value = value.map(Path::new);
        match (flag, value) {
            ("", Some(file)) if file == Path::new("/dev/null") => {}
            ("", Some(file)) => {
                let suffix = file.extension().and_then(OsStr::to_str).unwrap_or_default();
                if SOURCE_SUFFIXES.contains(&suffix) || (language && !is_built(file)) {
                    sources.push(file.to_owned());
                } else {
                    others.push(file);
                }
            }
            ("-o" | "--output" | "--output-file", _) => output = value,
            ("-x" | "--x", _) => language = value != Some(Path::new("none")),
            ("-c" | "--compile" | "-dc", _) => no_link = true,
            _ if flag.starts_with("-x") && flag.len() > 2 && !flag.starts_with("-xHost") => {
                language = flag != "-xnone"
            }
            _ => {
                question |= asks(flag);
                translates |= TRANSLATING.contains(&flag);
                preprocess |= PREPROCESSING.contains(&flag);
            }
        }
    }
    // With nothing to link, a file is a source whatever its suffix: .pcm, .bc, .f95, .cuh.
    if sources.is_empty() && (no_link || translates) {
        sources.extend(others.iter().filter(|file| !is_built(file)).map(|file| file.to_path_buf()));
    }
    let tries_out = sources.iter().map(PathBuf::as_path).chain(output).chain([cwd]).any(is_probe_path);
    let discards_stdin = output == Some(Path::new("/dev/null")) && sources == [Path::new("-")];
    let work = match (sources.is_empty(), output) {
        _ if question || tries_out || discards_stdin => Work::Probe,
        (false, _) if preprocess => Work::Preprocess,
        (false, _) => Work::Compile,
        (true, _) if others.is_empty() || preprocess || no_link => Work::Probe,
        // The launcher form may be given `ar qc`, and CMake asks `nvcc -v` about a file that is not there.
        (true, None) if family == Family::Other || !cwd.join(others[0]).exists() => Work::Probe,
        (true, _) => Work::Link,
    };
    let implied = || match &sources[..] {
        [source] if no_link => Some(Path::new(source.file_name()?).with_extension("o")),
        _ => None,
    };
    let output = output
        .map(Path::to_owned)
        .or_else(implied)
        .filter(|file| file != Path::new("-") && !file.starts_with("/dev/stdout"));
    (work, sources, output.map(|file| cwd.join(file)))
}
