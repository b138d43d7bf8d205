//! Which files of a crate use which others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::source::Source;

/// A module or an item, from the top of its crate.
pub type ItemPath = Vec<String>;

pub fn first_word(text: &str) -> &str {
    text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

pub fn module_of(file: &Path) -> ItemPath {
    let parts = file.with_extension("");
    let names = parts.iter().map(|part| part.to_str().unwrap().to_owned());
    names.filter(|name| !["mod", "lib", "main"].contains(&name.as_str())).collect()
}

/// Reads `a::{b, c::d}` from the start of `text`, and adds each of its paths after `prefix`. Returns the rest.
fn read_tree<'a>(mut text: &'a str, mut prefix: ItemPath, paths: &mut Vec<ItemPath>) -> &'a str {
    loop {
        text = text.trim_start();
        if let Some(mut inside) = text.strip_prefix('{') {
            while !inside.trim_start().starts_with('}') {
                inside = read_tree(inside, prefix.clone(), paths);
                inside = inside[inside.find([',', '}']).unwrap()..].trim_start_matches(',');
            }
            return &inside.trim_start()[1..];
        }
        let word = first_word(text);
        prefix.extend((!["", "self"].contains(&word)).then(|| word.to_owned()));
        match text[word.len()..].strip_prefix("::") {
            Some(rest) => text = rest,
            None => {
                paths.push(prefix);
                return &text[word.len()..];
            }
        }
    }
}

/// Each path in the `code` of `module` that begins with `crate`, `super` or `self`.
pub fn paths_in(module: &[String], code: &str) -> Vec<ItemPath> {
    let (mut paths, parent) = (Vec::new(), &module[..module.len().saturating_sub(1)]);
    for (start, prefix) in [("crate::", &[][..]), ("super::", parent), ("self::", module)] {
        for (at, _) in code.match_indices(start) {
            read_tree(&code[at + start.len()..], prefix.to_vec(), &mut paths);
        }
    }
    paths
}

/// For each file's module, the modules that define what it uses.
pub struct ImportGraph(BTreeMap<ItemPath, BTreeSet<ItemPath>>);

impl ImportGraph {
    /// A submodule is a part of its parent, so its use of the parent's own items does not count.
    pub fn of(sources: &[Source]) -> Self {
        let modules: BTreeSet<_> = sources.iter().map(|file| module_of(&file.path)).collect();
        let (mut exports, mut uses) = (BTreeMap::new(), Vec::new());
        for Source { path, code } in sources {
            let (module, mut used) = (module_of(path), Vec::new());
            for statement in code.split_inclusive(';') {
                let paths = paths_in(&module, statement);
                if statement.trim_start().starts_with("pub use ") {
                    exports.extend(
                        paths.into_iter().map(|to| ([&module[..], &to[to.len() - 1..]].concat(), to)),
                    );
                } else {
                    used.extend(paths);
                }
            }
            // After `use a::b;` or `mod b;` the code names that module's items as `b::c`.
            let children =
                modules.iter().filter(|child| child.len() == module.len() + 1 && child.starts_with(&module));
            let named: Vec<_> =
                used.iter().filter(|path| modules.contains(*path)).chain(children).cloned().collect();
            used.retain(|path| !modules.contains(path));
            for other in named {
                let start = format!("{}::", other.last().unwrap());
                let continues_a_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
                for (at, _) in
                    code.match_indices(&start).filter(|(at, _)| !code[..*at].ends_with(continues_a_path))
                {
                    let is_in_an_import = code[..at].rsplit(';').next().unwrap().contains("use ");
                    if !is_in_an_import {
                        read_tree(&code[at + start.len()..], other.clone(), &mut used);
                    }
                }
            }
            uses.push((module, used));
        }
        let defining_module = |mut path: ItemPath| {
            while !modules.contains(&path) && !path.is_empty() {
                path = exports.get(&path).cloned().unwrap_or_else(|| path[..path.len() - 1].to_vec());
            }
            path
        };
        let edges = |(module, used): (ItemPath, Vec<ItemPath>)| {
            let others =
                used.into_iter().map(defining_module).filter(|other| !module.starts_with(other)).collect();
            (module, others)
        };
        Self(uses.into_iter().map(edges).collect())
    }

    /// Each circle that a depth-first search meets, as `a -> b -> a`.
    pub fn circles(&self) -> Vec<String> {
        let (mut visited, mut circles) = (BTreeSet::new(), Vec::new());
        for module in self.0.keys() {
            self.search(module, &mut Vec::new(), &mut visited, &mut circles);
        }
        circles
    }

    fn search(
        &self,
        module: &ItemPath,
        trail: &mut Vec<String>,
        visited: &mut BTreeSet<String>,
        circles: &mut Vec<String>,
    ) {
        let name = module.join("::");
        if let Some(start) = trail.iter().position(|earlier| *earlier == name) {
            circles.push(format!("{} -> {name}", trail[start..].join(" -> ")));
        } else if visited.insert(name.clone()) {
            trail.push(name);
            self.0[module].iter().for_each(|other| self.search(other, trail, visited, circles));
            trail.pop();
        }
    }
}

#[test]
fn imports_are_found_however_they_are_written() {
    let code = "use crate::{a, b::{self, y as w},\n c::z,};\nuse super::e;\nlet _ = self::g::h();";
    let found: Vec<_> =
        paths_in(&["m".into(), "n".into()], code).iter().map(|path| path.join("::")).collect();
    assert_eq!(found, ["a", "b", "b::y", "c::z", "m::e", "m::n::g::h"]);
}

#[test]
fn a_circle_is_seen_through_a_re_export_and_a_module_name() {
    let circles = |last: &str| {
        let files = [
            ("a/mod.rs", "mod b;\npub use self::b::B;\npub struct Shared;"),
            ("a/b.rs", "use super::Shared;\nuse crate::c;\nfn f() { c::g() }"),
            ("c.rs", last),
        ];
        ImportGraph::of(&files.map(|(path, code)| Source { path: path.into(), code: code.into() })).circles()
    };
    assert_eq!(circles("use crate::a::B;"), ["a::b -> c -> a::b"]);
    assert!(circles("use crate::a::Shared;").is_empty());
}
