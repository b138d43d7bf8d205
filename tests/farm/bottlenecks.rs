//! The summary names what held a build back, and the change that lifts it.

use harness::{Project, project, tools};

const HELD: &str = "held the build back";

fn four_sources() -> Project {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "hog 1 0 200");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn a_pool_is_named_only_where_it_left_cores_idle() {
    let project = four_sources();
    project.sh("sed -i -e '1i pool narrow\\n  depth = 1' -e '2a\\  pool = narrow' build.ninja").ok();
    let run = project.sh("ramjob run --jobs 4 -- ninja");
    run.ok().says("pool \"narrow\", of depth 1, held the build back").says("raise its depth to 4");
    assert_eq!(project.widest(), 1);
    project.sh("ramjob report").says("pool \"narrow\"");
    project.sh("rm *.o; ramjob run --jobs 1 -- ninja").ok().never_says("pool");
    project.sh("rm f0.cpp.o; ramjob run --jobs 4 -- ninja").ok().never_says(HELD);
}

#[test]
#[ignore = "needs tests/run"]
fn a_pool_from_cmake_comes_with_the_setting_that_made_it() {
    let project = project!();
    (0..4).for_each(|n| _ = project.write(&format!("f{n}.cpp"), "#include <vector>"));
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(a CXX)\nfile(GLOB all *.cpp)\nadd_library(a ${all})",
    );
    let pools = "-DCMAKE_JOB_POOL_COMPILE=compile '-DCMAKE_JOB_POOLS=compile=1;link=2'";
    project.sh(&format!("ramjob run -- cmake -B b -G Ninja {pools}")).ok();
    let build = "ninja -C b -t clean; ramjob run --jobs 4 -- cmake --build b";
    project.sh(build).ok().says("'-DCMAKE_JOB_POOLS=compile=4;link=2'");
    project.sh(&format!("export NVCC_THREADS=4; {build}")).ok().says("unset NVCC_THREADS");
}

#[test]
#[ignore = "needs tests/run"]
fn setuptools_without_ninja_is_named() {
    let project = project!();
    (0..3).for_each(|n| _ = project.write(&format!("f{n}.cpp"), "#include <vector>"));
    project.write(
        "setup.py",
        "import glob, os, setuptools
extension = setuptools.Extension('a', glob.glob('*.cpp'), extra_compile_args=os.environ['FLAGS'].split())
setuptools.setup(name='a', ext_modules=[extension])",
    );
    let python = tools::installed("python/bin/python");
    let build = format!("ramjob run --jobs 4 -- {} setup.py -q build_ext --force", python.display());
    let serial = "setuptools, which without ninja compiles one file at a time, held the build back";
    project.sh(&format!("FLAGS= {build}")).ok().says(serial).says("ParallelCompile");
    // As torch marks its extensions.
    let torchs = format!("FLAGS=-DTORCH_EXTENSION_NAME=a {build}");
    project.sh(&torchs).ok().says(serial).says("remove use_ninja=False");
    let no_ninja = "ln -s /usr/bin/{*g++*,*gcc*,as,ld} ../bin; export PATH=$(realpath ../bin)";
    project.sh(&format!("{no_ninja}; {torchs}")).ok().says("pip install ninja");
}

#[test]
#[ignore = "needs tests/run"]
fn a_ceiling_that_is_left_over_is_named() {
    four_sources()
        .sh("MAX_JOBS=1 ramjob run -- ninja")
        .ok()
        .says("1 (MAX_JOBS) held the build back")
        .says("remove it");
}
