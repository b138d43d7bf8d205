//! The workflows and the action's own steps, against their linters.

use harness::project;

use crate::{VERSION, manual_block, runner};

#[test]
#[ignore = "needs tests/run"]
fn actionlint_accepts_the_workflows_and_the_one_in_the_manual() {
    let mut project = project!();
    project.newer("actionlint").newer("shellcheck");
    project.write(".github/workflows/manual.yml", manual_block("ci.md", "yaml", "runs-on"));
    // actionlint checks the inputs of an action only if it is a local one.
    let local = "sed -i 's|OWNER/ramjob@.*|./|' .github/workflows/manual.yml";
    project
        .sh(&format!("mkdir .git; cp -r \"$CHECKOUT\"/{{action.yml,.github}} .; {local}; actionlint"))
        .ok();
    // This shows that actionlint has read action.yml.
    project
        .sh("sed -i s/shims:/shim:/ .github/workflows/manual.yml; actionlint")
        .fails()
        .says("\"shim\" is not defined");
}

#[test]
#[ignore = "needs tests/run"]
fn shellcheck_accepts_the_actions_steps() {
    let mut project = runner();
    let split = "import sys, yaml
for number, step in enumerate(yaml.safe_load(sys.stdin)['runs']['steps']):
    if 'run' in step: open(f'step-{number}', 'w').write(step['run'])";
    project.newer("shellcheck").write("split.py", split);
    project.sh("python3 split.py <\"$CHECKOUT/action.yml\"; shellcheck --shell=bash step-*").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_tag_gets_a_release_or_adds_to_the_one_that_it_has() {
    let mut project = runner();
    project.script("../bin/gh", r#"[ "$2" != view ] || exit "$MISSING"; echo "$GH_REPO: $*""#);
    project.env("GITHUB_SERVER_URL", "http://127.0.0.1:8000").env("GITHUB_REPOSITORY", "acme/ramjob");
    project.write("dist/a.whl", "").write("dist/SHA256SUMS", "");
    let attach =
        |variables: &str| project.sh(&format!("{variables} \"$CHECKOUT/.github/release/attach\" dist"));
    let made = attach("MISSING=1 GITHUB_REF_NAME=v1.0.0");
    made.ok().says("acme/ramjob: release create v1.0.0 --verify-tag --prerelease=false").says("dist/a.whl");
    attach("MISSING=1 GITHUB_REF_NAME=v1.0.0-rc.1").ok().says("--prerelease=true");
    attach("MISSING=0 GITHUB_REF_NAME=v1.0.0").ok().says("release upload v1.0.0 dist/SHA256SUMS dist/a.whl");
}

#[test]
fn the_manual_and_the_examples_name_this_version() {
    let named =
        project!().sh("cd \"$CHECKOUT\"; grep -rIohE '(ramjob@|download/)v[0-9.]*[0-9]' docs examples");
    assert!(named.ok().stdout.lines().all(|line| line.ends_with(&format!("v{VERSION}"))), "{named}");
}
