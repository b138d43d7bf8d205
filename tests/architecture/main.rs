//! The rules of docs/architecture.md, checked against the source.

mod imports;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use self::imports::{ImportGraph, first_word, paths_in};
use self::source::{Source, repository, sources};

const LIBRARY: &str = "jobserver-broker/src";
const BINARY: &str = "shim";
const PLATFORM: &str = "jobserver-broker/platform/src";

/// The first column of the manual's table for a crate, which lists its layers from the lowest up.
fn documented_layers(root: &str) -> Vec<String> {
    let manual = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = manual.split_once(&format!("| in `{root}` |")).unwrap().1.lines().skip(2);
    table.map_while(|row| Some(row.strip_prefix("| `")?.split(['`', '/', '.']).next()?.to_owned())).collect()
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
            assert!(!code.contains("super::super::"), "{path:?}: write crate::");
            for imported in paths_in(&imports::module_of(&path), &code) {
                assert!(level(&imported[0]) <= level(layer), "{root}/{path:?} imports {imported:?}");
            }
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = [LIBRARY, BINARY].map(|root| ImportGraph::of(&sources(root)).circles()).concat();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn the_manual_lists_exactly_the_private_variables() {
    let names_in = |text: &str| -> BTreeSet<String> {
        text.split("_RAMJOB_")
            .skip(1)
            .map(first_word)
            .filter(|name| name.starts_with(char::is_uppercase))
            .map(Into::into)
            .collect()
    };
    let hook = "jobserver-broker/platform/examples";
    let code: String =
        [LIBRARY, BINARY, PLATFORM, hook].into_iter().flat_map(sources).map(|file| file.code).collect();
    assert_eq!(
        names_in(&fs::read_to_string(repository().join("docs/architecture.md")).unwrap()),
        names_in(&code)
    );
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
