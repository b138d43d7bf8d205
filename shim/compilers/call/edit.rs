//! Changing a call. An option may be among the arguments, in a variable of flags, or in a response file.
//!
//! Each of those places has its own rules for quotes. So an option is cut out of the text that contains it, and every
//! other byte stays as it was. The build's response files are never changed: the compiler gets an edited copy.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use jobserver_broker::model::digest;
use platform::files;
use platform::text::{OsStrExt, OsStringExt};

use super::option::{CallOption, Role, Syntax};
use super::parse::options;
use super::response::ResponseFile;
use super::{CompilerCall, microsoft};
use crate::compilers::ThreadsFlag;

/// How deeply nested response files are edited, so that a file which names itself is not followed for ever.
const DEEPEST: u32 = 8;

impl CompilerCall {
    /// The same call without the `unwanted` options. Edited response files go in the directory `scratch`.
    pub fn without(&self, scratch: &Path, unwanted: impl Fn(&CallOption<'_>) -> bool) -> Self {
        let mut changed = self.clone();
        if !self.options().any(|option| unwanted(&option)) {
            return changed;
        }
        let removal = Removal { call: self, scratch, unwanted: &unwanted };
        for name in self.toolchain.flag_variables.into_iter().flatten() {
            let text = self.variable(name).and_then(|text| removal.in_text(text.as_bytes(), 0));
            changed.env.extend(text.map(|text| (name.into(), Some(OsString::from_vec(text)))));
        }
        let kept = options(&self.args, self.toolchain)
            .flat_map(|option| removal.replacement(&option, 0).unwrap_or_else(|| option.words.to_vec()));
        changed.with_args(kept.collect())
    }

    /// The same call with more options. They go before any `--`, after which clang takes every word for a file, and
    /// before any `/link`, after which cl passes every word to the linker.
    pub fn with_more(self, more: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut args = self.args.clone();
        let is_the_end = |arg: &OsString| arg == "--" || microsoft::starts_linker_flags(arg, self.toolchain);
        let end = args.iter().position(is_the_end).unwrap_or(args.len());
        args.splice(end..end, more.into_iter().map(Into::into));
        self.with_args(args)
    }

    /// The same call, changed to preprocess its source into `file`, with line markers.
    ///
    /// `/showIncludes` is kept. The build tool learns an object's headers from that output, even if the object then
    /// comes from a shard and is not compiled.
    pub fn preprocessing_into(&self, file: &Path, scratch: &Path) -> Self {
        let is_in_the_way = |option: &CallOption<'_>| {
            option.is(Role::Output) || option.is(Role::Object) || option.flag == "-P"
        };
        let plain = self.without(scratch, is_in_the_way).with_readable_preprocessing(scratch);
        match self.toolchain.syntax {
            Syntax::Gcc => plain.with_more(["-E", "-w", "-o"]).with_more([file]),
            Syntax::Cl | Syntax::Link => plain.with_more(["/P".into(), joined("/Fi", file)]),
        }
    }

    /// The same call without the flags that would compress its preprocessor's output.
    pub fn with_readable_preprocessing(&self, scratch: &Path) -> Self {
        let packing = (self.toolchain.compression)(self).filter(|flags| flags.packs_preprocessed);
        self.without(scratch, |option| packing.is_some_and(|flags| flags.replaced.contains(&option.flag)))
    }

    /// The arguments that make the compiler write its output to `file`.
    pub fn naming_output(&self, file: &Path) -> Vec<OsString> {
        match self.toolchain.syntax {
            Syntax::Gcc => vec!["-o".into(), file.into()],
            Syntax::Cl => vec![joined(if self.makes_objects() { "/Fo" } else { "/Fe" }, file)],
            Syntax::Link => vec![joined("/OUT:", file)],
        }
    }

    /// The flag that makes the compiler only check its source, and write no file.
    pub fn syntax_only_flag(&self) -> &'static str {
        if self.toolchain.syntax == Syntax::Gcc { "-fsyntax-only" } else { "/Zs" }
    }

    /// Whether the build's own flags ask for more than one thread.
    pub fn asks_for_threads(&self) -> bool {
        if self.toolchain.syntax == Syntax::Cl {
            return self.sources_at_once() > 1;
        }
        let is_count = |option: &CallOption<'_>| {
            self.toolchain.threads.as_ref().is_some_and(|flag| (flag.matches)(option.flag))
        };
        // The count is the option's value in `-t 4`, and the end of the flag in `-t4`.
        self.options().filter(is_count).last().is_some_and(|option| {
            let count = option.value.and_then(OsStr::to_str).unwrap_or(option.flag);
            count.trim_start_matches(|letter: char| !letter.is_ascii_digit()) != "1"
        })
    }

    /// The same call on `threads` threads, if the compiler has a flag for that. The build's own flag is removed, not
    /// overridden, since nvcc warns of a second one.
    pub fn on_threads(&self, threads: u32, scratch: &Path) -> Self {
        let Some(ThreadsFlag { matches, spelling }) = self.toolchain.threads else { return self.clone() };
        // cl never gets more processes than the build asked for.
        if self.toolchain.syntax == Syntax::Cl && threads >= self.sources_at_once() {
            return self.clone();
        }
        self.without(scratch, |option| matches(option.flag))
            .with_more((threads > 1).then(|| format!("{spelling}{threads}")))
    }
}

