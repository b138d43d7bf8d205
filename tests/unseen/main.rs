//! The exec hook reaches every compiler where it is started, and the build cannot tell.

mod exec_calls;
mod path_alone;
mod routes;
mod skipped_shell;
mod steps;
mod surroundings;

use harness::Project;

/// The route of each compile in `r.json`, as `SOURCE ROUTE`, sorted.
fn routes(project: &Project) -> Vec<String> {
    let report = project.json("r.json");
    let compiles = report["jobs"].as_array().unwrap().iter().filter(|job| job["kind"] == "compile");
    let route = |job: &serde_json::Value| format!("{} {}", job["source"], job["route"]).replace('"', "");
    let mut routes: Vec<_> = compiles.map(route).collect();
    routes.sort();
    routes
}

/// Runs `command` plainly and under `ramjob run`, and returns its output, which must be the same.
#[track_caller]
fn same_output(project: &Project, command: &str) -> String {
    project.script("../bin/build", &format!("({command}) > ../said 2>&1; echo status $? >> ../said"));
    let said = |way: &str| {
        project.sh(&format!("{way} build")).ok();
        project.read("../said")
    };
    let plain = said("env");
    assert_eq!(said("ramjob run --"), plain, "{command}");
    plain
}
