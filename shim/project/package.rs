//! Reading a package's name from its metadata. History and per-package settings go by that name.

use std::path::Path;

use super::cmake_cache::CmakeCache;
use super::read_start;

/// Only this many bytes of a metadata file are read, since every compile looks its package up.
const HEAD: u64 = 256 << 10;
const LONGEST_NAME: usize = 100;

type NameReader = fn(&str) -> Option<String>;

/// The files in which a Python project may declare its name, the most reliable first.
const PYTHON_METADATA: [(&str, NameReader); 4] = [
    ("PKG-INFO", |text| value_of("Name:", text)),
    ("pyproject.toml", in_pyproject),
    ("setup.cfg", in_setup_cfg),
    ("setup.py", in_setup_py),
];

/// The name that the Python project in `dir` gives itself.
pub fn declared_in(dir: &Path) -> Option<String> {
    PYTHON_METADATA.iter().find_map(|(file, read)| checked(&read(&head(&dir.join(file))?)?))
}

/// `name` in the form by which Python compares packages, in which `Flash_Attn` is `flash-attn`.
pub fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '.'], "-")
}

/// The name in an archive's file name or a requirement, such as `flash_attn-2.8.3.tar.gz` or
/// `flash-attn==2.8.3`.
pub fn without_version(word: &str) -> String {
    let name = word.split(['=', '<', '>', '~', '!', '[', '@', ' ']).next().unwrap_or_default();
    let version = name
        .match_indices('-')
        .find(|(at, _)| name[at + 1..].starts_with(|first: char| first.is_ascii_digit()));
    name[..version.map_or(name.len(), |(at, _)| at)].to_owned()
}

/// The name of the nearest Python project at or above `dir`.
pub fn around(dir: &Path) -> Option<String> {
    let is_a_project =
        |dir: &&Path| ["pyproject.toml", "setup.py"].iter().any(|file| dir.join(file).exists());
    declared_in(within_checkout(dir).find(is_a_project)?)
}

/// `dir` and its parents, up to the top of the git checkout.
fn within_checkout(dir: &Path) -> impl Iterator<Item = &Path> {
    std::iter::successors(Some(dir), |dir| dir.parent().filter(|_| !dir.join(".git").exists()))
}

/// The name of the project whose CMake or Meson build tree contains `dir`.
pub fn of_build_tree_around(dir: &Path) -> Option<String> {
    within_checkout(dir).find_map(of_build_tree)
}

fn of_build_tree(dir: &Path) -> Option<String> {
    if let Some(cache) = CmakeCache::start_of_tree(dir, HEAD) {
        let python = || declared_in(cache.get("CMAKE_HOME_DIRECTORY")?.as_ref());
        // CMake calls a project "Project" if it has no name.
        let own = || cache.get("CMAKE_PROJECT_NAME").filter(|&name| name != "Project");
        return python().or_else(|| checked(own()?));
    }
    let about: serde_json::Value = head(&dir.join("meson-info/intro-projectinfo.json"))?.parse().ok()?;
    checked(&about["descriptive_name"].as_str()?.replace(' ', "-"))
}

/// The start of a file as text, without a byte-order mark.
fn head(path: &Path) -> Option<String> {
    Some(encoding_rs::UTF_8.decode(&read_start(path, HEAD)?).0.into_owned())
}

/// `name` normalised. `None` if it is too long, or looks like a template or an expression.
fn checked(name: &str) -> Option<String> {
    let name = normalise(name);
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-+".contains(letter));
    (is_plain && (1..=LONGEST_NAME).contains(&name.len())).then_some(name)
}

/// The rest of the first line that begins with `key`.
fn value_of(key: &str, text: &str) -> Option<String> {
    let at =
        memchr::memmem::find_iter(text.as_bytes(), key).find(|&at| at == 0 || text[..at].ends_with('\n'))?;
    Some(text[at + key.len()..].lines().next()?.trim().to_owned())
}

fn in_pyproject(text: &str) -> Option<String> {
    let table: toml::Table = text.parse().ok()?;
    let poetry = || table.get("tool")?.get("poetry")?.get("name");
    Some(table.get("project").and_then(|project| project.get("name")).or_else(poetry)?.as_str()?.to_owned())
}

fn in_setup_cfg(text: &str) -> Option<String> {
    let section = text.split(['\r', '\n']).skip_while(|line| line.trim() != "[metadata]").skip(1);
    let mut pairs =
        section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once(['=', ':']));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case("name"))?;
    Some(value.split_whitespace().next()?.trim_matches(['"', '\'']).to_owned())
}

/// The `name=` argument of the last call to `setup`, if that is a string literal or a variable set to one.
/// Any other expression could be known only by running the script.
fn in_setup_py(text: &str) -> Option<String> {
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let literal = |value: &str| {
        let quote = value.chars().next().filter(|first| "\"'".contains(*first))?;
        Some(value[1..].split_once(quote)?.0.to_owned())
    };
    fn assigned<'t>(variable: &str, text: &'t str) -> Option<&'t str> {
        Some(text.trim_start().strip_prefix(variable)?.trim_start().strip_prefix('=')?.trim_start())
    }
    let joined = code.join("\n");
    let mut calls = joined.rmatch_indices("setup(").map(|(at, call)| arguments(&joined[at + call.len()..]));
    let value = calls.find_map(|call| call.into_iter().find_map(|argument| assigned("name", argument)))?;
    literal(value).or_else(|| code.iter().find_map(|line| literal(assigned(value.trim_end(), line)?)))
}

/// The arguments of a call, from the text after its opening bracket.
fn arguments(text: &str) -> Vec<&str> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            '(' | '[' | '{' => depth += 1,
            ',' | ')' if depth == 0 => {
                arguments.push(&text[start..at]);
                start = at + 1;
                if letter == ')' {
                    break;
                }
            }
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_from_each_kind_of_metadata_as_people_write_it() {
        for (file, text, expected) in [
            ("PKG-INFO", "Metadata-Version: 2.1\r\nName: Flash_Attn\r\n", Some("flash-attn")),
            ("pyproject.toml", "\u{feff}[project]\nname = 'a.b'", Some("a-b")),
            ("pyproject.toml", "[tool.poetry]\nname = \"poem\"", Some("poem")),
            ("pyproject.toml", "[tool.ruff]\nname = \"no\"", None),
            ("setup.cfg", "[flake8]\nname = no\n[metadata]\nname: cfg\n", Some("cfg")),
            ("setup.cfg", "[metadata]\rName = 'cfg' # ours\r", Some("cfg")),
            (
                "setup.py",
                "setup(ext_modules=[Extension(name='x._C')],\n # it's (ours\n name = \"x\")",
                Some("x"),
            ),
            ("setup.py", "NAME = 'x_y'\n# setup(name='old')\nsetuptools.setup(\n name=NAME,\n)", Some("x-y")),
            ("setup.py", "setup(name=read_name(), author='a')", None),
            ("setup.py", "setup(name='x-{}'.format(cuda))", None),
        ] {
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join(file), text).unwrap();
            assert_eq!(declared_in(dir.path()).as_deref(), expected, "{text}");
        }
    }
}
