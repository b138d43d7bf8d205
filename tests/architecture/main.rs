//! The rules of docs/architecture.md, checked against the source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const LIBRARY: &str = "jobserver-broker/src";
const BINARY: &str = "shim";
const PLATFORM: &str = "jobserver-broker/platform/src";

struct Source {
    /// From the top of its crate's source.
    path: PathBuf,
    /// Without comments or unit tests.
    code: String,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files of one crate, but for its build script.
fn sources(root: &str) -> Vec<Source> {
    let (root, mut sources) = (repository().join(root), Vec::new());
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs")
            && path != root.join("build.rs")
            && !path.ends_with("tests.rs")
        {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code =
                lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            sources.push(Source { path: path.strip_prefix(&root).unwrap().to_owned(), code });
        }
    }
    assert!(sources.len() > 10, "{root:?} has lost its files");
    sources
}

/// The first column of the manual's table for a crate, which lists its layers from the lowest up.
fn documented_layers(root: &str) -> Vec<String> {
    let manual = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = manual.split_once(&format!("| in `{root}` |")).unwrap().1.lines().skip(2);
    table.map_while(|row| Some(row.strip_prefix("| `")?.split(['`', '/', '.']).next()?.to_owned())).collect()
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// The top-level modules that some code names.
fn imported_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        modules.push(first_word(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => modules.push(first_word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    modules.retain(|module| !module.is_empty());
    modules
}

#[test]
fn imports_are_found_however_they_are_written() {
    let code = "use crate::{a, b::{x, y},\n c::z,};\nuse crate::d::{e, f};\nlet _ = crate::g::h();";
    assert_eq!(imported_modules(code), ["a", "b", "c", "d", "g"]);
}

#[test]
fn each_layer_imports_only_the_layers_below_it() {
    for root in [LIBRARY, BINARY] {
        let layers = documented_layers(root);
        let level = |module: &str| {
            let level = layers.iter().position(|layer| layer == module);
            level.unwrap_or_else(|| panic!("docs/architecture.md lists no layer {module} in {root}"))
        };
        for Source { path, code } in sources(root) {
            let layer = first_word(path.to_str().unwrap());
            if layer == "lib" || layer == "main" {
                continue;
            }
            let is_top = path.iter().count() == 1 || path == Path::new(layer).join("mod.rs");
            assert!(
                !code.contains(if is_top { "super::" } else { "super::super" }),
                "{path:?}: write crate::"
            );
            for module in imported_modules(&code).into_iter().chain([layer]) {
                assert!(level(module) <= level(layer), "{root}/{path:?} imports {module}");
            }
        }
    }
}

#[test]
fn only_the_platform_crate_knows_the_operating_system() {
    let signs = [
        "nix::", "libc::", "std::os::", "unsafe_code", "\"/proc", "\"/sys", "\"/dev", "cfg(unix",
        "cfg(windows", "current_exe",
    ];
    for Source { path, code } in [LIBRARY, BINARY].into_iter().flat_map(sources) {
        assert_eq!(signs.iter().find(|sign| code.contains(**sign)), None, "in {path:?}");
    }
}

#[test]
fn only_the_modules_of_system_calls_allow_unsafe_code() {
    for Source { path, code } in sources(PLATFORM) {
        let is_sys = path.with_extension("").iter().any(|part| part == "sys");
        assert!(is_sys || !code.contains("unsafe_code"), "in {path:?}");
    }
}

#[test]
fn the_scheduler_reads_no_clock_file_or_socket() {
    for Source { path, code } in sources(LIBRARY).iter().filter(|it| it.path.starts_with("scheduling")) {
        let signs = ["platform::", "std::fs", "std::io", "std::env", "Instant", "SystemTime"];
        assert_eq!(signs.iter().find(|sign| code.contains(**sign)), None, "in {path:?}");
    }
}

#[test]
fn no_two_types_have_the_same_name() {
    let mut seen = BTreeMap::new();
    // Each system's folder has the same names, so only this one's counts. `unix/posix` repeats some of Linux's.
    let mut platform = sources(PLATFORM);
    platform.retain(|Source { path, .. }| {
        let is_shared = path.iter().count() == 1 || path.parent() == Some(Path::new("unix"));
        is_shared || path.starts_with(std::env::consts::OS)
    });
    for Source { path, code } in platform.into_iter().chain([LIBRARY, BINARY].into_iter().flat_map(sources)) {
        for line in code.lines() {
            let item = line.trim_start().trim_start_matches("pub(crate) ").trim_start_matches("pub ");
            // An indented `type` belongs to a trait, which has chosen its name.
            let alias = item.strip_prefix("type ").filter(|_| !line.starts_with(' '));
            if let Some(rest) =
                alias.or(["struct ", "enum ", "trait "].iter().find_map(|it| item.strip_prefix(it)))
            {
                assert_eq!(
                    seen.insert(first_word(rest).to_owned(), path.clone()),
                    None,
                    "{line} in {path:?}"
                );
            }
        }
    }
}
