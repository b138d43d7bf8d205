//! examples/conda, built by the real conda-build and rattler-build from a local channel.

use harness::{project, tools};

fn check_recipe(builder: &str, arguments: &str) {
    let mut project = project!();
    project
        .link(builder, tools::installed(&format!("conda/bin/{builder}")))
        .env("CHANNEL", tools::installed("channel"));
    // The packages are unpacked only once, for every run of the tests.
    let cache = tools::installed("channel").with_file_name("channel-cache");
    project.env("RATTLER_CACHE_DIR", cache.join("rattler")).env("CONDA_PKGS_DIRS", cache.join("conda"));
    let run = project.sh(&format!("cp -r $CHECKOUT/examples/{{conda,cmake-cuda}} .; ramjob run --compress --gate --report-json r.json -- {builder} {arguments}"));
    run.ok().says("2 compiles and 1 link").says("gate passed");

    let report = project.json("r.json");
    for job in report["jobs"].as_array().unwrap().iter().filter(|job| job["kind"] != "command") {
        // Only what is behind a shim is retried without its build tool's knowing.
        assert_eq!((&job["route"], &job["package"]), (&"shim".into(), &"saxpy".into()), "{job}");
        assert!(
            ["gcc 14", "nvcc 13"].iter().any(|start| job["compiler"].as_str().unwrap().starts_with(start)),
            "{job}"
        );
    }
    project
        .sh("ramjob check --compressed --arch '8.0 9.0' out/linux-64/saxpy-*.conda")
        .ok()
        .says(".conda!bin/saxpy");
    let files = format!(
        "{} extract out/linux-64/saxpy-*.conda --dest files >&2; cd files; find * -type f | grep -v ^info/",
        tools::installed("conda/bin/cph").display()
    );
    assert_eq!(project.sh(&files).ok().stdout, "bin/saxpy\n");
    project.sh("ramjob check --arch 12.0 out/linux-64").exits(1).says("lacks sm_120");
}

#[test]
#[ignore = "needs tests/run"]
fn rattler_build() {
    check_recipe("rattler-build", "build -r conda -c file://$CHANNEL --output-dir out");
}

#[test]
#[ignore = "slow; rattler-build builds the same example"]
fn slow_conda_build() {
    check_recipe("conda-build", "conda --override-channels -c file://$CHANNEL --croot $PWD/out --no-test");
}
