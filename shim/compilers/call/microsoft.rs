//! Reading a command line in the syntax of Microsoft's cl or link.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::files;
use platform::text::OsStrExt;

use super::options::{CallOption, Role, Syntax, options};
use super::response::{MOST_FILES, ResponseFile};
use super::work::{Work, is_probe_path};
use crate::compilers::Toolchain;
use crate::compilers::msvc::LINK;

const SOURCE_SUFFIXES: &[&str] = &["c", "cc", "cpp", "cxx", "c++", "ixx", "cppm", "cu", "hip", "i", "ii"];
const LINKED_SUFFIXES: &[&str] = &["obj", "lib", "res", "exp", "def", "o", "a", "lo", "rlib"];

/// Reads the option with which `args` begins. `toolchain` becomes the linker after `/link`, and `only_files` is
/// set after clang-cl's `--`.
pub fn next_option<'a>(
    args: &'a [OsString],
    toolchain: &mut &'static Toolchain,
    only_files: &mut bool,
) -> CallOption<'a> {
    let (word, reader) = (args[0].as_os_str(), *toolchain);
    let option = |flag, value, count| CallOption { flag, value, words: &args[..count], toolchain: reader };
    if starts_linker_flags(word, reader) {
        (*toolchain, *only_files) = (&LINK, false);
        return option("link", None, 1);
    }
    let named = word.to_str().and_then(|word| word.strip_prefix(['/', '-']));
    let Some(text) = named.filter(|text| !text.is_empty() && !*only_files) else {
        return option("", Some(word), 1);
    };
    *only_files = word == "--";
    let with_next = |flag: &'a str| {
        // Each word that clang-cl is to pass on is marked, a flag's value too.
        let passed_on = |next: &'a OsString| next.to_str()?.get(1..)?.strip_prefix("clang:").map(OsStr::new);
        option(flag, args.get(1).map(|next| passed_on(next).unwrap_or(next)), args.len().min(2))
    };
    if reader.takes_a_value.contains(&text) {
        return with_next(text);
    }
    if let Some(&flag) = reader.joins_a_value.iter().find(|&flag| text.starts_with(flag)) {
        return match &text[flag.len()..] {
            ":" => with_next(flag),
            value => option(flag, Some(OsStr::new(value.strip_prefix(':').unwrap_or(value))), 1),
        };
    }
    if reader.role_flags().any(|flag| flag == text) {
        return option(text, None, 1);
    }
    let (name, value) = text.split_once([':', '=']).map_or((text, None), |(name, it)| (name, Some(it)));
    // No flag has a slash or a dot in its name, so this is an absolute path of Unix.
    if word.as_bytes().starts_with(b"/") && name.contains(['/', '.']) {
        return option("", Some(word), 1);
    }
    let mut known = reader.role_flags().chain(reader.affects_memory.iter().copied());
    let in_any_case = known.find(|flag| reader.syntax == Syntax::Link && flag.eq_ignore_ascii_case(name));
    // A flag is never empty, since that marks a file.
    let flag = in_any_case.unwrap_or(if name.is_empty() { text } else { name });
    option(flag, value.map(OsStr::new), 1)
}

pub fn starts_linker_flags(word: &OsStr, toolchain: &Toolchain) -> bool {
    toolchain.syntax == Syntax::Cl && (word == "/link" || word == "-link")
}

/// All that the program will read of `lines`, which are its variables and its arguments. A `/link` reaches to
/// the end of its own line, there or in a response file. So the linker's words are gathered at the end.
pub fn expand(lines: [&[OsString]; 3], toolchain: &Toolchain, cwd: &Path) -> Vec<OsString> {
    let mut expansion =
        Expansion { toolchain, cwd, own: Vec::new(), linkers: Vec::new(), files_left: MOST_FILES };
    lines.into_iter().for_each(|line| expansion.add(line, false));
    let Expansion { mut own, linkers, .. } = expansion;
    own.extend((!linkers.is_empty()).then(|| "/link".into()).into_iter().chain(linkers));
    own
}

struct Expansion<'a> {
    toolchain: &'a Toolchain,
    cwd: &'a Path,
    own: Vec<OsString>,
    linkers: Vec<OsString>,
    files_left: u32,
}

