//! No tree is rebuilt because of ramjob, and the main users keep all that a shim gives.

use harness::{Project, project, tools};

use crate::WAYS;

#[test]
#[ignore = "needs tests/run"]
fn a_just_in_time_extension_is_built_once_in_and_out_of_ramjob() {
    let mut project = project!();
    project
        .with_torch()
        .env("TORCH_EXTENSIONS_DIR", "ext")
        .write("a.cu", "__global__ void a() {}")
        .write("b.cu", "__global__ void b() {}");
    project.write("jit.py", "from torch.utils.cpp_extension import load\nload('m', ['a.cu', 'b.cu'], is_python_module=False, verbose=True)");
    project.sh("ramjob run -- python jit.py").ok().says("2 compiles").never_says("adopted");
    project.sh("python jit.py").ok().says("no work to do");
    project
        .sh(&format!("CUDA_HOME={} {} python jit.py", tools::installed("cuda").display(), WAYS[1]))
        .ok()
        .says("no work to do");

    project.newer("ninja").sh("rm -r ext; python jit.py; touch a.cu").ok();
    project.sh("ramjob run -- sh -c 'python jit.py'").ok().says("1 compile and 1 link").never_says("adopted");
    project.sh("python jit.py").ok().says("no work to do");
}

#[test]
#[ignore = "needs tests/run"]
fn a_toolkit_that_the_build_chooses_late_is_the_one_that_runs() {
    let mut project = project!();
    project
        .with_torch()
        .write("k.cu", "")
        .script("late/bin/nvcc", r#"[ "$1" = --version ] || { echo late ran; touch k.o; }"#);
    let build = "import inspect, os, subprocess
os.environ.setdefault('CUDA_HOME', os.path.abspath('late'))
import torch.utils.cpp_extension as c
c.CUDA_HOME = c._find_cuda_home()
args = dict.fromkeys(inspect.signature(c._write_ninja_file).parameters)
c._write_ninja_file(**args | dict(path='build.ninja', sources=['k.cu'], objects=['k.o'], with_cuda=True))
subprocess.check_call(['ninja'])";
    project
        .write("late.py", build)
        .sh("ramjob run -- python late.py")
        .ok()
        .says("late ran")
        .says("ramjob: 1 compile")
        .never_says("adopted");
}

#[test]
#[ignore = "needs tests/run"]
fn a_fresh_cmake_tree_names_the_real_compiler_and_outlasts_ramjob() {
    let project = project!();
    project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,CMakeLists.txt} .").ok();
    project.sh("ramjob run -- sh -c 'cmake -B b -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_CXX_COMPILER=$(which g++)'").ok();
    project.sh("cat b/compile_commands.json").says(r#""command": "/usr/bin/g++ "#).never_says("/ramjob ");
    project.sh("ramjob run -- cmake --build b").ok().says("3 compiles");
    project.sh("rm -r ../bin/ramjob ../state b/CMakeFiles; touch CMakeLists.txt; cmake -B b; cmake --build b; b/hello").ok().says("hello 42");
}

#[test]
#[ignore = "needs tests/run"]
fn a_manifest_that_a_script_writes_with_the_compilers_path_is_not_rebuilt() {
    let project = project!();
    let manifest = r"rule cc\n command = %s -c a.c\nbuild a.o: cc a.c\n";
    project
        .write("a.c", "int a;")
        .script("build", &format!("printf '{manifest}' $(which gcc) > build.ninja; ninja"));
    project.sh("ramjob run -- ./build").ok().says("1 compile ").never_says("adopted");
    project.sh("cat build.ninja; ninja").ok().says("= /usr/bin/gcc -c").says("no work to do");
    project.sh("ramjob run -- ./build").ok().says("no work to do");
}

/// The one CUDA file had a shim, and so could have been retried; it also had threads, and is compressed.
#[track_caller]
fn assert_keeps_everything(project: &Project, command: &str) {
    project.sh(&format!("rm -rf build *.whl dist; ramjob run --jobs 2 --nvcc-threads 2 --compress --report-json r.json -- {command}")).ok();
    let report = project.json("r.json");
    let kernel = report["jobs"].as_array().unwrap().iter().find(|job| job["source"] == "k.cu").unwrap();
    assert_eq!((&kernel["route"], &kernel["threads"]), (&"shim".into(), &2.into()), "{command}");
    project.sh("ramjob check --compressed $(find . -name '*.whl')").ok().says("sm_90");
}

#[test]
#[ignore = "slow; other tests have isolation, and torch's ninja"]
fn slow_an_isolated_torch_build_with_its_own_ninja_loses_nothing() {
    let mut project = project!();
    project
        .with_torch()
        .link("uv", tools::installed("python/bin/uv"))
        .env("WHEELS", tools::installed("shard-wheels"));
    project
        .env("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
        .env("CUDA_HOME", tools::installed("cuda"))
        .write("k.cu", "__global__ void k() {}");
    // Installing torch for each build would take minutes.
    let site = project.sh("python -c 'import site; print(site.getsitepackages()[0])'").stdout;
    let setup = "from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name='k', ext_modules=[CUDAExtension('k', ['k.cu'])], cmdclass={'build_ext': BuildExtension})";
    project.write("setup.py", format!("import sys\nsys.path.append({:?})\n{setup}", site.trim()));
    project.write(
        "pyproject.toml",
        "[build-system]\nrequires = ['setuptools', 'ninja']\nbuild-backend = 'setuptools.build_meta'",
    );
    assert_keeps_everything(&project, "pip wheel --no-index -f $WHEELS .");
    assert_keeps_everything(
        &project,
        "env CXX=/usr/bin/g++ uv build --wheel --offline --no-index -f $WHEELS",
    );
}

#[test]
#[ignore = "needs tests/run"]
fn scikit_build_core_loses_nothing_and_keeps_its_own_includes() {
    let mut project = project!();
    project
        .with_torch()
        .env("WHEELS", tools::installed("build-wheels"))
        .write("k.cu", "__global__ void k() {}");
    let lists = "cmake_minimum_required(VERSION 3.25)\nset(CMAKE_CUDA_ARCHITECTURES 80 90)\nproject(k CUDA)\nadd_library(k MODULE k.cu)\ninstall(TARGETS k DESTINATION .)";
    let system = "[build-system]\nrequires = ['scikit-build-core', 'cmake', 'ninja']\nbuild-backend = 'scikit_build_core.build'";
    let pyproject =
        format!("{system}\n[project]\nname = 'k'\nversion = '1'\n[tool.scikit-build]\nbuild-dir = 'build'\n");
    project.write("CMakeLists.txt", lists).write("pyproject.toml", &pyproject);
    assert_keeps_everything(&project, "pip wheel --no-index -f $WHEELS .");
    assert_keeps_everything(&project, "pip wheel --no-build-isolation .");
    project
        .sh("rm -r ../state/*; grep -l ramjob-shims build/CMakeCache.txt build/*.ninja; cmake --build build")
        .never_says("build/CMake");

    project.write("mine.cmake", "message(STATUS \"mine was read\")");
    project.write(
        "pyproject.toml",
        format!("{pyproject}cmake.define.CMAKE_PROJECT_INCLUDE_BEFORE = {:?}", project.path("mine.cmake")),
    );
    project.sh("ramjob run -- pip wheel -v --no-build-isolation .").ok().says("mine was read");
}
