//! Where settings come from, and what a person's own numbers do.

use harness::project;

use crate::meeting_of;

#[test]
fn a_flag_beats_a_variable_which_beats_a_file() {
    let project = project!();
    project.write("pyproject.toml", "[tool.ramjob]\nbudget = '1G'\nlabel = 'from pyproject'");
    project.sh("ramjob doctor").says("1G (budget in ").says("pyproject.toml)");
    project.write("ramjob.toml", "budget = '2G'").write("deep/er/file", "");
    project.sh("cd deep/er; ramjob doctor").says("2G (budget in ").says("from pyproject");
    project.sh("RAMJOB_BUDGET=3g ramjob doctor").says("3.0 GiB (RAMJOB_BUDGET)");
    project.sh("RAMJOB_BUDGET=3g ramjob doctor --budget '4 GB'").says("4.0 GiB (--budget)");
}

#[test]
fn files_work_as_people_save_them() {
    let project = project!();
    let text = "max-jobs = \"3\"\r\nBudget = 2048\r\nnvcc_threads = \"auto\"\r\ngate = \"no\"\r\n";
    let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [format!("\u{feff}{text}").into_bytes(), utf16, format!("[tool.ramjob]\n{text}").into_bytes()]
    {
        project
            .write("ramjob.toml", bytes)
            .sh("ramjob doctor")
            .ok()
            .says("2.0 GiB (budget in")
            .says("3 (max_jobs in");
    }
}

#[test]
fn each_package_of_a_farm_gets_its_table() {
    let project = project!();
    project.write(
        "ramjob.toml",
        "max_jobs = 9\n[package.flash-attn]\nmax_jobs = 1\n[package.NATTEN]\nbudget = '5G'",
    );
    project
        .write("src/PKG-INFO", "Name: natten\n")
        .write("flash_attn-2.8.3/setup.py", "")
        .script("../bin/pip", "echo width $MAX_JOBS");
    project.sh("cd src; ramjob doctor").says("5G (budget in [package.NATTEN]").says("9 (max_jobs in");
    for command in [
        "cd flash_attn-2.8.3; ramjob run -j4 -- pip wheel .",
        "ramjob run -j4 -- pip wheel flash_attn==2.8.3",
        "ramjob run -j4 --package flash-attn -- pip",
    ] {
        project.sh(command).ok().says("width 1\n");
    }
    project.sh("ramjob run -j4 -- pip wheel gsplat").says("width 4\n");
}

#[test]
fn bad_settings_are_named_in_one_line_before_anything_runs() {
    let project = project!();
    for (script, named) in [
        ("ramjob run --budget 12X -- touch ran", "--budget: \"12X\""),
        ("ramjob run --budget -1G -- touch ran", "--budget"),
        ("ramjob run --jobs 0 -- touch ran", "--jobs"),
        ("ramjob run --bugdet 1G -- touch ran", "--budget"),
        ("RAMJOB_BUDGET=lots ramjob run -- touch ran", "RAMJOB_BUDGET"),
        ("RAMJOB_BUGDET=1G ramjob run -- touch ran", "did you mean RAMJOB_BUDGET"),
        ("echo nonsense > p; ramjob run --profile p -- touch ran", "--profile"),
        ("ramjob run --report-json . -- touch ran", "--report-json"),
    ] {
        project.sh(script).refuses(named);
    }
    for (text, named) in [
        ("nvcc_thread = 2", "did you mean nvcc_threads"),
        ("[package.other]\nmaxjobs = 2", "did you mean max_jobs"),
        ("[package.other]\nmax_jobs = -2", "[package.other]"),
        ("[flash-attn]\nmax_jobs = 2", "[package.NAME]"),
        ("\nbudget = 12G", "line 2"),
        ("jobs = [1, 2]", "not a list"),
        (&format!("jobs = {}", "[".repeat(100_000)), "ramjob.toml"),
        (&"#".repeat(2 << 20), "1 MiB"),
    ] {
        project.write("ramjob.toml", text).sh("ramjob run -- touch ran").refuses(named);
    }
    assert!(!project.path("ran").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn max_jobs_reaches_a_setup_py_as_digits() {
    let mut project = project!();
    project.write("ramjob.toml", "jobs = 6").write("setup.py", "import os; print(os.environ['MAX_JOBS'])");
    for (typed, seen) in [("", "6"), ("0", "6"), ("auto", "6"), ("4", "4")] {
        let run = project.env("MAX_JOBS", typed).sh("ramjob run -- python3 setup.py");
        assert_eq!(
            (run.ok().stdout.trim(), run.count("MAX_JOBS is a ceiling")),
            (seen, usize::from(seen == "4"))
        );
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_typed_number_is_a_ceiling_and_jobs_overrides_only_a_variable() {
    for (command, width) in [
        ("MAX_JOBS=2 ramjob run -- ninja", 2),
        ("ramjob run -- ninja -j2", 2),
        ("ramjob run -- make -j2", 2),
        ("ramjob run -- sh -c 'make -j2; true'", 2),
        ("PATH=$(ramjob shims):$PATH; ninja -j2; true", 2),
        ("MAX_JOBS=2 ramjob run --jobs 3 -- ninja", 3),
        ("ramjob run --jobs 3 -- ninja -j2", 2),
    ] {
        let mut project = project!();
        project.with_standin().like_sources("g++", 8, &meeting_of(width)).write("ramjob.toml", "jobs = 6");
        let run = project.sh(command);
        assert_eq!(project.widest(), width as i32, "{}", run.ok());
        if command.ends_with("run -- ninja") {
            run.says("note: ").says("MAX_JOBS");
        }
    }
}

#[test]
fn doctor_says_what_would_not_be_intercepted() {
    let project = project!();
    project.sh("ramjob doctor").ok().says("has no shims").says("the machine's memory");
    project
        .sh("PATH=/usr/bin:$(ramjob shims):$PATH CXX=/usr/bin/g++ RAMJOB_HOOK=0 ramjob doctor")
        .says("only adopted")
        .says("before any shim")
        .says("Set CXX=g++");
    project.sh("RAMJOB_SHARD_STORAGE=redis://me:hunter2@cache ramjob doctor").ok().never_says("hunter2");
}