impl Expansion<'_> {
    fn add(&mut self, line: &[OsString], mut is_linkers: bool) {
        for word in line {
            let named = word.as_bytes().strip_prefix(b"@").filter(|_| self.files_left > 0);
            let read = |name| ResponseFile::read(&self.cwd.join(OsStr::from_bytes(name)), self.toolchain);
            if let Some(file) = named.and_then(read) {
                self.files_left -= 1;
                for line in file.text.split(|&byte| byte == b'\n') {
                    self.add(&self.toolchain.split(line), is_linkers);
                }
            } else if starts_linker_flags(word, self.toolchain) {
                is_linkers = true;
            } else {
                if is_linkers { &mut self.linkers } else { &mut self.own }.push(word.clone());
            }
        }
    }
}

/// As [`Work::read`].
pub fn read_work(
    args: &[OsString],
    toolchain: &'static Toolchain,
    cwd: &Path,
) -> (Work, Vec<PathBuf>, Option<PathBuf>) {
    let options: Vec<_> = options(args, toolchain).collect();
    let has = |role| options.iter().any(|option| option.is(role));
    let named = |flags: &[&str]| options.iter().rfind(|it| flags.contains(&it.flag)).and_then(|it| it.value);
    let links = !(has(Role::Object) || has(Role::OtherCode) || has(Role::Preprocess));

    let (mut sources, mut others) = (Vec::new(), Vec::new());
    for option in options.iter().filter(|option| option.flag.is_empty() || option.is(Role::Source)) {
        let Some(file) = option.value.map(Path::new) else { continue };
        // With a language named, or nothing to link, a file is a source whatever its suffix.
        let may_be_any = (has(Role::Language) || !links) && !has_suffix(file, LINKED_SUFFIXES);
        let is_source = option.is(Role::Source) || may_be_any || has_suffix(file, SOURCE_SUFFIXES);
        if is_source && option.toolchain.syntax == Syntax::Cl {
            sources.push(file.to_owned());
        } else {
            others.push(file);
        }
    }

    let only_source = sources.first().filter(|_| sources.len() == 1).map(PathBuf::as_path);
    let output = if links {
        let first = sources.first().map(PathBuf::as_path).or(others.first().copied());
        let suffix = if has(Role::SharedLink) { "dll" } else { "exe" };
        output_file(named(&["OUT"]).or(named(&["Fe", "o"])), first, suffix)
    } else if options.iter().any(|option| option.flag == "P") {
        output_file(named(&["Fi"]), only_source, "i")
    } else if has(Role::Preprocess) || has(Role::OtherCode) {
        None
    } else {
        output_file(named(&["Fo", "o"]), only_source, "obj")
    };

    // `/link /lib` and the like are for the linker to judge.
    let is_question =
        options.iter().any(|it| it.is(Role::Question) && it.toolchain.syntax == toolchain.syntax);
    let tries_out = sources.iter().chain(&output).map(PathBuf::as_path).chain([cwd]).any(is_probe_path);
    let work = match sources.is_empty() {
        _ if is_question || tries_out => Work::Probe,
        false if has(Role::Preprocess) => Work::Preprocess,
        false => Work::Compile,
        // Git for Windows has coreutils' link too, which is given two files of any kind.
        true if links && others.iter().any(|file| has_suffix(file, LINKED_SUFFIXES)) => Work::Link,
        true if links && !others.is_empty() && has(Role::Output) => Work::Link,
        true => Work::Probe,
    };
    (work, sources, output.map(|file| cwd.join(file)))
}

/// The file that a flag such as `/Fo` stands for. It may name a directory, or a file without its suffix.
fn output_file(named: Option<&OsStr>, input: Option<&Path>, suffix: &str) -> Option<PathBuf> {
    let named = Path::new(named.unwrap_or_default());
    if matches!(named.as_os_str().as_bytes(), [] | [.., b'/' | b'\\']) {
        return Some(named.join(input?.file_name()?).with_extension(suffix));
    }
    let is_whole = named.extension().is_some() || named.as_os_str().eq_ignore_ascii_case(files::NULL_DEVICE);
    Some(if is_whole { named.to_owned() } else { named.with_extension(suffix) })
}

fn has_suffix(file: &Path, suffixes: &[&str]) -> bool {
    file.extension().is_some_and(|found| suffixes.iter().any(|suffix| found.eq_ignore_ascii_case(suffix)))
}
