//! The one reader of ninja manifests.
//!
//! ramjob asks ninja itself wherever it can. [`NinjaManifest`] parses a manifest for the things that
//! ninja cannot give: the pools, the graph, and a copy with other commands.
//! Parsing a large manifest takes longer than a
//! build that has nothing to do, so [`count_edges`], which every build calls, only searches the bytes.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::blocks;
use super::variables::ScopeVariables;

/// How deep `include` and `subninja` are followed, since manifests may include each other.
const DEEPEST: usize = 16;

/// About how many build statements `file` has. The files that it includes are not read.
pub fn count_edges(file: &Path) -> io::Result<usize> {
    blocks::sum(file, |block| memmem::find_iter(block, b"\nbuild ").count())
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadManifest {
    #[error("{0:?} is no regular file")]
    NotAFile(PathBuf),
    #[error("{0:?} cannot be read: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("its manifests include each other more than {DEEPEST} deep")]
    TooDeep,
    #[error("its manifests are too large for the available memory")]
    TooLarge,
}

/// How much of a manifest may be read, in bytes.
struct ReadingLimits {
    /// The rest of a longer file is passed over.
    each_file: u64,
    /// What is left for all further files. It is an error if they need more.
    in_all: u64,
}

/// One scope of a manifest: a file, with those that it includes.
#[derive(Default)]
pub struct NinjaManifest {
    lines: Vec<ManifestLine>,
    variables: ScopeVariables,
}

enum ManifestLine {
    /// A statement or a binding, with its continuation lines joined to it.
    Text(String),
    Subninja(NinjaManifest),
}

pub enum Statement<'a> {
    /// A keyword such as `build`, the rest of its line, and the bindings below.
    Text(&'a str, &'a str, Bindings<'a>),
    Subninja(&'a NinjaManifest),
}

/// The indented lines below a statement. The slice goes on to the end of the scope.
#[derive(Clone, Copy)]
pub struct Bindings<'a>(&'a [ManifestLine]);

impl<'a> Bindings<'a> {
    /// The value of the variable `wanted`, not yet expanded.
    pub fn get(self, wanted: &str) -> Option<&'a str> {
        let indented = self.0.iter().map_while(|line| match line {
            ManifestLine::Text(text) if text.starts_with(' ') => binding(text),
            _ => None,
        });
        indented.filter(|(name, _)| *name == wanted).last().map(|(_, value)| value)
    }
}

#[derive(Default)]
pub struct Pool {
    pub depth: u32,
    /// The first output and the first input of each command in the pool.
    pub files: Vec<String>,
}

impl NinjaManifest {
    /// Reads `file` as a ninja in `dir` would, but no more than `most` bytes of any one file.
    pub fn read(dir: &Path, file: &Path, most: u64) -> Result<Self, UnreadManifest> {
        Self::read_with(dir, file, ReadingLimits { each_file: most, in_all: u64::MAX })
    }

    /// Reads all of `file`, unless it has more than `room` bytes together with the files that it names.
    pub fn read_within(dir: &Path, file: &Path, room: u64) -> Result<Self, UnreadManifest> {
        Self::read_with(dir, file, ReadingLimits { each_file: u64::MAX, in_all: room })
    }

    fn read_with(dir: &Path, file: &Path, mut limits: ReadingLimits) -> Result<Self, UnreadManifest> {
        let mut manifest = Self::default();
        manifest.include(dir, file, &mut limits, 0)?;
        Ok(manifest)
    }

