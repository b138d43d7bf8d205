//! When ninja and make may start more commands than can run, and what finding that out costs.

use harness::{Project, project};

/// A CMake project of twelve stand-in sources, with `more` in its list, configured for make in `b`.
fn cmake_makefiles(source: &str, more: &str, newer: bool) -> Project {
    let mut project = project!();
    if newer {
        project.newer("make").newer("cmake");
    }
    let list = "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nfile(GLOB all *.cpp)\nadd_library(l OBJECT ${all})";
    project.with_standin().like_sources("g++", 12, source).write("CMakeLists.txt", format!("{list}\n{more}"));
    let forced = "-DCMAKE_CXX_COMPILER=g++ -DCMAKE_CXX_COMPILER_FORCED=ON -DCMAKE_CXX_COMPILER_ID_RUN=ON";
    project.sh(&format!("ramjob run -- cmake -B b {forced}; rm ../state/logs/*")).ok();
    project
}

const UNTIL_ALL_ARE_QUEUED: &str =
    "until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c queued) -ge 12 ]; do sleep 0.02; done";

#[test]
#[ignore = "needs tests/run"]
fn make_runs_ahead_on_cmakes_makefiles_and_no_more_compile_than_there_are_cores() {
    for (command, newer) in [("cmake --build b", false), ("make -C b l", true)] {
        let project = cmake_makefiles(UNTIL_ALL_ARE_QUEUED, "", newer);
        project.sh(&format!("ramjob run --jobs 2 --parallel-make -- {command}")).ok().says("12 compiles");
        assert!(project.widest() <= 2);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn after_an_error_make_ends_without_compiling_what_it_started_ahead() {
    let wait_for_error = "until [ -e ../failed ]; do sleep 0.02; done; hog 1 0 300";
    let source = format!(
        "if mkdir ../first 2>/dev/null; then {UNTIL_ALL_ARE_QUEUED}; touch ../failed; exit 7; fi; {wait_for_error}"
    );
    for (command, stops) in [("cmake --build b", true), ("make -C b", true), ("make -k -C b", false)] {
        let project = cmake_makefiles(&source, "", false);
        let run = project.sh(&format!("ramjob run --jobs 2 --parallel-make -- {command}"));

        assert_eq!(run.exits(2).count("started ahead of time"), usize::from(stops), "{run}");
        assert_eq!(project.starts("") < 12, stops, "{run}");
        project.sh("make -C b").ok();
        assert_eq!(project.sh("cat b/CMakeFiles/l.dir/*.o").stdout, "half whole\n".repeat(12));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn make_does_not_run_ahead_of_commands_that_wait_for_no_grant_even_if_they_are_new() {
    let steps =
        "foreach(n RANGE 7)\nadd_custom_target(g${n} ALL generate ../step.in -o g${n}.txt)\nendforeach()";
    let project = cmake_makefiles("", "include(more.cmake OPTIONAL)", false);
    project.write("step.in", "hog 1 0 100").write("more.cmake", steps);
    project.sh("cp -P ../bin/g++ ../bin/generate; echo >> CMakeLists.txt").ok();
    let run = project.sh("ramjob run --jobs 2 --parallel-make -- make -C b");

    assert_eq!((run.ok().count("Configuring done"), project.starts("step.in")), (1, 8), "{run}");
    assert!(project.widest() <= 2);
}

#[test]
#[ignore = "needs tests/run"]
fn a_small_rebuild_of_a_large_tree_lists_no_commands() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 6, "");
    let stamps: String = (0..1200).map(|n| format!("build s{n}: stamp\n")).collect();
    project.write(
        "build.ninja",
        format!("{}rule stamp\n command = : > $out\n{stamps}", project.read("build.ninja")),
    );
    // A library that the test preloads notes each start of the real ninja.
    let notes = r#"#include <stdio.h>
        #include <string.h>
        #include <sys/auxv.h>
        __attribute__((constructor)) void note(int count, char **words) {
          if (strcmp((char *)getauxval(AT_EXECFN), "/usr/bin/ninja")) return;
          FILE *calls = fopen("calls", "a");
          for (int at = 1; at < count; at++) fprintf(calls, "%s ", words[at]);
          fputc('\n', calls), fclose(calls);
        }"#;
    project.write("notes.c", notes).sh("gcc -shared -fPIC notes.c -o notes.so").ok();
    let calls = |before: &str| {
        project
            .sh(&format!("{before}; : > calls; LD_PRELOAD=$PWD/notes.so ramjob run --jobs 2 -- ninja"))
            .ok();
        let calls = project.read("calls");
        (calls.lines().count(), calls.contains("-t commands"))
    };
    let take = |seconds: u32| format!(r"sed -i -E 's/^[0-9]+\t[0-9]+/0\t{seconds}000/' .ninja_log");

    assert!(calls(":").1);
    assert_eq!(calls(&take(0)), (1, false));
    assert_eq!(calls(&format!("{}; rm f0.cpp.o", take(0))), (1, false));
    // Where commands take long their order matters, so ninja is asked how much there is to do.
    assert_eq!(calls(&take(60)), (2, false));
    assert!(calls(&format!("{}; rm f*.o", take(60))).1);
}

#[test]
#[ignore = "needs tests/run"]
fn with_no_broker_ninja_runs_no_more_commands_than_its_own_j() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, "").write("step.in", "sleep 0.2");
    let steps: String = (0..8).map(|n| format!("build g{n}.txt: generate\n")).collect();
    let rule = "rule generate\n command = generate step.in -o $out\n";
    project.write("build.ninja", format!("{}{rule}{steps}", project.read("build.ninja")));
    project.sh("cp -P ../bin/g++ ../bin/generate").ok();
    let socket = "/tmp/ramjob-$UID/$(ramjob run -- sh -c 'echo $_RAMJOB_SESSION' | grep -o '[^\"]*sock')";
    let block = format!("socket={socket}; rm $socket; mkdir $socket; trap 'rmdir $socket' EXIT");
    let run = project.sh(&format!("{block}; RAMJOB_LOG=debug ramjob run --jobs 2 -- ninja -j2"));

    run.ok().says("beyond the 2 that can run").says("without a broker");
    assert_eq!(project.starts("step.in"), 8);
    // The turnstile lets one compile run beside them.
    assert!(project.widest() <= 3, "{run}");
}

#[test]
#[ignore = "needs tests/run"]
fn without_the_hook_ninja_runs_ahead_only_if_it_really_reaches_the_shims() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 6, "");
    let build =
        "rm -f *.o; PATH=$(ramjob shims):$PATH RAMJOB_HOOK=0 RAMJOB_LOG=debug ramjob run --jobs 2 -- ninja";
    project.sh(build).ok().says("beyond the 2 that can run");

    // This ninja puts the compiler's own directory first.
    project.write("../bin/ninja", "#!/bin/sh\nPATH=$(dirname $0):$PATH exec /usr/bin/ninja \"$@\"\n");
    let run = project.sh(&format!("chmod +x ../bin/ninja; {build}"));
    assert_eq!(run.ok().says("runs a g++ that is no shim").count("beyond the"), 0, "{run}");
}
