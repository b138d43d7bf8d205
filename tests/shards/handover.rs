//! Objects get from a shard to the assembly through ccache, and a stale object is never reused.

use std::net::{TcpListener, TcpStream};

use harness::{Project, tools, wait_until};

use crate::farm::{self, Farm, SUM};

fn sharded() -> Project {
    let mut project = farm::project();
    project.env("RAMJOB_MIN_REUSE", "0").shards(2, "ninja");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn a_changed_header_source_or_flag_is_compiled_anew_and_named() {
    let project = sharded();
    for (change, sum, cause) in [
        ("echo '#define SCALE 20' >include/scale.h", "420\n", "scale.h is not as the shard had it"),
        ("sed -i 's/1 \\*/2 */' src/f1.c", "220\n", "another version of the source"),
        ("export CFLAGS=-Dreturn=return-", "-210\n", "had other flags"),
    ] {
        project.assemble(change, "ninja").ok().says(cause);
        assert_eq!(project.sh("last/app").stdout, sum);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_header_that_now_comes_first_or_can_now_be_had_is_noticed() {
    let mut project = farm::project();
    project.write("origin/empty/.keep", "").write("origin/shadow/scale.h", "#define SCALE 30\n");
    project.write("origin/feature/double.h", "");
    project.write(
        "origin/include/scale.h",
        "#if __has_include(<double.h>)\n#define SCALE 20\n#else\n#define SCALE 10\n#endif\n",
    );
    project.env("RAMJOB_MIN_REUSE", "0").env("CFLAGS", "-Iempty").shards(2, "ninja");
    for (change, sum) in [
        ("export CFLAGS=-Ishadow", "630\n"),
        ("export CFLAGS=-Ifeature", "420\n"),
        ("cp shadow/* empty", "630\n"),
    ] {
        project.assemble(change, "ninja").ok().says("reused 1 of 7").says("on the include path of only one");
        assert_eq!(project.sh("last/app").stdout, sum);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_header_beside_the_one_that_names_it_is_noticed() {
    for (api, added) in [
        ("#include \"value.h\"\n", "echo '#define SCALE 20' >include/sub/value.h"),
        (
            "#define NAME \"flag.h\"\n#if __has_include(NAME)\n#define SCALE 20\n#else\n#define SCALE 10\n#endif\n",
            "touch include/sub/flag.h",
        ),
    ] {
        let mut project = farm::project();
        project
            .write("origin/include/scale.h", "#include \"sub/api.h\"\n")
            .write("origin/include/sub/api.h", api);
        project.write("origin/include/value.h", "#define SCALE 10\n");
        project.env("RAMJOB_MIN_REUSE", "0").shards(2, "ninja");
        project.assemble("", "ninja").ok().says("reused 7 of 7");
        project.assemble(added, "ninja").ok().says("reused 1 of 7");
        assert_eq!(project.sh("last/app").stdout, "420\n");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn what_only_one_architecture_reads_counts() {
    let mut project = harness::project!();
    let kernel = "#include \"sub/k.h\"\n__global__ void k(int *x) { *x = N; }";
    let header =
        "#if __CUDA_ARCH__ == 900 && __has_include(\"new.h\")\n#define N 2\n#else\n#define N 1\n#endif";
    project
        .with_cuda()
        .env("RAMJOB_MIN_REUSE", "0")
        .write("origin/k.cu", kernel)
        .write("origin/sub/k.h", header);
    project.write("origin/Makefile", "k.o:\n\tnvcc -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_80,code=sm_80 -c $(CURDIR)/k.cu\n");
    project.shards(1, "make");
    project.assemble("", "make").ok().says("reused 1 of 1");
    project.assemble("touch sub/new.h", "make").ok().says("reused 0 of 1");
}

#[test]
#[ignore = "needs tests/run"]
fn shards_of_earlier_releases_open_and_their_objects_are_compiled_again() {
    for release in ["shard-v1", "shard-v1-preprocessed"] {
        let project = harness::project!();
        let copy = format!(
            "cd $CHECKOUT/tests/data; cp -r shard-v1/origin {release}/out $OLDPWD; cp shard-v1/gcc ~/../bin"
        );
        project.sh(&copy).ok();
        project.assemble("", "make").ok().says("not counted against min_reuse: a.c").says("1 compile in");
        project.sh("test -s last/a.o; ramjob profile show out/profile.jsonl").ok().says("a.c (gcc 1.0.0)");
    }
}

/// A project with the one source `a.c`, which `command` compiles.
fn one_file(code: &str, command: &str) -> Project {
    let mut project = harness::project!();
    project.env("RAMJOB_MIN_REUSE", "0").write("origin/a.c", code);
    project.write("origin/Makefile", format!("a.o:\n\t{command}\n"));
    project
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_the_assembler_reads_counts_and_a_word_in_a_comment_does_not() {
    let code = "// .incbin\n#define PULL(file) __asm__(\".inc\" \"lude \" #file)\nPULL(\"table.inc\");\n";
    let project = one_file(code, "gcc -I$${DIR:-data} -c a.c");
    project.write("origin/data/table.inc", ".byte 1\n").write("origin/other/table.inc", ".byte 2\n");
    project.shards(1, "make");
    project.assemble("", "make").ok().says("reused 1 of 1");
    for (change, cause) in [
        ("cp other/table.inc data", "data/table.inc is not as the shard had it"),
        ("export DIR=other", "other/table.inc is not as the shard had it"),
        ("cp other/table.inc .", "table.inc is on the include path of only one"),
    ] {
        project.assemble(change, "make").ok().says("reused 0 of 1").says(cause);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn where_nothing_watches_a_doubtful_compile_is_left_to_the_assembly() {
    for (code, flags, cause) in [
        ("// .incbin\nint a;", "", "reused 1 of 1"),
        ("#define PULL(file) __asm__(\".include \" #file)\nPULL(\"t.inc\");", "", "uses .incbin or .include"),
        (r#"__asm__(".inc" "LUDE \"t.inc\"");"#, "", "uses .incbin or .include"),
        ("int a;", "-g -gsplit-dwarf", "-gsplit-dwarf keeps it"),
    ] {
        let mut project = one_file(code, &format!("gcc {flags} -c a.c"));
        project.env("RAMJOB_SHARD_WATCH", "0").write("origin/t.inc", "").shards(1, "make");
        project.assemble("", "make").ok().says(cause);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn where_nothing_watches_the_version_of_the_compiler_behind_a_script_counts() {
    let mut project = one_file("int a;", "gcc -c a.c");
    let wrapper =
        r#"[ "$1" != --version ] || exec echo "gcc (GCC) ${VERSION:-12.1.0}"; exec /usr/bin/gcc "$@""#;
    project.env("RAMJOB_SHARD_WATCH", "0").script("../bin/gcc", wrapper).shards(1, "make");
    project.assemble("", "make").ok().says("reused 1 of 1");
    project.assemble("export VERSION=13.1.0", "make").ok().says("had another compiler");
}

#[test]
#[ignore = "needs tests/run"]
fn a_precompiled_header_counts_by_its_content_unless_the_build_has_made_it() {
    let precompile = "gcc -x c-header value.h -o value.h.gch";
    let project = one_file("#include \"value.h\"\nint a = VALUE;", "$(FIRST) gcc -c a.c");
    project.write("origin/value.h", "#define VALUE 1\n").sh(&format!("cd origin; {precompile}")).ok();
    project.write("origin/value.h", "#define VALUE 2\n").shards(1, "make");
    project.assemble(precompile, "make").ok().says("value.h.gch is not as the shard had it");

    let make = format!("make 'FIRST={precompile};'");
    project.shards(1, &make);
    project.assemble("", &make).ok().says("reused 1 of 1");
}

#[test]
#[ignore = "needs tests/run"]
fn an_object_that_contains_its_path_is_reused_only_at_that_path() {
    for code in ["const char *name = __FILE__;", "const char *name(void) { return __builtin_FILE(); }"] {
        let project = one_file(code, "gcc -g $(MAP) -c $(CURDIR)/a.c");
        project.shards(1, "make");
        project.assemble("", "make").ok().says("reused 0 of 1").says("the paths differ");
        project.on("m1/deeper", "ramjob run --assemble --shard-dir $OUT -- make").ok().says("reused 1 of 1");

        let mapped = "make 'MAP=-ffile-prefix-map=$(CURDIR)=.'";
        project.shards(1, mapped);
        project.assemble("", mapped).ok().says("reused 1 of 1");

        let temporary = "sh -c 'tree=$(mktemp -d); cp -r . $tree; make -C $tree'";
        project.shards(1, temporary);
        project.assemble("", temporary).ok().says("reused 1 of 1");
        project.assemble("", "make").ok().says("the paths differ");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_system_header_counts_though_the_build_lists_only_its_own() {
    let mut project = farm::project();
    project.sh("cd origin; mv include system").ok();
    project.env("RAMJOB_MIN_REUSE", "0").env("CFLAGS", "-isystem system").shards(2, "ninja");
    project.assemble("echo '#define SCALE 20' >system/scale.h", "ninja").ok();
    assert_eq!(project.sh("last/app").stdout, "420\n");
}

#[test]
#[ignore = "needs tests/run"]
fn awkward_paths_are_handed_over() {
    let project = farm::project();
    project.write(
        "origin/build.ninja",
        project.read("origin/build.ninja").replace("-I$$PWD/include", "\"-I$$PWD/include\""),
    );
    let run = |folder: &str, flag: &str| {
        project.sh(&format!(
            "cp -r origin {folder}; cd {folder}; ramjob run {flag} --shard-dir '../o u$t%20' -- ninja"
        ))
    };
    run("'a b#$c'", "--shard 1/2").ok();
    run("$'\\xff'", "--shard 2/2").ok();
    run("é", "--assemble").ok().says("reused 7 of 7");
}

#[test]
#[ignore = "needs tests/run"]
fn both_generations_of_ccache_work_through_a_folder_and_through_redis() {
    for newer in [false, true] {
        let mut project = farm::project();
        if newer {
            project.newer("ccache").shards(2, "ninja");
            project.assemble("", "ninja").ok().says("reused 7 of 7");
            project.assemble("PATH=/usr/bin:$PATH", "ninja").refuses("use one version");
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = tools::installed("new/bin/redis-server");
        let redis = project.start(&format!(
            "exec '{}' --bind 127.0.0.1 --port {port} --requirepass sesame --save ''",
            server.display()
        ));
        wait_until("Redis listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        project
            .newer("redis-cli")
            .env("RAMJOB_SHARD_STORAGE", format!("redis://sesame@127.0.0.1:{port}|connect-timeout=10000"));

        project.shards(2, "ninja");
        assert_eq!(project.sh("find out -path '*objects*' -type f; ! grep -r sesame out").ok().stdout, "");
        project.compiled();
        project.assemble("", "ninja").ok().says("reused 7 of 7");
        assert_eq!((project.compiled().len(), project.sh("last/app").stdout), (0, SUM.into()));
        project.assemble("unset RAMJOB_SHARD_STORAGE", "ninja").refuses("set shard_storage");

        project.sh(&format!("redis-cli -h 127.0.0.1 -p {port} -a sesame flushall")).ok();
        project.assemble("", "ninja").refuses("shard 1/2 is empty");
        let wrong =
            "RAMJOB_SHARD_STORAGE=${RAMJOB_SHARD_STORAGE/sesame/barley} ramjob run --shard 1/2 -- ninja";
        project.on("m", wrong).refuses("check shard_storage").never_says("barley");
        drop(redis);
    }
}

#[test]
fn a_missing_or_old_ccache_says_how_to_get_one() {
    let project = farm::project();
    let without = "PATH=${PATH%%:*} ramjob run --shard 1/2 -- /bin/true";
    project.on("m", without).refuses("there is none in PATH").says("apt install ccache");
    project.script("../bin/ccache", "echo 'ccache version 4.6.3'");
    project.shard(1, 2, "ninja").refuses("is 4.6.3").says("apt install ccache");
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_with_a_second_result_is_left_to_the_assembly() {
    for (flags, result) in [
        ("-g -gsplit-dwarf", "a.dwo"),
        ("-Wa,-al=listing.txt", "listing.txt"),
        ("-O2 -fopt-info-all=remarks.txt", "remarks.txt"),
    ] {
        let project = one_file("int a(int b) { return b; }", &format!("gcc {flags} -c a.c"));
        project.shard(1, 1, "make").ok().says("left for --assemble");
        project.assemble("unset RAMJOB_MIN_REUSE", "make").refuses(&format!("also writes {result}"));
        project.assemble("", "make").ok();
        assert!(project.path("last").join(result).exists());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_shards_measurements_merge_into_one_profile() {
    let project = sharded();
    project.assemble("", "ninja").ok();
    let merged = project.sh("ramjob profile merge out/*/profile.jsonl | cmp - out/profile.jsonl; ramjob profile show out/profile.jsonl");
    for source in farm::SOURCES {
        assert_eq!(merged.ok().count(&format!("src/{source}")), 1, "{merged}");
    }
    assert!(!project.read("out/profile.jsonl").contains("deeper"));
}
