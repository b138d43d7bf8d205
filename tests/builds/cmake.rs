//! Each way into a CMake project.

use harness::{Project, project, tools};

use crate::{compiled, last_report};

const HELLO: [&str; 3] = ["answer.cpp", "greeting.cpp", "main.cpp"];

fn example(name: &str, newer: bool) -> Project {
    let mut project = project!();
    if newer {
        project.newer("cmake").newer("ninja").newer("make");
    }
    project
        .sh(&format!("cp $CHECKOUT/examples/{name}/{{*.[ch]*,CMakeLists.txt}} .; cmake --version"))
        .says(if newer { "version 4." } else { "version 3.25" });
    project
}

fn prepend(project: &Project, lines: &str) {
    project.write(
        "CMakeLists.txt",
        project.read("CMakeLists.txt").replace("add_executable", &format!("{lines}\nadd_executable")),
    );
}

#[test]
#[ignore = "needs tests/run"]
fn each_way_in_schedules_every_compile_and_the_link() {
    let ways = [
        "cmake -B b -DCMAKE_CXX_COMPILER_LAUNCHER=ramjob -DCMAKE_CXX_LINKER_LAUNCHER=ramjob; cmake --build b",
        "ramjob cmake-module > 'a b.cmake'; cmake -B b \"-DCMAKE_PROJECT_INCLUDE=$PWD/a b.cmake\"; cmake --build b",
        "PATH=$(ramjob shims):$PATH; cmake -B b; cmake --build b",
        "ramjob run -- sh -ec \"$(which cmake) -B b; $(which cmake) --build b\"",
    ];
    for newer in [false, true] {
        let project = example("hello", newer);
        for (generator, way) in
            ["Ninja", "Unix Makefiles"].into_iter().flat_map(|generator| ways.map(|way| (generator, way)))
        {
            project
                .sh(&format!("rm -rf b; export CMAKE_GENERATOR='{generator}'; {way}; b/hello"))
                .ok()
                .says("hello 42")
                .never_says("arning");
            let report = last_report(&project);
            assert_eq!(
                (compiled(&report), &report["links"], &report["adopted"]),
                (HELLO.into(), &1.into(), &0.into()),
                "{generator}: {way}"
            );
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn going_in_and_out_of_ramjob_rebuilds_nothing() {
    for (newer, generator) in [(false, "Ninja"), (true, "Ninja"), (true, "Unix Makefiles")] {
        let mut project = example("hello", newer);
        project.env("CMAKE_GENERATOR", generator).script("build", "cmake -B b && cmake --build b");
        for (first, second) in [("ramjob run --", ""), ("", "ramjob run --")] {
            project.sh(&format!("rm -rf b; {first} ./build")).ok().says("Building");
            project
                .sh(&format!("{second} ./build; {first} ./build"))
                .ok()
                .never_says("Building")
                .never_says("Linking");
            assert_eq!(project.sh(&format!("touch main.cpp; {second} ./build")).ok().count("Building"), 1);
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_launcher_that_the_project_sets_or_finds_is_chained() {
    let found_as_ggml_does = "if(NOT CMAKE_CXX_COMPILER_LAUNCHER)\nset_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ccache)\nendif()";
    for lines in ["set(CMAKE_CXX_COMPILER_LAUNCHER ccache)", found_as_ggml_does] {
        let project = example("hello", false);
        prepend(&project, lines);
        project.script("build", "rm -rf b; cmake -B b -G Ninja && cmake --build b");
        project.sh("ramjob run -- ./build").ok().says("3 compiles").never_says("adopted");
        project.sh("./build; ccache --print-stats").says("direct_cache_hit\t3");
        project.sh("ramjob run -- ./build").ok().says("3 cache hits");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_persons_own_toolchain_file_still_applies() {
    let project = example("hello", false);
    project.write("mine.cmake", "set(CMAKE_CXX_FLAGS_INIT -DFROM_TOOLCHAIN)");
    for configure in [
        "CMAKE_TOOLCHAIN_FILE=$PWD/mine.cmake ramjob run -- cmake -B b",
        "ramjob run -- cmake -B b --toolchain mine.cmake",
    ] {
        project
            .sh(&format!("rm -rf b; {configure}; cmake -B b; cmake --build b -v"))
            .ok()
            .says("\n/usr/bin/c++ -DFROM_TOOLCHAIN");
    }
}

#[test]
#[ignore = "slow; other tests have CMake with CUDA, and with ccache"]
fn slow_the_cuda_example_builds_with_ramjob_and_its_own_ccache() {
    for (newer, generator) in [(false, "Unix Makefiles"), (true, "Ninja")] {
        let mut project = example("cmake-cuda", newer);
        prepend(
            &project,
            "set(CMAKE_CUDA_COMPILER_LAUNCHER ccache)\nset(CMAKE_CUDA_SEPARABLE_COMPILATION ON)",
        );
        project.with_cuda().env("CMAKE_GENERATOR", generator);
        let run = project.sh("ramjob run -- sh -ec 'cmake -B b; cmake --build b'; b/saxpy; ramjob check --arch '80;90' b/saxpy; ccache --print-stats");
        run.ok().says("2 compiles and 2 links").never_says("adopted").says("saxpy: ").says("cache_miss\t1");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn hip_sources_are_scheduled() {
    let mut project = project!();
    let clang = tools::installed("hip/usr/lib/llvm-19/bin/clang++");
    project.newer("cmake").env("LD_LIBRARY_PATH", tools::installed("hip/usr/lib/x86_64-linux-gnu"));
    project.write("k.hip", "__attribute__((device)) int twice(int x) { return 2 * x; }");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p HIP)\nadd_library(k OBJECT k.hip)",
    );
    // CMake asks for ROCm's package, although this source needs nothing from it.
    project.write("rocm/lib/cmake/hip-lang/hip-lang-config.cmake", "add_library(hip-lang::device INTERFACE IMPORTED)\nset(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)");
    let flags = "-DCMAKE_HIP_PLATFORM=amd -DCMAKE_HIP_COMPILER_ROCM_ROOT=$PWD/rocm -DCMAKE_HIP_ARCHITECTURES=gfx90a -DCMAKE_HIP_COMPILER_FORCED=ON";
    project.sh(&format!("ramjob run -- cmake -B b {flags} -DCMAKE_HIP_COMPILER={} '-DCMAKE_HIP_FLAGS=-nogpuinc -nogpulib'; ramjob run -- cmake --build b", clang.display())).ok();
    let job = &last_report(&project)["jobs"][0];
    assert_eq!(
        (&job["source"], &job["archs"], &job["route"]),
        (&"k.hip".into(), &["gfx90a"].into(), &"shim".into())
    );
}
