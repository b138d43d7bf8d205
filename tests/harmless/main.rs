//! No build is worse off with ramjob than without it.

mod errors;
mod holds;
mod measuring;
mod secrets;
mod surroundings;

use std::fs;

use harness::project;

/// Shell code that waits until the file `name` exists.
fn until_exists(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}

/// Shell code that waits until the build's log has `count` lines with `text`.
fn until_logged(text: &str, count: usize) -> String {
    format!("until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c {text}) -ge {count} ]; do sleep 0.05; done")
}

#[test]
#[should_panic(expected = "A BROKER PANICKED")]
fn the_harness_fails_a_test_whose_broker_has_left_a_crash_report() {
    let project = project!();
    project.sh("ramjob run -- printenv _RAMJOB_SESSION > session").ok();
    let address = serde_json::from_value(project.json("session")["address"].take()).unwrap();
    let report = jobserver_broker::brokering::Address::crash_report(&address);
    fs::write(report, format!("The broker of {} panicked", project.outside("state").display())).unwrap();
}
