//! No silent bypass, and a way out.

use harness::project;

use crate::WAYS;

#[test]
#[ignore = "needs tests/run"]
fn a_script_after_ramjob_is_a_build() {
    let project = project!();
    project
        .write("a.c", "int a;")
        .script("build.sh", "gcc -c a.c")
        .write("Makefile", "all:\n\tramjob ./build.sh\n");
    for command in [
        "./build.sh",
        "./build.sh gcc",
        "sh build.sh -o out",
        "bash -c 'gcc -c a.c'",
        "sh -c ./build.sh",
        "python3 -c 'import os; os.system(\"./build.sh\")'",
    ] {
        project.sh(&format!("ramjob {command}")).ok().says("1 compile ");
    }
    project.sh("rm ../state/logs/*; make; ramjob report").ok().says("1 compile ");
}

#[test]
fn a_compiler_with_an_unknown_name_and_a_chore_stay_silent() {
    let project = project!();
    project.write("a.c", "int main(void) { return 0; }").script("mycc", r#"exec /usr/bin/gcc "$@""#);
    for command in
        ["./mycc --version", "./mycc -c a.c", "./mycc a.o -o app", "ar qc a.a a.o", "X=1 ./mycc -c a.c"]
    {
        assert_eq!(project.sh(&format!("ramjob {command}")).ok().stderr, "", "{command}");
    }
    project.sh("ramjob profile export").says("a.c").says("app");
}

#[test]
#[ignore = "needs tests/run"]
fn disabled_shims_and_launchers_are_the_real_tools() {
    let mut project = project!();
    project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile,CMakeLists.txt} .; ramjob run -- cmake -B b; rm -r ../state/logs").ok();
    project.env("RAMJOB_DISABLE", "1").env("RAMJOB_BUDGET", "nonsense");
    let run = project.sh("PATH=$(ramjob shims):$PATH; make; cmake --build b; ramjob ccache g++ -c main.cpp; cmake -B c; grep -r ramjob-shims c || ls ../state");
    assert_eq!(run.ok().never_says("logs").never_says("c/CMake").stderr, "");
    project.sh("ramjob run -- sh -c 'exit 5'").exits(5).says("RAMJOB_DISABLE");
}

#[test]
#[ignore = "needs tests/run"]
fn a_copy_under_another_name_works() {
    let project = project!();
    project
        .sh("cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile} .; cp -L ../bin/ramjob rj; rm ../bin/ramjob")
        .ok();
    for way in WAYS {
        project
            .sh(&format!("make clean; {} make; ./rj report", way.replace("ramjob", "./rj")))
            .ok()
            .says("3 compiles")
            .never_says("adopted");
    }
}

#[test]
fn the_sockets_name_holds_the_release() {
    let session = project!().sh("ramjob run -- printenv _RAMJOB_SESSION").stdout;
    let name = serde_json::from_str::<serde_json::Value>(&session).unwrap()["address"]["name"].to_string();
    assert!(
        name.contains(jobserver_broker::brokering::RELEASE) && name.contains(env!("CARGO_PKG_VERSION")),
        "{name}"
    );
}
