//! Checks the manual: its `sh` blocks run, a page at a time, in a copy of examples/hello; its settings files are
//! accepted; and its links lead somewhere. `shim/cli/reference.rs` checks the generated reference.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{project, tools};

const PYPROJECT: &str = "
build-system = { requires = ['scikit-build-core'], build-backend = 'scikit_build_core.build' }
project = { name = 'hello', version = '1' }";

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(tools::checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([tools::checkout().join("README.md")])
        .filter(|page| page.extension().is_some_and(|end| end == "md"))
        .collect()
}

/// The contents of each fenced code block in `language`.
fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
#[ignore = "needs tests/run"]
fn the_commands_of_each_page_work() {
    let scripts = pages().into_iter().map(|page| blocks(&fs::read_to_string(page).unwrap(), "sh").concat());
    let scripts: Vec<_> = scripts.filter(|script| !script.is_empty()).collect();
    assert!(scripts.len() > 5);
    for script in scripts {
        let mut project = project!();
        project.with_torch().env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", tools::installed("build-wheels"));
        project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile,build.ninja,CMakeLists.txt} .").ok();
        if script.contains("pip wheel") {
            project.write("pyproject.toml", PYPROJECT);
        }
        project.sh(&format!("set -o pipefail\n{script}")).ok();
    }
}

#[test]
fn the_settings_files_of_each_page_are_accepted() {
    let examples: Vec<_> =
        pages().iter().flat_map(|page| blocks(&fs::read_to_string(page).unwrap(), "toml")).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let name = if example.contains("[tool.") { "pyproject.toml" } else { "ramjob.toml" };
        project!().write(name, example).sh("ramjob doctor").ok();
    }
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    headings.map(anchor).collect()
}

#[test]
fn links_lead_to_a_file_and_a_heading_that_exist() {
    let others = ["CHANGELOG.md", "tests/README.md", "tests/bench/README.md", "examples/farm/README.md"];
    for page in pages().into_iter().chain(others.map(|name| tools::checkout().join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_found =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            assert!(is_found, "{} links to {link}", page.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(tools::checkout().join("README.md")).unwrap();
    for page in pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "{name}");
    }
}
