//! Reading a command line in the syntax of Microsoft's cl or link.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::files;
use platform::text::OsStrExt;

use super::option::{CallOption, Role, Syntax};
use super::response::ResponseFiles;
use super::work::{Work, WorkAndFiles};
use crate::compilers::Toolchain;
use crate::project::probe_paths::is_probe_path;

const SOURCE_SUFFIXES: &[&str] = &["c", "cc", "cpp", "cxx", "c++", "ixx", "cppm", "cu", "hip", "i", "ii"];
const LINKED_SUFFIXES: &[&str] = &["obj", "lib", "res", "exp", "def", "o", "a", "lo", "rlib"];

/// Reads the options of one command line in order. How a word is read depends on the words before it.
pub struct OptionReader {
    /// The call's toolchain, or its linker after `/link`.
    toolchain: &'static Toolchain,
    /// `true` after clang-cl's `--`, from where every word is a file.
    only_files: bool,
}

impl OptionReader {
    pub fn new(toolchain: &'static Toolchain) -> Self {
        Self { toolchain, only_files: false }
    }

    /// The option with which `args` begins. `args` must not be empty.
    pub fn first_option<'a>(&mut self, args: &'a [OsString]) -> CallOption<'a> {
        let (word, toolchain) = (args[0].as_os_str(), self.toolchain);
        let option =
            |flag, value, count| CallOption { flag, value, words: &args[..count], syntax: toolchain.syntax };
        if let Some(linker) = toolchain.linker.filter(|_| starts_linker_flags(word, toolchain)) {
            *self = Self::new(linker);
            return option("link", None, 1);
        }
        let unprefixed = word.to_str().and_then(|word| word.strip_prefix(['/', '-']));
        let Some(text) = unprefixed.filter(|text| !text.is_empty() && !self.only_files) else {
            return option("", Some(word), 1);
        };
        self.only_files = word == "--";
        let with_next_word = |flag: &'a str| {
            // In `/clang:-MF /clang:a.d`, the value has the prefix too.
            let for_clang =
                |next: &'a OsString| next.to_str()?.get(1..)?.strip_prefix("clang:").map(OsStr::new);
            option(flag, args.get(1).map(|next| for_clang(next).unwrap_or(next)), args.len().min(2))
        };
        if toolchain.takes_a_value.contains(&text) {
            return with_next_word(text);
        }
        if let Some(&flag) = toolchain.joins_a_value.iter().find(|&flag| text.starts_with(flag)) {
            return match &text[flag.len()..] {
                ":" => with_next_word(flag),
                value => option(flag, Some(OsStr::new(value.strip_prefix(':').unwrap_or(value))), 1),
            };
        }
        let role_flags = || toolchain.roles.iter().flat_map(|(_, flags)| flags.iter().copied());
        if role_flags().any(|flag| flag == text) {
            return option(text, None, 1);
        }
        let (name, value) =
            text.split_once([':', '=']).map_or((text, None), |(name, value)| (name, Some(value)));
        // No flag has a slash or a dot in its name, so such a word is an absolute Unix path.
        if word.as_bytes().starts_with(b"/") && name.contains(['/', '.']) {
            return option("", Some(word), 1);
        }
        // The linker's flags may be in any letter case, so a known one gets the spelling that the toolchain lists.
        let mut known = role_flags().chain(toolchain.affects_memory.iter().copied());
        let listed = known.find(|flag| toolchain.syntax == Syntax::Link && flag.eq_ignore_ascii_case(name));
        // A flag must not be empty, since an empty flag marks a file.
        let flag = listed.unwrap_or(if name.is_empty() { text } else { name });
        option(flag, value.map(OsStr::new), 1)
    }
}

pub fn starts_linker_flags(word: &OsStr, toolchain: &Toolchain) -> bool {
    toolchain.linker.is_some() && (word == "/link" || word == "-link")
}

