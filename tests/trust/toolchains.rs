//! The build runs the toolchain file and the toolkits that it would have chosen.

use harness::{Project, project, tools};

use crate::WAYS;

fn cmake_project(project: &Project, before: &str, after: &str) {
    project.write(
        "CMakeLists.txt",
        format!(
            "cmake_minimum_required(VERSION 3.16)\n{before}\nproject(p C)\n{after}\nadd_executable(m m.c)"
        ),
    );
    project.write("m.c", "int main(void) { return 0; }");
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_cmake_is_to_include_is_included_however_it_is_named() {
    for cmake in ["old-cmake/bin/cmake", "new-meson/bin/cmake"] {
        let mut project = project!();
        project
            .link("cmake", tools::installed(cmake))
            .write("mine.cmake", "message(STATUS \"mine was read\")");
        let in_cache = |name| format!("set({name} ${{CMAKE_SOURCE_DIR}}/mine.cmake CACHE STRING \"\")");
        for (lines, flags) in [
            (String::new(), "-DCMAKE_TOOLCHAIN_FILE=$PWD/mine.cmake"),
            (in_cache("CMAKE_TOOLCHAIN_FILE"), ""),
            (in_cache("CMAKE_PROJECT_INCLUDE_BEFORE"), ""),
            (in_cache("CMAKE_USER_MAKE_RULES_OVERRIDE_C"), ""),
        ] {
            cmake_project(&project, &lines, "");
            project
                .sh(&format!("rm -rf b; ramjob run -- cmake -B b {flags}"))
                .ok()
                .says("mine was read")
                .never_says("Warning");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn no_variable_chooses_a_toolchain() {
    let mut project = project!();
    project.with_cuda();
    for way in WAYS {
        let run = project.sh(&format!("{way} env"));
        for name in ["CMAKE_TOOLCHAIN_FILE", "CUDA_HOME", "PYTORCH_NVCC", "MAKEFLAGS", "_LAUNCHER=ramjob"] {
            run.ok().never_says(name);
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_launch_rule_is_shell_text() {
    let project = project!();
    for (rule, route) in
        [("CCACHE_HASHDIR=yes A='b c' ccache", "1 compile and 1 link in"), ("true && env", "link")]
    {
        cmake_project(&project, "", &format!("set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE \"{rule}\")"));
        project
            .sh("rm -rf b; ramjob run -- sh -c 'cmake -GNinja -B b && cmake --build b'; b/m")
            .ok()
            .says(route);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn torch_finds_the_toolkits_that_it_finds_without_ramjob() {
    let mut project = project!();
    project.with_torch().script("kit/bin/hipcc", "").script("kit/bin/icpx", "");
    project.write("homes.py", "import torch.utils.cpp_extension as c\nprint(c._find_rocm_home(), c._find_sycl_home())\nprint(c._find_cuda_home())");
    let homes = |way: &str| {
        project.sh(&format!("PATH=$PWD/kit/bin:$PATH; {way} python homes.py")).ok().stdout.clone()
    };
    let plain = format!("{0} {0}\n{1}\n", project.path("kit").display(), tools::installed("cuda").display());
    assert_eq!(homes(WAYS[0]), plain);
    assert_eq!(homes(WAYS[1]).lines().next(), plain.lines().next());
}

#[test]
#[ignore = "needs tests/run"]
fn a_makefile_finds_a_toolkit_from_its_compiler_although_the_shims_are_in_path() {
    let project = project!();
    for name in ["nvcc", "hipcc"] {
        project
            .script(&format!("kit/bin/{name}"), r#"[ "$1" = --version ] || echo "got $*""#)
            .write("kit/include/kit.h", "")
            .write("a.cu", "");
        let find = if name == "nvcc" { "" } else { "realpath" };
        let home = format!(
            "$(shell dirname $$(dirname $$({find} {} $$(which {name}))))",
            if find.is_empty() { "echo" } else { "" }
        );
        project.write(
            "Makefile",
            format!("all:\n\t@test -e {home}/include/kit.h && {home}/bin/{name} -I{home}/include -c a.cu\n"),
        );
        let run = project.sh("PATH=$PWD/kit/bin:$PATH; PATH=$(ramjob shims):$PATH; make; ramjob report");
        run.ok().says(&format!("got -I{}/include -c a.cu", project.path("kit").display())).says("1 compile ");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn nvccs_other_flags_keep_their_spelling() {
    let mut project = project!();
    project.with_cuda().write("host.rsp", "-DV=1 -fPIC").write("options.rsp", "-DV='a' -t 2");
    project.write(
        "m.cpp",
        "#define S2(...) #__VA_ARGS__\n#define S(...) S2(__VA_ARGS__)\n#pragma message(\"V=\" S(V))",
    );
    for (variable, args) in [
        (r#"-t 2 -DV="a""#, ""),
        (r#"-t 2 -gencode arch=compute_80,code="sm_80,sm_86""#, ""),
        ("", "-optf options.rsp"),
        ("-t 2", "-Xcompiler @host.rsp"),
    ] {
        project.env("NVCC_APPEND_FLAGS", variable);
        let said = |way: &str| {
            project.sh(&format!("{way} nvcc -c m.cpp {args} 2>&1")).ok().says("V=").stdout.clone()
        };
        assert_eq!(said("ramjob"), said(""));
    }
}
