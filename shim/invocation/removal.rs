//! Taking options out of a call, wherever they are: among its arguments, in nvcc's variables, or in a
//! response file.
//!
//! Each of those has its own rules for quotes. So an option is cut out of the text that holds it, and
//! every other byte stays as it was.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use jobserver_broker::digest;

use super::{Invocation, NVCC_VARIABLES, Opt, options, response};
use crate::tool::Family;

/// A file that names itself must not be followed for ever.
const DEEPEST: u32 = 8;

impl Invocation {
    /// The same call without the `unwanted` options. A response file that holds one is copied to `scratch`.
    pub fn without(&self, scratch: &Path, unwanted: impl Fn(&Opt<'_>) -> bool) -> Self {
        let mut changed = self.clone();
        if !options(&self.expanded, self.family).any(|option| unwanted(&option)) {
            return changed;
        }
        let removal = Removal { invocation: self, scratch, unwanted: &unwanted };
        for name in NVCC_VARIABLES.into_iter().filter(|_| self.family == Family::Nvcc) {
            let text = self.variable(name).and_then(|text| removal.in_text(text.as_bytes(), 0));
            changed.env.extend(text.map(|text| (name.into(), Some(OsString::from_vec(text)))));
        }
        let kept = options(&self.args, self.family)
            .flat_map(|option| removal.replacement(&option, 0).unwrap_or_else(|| option.words.to_vec()));
        changed.with_args(kept.collect())
    }

    /// The same call with more options. For clang, all that follows `--` is a file.
    pub fn with_more(self, more: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut args = self.args.clone();
        let end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
        args.splice(end..end, more.into_iter().map(Into::into));
        self.with_args(args)
    }
}

struct Removal<'a> {
    invocation: &'a Invocation,
    scratch: &'a Path,
    unwanted: &'a dyn Fn(&Opt<'_>) -> bool,
}

impl Removal<'_> {
    /// The words that take an option's place, if it has to change.
    fn replacement(&self, option: &Opt<'_>, depth: u32) -> Option<Vec<OsString>> {
        if (self.unwanted)(option) {
            return Some(Vec::new());
        }
        let value = option.value.filter(|_| depth < DEEPEST)?.as_bytes();
        if option.flag.is_empty() {
            return Some(vec![OsString::from_vec(
                [b"@", &self.copy(value.strip_prefix(b"@")?, depth)?[..]].concat(),
            )]);
        }
        (self.invocation.family == Family::Nvcc && ["--options-file", "-optf"].contains(&option.flag))
            .then_some(())?;
        let files =
            value.split(|&byte| byte == b',').map(|file| self.copy(file, depth).unwrap_or(file.to_vec()));
        let list = files.collect::<Vec<_>>().join(&b',');
        (list != value).then(|| vec![option.flag.into(), OsString::from_vec(list)])
    }

    /// The path of a copy of a response file, if that has to change.
    fn copy(&self, file: &[u8], depth: u32) -> Option<Vec<u8>> {
        let text =
            self.in_text(&response::read(&self.invocation.cwd.join(OsStr::from_bytes(file)))?, depth + 1)?;
        let copy = self.scratch.join(format!("{}.rsp", digest::hex([&text])));
        crate::shims::replace(&copy, |draft| fs::write(draft, &text)).ok()?;
        Some(copy.into_os_string().into_vec())
    }

    /// The text of a variable or a file, if it has to change.
    fn in_text(&self, text: &[u8], depth: u32) -> Option<Vec<u8>> {
        let (words, spans): (Vec<_>, Vec<_>) = response::words_and_spans(text).into_iter().unzip();
        let (mut result, mut copied, mut at) = (Vec::new(), 0, 0);
        for option in options(&words, self.invocation.family) {
            let (start, end) = (spans[at].start, spans[at + option.words.len() - 1].end);
            at += option.words.len();
            if let Some(words) = self.replacement(&option, depth) {
                result.extend(text[copied..start].iter().chain(words.join(" ".as_ref()).as_bytes()));
                copied = end;
            }
        }
        (copied > 0).then(|| [&result, &text[copied..]].concat())
    }
}