/// A flag and a path as one word.
pub fn joined(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Removes the `unwanted` options from a call. Each method returns `None` if its input can stay as it is.
struct Removal<'a> {
    call: &'a CompilerCall,
    scratch: &'a Path,
    unwanted: &'a dyn Fn(&CallOption<'_>) -> bool,
}

impl Removal<'_> {
    /// The words that replace an option: none if the option is unwanted, or the name of an edited copy if it names a
    /// response file. `depth` counts the response files that the option is nested in.
    fn replacement(&self, option: &CallOption<'_>, depth: u32) -> Option<Vec<OsString>> {
        if (self.unwanted)(option) {
            return Some(Vec::new());
        }
        let value = option.value.filter(|_| depth < DEEPEST)?.as_bytes();
        if option.flag.is_empty() {
            return Some(vec![OsString::from_vec(
                [b"@", &self.copy(value.strip_prefix(b"@")?, depth)?[..]].concat(),
            )]);
        }
        if !self.call.toolchain.options_file.contains(&option.flag) {
            return None;
        }
        let files =
            value.split(|&byte| byte == b',').map(|file| self.copy(file, depth).unwrap_or(file.to_vec()));
        let list = files.collect::<Vec<_>>().join(&b',');
        (list != value).then(|| vec![option.flag.into(), OsString::from_vec(list)])
    }

    /// Writes a copy of a response file without the unwanted options, and returns the path of the copy.
    fn copy(&self, file: &[u8], depth: u32) -> Option<Vec<u8>> {
        let path = self.call.cwd.join(OsStr::from_bytes(file));
        let file = ResponseFile::read(&path, self.call.toolchain)
            .inspect_err(|reason| log::debug!("{path:?} is not edited: {reason}"))
            .ok()?;
        let text = file.encode(self.in_text(&file.text, depth + 1)?);
        let copy = self.scratch.join(format!("{}.rsp", digest::hex([&text])));
        if let Err(error) = files::replace(&copy, |draft| fs::write(draft, &text)) {
            log::debug!("{path:?} is not edited, since its copy {copy:?} cannot be written: {error}");
            return None;
        }
        Some(copy.into_os_string().into_vec())
    }

    /// The text of a variable or a response file, without the unwanted options.
    fn in_text(&self, text: &[u8], depth: u32) -> Option<Vec<u8>> {
        // cl parses each line by itself, so a `/link` ends with its line.
        let ends_a_line = |&byte: &u8| byte == b'\n' && self.call.toolchain.syntax == Syntax::Cl;
        let lines = text.split_inclusive(ends_a_line);
        let changed: Vec<_> =
            lines.flat_map(|line| self.in_line(line, depth).unwrap_or(line.to_vec())).collect();
        (changed != text).then_some(changed)
    }

    fn in_line(&self, text: &[u8], depth: u32) -> Option<Vec<u8>> {
        let toolchain = self.call.toolchain;
        // A replacement is a flag or the path of a copy. On Windows the path may contain spaces, but never quotes.
        let quote = OsStr::new(if toolchain.is_for_windows { "\"" } else { "" });
        let (words, spans): (Vec<_>, Vec<_>) = toolchain.words_and_spans(text).into_iter().unzip();
        let (mut result, mut copied, mut at) = (Vec::new(), 0, 0);
        for option in options(&words, toolchain) {
            let (start, end) = (spans[at].start, spans[at + option.words.len() - 1].end);
            at += option.words.len();
            if let Some(words) = self.replacement(&option, depth) {
                let words: Vec<_> =
                    words.iter().map(|word| OsString::from_iter([quote, word, quote])).collect();
                result.extend(text[copied..start].iter().chain(words.join(" ".as_ref()).as_bytes()));
                copied = end;
            }
        }
        (copied > 0).then(|| [&result, &text[copied..]].concat())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::compilers::call::tests::parse;

    #[test]
    fn every_spelling_of_threads_is_replaced() {
        let call = parse("nvcc", "--threads 4 -t 2 -t8 -t=3 --threads=0 -Xlinker -t -time=x -c a.cu");
        assert_eq!(call.on_threads(1, "/none".as_ref()).args, ["-Xlinker", "-t", "-time=x", "-c", "a.cu"]);
        assert_eq!(call.on_threads(2, "/none".as_ref()).args.last().unwrap(), "--threads=2");
    }

    #[test]
    fn the_rest_of_a_variable_or_a_file_keeps_its_quotes() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a"), "-DA='a'\r\n-t 3 -DB=\\\"b\\\"").unwrap();
        let mut call = parse("nvcc", "");
        call.cwd = dir.path().into();
        call.env.push(("NVCC_APPEND_FLAGS".into(), Some("--threads 2 -DV=\"a b\"".into())));
        let changed = call.with_args(vec!["-optf=a".into()]).on_threads(1, dir.path());

        assert_eq!(changed.variable("NVCC_APPEND_FLAGS").unwrap(), " -DV=\"a b\"");
        assert_eq!(fs::read_to_string(&changed.args[1]).unwrap(), "-DA='a'\r\n -DB=\\\"b\\\"");
    }
}