    fn include(
        &mut self,
        dir: &Path,
        file: &Path,
        limits: &mut ReadingLimits,
        depth: usize,
    ) -> Result<(), UnreadManifest> {
        let path = dir.join(file);
        if depth > DEEPEST {
            return Err(UnreadManifest::TooDeep);
        } else if !path.is_file() {
            return Err(UnreadManifest::NotAFile(path));
        }
        let size = path.metadata().map_or(0, |file| file.len());
        limits.in_all = limits.in_all.checked_sub(size).ok_or(UnreadManifest::TooLarge)?;
        let text = read_whole_lines(&path, limits.each_file)
            .map_err(|error| UnreadManifest::Unreadable(path, error))?;
        for line in joined_lines(&text) {
            match line.split_once(' ') {
                Some(("include", name)) => {
                    self.include(dir, self.expand(name.trim()).as_ref(), limits, depth + 1)?
                }
                Some(("subninja", name)) => {
                    let mut inner = Self { variables: self.variables.for_inner_scope(), ..Self::default() };
                    inner.include(dir, self.expand(name.trim()).as_ref(), limits, depth + 1)?;
                    self.lines.push(ManifestLine::Subninja(inner));
                }
                _ => {
                    if let Some((name, value)) = binding(&line).filter(|_| !line.starts_with(' ')) {
                        self.variables.set(name, self.expand(value));
                    }
                    self.lines.push(ManifestLine::Text(line));
                }
            }
        }
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name)
    }

    /// `text` with its escapes undone, and its variables replaced by their values in this scope. A variable
    /// that only a build statement sets counts as empty.
    pub fn expand(&self, text: &str) -> String {
        expand_with(text, |name| self.variable(name).unwrap_or_default())
    }

    pub fn statements(&self) -> impl Iterator<Item = Statement<'_>> {
        self.lines.iter().enumerate().filter_map(|(at, line)| match line {
            ManifestLine::Text(text) => {
                let (keyword, rest) = text.split_once(' ').filter(|(keyword, _)| !keyword.is_empty())?;
                Some(Statement::Text(keyword, rest.trim(), Bindings(&self.lines[at + 1..])))
            }
            ManifestLine::Subninja(inner) => Some(Statement::Subninja(inner)),
        })
    }

    /// Whether any rule, build statement or scope gives a response file its text.
    pub fn has_response_files(&self) -> bool {
        self.lines.iter().any(|line| match line {
            ManifestLine::Text(text) => binding(text).is_some_and(|(name, _)| name == "rspfile_content"),
            ManifestLine::Subninja(inner) => inner.has_response_files(),
        })
    }

    /// Writes a copy in `folder`, and returns its path. `edit` is given each rule's scope and command, and
    /// returns the command for the copy.
    pub fn copy_with_commands(
        &self,
        folder: &Path,
        mut edit: impl FnMut(&Self, &str) -> String,
    ) -> io::Result<PathBuf> {
        let mut is_in_a_rule = false;
        self.copy(folder, &mut |scope, line| {
            is_in_a_rule = line.starts_with("rule ") || (is_in_a_rule && line.starts_with(' '));
            match binding(line) {
                Some(("command", command)) if is_in_a_rule => {
                    format!("  command = {}\n", edit(scope, command))
                }
                _ => format!("{line}\n"),
            }
        })
    }

    /// Writes a copy in `folder`, and returns its path. The build statements are numbered from 1, and
    /// `bindings` returns the lines to add below the statement with a given number.
    pub fn copy_with_bindings(
        &self,
        folder: &Path,
        bindings: impl Fn(usize) -> String,
    ) -> io::Result<PathBuf> {
        let mut edge = 0;
        self.copy(folder, &mut |_, line| {
            if !line.starts_with("build ") {
                return format!("{line}\n");
            }
            edge += 1;
            format!("{line}\n{}", bindings(edge))
        })
    }

    /// Writes one new file for this scope, and one for each `subninja`. `edit` returns the text for each
    /// line.
    fn copy(&self, folder: &Path, edit: &mut dyn FnMut(&Self, &str) -> String) -> io::Result<PathBuf> {
        let mut text = String::new();
        for line in &self.lines {
            text += &match line {
                ManifestLine::Text(line) => edit(self, line),
                ManifestLine::Subninja(inner) => {
                    let path = inner.copy(folder, edit)?;
                    let path = path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
                    format!("subninja {}\n", path.replace('$', "$$").replace(' ', "$ ").replace(':', "$:"))
                }
            };
        }
        let (mut file, path) = tempfile::Builder::new().suffix(".ninja").tempfile_in(folder)?.keep()?;
        file.write_all(text.as_bytes())?;
        Ok(path)
    }

    /// The pools that the manifest declares, by name.
    pub fn pools(&self) -> BTreeMap<String, Pool> {
        let mut pools = BTreeMap::new();
        self.add_pools(&mut pools, Cow::default());
        pools
    }

    /// `of_rules` maps each rule of the enclosing scopes to the name of its pool.
    fn add_pools(&self, pools: &mut BTreeMap<String, Pool>, mut of_rules: Cow<'_, HashMap<String, String>>) {
        for statement in self.statements() {
            let (keyword, rest, bindings) = match statement {
                Statement::Text(keyword, rest, bindings) => (keyword, rest, bindings),
                Statement::Subninja(inner) => {
                    inner.add_pools(pools, Cow::Borrowed(&of_rules));
                    continue;
                }
            };
            let own = |wanted| bindings.get(wanted).map(|value| self.expand(value.trim()));
            match (keyword, rest) {
                ("pool", name) => {
                    let depth = own("depth").and_then(|depth| depth.parse().ok());
                    pools.extend(depth.map(|depth| (name.to_owned(), Pool { depth, files: Vec::new() })));
                }
                ("rule", name) => {
                    _ = of_rules.to_mut().insert(name.to_owned(), own("pool").unwrap_or_default())
                }
                ("build", rest) if !pools.is_empty() => {
                    let words = words(rest);
                    let Some(colon) =
                        words.iter().position(|word| word.ends_with(':') && !word.ends_with("$:"))
                    else {
                        continue;
                    };
                    let name = own("pool").or_else(|| of_rules.get(*words.get(colon + 1)?).cloned());
                    if let Some(pool) = name.and_then(|name| pools.get_mut(&name)) {
                        let files =
                            [words[0].trim_end_matches(':')].into_iter().chain(words.get(colon + 2).copied());
                        pool.files.extend(files.map(|file| self.expand(file)));
                    }
                }
                _ => {}
            }
        }
    }
}

