//! A package with a ninja for each extension is balanced as a whole.

use harness::Project;

use crate::farm::{self, Farm};

/// A package with four extensions of two sources each, and one source that nothing compiles. Its script `all` runs
/// the four ninjas at once.
fn package() -> Project {
    let project = farm::project();
    project.sh("rm -r origin").ok();
    project.write("origin/pyproject.toml", "[project]\nname = 'four'").write("origin/tests/unused.cpp", "");
    for name in ["alpha", "beta", "delta", "gamma"] {
        let mut manifest = "rule cc\n  command = gcc -c $in -o $out\n".to_owned();
        for part in ["bind", "kernel"] {
            project.write(&format!("origin/{name}/src/{name}_{part}.c"), format!("int {name}_{part};"));
            manifest += &format!("build {part}.o: cc src/{name}_{part}.c\n");
        }
        project.write(&format!("origin/{name}/build.ninja"), manifest);
    }
    project.script("origin/all", "for name in alpha beta delta gamma; do ninja -C $name & done; wait");
    project
}

/// Runs `count` shards, and returns the files that each has compiled.
fn shares(project: &Project, count: u32, flags: &str) -> Vec<Vec<String>> {
    let share = |index| {
        project
            .on("machine", &format!("ramjob run --shard {index}/{count} --shard-dir $OUT {flags} -- ./all"))
            .ok();
        project.compiled()
    };
    (1..=count).map(share).collect()
}

#[test]
#[ignore = "needs tests/run"]
fn without_a_profile_each_shard_gets_as_many_files() {
    let project = package();
    assert_eq!(shares(&project, 4, "").iter().map(Vec::len).collect::<Vec<_>>(), [2; 4]);
    project.assemble("", "./all").ok().says("reused 8 of 8");
}

#[test]
#[ignore = "needs tests/run"]
fn with_a_profile_each_gets_as_much_time_whatever_other_packages_the_profile_has() {
    let project = package();
    let rows = |package: &str, slow: &str| {
        let names = ["alpha", "beta", "delta", "gamma"]
            .map(|name| ["bind", "kernel"].map(|part| format!("{name}/src/{name}_{part}.c")));
        let seconds: Vec<_> = names
            .as_flattened()
            .iter()
            .map(|name| (&**name, if name.contains(slow) { 70 } else { 10 }))
            .collect();
        farm::profile(&seconds).replace(r#"{"source""#, &format!(r#"{{"package":"{package}","source""#))
    };
    let other = rows("other", "beta");
    project.write("origin/profile.jsonl", rows("four", "alpha_kernel") + other.split_once('\n').unwrap().1);
    let mut shares = shares(&project, 2, "--profile profile.jsonl");
    shares.sort_by_key(Vec::len);
    assert_eq!((&shares[0][..], shares[1].len()), (&["alpha_kernel.c".to_owned()][..], 7));
}
