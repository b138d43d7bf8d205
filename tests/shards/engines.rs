//! The examples in `examples/shards`. Their commands are read from the files, and run as their CI service or
//! cluster would run them.

use std::fs;

use harness::tools;
use serde_json::Value;

use crate::farm::Farm;
use crate::python;

/// The one command in the file `example` that contains `words`.
fn command(example: &str, words: &str) -> String {
    let text = fs::read_to_string(tools::checkout().join("examples/shards").join(example)).unwrap();
    let lines: Vec<_> = text.lines().filter(|line| line.contains(words)).collect();
    assert_eq!(lines.len(), 1, "{lines:?}");
    lines[0].trim_start_matches([' ', '-']).trim_start_matches("run: ").to_owned()
}

/// A project with a stand-in for pip. The real pip has tests of its own, and takes seconds for each call.
fn project_with_quick_pip() -> harness::Project {
    let project = crate::farm::project();
    project.script("../bin/pip", "ninja && mkdir -p \"$4\" && cp app \"$4\"");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn the_github_workflow() {
    let project = project_with_quick_pip();
    // The example has eight shards, and `--gate` fails a shard that gets no file. So the project needs an eighth
    // file.
    project.write("origin/src/f8.c", "int f8;");
    project.write("origin/build.ninja", project.read("origin/build.ninja") + "build f8.o: cc src/f8.c\n");
    project.sh(&format!("GITHUB_OUTPUT=output; {}", command("github.yml", "shard matrix"))).ok();
    let matrix: Value =
        serde_json::from_str(project.read("output").strip_prefix("matrix=").unwrap()).unwrap();
    for job in matrix["include"].as_array().unwrap() {
        let (shard, index) = (&job["shard"], &job["index"]);
        let step = command("github.yml", "run --shard");
        project
            .on("runner", &format!("SHARD={shard}; {step}; mkdir -p $OUT; mv out $OUT/shard-{index}"))
            .ok();
    }
    let step = command("github.yml", "run --assemble");
    project
        .on("runner", &format!("cp -r $OUT out; {step}; dist/app; test -s out/profile.jsonl"))
        .ok()
        .says("from 8 shards")
        .says("8 reused objects")
        .never_says("nothing was compiled")
        .says("210");
    let step = command("github.yml", "ramjob report");
    project.on("runner", &format!("cp -r $OUT out; {step}; test -s report.html")).ok().says("shard 8/8: ");
}

#[test]
#[ignore = "needs tests/run"]
fn the_kubernetes_jobs() {
    let project = project_with_quick_pip();
    let step = |words| command("kubernetes.yaml", words).replace("/shared", "../shared");
    for index in 0..4 {
        project.on("pod", &format!("JOB_COMPLETION_INDEX={index} {}", step("run --shard"))).ok();
    }
    project
        .on("pod", &format!("{}; ../shared/dist/app", step("run --assemble")))
        .ok()
        .says("reused 7 of 7")
        .says("210");
}

#[test]
#[ignore = "needs root and Debian's slurm-wlm, and starts a Slurm of its own"]
fn slow_the_slurm_script_on_a_real_slurm() {
    let project = python::package("setuptools");
    tools::system("sbatch");
    let script = "\"$CHECKOUT/tests/shards/with-slurm\" \"$CHECKOUT/examples/shards/slurm.sh\" tiny-1.tar.gz 3 || status=$?; cat slurm-*.out; exit ${status:-0}";
    project.sh(script).ok().says("shard 3/3 compiled").says("reused 6 of 6");
    python::check_wheel(&project, "dist");
}
