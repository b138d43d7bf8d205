//! Reading a command line in gcc's syntax, which all compilers but Microsoft's share.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::files;
use platform::text::OsStrExt;

use super::option::{CallOption, Role, Syntax};
use super::response::ResponseFiles;
use super::work::{Work, WorkAndFiles, is_built};
use crate::compilers::{FALLBACK, Toolchain};
use crate::project::probe_paths::is_probe_path;

const SOURCE_SUFFIXES: &[&str] = &[
    "c", "cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "cu", "hip", "m", "mm", "i", "ii", "s", "S", "h", "hh",
    "hpp", "hxx", "cppm", "ixx", "ptx", "ll", "f", "F", "f90", "F90", "f95", "F95", "f03", "F03", "f08",
    "F08", "for", "FOR", "ftn", "FTN", "fpp", "cuf", "CUF", "rs",
];

/// The option with which `args` begins. `args` must not be empty.
pub fn first_option<'a>(args: &'a [OsString], toolchain: &Toolchain) -> CallOption<'a> {
    let word = args[0].as_bytes();
    let equals = word.iter().position(|&byte| byte == b'=');
    let flag = str::from_utf8(&word[..equals.unwrap_or(word.len())]).unwrap_or("-");
    let takes_a_value = || {
        flag.starts_with("-X")
            || FALLBACK.takes_a_value.contains(&flag)
            || toolchain.takes_a_value.contains(&flag)
    };
    let (flag, value, count) = match equals {
        _ if !word.starts_with(b"-") || word == b"-" => ("", Some(OsStr::from_bytes(word)), 1),
        None if takes_a_value() => (flag, args.get(1).map(OsString::as_os_str), args.len().min(2)),
        _ if is_joined_output(word, flag) => ("-o", Some(OsStr::from_bytes(&word[2..])), 1),
        _ => (flag, equals.map(|at| OsStr::from_bytes(&word[at + 1..])), 1),
    };
    CallOption { flag, value, words: &args[..count], syntax: Syntax::Gcc }
}

/// `true` for `-oa.o`, and `false` for `-o=a.o`, `-objtemp` or `-optf=flags.txt`.
fn is_joined_output(word: &[u8], flag: &str) -> bool {
    word.starts_with(b"-o")
        && flag != "-o"
        && !["-odir", "-opt", "-obj", "-openmp"].iter().any(|other| flag.starts_with(other))
}

/// Replaces each `@file`, and each flag such as nvcc's `--options-file`, with the words in the files.
pub fn expand(mut pending: Vec<OsString>, files: &mut ResponseFiles<'_>) -> Vec<OsString> {
    let (toolchain, mut expanded) = (files.toolchain, Vec::<OsString>::new());
    let passes_next_word_on =
        |flag: &OsString| flag.as_bytes().starts_with(b"-X") && !flag.as_bytes().contains(&b'=');
    pending.reverse();
    while let Some(word) = pending.pop() {
        let after_flag =
            toolchain.options_file.iter().find_map(|flag| word.as_bytes().strip_prefix(flag.as_bytes()));
        let list_is_next_word = after_flag == Some(b"");
        let read = match word.as_bytes().strip_prefix(b"@") {
            // In `-Xcompiler @file`, it is the host compiler that reads the file.
            Some(_)
                if toolchain.host_compiler.is_some() && expanded.last().is_some_and(passes_next_word_on) =>
            {
                None
            }
            Some(name) => files.read([name]),
            None => {
                let list = if list_is_next_word {
                    pending.last().map(|next| next.as_bytes())
                } else {
                    after_flag.and_then(|rest| rest.strip_prefix(b"="))
                };
                list.and_then(|list| files.read(list.split(|&byte| byte == b',')))
            }
        };
        match read {
            Some(read) => {
                pending.truncate(pending.len() - usize::from(list_is_next_word));
                pending.extend(read.iter().flat_map(|file| toolchain.split(&file.text)).rev());
            }
            None => expanded.push(word),
        }
    }
    expanded
}

pub fn read_work<'a>(
    options: impl Iterator<Item = CallOption<'a>>,
    toolchain: &Toolchain,
    cwd: &Path,
) -> WorkAndFiles {
    let (mut sources, mut others, mut output, mut roles) = (Vec::new(), Vec::new(), None, Vec::new());
    let (null, mut has_language, mut output_dir) = (Path::new(files::NULL_DEVICE), false, Path::new(""));
    for CallOption { flag, value, .. } in options {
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
            (Some(Role::OutputDir), Some(dir)) => output_dir = dir,
            (Some(Role::Language), language) => has_language = language != Some(Path::new("none")),
            _ if flag.starts_with("-x") && !flag.starts_with("-xHost") => has_language = flag != "-xnone",
            (role, _) => roles.extend(role),
        }
    }
    let has = |role| roles.contains(&role);
    // A call that does not link takes a file for a source whatever its suffix, such as .pcm, .bc or .cuh.
    if sources.is_empty() && (has(Role::Object) || has(Role::OtherCode)) {
        sources.extend(others.iter().filter(|file| !is_built(file)).map(|file| file.to_path_buf()));
    }
    let has_probe_path = sources.iter().map(PathBuf::as_path).chain(output).chain([cwd]).any(is_probe_path);
    let discards_stdin = output == Some(null) && sources == [Path::new("-")];
    let work = match (sources.is_empty(), output) {
        _ if has(Role::Question) || has_probe_path || discards_stdin => Work::Probe,
        (false, _) if has(Role::Preprocess) => Work::Preprocess,
        (false, _) => Work::Compile,
        (true, _) if others.is_empty() || has(Role::Preprocess) || has(Role::Object) => Work::Probe,
        // Files but no `-o`: this may be `ramjob ar qc ...`, or a question such as `nvcc -v NO_SUCH_FILE`.
        (true, None) if toolchain.is_generic() || !cwd.join(others[0]).exists() => Work::Probe,
        (true, _) => Work::Link,
    };
    let suffix = if toolchain.is_for_windows { "obj" } else { "o" };
    let implied = || match &sources[..] {
        [source] if has(Role::Object) => Some(output_dir.join(source.file_name()?).with_extension(suffix)),
        _ => None,
    };
    let output = output.map(Path::to_owned).or_else(implied).filter(|file| !files::is_stdout(file));
    (work, sources, output.map(|file| cwd.join(file)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::compilers::call::response::ResponseFileError::{Io, TooMany};

    #[test]
    fn response_files_nest_and_a_loop_ends() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in
            [("a", "-DX=\"1 2\" \"\"\r\n-optf b,c"), ("b", "-c"), ("c", "\"k k.cu\""), ("loop", "@loop")]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut files = ResponseFiles::new(Toolchain::of("nvcc").unwrap(), dir.path());
        assert_eq!(
            expand(FALLBACK.split(b"@a @missing @loop"), &mut files),
            ["-DX=1 2", "", "-c", "k k.cu", "@missing", "@loop"]
        );
        let reasons: Vec<_> = files.unread.iter().map(|(_, reason)| reason).collect();
        assert!(matches!(reasons[..], [Io(_), TooMany]), "{reasons:?}");
    }
}
