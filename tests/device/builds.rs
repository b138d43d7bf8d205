//! `--compress` under real build systems, none of which knows about compression.

use crate::specimens::{compressions, with_compilers};

const CMAKE_PROJECT: &str = "
cmake_minimum_required(VERSION 3.21)
project(kernels CXX CUDA)
add_library(kernels SHARED scale.cu)
# This adds a device link, which makes a fatbin of its own.
set_target_properties(kernels PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES 80)
";

#[test]
#[ignore = "needs tests/run"]
fn cmake_under_run_and_with_the_module_s_option() {
    let mut project = with_compilers();
    project.newer("cmake").write("CMakeLists.txt", CMAKE_PROJECT);
    project.sh("ramjob run --compress -- sh -ec 'cmake -G Ninja -B b; cmake --build b'").ok();
    project.sh("ramjob check --compressed --arch 8.0+PTX b/libkernels.so").ok();

    // Configuring takes longer than building, so the option is tried on the same tree.
    project.sh("ramjob cmake-module > Ramjob.cmake").ok();
    for (option, expected) in [("OFF", "raw"), ("ON", "zstd")] {
        let flags =
            format!("-DCMAKE_PROJECT_INCLUDE=$PWD/Ramjob.cmake -DRAMJOB_COMPRESS_DEVICE_CODE={option}");
        project.sh(&format!("cmake -B b {flags}; cmake --build b")).ok();
        assert_eq!(compressions(&project, "b/libkernels.so"), expected);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ccache_never_returns_an_object_of_the_other_setting() {
    let project = with_compilers();
    for (flag, expected) in [("--no-compress", "raw"), ("--compress", "zstd"), ("--compress", "zstd")] {
        project.sh(&format!("rm -f scale.o; ramjob {flag} ccache nvcc -c scale.cu -o scale.o")).ok();
        assert_eq!(compressions(&project, "scale.o"), expected);
    }
    project.sh("ccache --print-stats").says("direct_cache_hit\t1");
}

#[test]
#[ignore = "needs tests/run"]
fn a_ninja_rule_with_a_response_file_is_compressed_and_stays_up_to_date() {
    let project = with_compilers();
    let nvcc = harness::tools::installed("cuda/bin/nvcc");
    let rule =
        "command = $nvcc --options-file $rspfile -o $out\n  rspfile = flags\n  rspfile_content = -c $in";
    project.write(
        "build.ninja",
        format!("nvcc = {}\nrule cu\n  {rule}\nbuild k.o: cu scale.cu\n", nvcc.display()),
    );
    project.sh("ramjob run --compress -- ninja").ok();
    assert_eq!(compressions(&project, "k.o"), "zstd");
    project.sh("ninja").ok().says("no work to do");
    project.sh("ramjob run --compress -- ninja").ok().says("no work to do");
}

#[test]
#[ignore = "needs tests/run"]
fn meson() {
    let project = with_compilers();
    project.write(
        "meson.build",
        "project('kernels', 'cuda')\nshared_library('kernels', 'scale.cu', cuda_args: '-arch=sm_80')\n",
    );
    project.sh("ramjob run --compress -- sh -ec 'meson setup b; meson compile -C b'").ok();
    project.sh("ramjob check --compressed --arch 8.0+PTX b/libkernels.so").ok();
}

#[test]
#[ignore = "slow; tests/farm compresses a manifest that names nvcc by its path"]
fn slow_setup_py_with_torch() {
    let mut project = with_compilers();
    project.with_torch().write(
        "package/setup.py",
        "from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name='kernels', version='1', ext_modules=[CUDAExtension('kernels', ['scale.cu'])],
      cmdclass={'build_ext': BuildExtension})
",
    );
    project.sh("cp scale.cu package; ramjob run --compress -- pip wheel --no-index --no-build-isolation ./package").ok();
    project.sh("ramjob check --compressed --arch 8.0 kernels-1-*.whl").ok();
    project.sh("ramjob check --arch '8.0;9.0' kernels-1-*.whl").exits(1).refuses("lacks sm_90");
}
