//! The text of a ninja manifest, for the two things that ninja cannot be asked: its pools, and a copy of it
//! with other commands.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Manifests that include each other are not followed for ever.
const DEEPEST: usize = 16;

/// One scope of a manifest: a file, with those that it includes.
#[derive(Default)]
pub struct NinjaManifest {
    lines: Vec<ManifestLine>,
    variables: HashMap<String, String>,
}

enum ManifestLine {
    /// With its continuation lines.
    Text(String),
    Subninja(NinjaManifest),
}

#[derive(Default)]
pub struct Pool {
    pub depth: u32,
    /// The output and the first input of each of its commands.
    pub files: Vec<String>,
}

impl NinjaManifest {
    /// Reads `file` as a ninja in `dir` would, but no more than `most` bytes of any one file.
    pub fn read(dir: &Path, file: &Path, most: u64) -> Option<Self> {
        let mut manifest = Self::default();
        manifest.include(dir, file, most, DEEPEST).map(|()| manifest)
    }

    fn include(&mut self, dir: &Path, file: &Path, most: u64, depth: usize) -> Option<()> {
        let (path, mut text) = (Some(dir.join(file)).filter(|path| path.is_file())?, String::new());
        File::open(path).ok()?.take(most).read_to_string(&mut text).ok()?;
        for line in joined_lines(&text) {
            match line.split_once(' ') {
                Some(("include", name)) => {
                    self.include(dir, self.expand(name.trim()).as_ref(), most, depth.checked_sub(1)?)?
                }
                Some(("subninja", name)) => {
                    let mut inner = Self { variables: self.variables.clone(), ..Self::default() };
                    inner.include(dir, self.expand(name.trim()).as_ref(), most, depth.checked_sub(1)?)?;
                    self.lines.push(ManifestLine::Subninja(inner));
                }
                _ => {
                    if let Some((name, value)) = binding(&line).filter(|_| !line.starts_with(' ')) {
                        self.variables.insert(name.to_owned(), self.expand(value));
                    }
                    self.lines.push(ManifestLine::Text(line));
                }
            }
        }
        Some(())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// `text` with its escapes undone, and its variables replaced by this scope's. One that only a build
    /// statement sets is empty.
    pub fn expand(&self, text: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
            let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (name, next) =
                braced.unwrap_or(after.split_at(after.find(|it| !is_in_name(it)).unwrap_or(after.len())));
            let escaped = next.chars().next().filter(|_| name.is_empty());
            expanded.extend(escaped);
            expanded += self.variable(name).unwrap_or_default();
            rest = &next[escaped.map_or(0, char::len_utf8)..];
        }
        expanded + rest
    }

    /// Whether any rule, build statement or scope gives a response file its text.
    pub fn has_response_files(&self) -> bool {
        self.lines.iter().any(|line| match line {
            ManifestLine::Text(text) => binding(text).is_some_and(|(name, _)| name == "rspfile_content"),
            ManifestLine::Subninja(inner) => inner.has_response_files(),
        })
    }

    /// Writes a copy in which each rule has the command that `edit` gives, and returns its path. `name` gives
    /// each file that the copy takes.
    pub fn copy(
        &self,
        edit: &impl Fn(&Self, &str) -> String,
        name: &mut impl FnMut() -> PathBuf,
    ) -> Option<PathBuf> {
        let (mut text, mut is_in_a_rule) = (String::new(), false);
        for line in &self.lines {
            text += &match line {
                ManifestLine::Subninja(inner) => {
                    let path = inner.copy(edit, name)?;
                    format!(
                        "subninja {}",
                        path.to_str()?.replace('$', "$$").replace(' ', "$ ").replace(':', "$:")
                    )
                }
                ManifestLine::Text(line) => {
                    is_in_a_rule = line.starts_with("rule ") || (is_in_a_rule && line.starts_with(' '));
                    match binding(line) {
                        Some(("command", command)) if is_in_a_rule => {
                            format!("  command = {}", edit(self, command))
                        }
                        _ => line.clone(),
                    }
                }
            };
            text.push('\n');
        }
        let path = name();
        std::fs::write(&path, text).ok().map(|()| path)
    }

    /// The value that the indented lines below the statement on line `at` give to a variable.
    fn bound_in(&self, at: usize, wanted: &str) -> Option<String> {
        let indented = self.lines[at + 1..].iter().map_while(|line| match line {
            ManifestLine::Text(text) if text.starts_with(' ') => binding(text),
            _ => None,
        });
        indented.filter(|(name, _)| *name == wanted).last().map(|(_, value)| self.expand(value.trim()))
    }

    /// The pools that it declares, by name.
    pub fn pools(&self) -> BTreeMap<String, Pool> {
        let mut pools = BTreeMap::new();
        self.add_pools(&mut pools, HashMap::new());
        pools
    }

    /// `of_rules` has the pool of each rule of the scopes around this one.
    fn add_pools(&self, pools: &mut BTreeMap<String, Pool>, mut of_rules: HashMap<String, String>) {
        for (at, line) in self.lines.iter().enumerate() {
            let own = |wanted| self.bound_in(at, wanted);
            let statement = match line {
                ManifestLine::Text(text) => {
                    text.split_once(' ').map(|(keyword, rest)| (keyword, rest.trim()))
                }
                ManifestLine::Subninja(inner) => {
                    inner.add_pools(pools, of_rules.clone());
                    None
                }
            };
            match statement {
                Some(("pool", name)) => {
                    let depth = own("depth").and_then(|depth| depth.parse().ok());
                    pools.extend(depth.map(|depth| (name.to_owned(), Pool { depth, files: Vec::new() })));
                }
                Some(("rule", name)) => _ = of_rules.insert(name.to_owned(), own("pool").unwrap_or_default()),
                Some(("build", rest)) if !pools.is_empty() => {
                    let words = words(rest);
                    let Some(colon) = words.iter().position(|it| it.ends_with(':') && !it.ends_with("$:"))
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

/// The statements of `text`, without its comments.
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
}
