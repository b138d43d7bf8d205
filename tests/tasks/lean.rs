//! Tasks that do not fit alone as they were written.

use harness::{Project, project, tools};

use crate::is_spared;

/// g++ 12 needs 196 MiB for this, and a fifth less when it collects its garbage sooner.
const TEMPLATES: &str = "
#include <deque>
#include <set>
#include <algorithm>
template <int N> struct Key { int n; bool operator<(Key other) const { return n < other.n; } };
template <int N> int use() {
    std::deque<Key<N>> keys(3);
    std::stable_sort(keys.begin(), keys.end());
    return std::set<Key<N>>(keys.begin(), keys.end()).size() + use<N - 1>();
}
template <> int use<0>() { return 0; }
int all() { return use<14>(); }
";

#[test]
#[ignore = "needs tests/run"]
fn one_big_file_is_retried_with_earlier_garbage_collection_and_that_is_remembered() {
    let project = project!();
    project.write("t.cpp", TEMPLATES).sh("c++ -c t.cpp -o plain.o").ok();
    let build = "ramjob run -- c++ -c t.cpp; cmp t.o plain.o; rm t.o";
    assert!(project.capped(182, build).ok().says("trade time for memory").oom_kills() > 0);
    assert_eq!(project.capped(182, build).ok().says("0 retries").oom_kills(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn where_nothing_helps_or_the_object_would_change_the_error_says_what_would() {
    let mut project = project!();
    project.with_standin().write("big.cpp", "cicc 200 100 0");
    let lean = project.capped(100, "ramjob g++ -c big.cpp");
    lean.fails()
        .says("big.cpp ran out of memory even alone, and with settings that spare memory")
        .says("Raise that limit");
    assert_eq!(project.starts("big.cpp"), 2);

    project
        .capped(100, "ramjob g++ -g -c big.cpp")
        .fails()
        .says("even alone: ")
        .says("--param=ggc-min-expand=10");
    assert_eq!(project.starts("big.cpp"), 3);
}

/// Two objects for link-time optimisation, each with one long function.
fn lto_objects(project: &Project, compile: &str, statements: usize) {
    for n in 1..=2 {
        let body = "x = x * 5 + table[x & 15]; if (x & 2) table[x & 7] = x;\n".repeat(statements);
        project
            .write(&format!("f{n}.c"), format!("int f{n}(int *table, int x) {{ {body} return x - {n}; }}"));
    }
    project.sh(&format!("{compile} -fPIC -c f1.c f2.c")).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn the_partitions_of_a_link_take_turns() {
    let project = project!();
    lto_objects(&project, "gcc -flto", 3500);
    let link = |jobs| format!("gcc -flto={jobs} -flto-partition=1to1 -shared f1.o f2.o -o x.so");
    project.sh(&format!("{}; mv x.so plain.so", link(2))).ok();
    is_spared(&project, 200, &link(2), &format!("ramjob run --jobs 2 -- {}; cmp x.so plain.so", link(2)));
    project.sh("ramjob profile export").says(r#""arch":"partition "#);
}

/// The real clang and lld, behind a script that takes too much for as long as they would have threads.
#[test]
#[ignore = "needs tests/run"]
fn a_thin_lto_link_is_retried_on_one_thread_and_makes_the_same_library() {
    let mut project = project!();
    let root = tools::installed("hip/usr");
    project
        .with_standin()
        .env("LD_LIBRARY_PATH", format!("{0}/lib/x86_64-linux-gnu:{0}/lib/llvm-19/lib", root.display()));
    let clang = format!("{}/lib/llvm-19/bin/clang", root.display());
    lto_objects(&project, &format!("{clang} -O1 -flto=thin"), 20);
    let script = format!(
        r#"case "$*" in --version | *-flto-jobs=1*--threads=1*) exec {clang} "$@" ;; esac; hog 400 50 0"#
    );
    let flags = "-flto=thin -flto-jobs=2 -fuse-ld=lld -shared f1.o f2.o -o x.so";
    project.script("../bin/clang", &script).sh(&format!("{clang} {flags}; mv x.so plain.so")).ok();
    project.capped(300, &format!("ramjob clang {flags}; cmp x.so plain.so")).ok();
}
