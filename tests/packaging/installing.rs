//! How the action comes by a binary: from a release, or else from its source.

use harness::{Outcome, Project};

use crate::{SYSTEMS, VERSION, runner, write_stand_in_wheels};

/// A cargo that makes a stand-in, and fails if anything of the job's own Rust setup would reach the real one.
const CARGO: &str = r#"
[ "$1" != --version ] || exec echo "cargo ${CARGO_VERSION:-1.99.0}"
folder=$PWD
while [ -n "$folder" ]; do
  [ ! -e "$folder/rust-toolchain.toml" ] || exit 9
  folder=${folder%/*}
done
[ -z "$RUSTFLAGS$CARGO_BUILD_TARGET" ] && [ "$RUSTUP_TOOLCHAIN" != 1.60 ] && [ -e tests/harness/Cargo.toml ] || exit 9
for root; do :; done
mkdir -p "$root/bin"
printf '#!/bin/sh\necho built here\n' >"$root/bin/ramjob"
chmod +x "$root/bin/ramjob"
echo cargo has run"#;

/// A runner that has fetched the action at a commit, from a repository that has a release.
fn released() -> Project {
    let mut project = runner();
    write_stand_in_wheels(&project);
    let action = project.path("_actions/acme/ramjob/0123abc");
    project
        .env("GITHUB_ACTION_PATH", action)
        .env("GITHUB_SERVER_URL", "http://127.0.0.1:8000")
        .env("ONE_USE", "1");
    // Inside a user's composite action, GitHub gives that action's repository here.
    project.env("GITHUB_ACTION_REPOSITORY", "user/wrapper").script("../bin/cargo", CARGO);
    let files = "--parents Cargo.* README.md .github cmake jobserver-broker shim tests/harness";
    let copy = format!("mkdir -p $GITHUB_ACTION_PATH; cd \"$CHECKOUT\"; cp -r {files} $GITHUB_ACTION_PATH");
    project.sh(&format!("collect; {copy}")).ok();
    project
}

/// Plays a job that runs the installed program, after the shell code `before`.
fn job(project: &Project, before: &str, inputs: &str) -> Outcome {
    let run = "'$RUNNER_TEMP/ramjob/install/bin/*'";
    project.sh(&format!("{before}\nonline job $(mktemp -u) cache {run} shims=false {inputs}"))
}

#[test]
#[ignore = "needs tests/run"]
fn each_system_gets_its_own_binary_from_the_actions_repository() {
    let project = released();
    // Git Bash's sha256sum marks each file as binary.
    project.script("Windows/sha256sum", "exec /usr/bin/sha256sum -b \"$@\"");
    for (system, processor, platform) in SYSTEMS {
        let mut runner =
            format!("export RUNNER_OS={system} RUNNER_ARCH={processor} PATH=$PWD/{system}:$PATH");
        if system == "Windows" {
            runner += r"; GITHUB_ACTION_PATH=${GITHUB_ACTION_PATH//\//\\}";
        }
        let installed = job(&project, &runner, "");
        installed.ok().says(&format!("released for {platform}")).says("origin: release").never_says("cargo");
    }
    project.sh("ls cache").never_says("ramjob-binary");
}

#[test]
#[ignore = "needs tests/run"]
fn a_container_without_curl_gets_the_released_binary() {
    let project = released();
    project.sh("mkdir usr; ln -s /usr/bin/* usr; rm usr/curl").ok();
    let no_curl = "PATH=$PWD/../bin:$PWD/usr";
    job(&project, no_curl, "").ok().says("origin: release").says("released for manylinux");
    job(&project, no_curl, "repository=$REPO-fork").ok().says("answered 404").says("origin: source");

    let mirror = format!("'a mirror/releases/download/v{VERSION}'");
    project.sh(&format!("mkdir -p {mirror}; cp dist/* {mirror}")).ok();
    job(&project, no_curl, "repository=file://$PWD/a%20mirror").ok().says("origin: release");
}

#[test]
#[ignore = "needs tests/run"]
fn a_binary_with_another_checksum_is_an_error_and_never_runs() {
    let project = released();
    let swapped = job(&project, "cp dist/ramjob-{aarch64,x86_64}-unknown-linux-gnu.tar.gz", "");
    swapped.fails().says("::error::").says("not the one in SHA256SUMS");
    swapped.never_says("released for").never_says("cargo has run");
    job(&project, "", "from-source=true").ok().says("built here").never_says("served:");
}

#[test]
#[ignore = "needs tests/run"]
fn a_mirror_serves_a_local_action_whatever_the_form_of_its_checksums() {
    let project = released();
    let mirror = r#"mv _actions/acme/ramjob/* submodule; export GITHUB_ACTION_PATH=$PWD/submodule
        version=$(basename dist/*win_amd64.whl | cut -d - -f 2)
        mkdir -p mirror/releases/download; cp -r dist mirror/releases/download/v$version
        sed -E 's/^[^ ]+/\U&/; s/  / */; s/$/\r/' dist/SHA256SUMS | grep -E 'x86_64-unknown|sources' |
            iconv -t UTF-16 >mirror/releases/download/v$version/SHA256SUMS"#;
    job(&project, mirror, "repository=file://$PWD/mirror/")
        .ok()
        .says("origin: release")
        .never_says("served:");
}

#[test]
#[ignore = "needs tests/run"]
fn without_a_binary_of_its_own_source_the_action_builds_one_and_says_why() {
    let project = released();
    let builds = |before: &str, inputs: &str, why: &str| {
        job(&project, before, inputs)
            .ok()
            .says(why)
            .says("origin: source")
            .says("built here")
            .count("cargo has run")
    };
    assert_eq!(builds("", "repository=$REPO-fork", "SHA256SUMS cannot be downloaded"), 1);
    // The binary is cached, even by an action inside another.
    assert_eq!(builds("rm dist/ramjob-x86_64-unknown-*", "", "tar.gz cannot be downloaded"), 0);
    assert_eq!(builds("export RUNNER_ARCH=ARM", "", "lists no binary for ARM-unknown-linux-gnu"), 1);

    project.write("stand-in", "#!/lib/no-such-loader\n");
    crate::write_wheel(&project, "dist", SYSTEMS[0].2, project.path("stand-in"));
    assert_eq!(builds("collect", "", "does not run here"), 0);
    let changed = "echo // >>$GITHUB_ACTION_PATH/shim/main.rs";
    assert_eq!(builds(changed, "", "source is not that of release"), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn the_jobs_own_rust_does_not_reach_the_build() {
    let project = released();
    project.write("rust-toolchain.toml", "toolchain.channel = '1.60'");
    let setup = "export RUSTUP_TOOLCHAIN=1.60 RUSTFLAGS=-Dwarnings CARGO_BUILD_TARGET=wasm32-wasip1";
    job(&project, setup, "from-source=true").ok().says("cargo has run");

    // Where the default Rust is too old, a newer one is installed apart from the job's.
    let rustup = r#"[ "$1" = run ] || exec echo "$3 goes to $RUSTUP_HOME"; shift 2; exec "$@""#;
    project.script("../bin/rustup", rustup);
    let built = job(&project, "rm -r cache; export CARGO_VERSION=1.75.0", "from-source=true");
    built.ok().says("stable goes to").says("/ramjob/rustup").says("cargo has run");
}
