//! Files with one heavy header, template or kernel, under the real compilers.

use harness::{Project, project, tools};

use crate::{assert_first, assert_tells, section};

/// Cheap to read. Each `Tree<DEPTH, 1>::sum` is 2 to the power of `DEPTH + 1` classes and functions.
const TREE: &str = "#pragma once
template <int Depth, long Id> struct Tree {
    static long sum() { return Tree<Depth - 1, 2 * Id>::sum() + Tree<Depth - 1, 2 * Id + 1>::sum(); }
};
template <long Id> struct Tree<0, Id> { static long sum() { return Id; } };
";
/// Dear to read, even if nothing uses it.
const TABLE: &str = "#pragma once
#include \"light.h\"
template <int Depth, long Id> struct Row { enum { size = Row<Depth - 1, 2 * Id>::size + Row<Depth - 1, 2 * Id + 1>::size }; };
template <long Id> struct Row<0, Id> { enum { size = 1 }; };
const int rows = Row<12, 1>::size;
";
const USES_TREE: &str = "#include \"light.h\"\n#include \"tree.h\"\nnamespace app {\nint one() { return 1; }\n\
    long total() {\n    return Tree<10, 1>::sum();\n}\nint two() { return 2; }\n}\n";
const WHY: &str = "ramjob why --time-limit 1h";

fn with_headers() -> Project {
    let project = project!();
    project.write("light.h", "#pragma once\nint light();\n").write("tree.h", TREE).write("table.h", TABLE);
    project
}

#[test]
fn a_heavy_header_is_named_with_its_heavy_line_and_its_removal_is_measured() {
    let project = with_headers();
    project.write(
        "a.cpp",
        "\u{feff}#include <stddef.h>\r\n#include \"table.h\"\r\n#include \"tree.h\"\r\nint a() { return 1; }",
    );
    let run = project.sh(&format!("{WHY} -- g++ -c a.cpp"));
    run.ok().says("[1] compiling a.cpp");
    assert_first(&run, "Steps", "cc1plus");
    assert_first(&run, "What each part of a.cpp", "line 2  #include \"table.h\"");
    assert_first(&run, "What each part of table.h", "const int rows");
    assert_first(&run, "What would help most", "Remove `#include \"table.h\"` (a.cpp:2)");
}

#[test]
fn two_headers_that_share_their_cost_are_both_named() {
    let project = with_headers();
    project.write("one.h", "#include \"table.h\"\n").write("two.h", "#include \"table.h\"\n");
    project.write(
        "a.cpp",
        "#include \"one.h\"\n#include \"tree.h\"\n#include \"two.h\"\nint a() { return rows; }\n",
    );
    let run = project.sh(&format!("{WHY} -- g++ -c a.cpp"));
    run.ok().says("shared with \"two.h\"").never_says("Remove");
    assert_tells(&run, "table.h also comes in through \"two.h\"");
}

#[test]
fn a_cost_that_is_paid_at_instantiation_is_tied_to_its_header() {
    let project = with_headers();
    let run = project.write("a.cpp", USES_TREE).sh(&format!("{WHY} -- g++ -c a.cpp"));
    assert_first(run.ok(), "What each part", "lines 5-7  long total()");
    assert!(section(&run, "What each part")[1].contains("uses Tree from \"tree.h\""), "{run}");
}

