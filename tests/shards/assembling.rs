//! The assembly reports each fault of a shard, so that no fault leads to a build that is silently slow.

use crate::farm::{self, Farm};

#[test]
#[ignore = "needs tests/run"]
fn each_fault_of_a_shard_is_named_before_the_build_starts() {
    let project = farm::project();
    project.shards(3, "ninja");
    project.sh("cp -r out whole").ok();
    project.write("times.jsonl", farm::profile(&[("src/f1.c", 5)]));
    let redo = |flags: &str| {
        format!("rm -r $OUT/shard-2*; ramjob run {flags} --shard-dir $OUT -- ninja >/dev/null 2>&1")
    };
    let an_object = "$(find $OUT/shard-2-of-3/objects -type f | head -1)";
    for (damage, expected) in [
        ("rm -r $OUT/shard-2*", "shard 2/3 is missing"),
        ("rm -r $OUT/shard-2*/*", "shard 2/3 is empty"),
        ("rm -r $OUT/shard-2*/objects", "shard 2/3 is empty"),
        (": >$OUT/shard-2-of-3/manifest.jsonl", "shard 2/3 is empty"),
        ("mkdir $OUT/again; cp -r $OUT/shard-2* $OUT/again", "shard 2/3 is duplicated"),
        ("truncate -s -30 $OUT/shard-2*/manifest.jsonl", "shard 2/3 is truncated"),
        (&format!("truncate -s -1 {an_object}"), "shard 2/3 is truncated"),
        (&format!("rm {an_object}"), "shard 2/3 is truncated"),
        ("sed -i 's/manifest\":1/manifest\":2/' $OUT/shard-2*/manifest.jsonl", "upgrade ramjob"),
        (&redo("--shard 2/4"), "shard 2/4 was made from another plan: its count"),
        (&redo("--shard 2/3 --profile ../times.jsonl"), "shard 2/3 was made from another plan: its profile"),
        (
            &format!(
                "cp src/f1.c src/a.c; echo 'build a.o: cc src/a.c' >>build.ninja; {}",
                redo("--shard 2/3")
            ),
            "shard 2/3 was made from another plan: it gives",
        ),
        (&format!("export CFLAGS=-O2; {}", redo("--shard 2/3")), "shard 2/3 had other flags"),
        ("export RAMJOB_SHARDING=4", "sharding says 4"),
        ("rm -r $OUT/*", "there is no shard in"),
    ] {
        project.sh("rm -r out; cp -r whole out").ok();
        project.assemble(damage, "touch ran").exits(2).refuses(expected);
        assert!(!project.path("last/ran").exists());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn shards_are_found_in_the_folders_that_ci_puts_artifacts_in() {
    let project = farm::project();
    project.shards(2, "ninja");
    project.sh("cd out; mkdir -p a/b; mv shard-1-of-2 a/b; mv shard-2-of-2 renamed").ok();
    project.assemble("", "ninja").ok().says("reused 7 of 7");
}

#[test]
#[ignore = "needs tests/run"]
fn too_little_reuse_fails_before_the_misses_are_compiled() {
    let project = farm::project();
    project.shards(2, "ninja");
    project.compiled();
    let outcome = project.assemble("echo >>include/scale.h", "ninja -k 0");
    outcome.exits(2).says("below min_reuse (90%)").says("scale.h is not as the shard had it");
    assert_eq!(project.compiled(), [""; 0]);

    project.assemble("echo >>src/f1.c", "sh -c 'ninja || true'").fails().says("1 of 7");
    project.assemble("echo >>src/f1.c; export RAMJOB_MIN_REUSE=85%", "ninja").ok().says("reused 6 of 7");
    assert_eq!(project.compiled(), ["f1.c"]);
}

#[test]
#[ignore = "needs tests/run"]
fn a_shard_with_no_share_is_named_but_is_no_fault() {
    let project = farm::project();
    project.shards(2, "ninja f1.o");
    project
        .assemble("", "ninja f1.o")
        .ok()
        .says("is empty, since the plan gave it no file")
        .says("reused 1 of 1");
}

#[test]
#[ignore = "needs tests/run"]
fn a_newer_releases_shard_is_left_intact() {
    let project = farm::project();
    project.write("out/shard-1-of-2/manifest.jsonl", "{\"ramjob_manifest\":2}\n");
    project.shard(1, 2, "ninja").refuses("a newer ramjob");
    assert_eq!(project.read("out/shard-1-of-2/manifest.jsonl"), "{\"ramjob_manifest\":2}\n");
}
