//! Runs every `sh` block of the manual, a page at a time, in a copy of examples/hello.

use std::fs;
use std::path::PathBuf;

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

fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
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

#[test]
fn every_setting_is_in_the_manual() {
    let doctor = project!().sh("ramjob doctor").stdout;
    let section = doctor.split("\n\n").find(|section| section.starts_with("Settings")).unwrap();
    let manual = fs::read_to_string(tools::checkout().join("docs/settings.md")).unwrap();
    for name in section
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "state_dir")
    {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn links_lead_somewhere_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(tools::checkout().join("README.md")).unwrap();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(page.with_file_name(target).exists(), "{} links to {target}", page.display());
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "{name}");
    }
}