#[test]
fn a_member_of_a_unity_file_is_found_and_the_members_are_ranked() {
    let project = with_headers();
    project.write("a.cpp", "int a() { return 1; }\n").write("b.cpp", USES_TREE).write("c.cpp", "int c;\n");
    let members =
        ["a.cpp", "b.cpp", "c.cpp"].map(|name| format!("#include \"{}\"\n", project.path(name).display()));
    project.write("build/unity.cxx", members.concat());
    project
        .write("build/build.ninja", "rule cc\n  command = g++ -c $in -o $out\nbuild unity.o: cc unity.cxx\n");
    let run = project.sh(&format!("{WHY} b.cpp"));
    run.ok().says("build/unity.cxx needs").says("b.cpp is compiled as a part of that file");
    assert_first(&run, "Members", "b.cpp");
    assert_eq!(section(&run, "Members").len(), 3, "{run}");
    assert_first(&run, "What each part of b.cpp", "long total()");
    project.sh(&format!("{WHY} c.cpp")).ok().says("Make b.cpp lighter");
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_cannot_fit_points_to_why_which_answers_without_an_oom_kill() {
    let project = with_headers();
    project.write("a.cpp", USES_TREE.replace("<10,", "<20,"));
    project.write("build.ninja", "rule cc\n  command = g++ -g -c $in -o $out\nbuild a.o: cc a.cpp\n");
    project.capped(120, "ramjob run -- ninja").fails().says("run: ramjob why a.cpp");
    // A tenth of the limit must cover the compile's growth between two samples, even on a busy machine.
    let run = project.capped(300, &format!("{WHY} a.cpp"));
    assert_eq!(run.ok().says("a.cpp does not fit").oom_kills(), 0, "{run}");
    assert_first(&run, "What each part", "over ");
    assert_first(&run, "What would help most", "`long total()` (a.cpp:5)");
    assert_tells(&run, "Without it, the file needs");
}

fn with_clang() -> Project {
    let mut project = with_headers();
    project.link("clang++", tools::installed("hip/usr/lib/llvm-19/bin/clang++"));
    project.env("LD_LIBRARY_PATH", tools::installed("hip/usr/lib/x86_64-linux-gnu"));
    project
}

#[test]
#[ignore = "needs tests/run"]
fn clangs_trace_names_a_hip_kernel() {
    let project = with_clang();
    project.write(
        "k.hip",
        "__attribute__((global)) void first(float* x) { x[0] = 1; }
        __attribute__((global)) void heavy(float* x) {
            #pragma unroll
            for (int i = 0; i < 400; i++) x[i] = x[i + 1] / x[i + 2];
        }",
    );
    let flags =
        "-x hip --offload-arch=gfx90a --offload-arch=gfx1100 -nogpuinc -nogpulib --cuda-device-only -O2";
    let run = project.sh(&format!("ramjob why --time-limit 0s -- clang++ {flags} -c k.hip"));
    assert_first(run.ok(), "Kernels", "heavy");
    assert_tells(&run, "alone, which needs most");
}

#[test]
#[ignore = "needs tests/run"]
fn clangs_trace_names_the_header_and_the_template() {
    let project = with_clang();
    project.write("a.cpp", format!("#include \"table.h\"\n{}", USES_TREE.replace("<10,", "<12,")));
    let run = project.sh(&format!("{WHY} -- clang++ -c a.cpp -ftime-trace=. -MJ a.json && ls"));
    run.ok().never_says(".json");
    assert_first(&run, "Headers", "table.h");
    assert_first(&run, "Templates", "Tree, from \"tree.h\"");
    assert_first(&run, "Includes after", "\"tree.h\"");
}

#[test]
#[ignore = "needs tests/run"]
fn nvccs_trace_names_the_kernel() {
    let mut project = project!();
    project.with_cuda().write(
        "k.cu",
        "__global__ void first(float* x) { x[0] = 1; }
        template <int N> __global__ void heavy(float* x) {
            float sum = x[0];
            #pragma unroll
            for (int i = 0; i < N; i++) sum += sinf(sum) * x[i];
            x[1] = sum;
        }
        template __global__ void heavy<2>(float*);
        template __global__ void heavy<200>(float*);
        __global__ void last(float* x) { x[0] = 2; }",
    );
    let run = project.sh("ramjob why --time-limit 0s -- nvcc -arch=sm_80 -cubin --keep k.cu && ls");
    assert_first(run.ok(), "Steps", "for sm_80");
    assert_first(&run, "Kernels", "heavy<200>");
    assert!(run.stdout.ends_with(".\nk.cu\n"), "{run}");
}
