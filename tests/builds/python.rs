//! setup.py, pip and uv, with the real torch and scikit-build-core.

use harness::{Project, project, tools};

use crate::{compiled, last_report, meeting_of};

fn torch_extension() -> Project {
    let mut project = project!();
    project.with_torch().sh("cp $CHECKOUT/examples/torch-extension/*.* .").ok();
    project
}

const WHEEL: &str = "pip wheel -q --no-build-isolation --no-deps --no-index .";

#[test]
#[ignore = "slow; other tests build torch extensions without torch's headers"]
fn slow_the_torch_example_builds_under_run_and_imports() {
    let project = torch_extension();
    project.sh(&format!("ramjob run -- {WHEEL}")).ok().says("2 compiles and 1 link").never_says("adopted");
    assert_eq!(compiled(&last_report(&project)), ["binding.cpp", "twice.cu"]);
    project.sh("python -m zipfile -e twice-*.whl site; cd site; python -c 'import torch, twice; print(twice.in_place)'").ok();
}

/// The example with an empty binding, which is most of its compile time.
fn light_extension() -> Project {
    let project = torch_extension();
    project.write("binding.cpp", "int unused;");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn path_alone_is_enough_and_torch_finds_a_working_toolkit() {
    let project = light_extension();
    let same_toolkit = "from torch.utils.cpp_extension import CUDA_HOME as home\nimport os\nprint(os.path.realpath(home + '/targets'))\n";
    project.write("setup.py", same_toolkit.to_owned() + &project.read("setup.py"));
    project
        .sh("PATH=$(ramjob shims):$PATH; python setup.py build_ext")
        .ok()
        .says(tools::installed("cuda/targets").to_str().unwrap());
    let report = last_report(&project);
    assert_eq!(
        (compiled(&report), &report["links"], &report["adopted"]),
        (vec!["binding.cpp", "twice.cu"], &1.into(), &0.into())
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_setup_py_that_brings_its_own_nvcc_is_reached() {
    let project = light_extension();
    let own = format!(
        "import os\nos.environ['PYTORCH_NVCC'] = '{}'\n",
        tools::installed("cuda/bin/nvcc").display()
    );
    project.write("setup.py", own + &project.read("setup.py"));
    project.sh("ramjob run -- python setup.py build_ext").ok().says("2 compiles").never_says("adopted");
}

#[test]
#[ignore = "slow; other tests have an nvcc that is called by its path"]
fn slow_without_ninja_torchs_compiles_are_still_reached() {
    let project = light_extension();
    project.write(
        "setup.py",
        project
            .read("setup.py")
            .replace(": BuildExtension", ": BuildExtension.with_options(use_ninja=False)"),
    );
    project.sh("ramjob run -- python setup.py build_ext").ok().says("2 compiles and 1 link in");
}

#[test]
#[ignore = "needs tests/run"]
fn a_number_that_setup_py_guessed_is_no_ceiling() {
    let guess = "import os, subprocess\nos.environ.setdefault('MAX_JOBS', '1')\nsubprocess.check_call(['ninja', '-j', os.environ['MAX_JOBS']])";
    for (way, width) in [
        ("ramjob run --", 4),
        ("PATH=$(ramjob shims):$PATH", 4),
        ("MAX_JOBS=2 PATH=$(ramjob shims):$PATH", 2),
    ] {
        let mut project = project!();
        project
            .with_standin()
            .like_sources("g++", 6, &meeting_of(width))
            .write("setup.py", guess)
            .write("ramjob.toml", "jobs = 4");
        project.sh(&format!("{way} python3 setup.py")).ok();
        assert_eq!(project.widest(), width as i32, "{way}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn an_isolated_build_with_its_own_cmake_and_ninja_is_scheduled() {
    let mut project = project!();
    project
        .with_torch()
        .link("uv", tools::installed("python/bin/uv"))
        .env("WHEELS", tools::installed("build-wheels"));
    project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,CMakeLists.txt} .; echo 'message(STATUS \"using ${CMAKE_COMMAND}\")' >> CMakeLists.txt").ok();
    let system = "[build-system]\nrequires = ['scikit-build-core', 'cmake', 'ninja']\nbuild-backend = 'scikit_build_core.build'";
    project.write("pyproject.toml", format!("{system}\n[project]\nname = 'hello'\nversion = '1'"));
    for command in
        ["pip wheel -v --no-index -f $WHEELS .", "uv build --wheel --offline --no-index -f $WHEELS"]
    {
        project
            .sh(&format!("ramjob run -- {command}"))
            .ok()
            .says("site-packages/cmake/")
            .says("3 compiles and 1 link")
            .never_says("adopted");
    }
}
