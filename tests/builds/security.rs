//! Other users, secrets, and nonsense on the socket. Every socket and file here is the test's own.

use std::io::Write;
use std::os::unix::net::UnixStream;

use harness::{Project, Running, project, wait_until};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A build that waits for the file `done`, its session, and its broker's socket.
fn waiting_build(project: &mut Project) -> (Running, serde_json::Value, String) {
    project.with_standin().like_sources(
        "g++",
        1,
        "echo \"$_RAMJOB_SESSION\" > s; mv s session; until [ -e done ]; do sleep 0.02; done",
    );
    let run = project.start("ramjob run -- ninja");
    wait_until("it compiles", || project.path("session").exists());
    let session = project.json("session");
    let socket = format!(
        "{}/{}",
        session["address"]["runtime"].as_str().unwrap(),
        session["address"]["name"].as_str().unwrap()
    );
    (run, session, socket)
}

#[test]
#[ignore = "needs tests/run"]
fn another_user_cannot_talk_to_the_broker_even_with_the_socket_in_reach() {
    let mut project = project!();
    let (run, session, socket) = waiting_build(&mut project);
    project.write("open", format!("{}\n", serde_json::json!({ "Open": session["build"] })));
    let client = "import socket, sys\ns = socket.socket(socket.AF_UNIX)\ns.connect(sys.argv[1])\ns.send(open('open', 'rb').read())\nprint(s.recv(99))";
    project
        .write("client.py", client)
        .sh(&format!("chmod 755 ..; ln {socket} exposed; chmod 777 exposed"))
        .ok();

    project.sh(&format!("{AS_NOBODY} /usr/bin/python3 client.py {socket}")).says("PermissionError");
    project
        .sh(&format!("{AS_NOBODY} /usr/bin/python3 client.py exposed"))
        .never_says("Opened")
        .never_says("PermissionError");
    project.write("done", "");
    run.finish().ok();
    project.sh("/usr/bin/python3 client.py exposed").says("Opened");
}

#[test]
#[ignore = "needs tests/run"]
fn shims_are_not_made_where_another_user_could_change_them() {
    let project = project!();
    let shims = project
        .sh("mkdir ../state/ramjob-shims; chown 65534 ../state/ramjob-shims; ramjob shims")
        .ok()
        .stdout
        .clone();
    assert!(!shims.starts_with(project.outside("").to_str().unwrap()), "{shims}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_settings_file_that_another_user_left_in_a_shared_directory_is_ignored() {
    let project = project!();
    project.write("../ramjob.toml", "max_jobs = 1").sh("ramjob doctor").says("1 (max_jobs in");
    project.sh("chmod 1777 ..; chown 65534 ../ramjob.toml; ramjob doctor").ok().never_says("max_jobs in");
}

#[test]
fn nothing_stored_holds_a_secret() {
    let mut project = project!();
    project.env("API_TOKEN", "hunter2").write("a.c", "int x;");
    project.sh("ramjob run --report-json r.json -- env KEY=hunter2 gcc -DKEY=hunter2 -D PASS=hunter2 -c a.c; ramjob profile export > p").ok();
    project.sh("grep -rl a.c ../state/history ../state/logs p r.json | wc -l").says("4");
    project.sh("grep -r hunter2 ../state/history ../state/logs p r.json").exits(1);
}

#[test]
#[ignore = "needs tests/run"]
fn the_broker_survives_mangled_and_misplaced_messages() {
    let mut project = project!();
    let (run, mut session, socket) = waiting_build(&mut project);
    let broker = project.brokers()[0].pid;
    // Another build's, so that the waiting one is not rightly aborted.
    session["build"]["id"] = 7.into();
    let build = &session["build"];
    let unit =
        r#"{"source":"a.c","kind":"compile","compiler":"nvcc 1","archs":["sm_80","sm_90"],"flags":""}"#;
    let job = |route, running| {
        format!(
            r#"{{"Acquire":[{build},{{"unit":{unit},"source_size":10,"route":"{route}","threads":{{"up_to":10}},"traits":{{"can_be_lean":true,"is_timed":false,"is_awaited":false,"parent_memory":0}},"running":{running}}}]}}"#
        )
    };
    let exit = |success| {
        format!(
            r#"{{"Exited":{{"success":{success},"is_seen":true,"looks_killed":true,"largest":1000000000000000000}}}}"#
        )
    };
    let messages = vec![
        job("shim", false),
        job("shim", true),
        job("adopted", false),
        job("unwatched", true),
        exit(true),
        exit(false),
        format!(r#"{{"Open":{build}}}"#),
        r#"{"Close":{"status":1}}"#.into(),
        r#""Leave""#.into(),
        "[".repeat(70_000),
    ];
    let message = (
        prop::sample::select(messages),
        prop::option::weighted(
            0.3,
            (any::<prop::sample::Index>(), prop::sample::select(&b"0099\"{}\n\xff"[..])),
        ),
    );
    let mut runner = TestRunner::default();
    for _ in 0..400 {
        let mut stream = UnixStream::connect(&socket).unwrap();
        for (text, damage) in
            prop::collection::vec(message.clone(), 1..5).new_tree(&mut runner).unwrap().current()
        {
            let mut bytes = format!("{text}\n").into_bytes();
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let _ = stream.write_all(&bytes);
            std::thread::yield_now();
        }
    }
    project.write("done", "");
    run.finish().ok().says("1 compile ");
    assert_eq!(project.brokers()[0].pid, broker);
}

#[test]
#[ignore = "needs tests/run"]
fn a_name_cannot_pass_for_a_command_to_a_ci_runner_in_any_message() {
    let mut project = project!();
    project.with_standin().env("NAME", "a\n::error::b ##[error]c");
    let script = r#"echo 'hog 200 300 0' > "$NAME.cpp"; cp /bin/true "$NAME.so"
        ramjob g++ -c "$NAME.cpp" -o a.o || true
        ramjob profile show
        ramjob check --compressed "$NAME.so" "$NAME.whl" || true
        ramjob run --profile "$NAME" -- true"#;
    let run = project.capped(100, script);
    run.ok().says("even alone").never_says("\n::error").never_says("##[");
    assert!(run.count(r"a\n::error::b ##\[error]c") >= 5, "{run}");
}
