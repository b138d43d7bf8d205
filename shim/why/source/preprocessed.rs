//! What the preprocessor's output says about a file: which headers each of its includes brings in, and which include
//! defines each name. That ties the cost of a template, which is paid where it is used, back to its header.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use super::parts::{PartKind, parts_of};
use super::tokens::{SourceToken, TokenKind, tokens};

/// Goes before the first line of the file that is preprocessed, so that its own lines are known by [`MAIN_FILE`].
pub const MAIN_FILE_MARK: &str = "#line 1 \"ramjob-main-file\"\n";
const MAIN_FILE: &str = "ramjob-main-file";

/// Where a stretch of the preprocessed text comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextOrigin {
    /// This line of the file itself.
    Own(usize),
    /// The `#include` on this line. Line 0 stands for the headers that the command line includes.
    Included(usize),
}

pub struct SeenHeader {
    pub path: String,
    pub is_system: bool,
    /// The line of the `#include` that first brings the header in.
    pub line: usize,
    /// The size of its preprocessed text.
    pub size: usize,
}

#[derive(Clone, Copy)]
pub struct NameDefinition {
    pub origin: TextOrigin,
    is_system: bool,
}

#[derive(Default)]
pub struct NameIndex {
    /// In the order in which they are first read.
    pub headers: Vec<SeenHeader>,
    /// Each name's first definition, and its offset in the text.
    definitions: HashMap<String, (NameDefinition, usize)>,
    /// The defined names that each line of the file itself mentions, after its macros are expanded.
    mentions: BTreeMap<usize, Vec<String>>,
}

impl NameIndex {
    pub fn of(text: &[u8]) -> Self {
        let mut index = Self::default();
        let stretches = index.read_markers(text);
        for part in parts_of(text) {
            let found = stretches.partition_point(|&(start, _)| start <= part.bytes.start).checked_sub(1);
            if let (PartKind::Declaration(Some(name)), Some(found)) = (part.kind, found) {
                index.definitions.entry(name).or_insert((stretches[found].1, part.bytes.start));
            }
        }
        for (start, NameDefinition { origin, .. }) in stretches {
            if let TextOrigin::Own(line) = origin {
                index.read_mentions(
                    line,
                    text[start..].split(|&byte| byte == b'\n').next().unwrap_or_default(),
                );
            }
        }
        index
    }

    /// Fills in `headers`, and returns the offset at which each stretch of text begins, with its origin. Each line of
    /// the file itself is a stretch.
    fn read_markers(&mut self, text: &[u8]) -> Vec<(usize, NameDefinition)> {
        let (mut stretches, mut numbers) = (Vec::<(usize, NameDefinition)>::new(), HashMap::new());
        let (mut own_line, mut header, mut offset) = (None, None, 0);
        // The line of an `#include` is known only from the marker that follows the included text.
        let (mut placed_stretches, mut placed_headers) = (0, 0);
        for line in text.split(|&byte| byte == b'\n') {
            match (line_marker(line), &mut own_line) {
                (Some((number, path, _)), _) if path == MAIN_FILE => {
                    let include = number.saturating_sub(1);
                    for (_, stretch) in &mut stretches[placed_stretches..] {
                        stretch.origin = TextOrigin::Included(include);
                    }
                    self.headers[placed_headers..].iter_mut().for_each(|header| header.line = include);
                    (placed_stretches, placed_headers) = (stretches.len(), self.headers.len());
                    own_line = Some(number);
                }
                (Some((_, path, is_system)), _) => {
                    let number = *numbers.entry(path.clone()).or_insert(self.headers.len());
                    if number == self.headers.len() {
                        self.headers.push(SeenHeader { path, is_system, line: 0, size: 0 });
                    }
                    let is_system = self.headers[number].is_system;
                    stretches.push((offset, NameDefinition { origin: TextOrigin::Included(0), is_system }));
                    (own_line, header) = (None, Some(number));
                }
                (None, Some(number)) => {
                    stretches.push((
                        offset,
                        NameDefinition { origin: TextOrigin::Own(*number), is_system: false },
                    ));
                    (*number, placed_stretches) = (number.saturating_add(1), stretches.len());
                }
                (None, None) => header.into_iter().for_each(|number| self.headers[number].size += line.len()),
            }
            offset += line.len() + 1;
        }
        stretches
    }

    fn read_mentions(&mut self, line: usize, text: &[u8]) {
        let words: Vec<_> = tokens(text).collect();
        for (at, word) in words.iter().enumerate().filter(|(_, word)| word.kind == TokenKind::Name) {
            let name = word.to_text();
            let is_member = match &words[..at] {
                [.., dash, arrow] if dash.is("-") => arrow.is(">"),
                before => before.last().is_some_and(|dot| dot.is(".")),
            };
            // The standard library defines `size`, `count` and many another word that is also a variable's name.
            let is = |token: Option<&SourceToken<'_>>, sign| token.is_some_and(|token| token.is(sign));
            let is_plain_word = !is(words[..at].last(), ":") && !is(words.get(at + 1), "<");
            if self
                .definitions
                .get(&name)
                .is_some_and(|(found, _)| !(is_member || (found.is_system && is_plain_word)))
            {
                self.mentions.entry(line).or_default().push(name);
            }
        }
    }

    /// Where a name such as `std::vector::push_back` is defined, going by the first of its words that is known.
    pub fn origin_of(&self, qualified: &str) -> Option<TextOrigin> {
        qualified.split("::").find_map(|word| self.definitions.get(word)).map(|(found, _)| found.origin)
    }

    /// The templates, classes and inline functions from elsewhere that these lines use. The project's own come first,
    /// and then those that are defined last, which tend to be the most specialised.
    pub fn used_in(&self, lines: RangeInclusive<usize>) -> Vec<(&str, TextOrigin)> {
        let mentioned = self.mentions.range(lines.clone()).flat_map(|(_, names)| names);
        let mut used: Vec<_> = mentioned.map(|name| (name.as_str(), self.definitions[name])).collect();
        used.retain(
            |(_, (found, _))| !matches!(found.origin, TextOrigin::Own(line) if lines.contains(&line)),
        );
        used.sort_by_key(|&(_, (found, offset))| (found.is_system, Reverse(offset)));
        used.dedup_by_key(|(name, _)| *name);
        used.into_iter().map(|(name, (found, _))| (name, found.origin)).collect()
    }
}

/// The line's number, the file, and whether that is a system header, from `# 12 "a.h" 1 3` or `#line 12 "a.h"`.
fn line_marker(line: &[u8]) -> Option<(usize, String, bool)> {
    let text = String::from_utf8_lossy(line.strip_prefix(b"#")?);
    let (number, rest) = text.trim_start_matches("line").trim_start().split_once(" \"")?;
    let (path, flags) = rest.rsplit_once('"')?;
    Some((number.parse().ok()?, path.replace(r"\\", r"\"), flags.contains('3')))
}
