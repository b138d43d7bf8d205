//! Builds whose work is done by a server. The clients here are scripts, and reach no server at all.

use harness::project;

#[test]
fn a_client_of_a_server_outside_the_build_is_named_with_what_to_type() {
    for (command, advice) in [
        ("bazel build //...", "bazel shutdown"),
        ("gradlew assemble", "--no-daemon"),
        ("docker build .", "in the image"),
        ("../bin/sccache gcc -c a.c", "as `ramjob sccache`"),
    ] {
        let project = project!();
        project.script(&format!("../bin/{}", command.split(' ').next().unwrap()), "sleep 0.5");
        project.script("build", &format!("{command}; true"));
        project.sh("RAMJOB_HOOK=0 ramjob run -- ./build").ok().says(advice);
    }
    // The build's own command is noticed however soon it ends.
    project!().script("../bin/docker", "").sh("ramjob run -- docker build .").ok().says("in the image");
}

#[test]
fn nothing_is_said_of_a_question_or_of_a_server_that_the_build_has_started() {
    let project = project!();
    project.script("../bin/java", "sleep 0.5").script("../bin/docker", "").script("../bin/gradle", "");
    project.script("../bin/bazel", "java -jar /install/A-server.jar; true");
    for command in ["bazel build //...", "docker --version", "gradle --no-daemon assemble"] {
        project.sh(&format!("ramjob run -- {command}")).ok().never_says("warning");
    }
}
