//! The names of functions and templates in a trace.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::spans::TraceSpan;

/// The programs that demangle names. The flags leave out the parameters, and lift a limit that GPU kernels exceed.
const DEMANGLERS: [&[&str]; 4] = [
    &["c++filt", "-p", "--no-recurse-limit"],
    &["c++filt", "-p"],
    &["llvm-cxxfilt", "-p"],
    &["cu++filt", "-p"],
];

/// Replaces each mangled name, if a program for that is installed. `dir` is for a temporary file.
pub fn demangle(spans: &mut [TraceSpan], dir: &Path) {
    let mangled: BTreeSet<_> =
        spans.iter().map(|span| span.name.clone()).filter(|name| name.starts_with("_Z")).collect();
    if mangled.is_empty() {
        return;
    }
    match readable_names(&mangled, &dir.join("names")) {
        Ok(readable) => {
            let names: HashMap<_, _> = mangled.into_iter().zip(readable).collect();
            for span in spans {
                span.name = names.get(&span.name).unwrap_or(&span.name).clone();
            }
        }
        Err(error) => log::debug!("names stay mangled: {error:#}"),
    }
}

fn readable_names(mangled: &BTreeSet<String>, file: &Path) -> Result<Vec<String>> {
    fs::write(file, mangled.iter().flat_map(|name| [name, "\n"]).collect::<String>())?;
    let ask = |words: &&[&str]| {
        let output = Command::new(words[0])
            .args(&words[1..])
            .stdin(File::open(file).ok()?)
            .stderr(Stdio::null())
            .output()
            .ok()?;
        let names: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect();
        (names.len() == mangled.len()).then_some(names)
    };
    DEMANGLERS.iter().find_map(ask).context("c++filt is not installed")
}

/// The template of which `name` is an instance or a member: `std::vector` for `std::vector<int>::clear`. For any other
/// function, its name without its parameters.
pub fn family(name: &str) -> &str {
    // nvcc writes the template's name, and then the instance's in square brackets.
    let name = name.split_once(" [").map_or(name, |(template, _)| template);
    let is_the_end = |&(at, _): &(usize, &str)| {
        at > 0
            && !name[at..].starts_with("(anonymous")
            && !name[..at].trim_end_matches('<').ends_with("operator")
    };
    name.match_indices(['<', '('])
        .find(is_the_end)
        .map_or(name, |(at, _)| &name[..at])
        .trim_end_matches([':', ' '])
}

#[cfg(test)]
mod tests {
    #[test]
    fn instances_and_members_belong_to_their_template() {
        for (name, family) in [
            ("std::vector<std::pair<int, int>>::clear", "std::vector"),
            ("a::(anonymous namespace)::fill<3>", "a::(anonymous namespace)::fill"),
            ("std::operator<<<char>", "std::operator<<<char>"),
            ("cute::copy [cute::copy<float>(float*)]", "cute::copy"),
            ("run(int)::{lambda()#1}::operator()", "run"),
        ] {
            assert_eq!(super::family(name), family);
        }
    }
}
