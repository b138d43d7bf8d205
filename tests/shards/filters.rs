//! The settings that say who selects a shard's files, and which files are worth sharding.

use crate::farm::{self, Farm, SOURCES, SUM};

/// A build that selects its own sources, with `main.c` on every shard.
const SELECTING: &str = r#"for n in 1 2 3 4 5 6; do
  if [ $((n % ${RAMJOB_SHARD_COUNT:-1} + 1)) = "${RAMJOB_SHARD_INDEX:-1}" ]; then gcc -fPIC -Iinclude -c src/f$n.c; fi
done
gcc -c src/main.c && gcc -shared f*.o -o libf.so && ar qcs libf.a f*.o && gcc main.o libf.a -o app"#;

#[test]
#[ignore = "needs tests/run"]
fn with_the_source_filter_the_build_selects_and_no_partial_library_is_left() {
    let project = farm::project();
    project.script("origin/build", SELECTING).write("origin/ramjob.toml", "shard_filter = 'source'\n");
    project.shard(1, 2, "./build").ok();
    assert_eq!(project.compiled(), ["f2.c", "f4.c", "f6.c", "main.c"]);
    assert_eq!(project.sh("find m1 -name 'lib*' -o -name app").ok().stdout, "");
    project.shard(2, 2, "./build").ok();
    project.assemble("", "./build").ok().says("reused 7 of 7");
    assert_eq!(project.sh("last/app").stdout, SUM);
}

#[test]
#[ignore = "needs tests/run"]
fn a_source_filter_that_the_build_ignores_is_an_error() {
    let mut project = farm::project();
    project.env("RAMJOB_SHARD_FILTER", "source").shards(2, "ninja");
    project.assemble("", "ninja").refuses("excludes nothing");
}

#[test]
#[ignore = "needs tests/run"]
fn two_filters_at_once_are_an_error() {
    let project = farm::project();
    project.on("m", "RAMJOB_SHARD_FILTER=seat,source ramjob run --shard 1/2 -- ninja").refuses("two filters");
    project.shard(1, 2, "ninja f1.o f2.o").ok();
    project.shard(2, 2, "ninja f3.o f4.o").ok();
    project.assemble("", "ninja").refuses("two filters");
}

#[test]
#[ignore = "needs tests/run"]
fn what_is_not_worth_sharding_is_compiled_once_by_the_assembly() {
    let project = farm::project();
    project.write("origin/ramjob.toml", "shard_include = ['f*.c']\nshard_exclude = ['src/f6.c']\n");
    project.shards(2, "ninja");
    assert_eq!(project.compiled(), SOURCES[..5]);
    project.assemble("", "ninja").ok().says("reused 5 of 5");
    assert_eq!(
        (project.compiled(), project.sh("last/app").stdout),
        (vec!["f6.c".into(), "main.c".into()], SUM.into())
    );

    project.write("origin/ramjob.toml", "shard_exclude = ['*.cpp']\n");
    project.shard(1, 2, "ninja").fails().says("\"*.cpp\" excludes nothing");
}

#[test]
#[ignore = "needs tests/run"]
fn a_package_has_its_own_count_and_platforms() {
    let project = farm::project();
    project.write(
        "origin/ramjob.toml",
        "[package.wide]\nsharding = 2\n[package.elsewhere]\nsharding = 2\nsharding_platforms = ['linux-s390x']\n",
    );
    project.on("m", "RAMJOB_PACKAGE=wide ramjob run --shard 2 -- ninja").ok().says("shard 2/2 compiled");
    project.on("m", "ramjob shard matrix --package elsewhere --platform linux-s390x").says("2/2");
    project.on("m", "ramjob shard matrix --package elsewhere").says("1/1").never_says("/2");

    project.compiled();
    project
        .on("m", "RAMJOB_PACKAGE=elsewhere ramjob run --shard 1/1 -- ninja")
        .ok()
        .says("sharding_platforms");
    assert_eq!(project.compiled(), [""; 0]);
    project.assemble("export RAMJOB_PACKAGE=elsewhere", "ninja").ok();
    assert_eq!(project.compiled(), SOURCES);
}