/// Joins `lines`, and replaces each `@file` with the words in the file.
///
/// A `/link` applies only to the end of its own line, which may be a variable, the command line, or a line of a
/// response file. So the result has the linker's words from all lines at its end, after a single `/link`.
pub fn expand(lines: [&[OsString]; 3], files: &mut ResponseFiles<'_>) -> Vec<OsString> {
    let mut expansion = Expansion::default();
    for line in lines {
        expansion.add(line, false, files);
    }
    let Expansion { mut words, linker_words } = expansion;
    if !linker_words.is_empty() {
        words.push("/link".into());
        words.extend(linker_words);
    }
    words
}

#[derive(Default)]
struct Expansion {
    words: Vec<OsString>,
    linker_words: Vec<OsString>,
}

impl Expansion {
    fn add(&mut self, line: &[OsString], mut is_for_linker: bool, files: &mut ResponseFiles<'_>) {
        for word in line {
            if let Some(read) = word.as_bytes().strip_prefix(b"@").and_then(|name| files.read([name])) {
                for line in read[0].text.split(|&byte| byte == b'\n') {
                    self.add(&files.toolchain.split(line), is_for_linker, files);
                }
            } else if starts_linker_flags(word, files.toolchain) {
                is_for_linker = true;
            } else if is_for_linker {
                self.linker_words.push(word.clone());
            } else {
                self.words.push(word.clone());
            }
        }
    }
}

pub fn read_work(options: &[CallOption<'_>], toolchain: &Toolchain, cwd: &Path) -> WorkAndFiles {
    let has = |role| options.iter().any(|option| option.is(role));
    let last_value = |flags: &[&str]| options.iter().rfind(|option| flags.contains(&option.flag))?.value;
    let links = !(has(Role::Object) || has(Role::OtherCode) || has(Role::Preprocess));

    let (mut sources, mut others) = (Vec::new(), Vec::new());
    for option in options.iter().filter(|option| option.flag.is_empty() || option.is(Role::Source)) {
        let Some(file) = option.value.map(Path::new) else { continue };
        // If the call names a language, or does not link, any file but an object or a library is a source.
        let may_be_any = (has(Role::Language) || !links) && !has_suffix(file, LINKED_SUFFIXES);
        let is_source = option.is(Role::Source) || may_be_any || has_suffix(file, SOURCE_SUFFIXES);
        if is_source && option.syntax == Syntax::Cl {
            sources.push(file.to_owned());
        } else {
            others.push(file);
        }
    }

    let only_source = sources.first().filter(|_| sources.len() == 1).map(PathBuf::as_path);
    let output = if links {
        let first = sources.first().map(PathBuf::as_path).or(others.first().copied());
        let suffix = if has(Role::SharedLink) { "dll" } else { "exe" };
        output_file(last_value(&["OUT"]).or(last_value(&["Fe", "o"])), first, suffix)
    } else if options.iter().any(|option| option.flag == "P") {
        output_file(last_value(&["Fi"]), only_source, "i")
    } else if has(Role::Preprocess) || has(Role::OtherCode) {
        None
    } else {
        output_file(last_value(&["Fo", "o"]), only_source, "obj")
    };

    // A question after `/link`, such as `/lib`, does not make the call of cl a question.
    let is_question =
        options.iter().any(|option| option.is(Role::Question) && option.syntax == toolchain.syntax);
    let has_probe_path = sources.iter().chain(&output).map(PathBuf::as_path).chain([cwd]).any(is_probe_path);
    let work = match sources.is_empty() {
        _ if is_question || has_probe_path => Work::Probe,
        false if has(Role::Preprocess) => Work::Preprocess,
        false => Work::Compile,
        // Git for Windows brings coreutils' `link`, so two files alone do not make a call a link.
        true if links && others.iter().any(|file| has_suffix(file, LINKED_SUFFIXES)) => Work::Link,
        true if links && !others.is_empty() && has(Role::Output) => Work::Link,
        true => Work::Probe,
    };
    (work, sources, output.map(|file| cwd.join(file)))
}

/// The file that the program writes, given the value of a flag such as `/Fo`. The value may be a directory, or a file
/// without its suffix. Without a value, the file is named for `input`.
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
