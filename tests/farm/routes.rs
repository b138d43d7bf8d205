//! Compression and sharding for an nvcc that is called by its path, and builds that clean their environment.

use harness::{Project, project, tools};

/// As flashinfer writes it: one manifest for each module, under one at the top.
fn modules() -> Project {
    let mut project = project!();
    project.with_cuda().env("CUDA_HOME", tools::installed("cuda"));
    let rules = format!(
        "cuda_home = {}\nnvcc = $cuda_home/bin/nvcc\nrule cuda\n  command = $nvcc -arch=sm_80 $\n    -c $in -o $out\n",
        tools::installed("cuda").display()
    );
    for name in ["a", "b"] {
        project.write(&format!("{name}.cu"), format!("__global__ void {name}(float* x) {{ *x = 1; }}"));
        project.write(&format!("{name}.ninja"), format!("{rules}build {name}.o: cuda {name}.cu\n"));
    }
    project.write("build.ninja", "builddir = logs\nsubninja a.ninja\nsubninja b.ninja\n");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn a_manifest_that_names_nvcc_by_its_path_is_compressed_and_nothing_is_rebuilt() {
    let project = modules();
    project.sh("ninja a.o; ramjob run --compress -- ninja").ok().says("1 compile in");
    project.sh("ramjob check --compressed b.o; ninja").ok().says("no work to do");
    project.sh("ramjob check --compressed a.o").exits(1);
}

#[test]
#[ignore = "needs tests/run"]
fn such_a_manifest_is_sharded() {
    let project = modules();
    for shard in ["1/2", "2/2"] {
        project.sh(&format!("ramjob run --shard {shard} -- ninja")).ok().says("compiled 1 of 2");
    }
    project.sh("ramjob run --assemble -- ninja; ramjob check --arch 80 a.o b.o").ok().says("reused 2 of 2");
}

#[test]
#[ignore = "needs tests/run"]
fn a_cmake_tree_that_was_configured_without_ramjob_is_regenerated_and_compressed() {
    let mut project = project!();
    project
        .with_cuda()
        .sh("cp $CHECKOUT/examples/cmake-cuda/* .; cmake -B b -G Ninja -DCMAKE_CUDA_ARCHITECTURES=80")
        .ok();
    project.sh("sed -i s/'(saxpy main'/'(renamed main'/ CMakeLists.txt; ramjob run --compress -- cmake --build b").ok().never_says("adopted");
    project.sh("ramjob check --compressed --arch 80 b/renamed; ninja -C b").ok().says("no work to do");
}

#[test]
#[ignore = "needs tests/run"]
fn a_script_that_calls_nvcc_by_its_path_is_compressed_and_without_the_hook_it_is_named() {
    let project = modules();
    project.script("build", "for name in a b; do $CUDA_HOME/bin/nvcc -c $name.cu; done");
    project.sh("ramjob run --compress -- ./build; ramjob check --compressed a.o b.o").ok();
    project.sh("RAMJOB_HOOK=0 ramjob run --compress -- ./build").exits(1).says("a.cu, b.cu were built by");
}

#[test]
#[ignore = "needs tests/run"]
fn a_tool_that_cleans_the_environment_stays_in_the_run() {
    let project = modules();
    project.write("Makefile", "a.o: a.cu\n\tnvcc -arch=sm_80 -c a.cu\n");
    project
        .sh("ramjob run --compress --gate -- sh -c 'exec env -i PATH=$PATH make'")
        .ok()
        .says("1 compile in");
    project.sh("ramjob check --compressed a.o").ok();
    // With a state directory of its own, it is meant to be a build of its own.
    let apart = "rm a.o; ramjob run -- sh -c 'env -i PATH=$PATH RAMJOB_STATE_DIR=$PWD/other make'";
    project.sh(apart).ok().says("nothing was compiled");
}

#[test]
#[ignore = "needs tests/run"]
fn a_new_cmake_tree_and_a_shard_work_where_tmp_is_noexec() {
    let mut project = project!();
    project.env("RUNTIME", format!("/tmp/ramjob-{}", nix::unistd::getuid()));
    project
        .write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(a C)\nadd_library(a a.c)")
        .write("a.c", "int a;");
    project.script("build", "rm -rf $TMPDIR/b; cmake -B $TMPDIR/b -G Ninja && cmake --build $TMPDIR/b");
    project.script(
        "both",
        "set -e; mkdir -p -m 700 $RUNTIME
         for dir in $RUNTIME $TMPDIR; do mount -t tmpfs -o noexec,mode=700 none $dir; done
         ramjob run --shard 1/1 -- ./build; ramjob run --assemble -- ./build",
    );
    project.sh("unshare --mount ./both").ok().says("reused 1 of 1");
}
