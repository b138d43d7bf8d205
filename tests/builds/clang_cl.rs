//! Microsoft's command lines, through the real clang-cl and lld-link.

use harness::{Project, project, tools};

use crate::{compiled, last_report};

const MANIFEST: &str = "
rule cc
  command = clang-cl /nologo /O2 /showIncludes /I $$PWD/inc /Fo$out /Fdpdb/ -c -- $$PWD/$in
  deps = msvc
rule link
  command = lld-link /nologo /dll /noentry /nodefaultlib @$out.rsp /out:$out
  rspfile = $out.rsp
  rspfile_content = $in
build a.obj: cc src/a.cpp
build a.dll: link a.obj
";

fn example() -> Project {
    let project = project!();
    let llvm = tools::installed("hip/usr/lib/llvm-19");
    let llvm = llvm.display();
    for name in ["clang-cl", "lld-link"] {
        let libraries = format!("{llvm}/lib:{llvm}/../x86_64-linux-gnu");
        let body = format!("LD_LIBRARY_PATH='{libraries}' exec '{llvm}/bin/{name}' \"$@\"");
        project.script(&format!("../bin/{name}"), &body);
    }
    project.write("build.ninja", MANIFEST).write("inc/a.h", "#define ANSWER 42\n");
    project.write("src/a.cpp", "#include <a.h>\n__declspec(dllexport) int answer() { return ANSWER; }\n");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_and_a_link_are_scheduled_and_coreutils_link_gets_no_shim() {
    let project = example();
    project.sh("ramjob run -- ninja; ninja -t deps a.obj").ok().says("inc/a.h");
    let report = last_report(&project);
    assert_eq!(compiled(&report), ["src/a.cpp"]);
    let jobs = report["jobs"].as_array().unwrap();
    assert!(jobs.iter().any(|job| job["kind"] == "link" && job["source"] == "a.dll"), "{jobs:?}");
    project.sh("s=$(ramjob shims); command -v link; test -e $s/lld-link -a ! -e $s/link").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_shards_object_is_taken_over_and_ninja_still_learns_its_headers() {
    let project = example();
    let assemble = "rm -f a.obj .ninja_*; ramjob run --assemble --shard-dir out -- ninja a.obj";
    project.sh("ramjob run --shard 1/1 --shard-dir out -- ninja a.obj").ok();
    project.sh(&format!("{assemble}; ninja -t deps a.obj; test -s a.obj")).ok().says("inc/a.h");
    assert_eq!(compiled(&last_report(&project)), [""; 0]);

    project.write("inc/a.h", "#define ANSWER 43\n").sh(assemble).says("a.h is not as the shard had it");
}

#[test]
#[ignore = "needs tests/run"]
fn no_link_can_use_the_placeholder_of_another_shards_object() {
    let project = example();
    let rules =
        "rule probe\n  command = RAMJOB_DISABLE=1 lld-link /dll /noentry /nodefaultlib /out:x.dll $in; true";
    let edges = "build b.obj: cc src/b.cpp\nbuild all.dll: link a.obj b.obj\nbuild x: probe a.obj b.obj";
    project.write("build.ninja", format!("{MANIFEST}{rules}\n{edges}\n")).write("src/b.cpp", "int b;\n");
    for shard in ["1/2", "2/2"] {
        let outcome = project.sh(&format!("ramjob run --shard {shard} --shard-dir out -- ninja all.dll x"));
        outcome.ok().says("undefined symbol: ramjob-shard-placeholder-").says("compiled 1 of 2");
        project.sh("test ! -e all.dll -a ! -e all.lib -a ! -e x.dll").ok();
    }
    project.sh("ramjob run --assemble --shard-dir out -- ninja all.dll; head -c 2 all.dll").ok().says("MZ");
    assert_eq!(compiled(&last_report(&project)), [""; 0]);
}