/// `text` with its escapes undone, and each variable replaced by what `value_of` gives for its name.
pub fn expand_with<V: AsRef<str>>(text: &str, value_of: impl Fn(&str) -> V) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, next) =
            braced.unwrap_or(after.split_at(after.find(|letter| !is_in_name(letter)).unwrap_or(after.len())));
        let escaped = next.chars().next().filter(|_| name.is_empty());
        expanded.extend(escaped);
        expanded += value_of(name).as_ref();
        rest = &next[escaped.map_or(0, char::len_utf8)..];
    }
    expanded + rest
}

/// `text` cut at each space that is not escaped. Joining the parts with spaces gives it back.
pub fn words(text: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let ends_a_word = |letter| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = letter == '$' && !was_escaped;
        letter == ' ' && !was_escaped
    };
    text.split(ends_a_word).collect()
}

/// The text of a file, as far as its lines end within `most` bytes. A cut elsewhere could divide a character,
/// or the file name of an `include`.
fn read_whole_lines(path: &Path, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(most).read_to_end(&mut bytes)? as u64 == most {
        bytes.truncate(memchr::memrchr(b'\n', &bytes).unwrap_or(0));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// The lines of `text` without its comments, each joined with its continuation lines.
fn joined_lines(text: &str) -> Vec<String> {
    let (mut lines, mut goes_on) = (Vec::<String>::new(), false);
    for line in text.lines() {
        match lines.last_mut().filter(|_| goes_on) {
            Some(last) => {
                last.pop();
                *last += line.trim_start_matches(' ');
            }
            None if line.trim_start().starts_with('#') => continue,
            None => lines.push(line.to_owned()),
        }
        goes_on = line.bytes().rev().take_while(|&byte| byte == b'$').count() % 2 == 1;
    }
    lines
}

/// The name and the value in `name = value`.
fn binding(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    (!name.trim().contains(' ')).then(|| (name.trim(), value.trim_start_matches(' ')))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn pools_are_followed_through_rules_variables_and_other_files() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            (
                "build.ninja",
                "n = 2\r\nsrc = my$ src\ninclude rules.ninja\nsubninja sub.ninja\nbuild c.o: cc c.c\n  pool =\n",
            ),
            (
                "rules.ninja",
                "# pool no $\npool heavy\n  depth = $n\nrule cc\n  command = cc $\n    $in\n  pool = heavy\n",
            ),
            (
                "sub.ninja",
                "build a.o: cc ${src}/a.c\nrule ld\n  command = ld\nbuild app | map: ld a.o\n  pool = heavy\n",
            ),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let pools = NinjaManifest::read(dir.path(), "build.ninja".as_ref(), u64::MAX).unwrap().pools();
        assert_eq!((pools.len(), pools["heavy"].depth), (1, 2));
        assert_eq!(pools["heavy"].files, ["a.o", "my src/a.c", "app", "a.o"]);
    }

    #[test]
    fn the_start_of_a_manifest_is_read_wherever_it_is_cut() {
        let dir = tempfile::tempdir().unwrap();
        let (pool, rest) = ("pool heavy\n  depth = 2\n", "# größe\ninclude rules.ninja\n");
        fs::write(dir.path().join("m"), [pool, rest].concat()).unwrap();
        for most in pool.len()..pool.len() + rest.len() {
            let start = NinjaManifest::read(dir.path(), "m".as_ref(), most as u64).unwrap();
            assert_eq!(start.pools()["heavy"].depth, 2);
        }
    }

    #[test]
    fn manifests_that_do_not_fit_together_are_not_read() {
        let dir = tempfile::tempdir().unwrap();
        let (top, inner) = ("subninja inner\ninclude inner\n", "build a: phony\n");
        fs::write(dir.path().join("m"), top).unwrap();
        fs::write(dir.path().join("inner"), inner).unwrap();
        let read = |room: usize| NinjaManifest::read_within(dir.path(), "m".as_ref(), room as u64);
        let size = top.len() + 2 * inner.len();
        assert_eq!(read(size).unwrap().statements().count(), 2);
        assert!(matches!(read(size - 1), Err(UnreadManifest::TooLarge)));
    }

    #[test]
    fn a_copy_has_further_bindings_below_each_build_statement() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("m"), "cxx = c++\r\n\r\nbuild a.o: cc $\n  a.c\nbuild b.o: cc b.c\n")
            .unwrap();
        let manifest = NinjaManifest::read(dir.path(), "m".as_ref(), u64::MAX).unwrap();
        let copy = manifest.copy_with_bindings(dir.path(), |edge| format!("  n = {edge}\n")).unwrap();
        let expected = "cxx = c++\n\nbuild a.o: cc a.c\n  n = 1\nbuild b.o: cc b.c\n  n = 2\n";
        assert_eq!(fs::read_to_string(copy).unwrap(), expected);
    }
}
