//! A source file with its parts, from which shorter sources are made for experiments.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use memchr::{memchr, memchr_iter};

use super::parts::{PartKind, SourcePart, parts_of};
use crate::project;

/// A larger source is generated, and its parts would tell nobody what to change.
const LARGEST_SOURCE: u64 = 32 << 20;

pub struct Outline {
    pub path: PathBuf,
    pub parts: Vec<SourcePart>,
    text: Vec<u8>,
    line_ends: Vec<usize>,
    /// If the file is compiled within another, the other's text before and after it.
    frame: [Vec<u8>; 2],
}

impl Outline {
    /// `None` if the file cannot be read, is too large, or is no text.
    pub fn read(path: &Path) -> Option<Self> {
        let text =
            project::read_start(path, LARGEST_SOURCE).filter(|text| (text.len() as u64) < LARGEST_SOURCE)?;
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).to_vec();
        memchr(0, &text).is_none().then(|| Self {
            path: path.to_owned(),
            parts: parts_of(&text),
            line_ends: memchr_iter(b'\n', &text).collect(),
            text,
            frame: Default::default(),
        })
    }

    /// The outline of the file `path`, which this file includes as its part `at`. Of the parts before that, those for
    /// which `keeps` is true are compiled with it.
    pub fn within(&self, at: usize, path: &Path, keeps: impl Fn(usize) -> bool) -> Option<Self> {
        let before = self.start(at + 1, "", |part| part != at && keeps(part));
        let after = [self.parts[at].closing.as_bytes(), &self.frame[1]].concat();
        Some(Self { frame: [[&before[..], b"\n"].concat(), after], ..Self::read(path)? })
    }

    /// The file that an `#include` of this name finds beside this one.
    pub fn beside(&self, name: &str) -> Option<PathBuf> {
        Some(self.path.with_file_name(name)).filter(|path| path.is_file())
    }

    pub fn lines(&self, part: usize) -> RangeInclusive<usize> {
        let line = |offset| 1 + self.line_ends.partition_point(|&end| end < offset);
        line(self.parts[part].bytes.start)..=line(self.parts[part].bytes.end)
    }

    /// What follows the `#include` that ends on this line, such as `<regex>`.
    pub fn include_on(&self, line: usize) -> Option<&str> {
        let after = self.line_ends.get(line.checked_sub(1)?).copied().unwrap_or(self.text.len());
        let at = self.parts.binary_search_by_key(&after, |part| part.bytes.end).ok()?;
        if let PartKind::Include(spelling) = &self.parts[at].kind { Some(spelling) } else { None }
    }

    /// A part on one line, without its body.
    pub fn heading(&self, part: usize) -> String {
        match &self.parts[part] {
            SourcePart { kind: PartKind::Include(spelling), .. } => format!("#include {spelling}"),
            SourcePart { bytes, .. } => {
                let head = self.text[bytes.clone()].split(|&byte| byte == b'{').next().unwrap_or_default();
                String::from_utf8_lossy(head).split_whitespace().collect::<Vec<_>>().join(" ")
            }
        }
    }

    /// A source with only those of the first `count` parts for which `keeps` is true. It compiles in any directory.
    /// `mark` goes before the file's first line.
    pub fn excerpt(&self, count: usize, mark: &str, keeps: impl Fn(usize) -> bool) -> Vec<u8> {
        let mut text = self.start(count, mark, keeps);
        match count.checked_sub(1).map(|last| &self.parts[last]) {
            Some(last) if count == self.parts.len() => {
                text.extend(self.text[last.bytes.end..].iter().chain(b"\n"))
            }
            Some(last) => text.extend(last.closing.bytes()),
            None => {}
        }
        [text, self.frame[1].clone()].concat()
    }

    /// [`Self::excerpt`] up to the end of its last part. Each part stays on its line.
    fn start(&self, count: usize, mark: &str, keeps: impl Fn(usize) -> bool) -> Vec<u8> {
        let (mut text, mut copied) = ([&self.frame[0], mark.as_bytes()].concat(), 0);
        for (at, part) in self.parts[..count].iter().enumerate() {
            let own = &self.text[part.bytes.clone()];
            text.extend(&self.text[std::mem::replace(&mut copied, part.bytes.end)..part.bytes.start]);
            let is_quoted = matches!(&part.kind, PartKind::Include(spelling) if spelling.starts_with('"'));
            // An `#include` cannot spell a path that has a quote or a newline, so that include stays relative.
            let can_be_spelt = |path: &PathBuf| !path.to_string_lossy().contains(['"', '\n']);
            let absolute = part.included().filter(|_| is_quoted).and_then(|name| self.beside(name));
            match absolute.filter(can_be_spelt) {
                None if keeps(at) => text.extend(own),
                found => {
                    if let Some(path) = found.filter(|_| keeps(at)) {
                        text.extend([b"#include \"", path.as_os_str().as_encoded_bytes(), b"\""].concat());
                    }
                    text.extend(own.iter().filter(|&&byte| byte == b'\n'));
                }
            }
        }
        text
    }
}
