//! Real CUDA builds shard three ways, and assemble into the machine code of an unsharded build.

use harness::Project;

use crate::farm::Farm;

const KERNELS: [&str; 3] = ["add", "mul", "sub"];

fn project() -> Project {
    let project = harness::project!();
    project.write("origin/include/scale.h", "#define SCALE 3.f\n");
    for (name, sign) in KERNELS.into_iter().zip(['+', '*', '-']) {
        let code = format!(
            "#include <scale.h>
__global__ void {name}_kernel(float *x) {{ x[threadIdx.x] {sign}= SCALE; }}
void {name}(float *x) {{ {name}_kernel<<<1, 32>>>(x); }}
"
        );
        project.write(&format!("origin/src/{name}.cu"), code);
    }
    project
}

/// Builds with three shards and without ramjob, and compares the device code of `library` and the host code of
/// `host`. The script `finish` runs first, to put those files in place.
#[track_caller]
fn shards_into_the_same_code(
    project: &Project,
    command: &str,
    sharded: u32,
    finish: &str,
    [library, host]: [&str; 2],
) {
    for index in 1..=3 {
        project.shard(index, 3, command).ok().never_says("compiled 0 of");
    }
    assert_eq!(project.sh("find m? -name '*.so' -o -name '*.whl' -o -name '*.cu.o'").ok().stdout, "");
    project.assemble("", command).ok().says(&format!("reused {sharded} of {sharded} sharded files (100%)"));
    project.on("plain", command).ok();
    for folder in ["last", "plain"] {
        let dump = format!(
            "cd {folder}; {finish}; {{ cuobjdump -sass {library} | grep -v identifier; objdump -s -j .text {host}; }} | tee code"
        );
        project.sh(&dump).ok().says("mul_kernel").says("FMUL").says("section .text");
    }
    project.sh("diff last/code plain/code").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn bare_nvcc_in_its_own_ninja_file() {
    let mut project = project();
    let builds = KERNELS.map(|name| format!("build {name}.cu.o: nvcc src/{name}.cu\n")).concat();
    project.with_cuda().newer("ccache").newer("ninja").write(
        "origin/build.ninja",
        format!(
            "rule nvcc\n  command = nvcc -arch=sm_80 -O2 -Xcompiler -fPIC -Iinclude --threads 2 -c $in -o $out\n\
             rule link\n  command = g++ -shared $in -o $out\n{builds}build libk.so: link add.cu.o mul.cu.o sub.cu.o\n"
        ),
    );
    shards_into_the_same_code(&project, "ninja", 3, "true", ["libk.so"; 2]);
}

#[test]
#[ignore = "needs tests/run"]
fn a_cmake_project_with_separable_compilation() {
    let mut project = project();
    project
        .with_cuda()
        .write("origin/src/main.cu", "void add(float *);\nint main() { add(nullptr); }\n")
        .write(
            "origin/CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(k CUDA)
add_library(k SHARED src/add.cu src/mul.cu src/sub.cu)
set_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_include_directories(k PRIVATE include)
add_executable(app src/main.cu)
target_link_libraries(app k)
",
        );
    let command = "sh -c 'cmake -G Ninja -S . -B build && cmake --build build'";
    // Symbols of separable code contain a hash of their path, which reorders the linked library's call table. So
    // the host code is compared in the objects.
    shards_into_the_same_code(&project, command, 4, "true", ["build/libk.so", "build/CMakeFiles/*/src/*.o"]);
}

#[test]
#[ignore = "slow; other tests shard nvcc under ninja, and setuptools under pip"]
fn slow_a_torch_extension() {
    let mut project = project();
    project
        .with_torch()
        .write("origin/src/api.cpp", "void add(float *);\nextern \"C\" void run() { add(nullptr); }\n")
        .write(
            "origin/setup.py",
            "import glob, os, setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension('kernels', sorted(glob.glob('src/*')), include_dirs=[os.path.abspath('include')])
setuptools.setup(name='kernels', packages=[], ext_modules=[extension], cmdclass={'build_ext': BuildExtension})
",
        );
    let command = "pip wheel --no-build-isolation --no-deps -w dist .";
    shards_into_the_same_code(
        &project,
        command,
        4,
        "python -m zipfile -e dist/*.whl wheel",
        ["wheel/kernels*.so"; 2],
    );
}

#[test]
#[ignore = "needs tests/run"]
fn flags_in_response_files_and_nvccs_variables_count_and_compression_is_kept() {
    let mut project = project();
    project.with_cuda().env("RAMJOB_COMPRESS_DEVICE_CODE", "1").env("NVCC_APPEND_FLAGS", "-O2");
    project.script("origin/build", "echo \"-I\\\"$PWD/include\\\"\" >includes.rsp; make").write(
        "origin/Makefile",
        "k.o:\n\tnvcc -arch=sm_80 --options-file includes.rsp --generate-dependencies-with-compile -c src/mul.cu -o $@\n",
    );
    project.shards(2, "./build");
    project.assemble("", "./build").ok().says("reused 1 of 1");
    project.sh("cd last; ramjob check --compressed --arch 80 k.o; grep '^ include/scale.h' k.d").ok();
    project.assemble("export NVCC_APPEND_FLAGS=-O1", "./build").fails().says("had other flags");
}
