//! Placeholders let a build get past the files that a shard skips, and no placeholder outlives its shard.

use harness::wait_until;
use nix::sys::signal::Signal;

use crate::farm::{self, Farm, SUM};

/// Variables that turn the hook off. Only a compiler that is called by its bare name then meets a shim, as on
/// systems without the hook.
const SHIMS_ALONE: &str = "RAMJOB_HOOK=0 PATH=$(ramjob shims):$PATH";

#[test]
#[ignore = "needs tests/run"]
fn a_shard_leaves_nothing_built_and_a_later_build_in_its_tree_is_right() {
    let project = farm::project();
    for tool in ["make", "ninja"] {
        project
            .shard(
                1,
                2,
                &format!("sh -c '{tool} && mkdir $HOME/kept && cp lib* app $HOME/kept/ && echo done'")
                    .replace("$HOME", &project.outside("home").to_string_lossy()),
            )
            .ok();
        let left = project.sh("find m1 ~/kept -name '*.o' -o -name 'lib*' -o -name app; rmdir ~/kept");
        assert_eq!(left.ok().stdout, "");
        assert_eq!(project.sh(&format!("cd m1/deeper; {tool} >&2; ./app")).ok().stdout, SUM);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn every_shard_and_the_assembly_can_share_one_tree() {
    let project = farm::project();
    let script =
        "for m in 1 2 3 2; do ramjob run --shard $m/3 -- ninja; done; ramjob run --assemble -- ninja; ./app";
    project.on("one", script).ok().says("reused 7 of 7").says(SUM);
}

#[test]
#[ignore = "needs tests/run"]
fn what_a_killed_shard_leaves_where_nothing_watches_cannot_be_loaded_and_is_rebuilt() {
    let mut project = farm::project();
    project.env("RAMJOB_SHARD_WATCH", "0");
    for (tool, loading) in
        [("make", "python3 -c 'import ctypes; ctypes.CDLL(\"./libf.so\")'"), ("ninja", "./app")]
    {
        let script = format!(
            "cp -r origin {tool}; cd {tool}; exec ramjob run --shard 1/2 -- sh -c '{tool}; touch built; exec sleep 600'"
        );
        let shard = project.start(&script);
        wait_until("the shard has built", || project.path(tool).join("built").exists());
        shard.signal_group(Signal::SIGKILL);
        shard.finish().fails();
        project.sh(&format!("cd {tool}; {loading}")).fails().says("left out by a shard");
        assert_eq!(project.sh(&format!("cd {tool}; {tool} >&2; ./app")).ok().stdout, SUM);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_program_that_the_build_runs_is_really_built() {
    let project = farm::project();
    project.write("origin/src/user.c", "#include \"../sum.h\"\n_Static_assert(SUM == 210, \"\");\n");
    let recipe = "echo \"#define SUM $$(./app)\" >sum.h";
    let ninja = format!(
        "rule gen\n  command = {recipe}\nbuild sum.h: gen app\nbuild user.o: cc src/user.c | sum.h\n"
    );
    project.write("origin/build.ninja", project.read("origin/build.ninja") + &ninja);
    project.write(
        "origin/Makefile",
        project.read("origin/Makefile") + &format!("user.o: sum.h\nsum.h: app\n\t{recipe}\n"),
    );
    for command in ["ninja", "make user.o"] {
        project.shards(2, command);
        assert_eq!(project.read("m1/deeper/sum.h"), "#define SUM 210\n");
        project.assemble("", command).ok().says("reused 8 of 8");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn home_made_probes_get_true_answers_on_every_shard() {
    let project = farm::project();
    project.write("origin/checks/absent.c", "#include <no_such_header.h>\n").script(
        "origin/configure",
        r#"try() { if gcc "$@" 2>/dev/null; then echo yes; else echo no; fi; }
echo 'int main(void) { return no_such_function(); }' >t.c
try -c t.c -o t.o
try t.o -o t
try -fno-such-flag -c t.c -o t.o
try -c checks/absent.c -o t.o"#,
    );
    for index in 1..=3 {
        let outcome = project.on(
            "m",
            &format!(
                "RAMJOB_SHARD_EXCLUDE=checks ramjob run --shard {index}/3 -- sh -c './configure && make >&2'"
            ),
        );
        assert_eq!(outcome.ok().stdout, "yes\nno\nno\nno\n");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_users_own_ccache_never_gets_a_placeholder_whichever_side_of_the_shim_it_is_on() {
    let in_front = "/usr/bin/ccache $(shell ramjob shims)/gcc";
    for (compiler, way_in, keeps) in [("/usr/bin/ccache gcc", "", true), (in_front, SHIMS_ALONE, false)] {
        let project = farm::project();
        project.write("origin/Makefile", project.read("origin/Makefile").replace("gcc $(CFLAGS)", compiler));
        for index in 1..=2 {
            let shard = format!("{way_in} ramjob run --shard {index}/2 --shard-dir $OUT -- make");
            project.on(&format!("m{index}/deeper"), &shard).ok();
        }
        assert_eq!(project.compiled(), farm::SOURCES);
        let stats = project.sh("ccache --print-stats").stdout;
        assert_eq!(stats.contains("\ncache_miss\t7\n"), keeps, "{stats}");
        assert_eq!(project.sh("cd m1/deeper; ramjob run -- make >&2; ./app").ok().stdout, SUM);
        project.assemble("", "make").ok().says("reused 7 of 7");
        assert_eq!(project.sh("last/app").ok().stdout, SUM);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_cache_that_cannot_be_turned_off_gets_real_objects() {
    let project = farm::project();
    let front = "env -u CCACHE_DISABLE /usr/bin/ccache $(shell ramjob shims)/gcc";
    project.write("origin/Makefile", project.read("origin/Makefile").replace("gcc $(CFLAGS)", front));
    project.on("m", &format!("{SHIMS_ALONE} ramjob run --shard 1/2 -- make")).fails().says("(behind ccache)");
    assert_eq!(project.compiled().iter().filter(|name| *name == "f1.c").count(), 1);
    assert_eq!(project.sh("m/app").ok().stdout, SUM);
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_that_bypasses_the_shims_is_named() {
    let project = farm::project();
    let bypass =
        |edit: &str| format!("sed -i '{edit}' Makefile; {SHIMS_ALONE} ramjob run --shard 1/1 -- make");
    project.on("m", &bypass("s|gcc|/usr/bin/gcc|")).fails().says("bypasses the shims cannot be sharded");
    assert!(project.sh("find m -name manifest.jsonl").stdout.is_empty());

    project.script("origin/direct", "exec /usr/bin/gcc \"$@\"");
    let extra =
        "rule direct\n  command = ./direct -Iinclude -c $in -o $out\nbuild again.o: direct src/f1.c\n";
    project.write("origin/build.ninja", project.read("origin/build.ninja") + extra);
    project
        .on("m", &format!("{SHIMS_ALONE} ramjob run --shard 1/1 -- ninja"))
        .ok()
        .says("cannot be sharded: src/f1.c");
}

#[test]
#[ignore = "needs tests/run"]
fn a_failure_of_the_build_is_the_shards_failure() {
    let project = farm::project();
    project.shard(1, 2, "sh -c 'ninja; exit 7'").exits(7).says("wrote no manifest");
    project.write("origin/src/f3.c", "not C");
    let statuses = [1, 2].map(|index| project.shard(index, 2, "ninja").status);
    assert!(statuses == [0, 1] || statuses == [1, 0], "{statuses:?}");
    project.assemble("", "ninja").refuses("is missing its manifest");
}

#[test]
#[ignore = "needs tests/run"]
fn what_cmake_installs_from_a_shard_is_taken_back() {
    let project = farm::project();
    project.write(
        "origin/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)
project(p C)
include_directories(include)
file(GLOB parts src/f*.c)
add_library(f SHARED ${parts})
add_executable(app src/main.c)
target_link_libraries(app f)
set_target_properties(f app PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS f app)
",
    );
    project.script(
        "origin/recipe",
        "cmake -G Ninja -B b -DCMAKE_INSTALL_PREFIX=$HOME/prefix && ninja -C b install && echo went on",
    );
    project.shard(1, 2, "./recipe").ok().says("went on");
    assert_eq!(project.sh("find ~/prefix -type f").ok().stdout, "");
}

#[test]
#[ignore = "needs tests/run"]
fn a_meson_generator_is_built_from_its_thin_archive() {
    let project = farm::project();
    project.write("origin/src/user.c", "int sum =\n#include \"sum.h\"\n;\n").write(
        "origin/meson.build",
        "project('p', 'c')
parts = []
foreach n : [1, 2, 3, 4, 5, 6]
  parts += 'src/f@0@.c'.format(n)
endforeach
f = static_library('f', parts, include_directories: 'include')
app = executable('app', 'src/main.c', link_with: f)
sum = custom_target(output: 'sum.h', command: [app], capture: true)
shared_library('user', 'src/user.c', sum)
",
    );
    let command = "sh -c 'meson setup b && ninja -C b'";
    project.shards(2, command);
    assert_eq!(project.read("m1/deeper/b/sum.h"), SUM);
    project.assemble("", command).ok().says("reused 8 of 8");
}
