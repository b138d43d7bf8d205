//! cargo and rustc.

use harness::{Project, project};

use crate::is_spared;

/// A workspace with these crates, each as its name, its source, and the rest of its manifest.
fn workspace(crates: &[(&str, &str, &str)]) -> Project {
    let mut project = project!();
    project.with_cargo().with_standin().env("CARGO_INCREMENTAL", "0").env("CARGO_NET_OFFLINE", "true");
    let names: Vec<_> = crates.iter().map(|(name, ..)| name).collect();
    project.write("Cargo.toml", format!("[workspace]\nresolver = '2'\nmembers = {names:?}"));
    for (name, source, more) in crates {
        let manifest = format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n{more}");
        project.write(&format!("{name}/Cargo.toml"), manifest).write(&format!("{name}/src/lib.rs"), source);
    }
    project
}

const HEAVY: &str = "
fn heavy() {
    let pause = |ms| std::thread::sleep(std::time::Duration::from_millis(ms));
    let held: Vec<_> = (0..75).map(|_| { pause(8); vec![1u8; 2 << 20] }).collect();
    pause(400);
    std::hint::black_box(held);
}";

#[test]
#[ignore = "needs tests/run"]
fn heavy_crates_take_turns() {
    let eater = format!(
        "{HEAVY} #[proc_macro] pub fn eat(it: proc_macro::TokenStream) -> proc_macro::TokenStream {{ heavy(); it }}"
    );
    let uses = "[dependencies]\neater.path = '../eater'";
    let project = workspace(&[
        ("eater", &eater, "[lib]\nproc-macro = true"),
        ("a", "eater::eat!();", uses),
        ("b", "eater::eat!();", uses),
    ]);
    project.sh("cargo build; touch ?/src/lib.rs").ok();
    let run = is_spared(
        &project,
        290,
        "cargo build -j2",
        "touch ?/src/lib.rs; ramjob run --jobs 2 -- cargo build -j2",
    );
    run.says("2 compiles in").says("a/lib.rs").says("b/lib.rs").never_says("adopted");
}

#[test]
#[ignore = "needs tests/run"]
fn heavy_build_scripts_take_turns_and_tests_are_measured() {
    let project =
        workspace(&[("a", &format!("#[cfg(test)] {HEAVY} #[test] fn t() {{ heavy() }}"), ""), ("b", "", "")]);
    for name in ["a", "b"] {
        let script = format!("{HEAVY} fn main() {{ println!(\"cargo::rerun-if-changed=stamp\"); heavy() }}");
        project.write(&format!("{name}/build.rs"), script).write(&format!("{name}/stamp"), "");
    }
    project.sh("cargo build").ok();
    is_spared(
        &project,
        280,
        "touch ?/stamp; cargo build -j2",
        "touch ?/stamp; ramjob run --jobs 2 -- cargo build -j2",
    )
    .says("with 2 other commands");
    project
        .sh("ramjob run --budget 400M -- cargo test --lib -p a")
        .ok()
        .says("1 passed")
        .says("other command");
}

/// rustc is the real one behind a script. For `a`, that waits until `b` has been built, and then takes too much,
/// unless it is lean and so has a jobserver of its own.
#[test]
#[ignore = "needs tests/run"]
fn dependants_start_on_the_metadata_and_a_retry_does_not_make_them_stale() {
    let project =
        workspace(&[("a", "pub fn a() {}", ""), ("b", "pub use a::a;", "[dependencies]\na.path = '../a'")]);
    project
        .sh("cargo build; cp target/debug/liba.rlib plain.rlib; rm -r target; mv ../bin/rustc ../bin/real")
        .ok();
    let script = r#"real "$@" || exit
        case "$*" in
          *'--crate-name b '*) touch built ;;
          *'--crate-name a '*) echo "$CARGO_MAKEFLAGS" >> pools; until [ -e built ]; do sleep 0.02; done; [ "$CARGO_MAKEFLAGS" != "$(head -1 pools)" ] || exec hog 400 50 0 ;;
        esac"#;
    project.script("../bin/rustc", script);
    let run = project.capped(200, "ramjob run --jobs 2 -- cargo build -j2");
    assert!(run.ok().says("a/lib.rs did not fit").never_says("jobserver").oom_kills() > 0);
    project.sh("cmp plain.rlib target/debug/liba.rlib; cargo build").ok().never_says("Compiling");
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_scripts_test_of_rustc_is_a_probe() {
    let project = workspace(&[("a", "", "")]);
    let script = r#"fn main() {
        let probe = "$RUSTC --crate-type lib --out-dir $OUT_DIR/probe nightly.rs";
        assert!(!std::process::Command::new("sh").args(["-c", probe]).output().unwrap().status.success());
    }"#;
    project.write("a/build.rs", script).write("a/nightly.rs", "nonsense");
    project.sh("ramjob run -- cargo build").ok().says("2 compiles in");
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_script_that_watches_path_is_not_run_again() {
    let project = workspace(&[("a", "", "")]);
    project.write("a/build.rs", r#"fn main() { println!("cargo::rerun-if-env-changed=PATH") }"#);
    project.sh("cargo build").ok();
    for way in ["ramjob run --", "ramjob", "PATH=$(ramjob shims):$PATH", ""] {
        project.sh(&format!("{way} cargo build")).ok().never_says("Compiling");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cargo_notices_another_rustc_behind_the_same_shims() {
    let project = workspace(&[("a", "", "")]);
    project.sh("mv ../bin/rustc ../bin/real").ok();
    let rustc = |hash: &str| {
        format!(
            r#"[ "$1" != -vV ] || {{ real -vV | sed 's/^commit-hash: ./&{hash}/'; exit; }}; exec real "$@""#
        )
    };
    let shims = project.script("../bin/rustc", &rustc("1")).sh("ramjob shims").stdout;
    let build = format!("PATH={}:$PATH cargo build", shims.trim());
    project.sh(&build).ok().says("Compiling");
    project.sh(&build).ok().never_says("Compiling");
    project.script("../bin/rustc", &rustc("2")).sh(&build).ok().says("Compiling");
}
