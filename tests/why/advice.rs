//! The answer claims no more than was measured, and suggests only what can be done.

use harness::{Project, project};

use crate::{assert_first, assert_tells, unwrapped};

const WHY: &str = "ramjob why --time-limit 1h";
const USES_MAP: &str = "{ std::map<int, int> map; return map[1]; }\n";

/// `b.cpp` calls a function of `a.cpp`. The unity file names both by way of `..`, as Meson's does.
fn with_dependent_members() -> Project {
    let project = project!();
    project
        .write("a.cpp", "static int one() { return 1; }\n")
        .write("b.cpp", "#include <map>\nint b() { return one() + std::map<int, int>()[1]; }\n")
        .write("c.cpp", "int c;\n")
        .write("build/unity.cxx", "#include \"../a.cpp\"\n#include \"../b.cpp\"\n#include \"../c.cpp\"\n")
        .write("build/build.ninja", "rule cc\n  command = g++ -c $in -o $out\nbuild unity.o: cc unity.cxx\n");
    project
}

#[test]
fn a_member_that_needs_the_others_is_ranked_after_them() {
    let run = with_dependent_members().sh(&format!("{WHY} b.cpp"));
    run.ok().says("do not compile alone: b.cpp").never_says("build/..").never_says("fewer members");
    assert_first(&run, "What each part of b.cpp", "#include <map>");
}

#[test]
fn nobody_is_told_to_remove_a_member() {
    let run = with_dependent_members().sh(&format!("{WHY} build/unity.cxx"));
    assert_tells(run.ok().never_says("Remove"), "Compile that source by itself");
}

#[test]
fn nobody_is_told_to_edit_a_system_header() {
    let project = project!();
    project.write("a.cpp", "#include <map>\n#include <set>\n");
    let run = project.sh(&format!("{WHY} -- g++ -c a.cpp"));
    assert_tells(run.ok(), "the same system headers also come in through <set>");
    assert!(!unwrapped(&run).contains("Make that header lighter"), "{run}");
}

#[test]
fn a_cost_that_a_later_function_would_take_over_is_not_promised_as_a_saving() {
    let project = project!();
    project.write("a.cpp", format!("#include <map>\nint one() {USES_MAP}int two() {USES_MAP}"));
    assert_tells(project.sh(&format!("{WHY} -- g++ -c a.cpp")).ok(), "without it, the file still needs");
}

#[test]
fn a_file_is_divided_whatever_its_directory_is_called() {
    let project = project!();
    project.write("a \"b/a.h", "#include <map>\n").write("a \"b/a.cpp", "#include \"a.h\"\nint a;\n");
    let run = project.sh(&format!("{WHY} -- g++ -c a*/a.cpp"));
    assert_first(run.ok(), "What each part", "line 1  #include \"a.h\"");
}

#[test]
fn without_experiments_nothing_is_blamed_or_cleared() {
    let project = project!();
    project.write("a.cpp", "#include <map>\n");
    let run = project.sh("ramjob why --time-limit 0s -- g++ -c a.cpp");
    assert_first(run.ok().never_says("<map>"), "What would help most", "Too little was tried");
}

#[test]
fn a_precompiled_header_that_is_not_built_yet_is_mentioned() {
    let project = project!();
    project.write("all.h", "int a();\n").write("a.cpp", "int a() { return 1; }\n").write(
        "build.ninja",
        "rule cc\n  command = g++ $flags -c $in -o $out\nbuild all.h.gch: cc all.h\n\
         build a.o: cc a.cpp\n  flags = -include all.h\n",
    );
    let why = "ramjob why --time-limit 0s a.cpp";
    project.sh(why).ok().says("all.h.gch is not built yet");
    project.sh(&format!("g++ -c all.h && {why}")).ok().never_says("not built yet");
}
