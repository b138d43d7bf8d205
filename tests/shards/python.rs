//! Wheels: pip and uv, their isolated environments, and their caches.

use harness::{Project, tools};

use crate::farm::{self, Farm};

/// Makes the sdist `tiny-1.tar.gz`, which has two extensions and gets its header from a build requirement.
pub fn package(backend: &str) -> Project {
    let mut project = farm::project();
    let wheels =
        format!("{} {}", tools::installed("shard-wheels").display(), project.path("wheels").display());
    project.link("pip", tools::installed("python/bin/pip")).link("uv", tools::installed("python/bin/uv"));
    project
        .env("PIP_NO_INDEX", "1")
        .env("PIP_FIND_LINKS", &wheels)
        .env("UV_FIND_LINKS", wheels.replace(' ', ","));
    project.env("UV_OFFLINE", "1").env("UV_PYTHON", "/usr/bin/python3").env("CC", "gcc");
    project
        .write("scale/scale/__init__.py", "")
        .write("scale/scale-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: scale\nVersion: 1\n")
        .write(
            "scale/scale-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        .write("scale/scale-1.dist-info/RECORD", "");
    let (requires, backend) = match backend {
        "setuptools" => ("'setuptools'", "setuptools.build_meta"),
        _ => ("'scikit-build-core', 'ninja'", "scikit_build_core.build"),
    };
    project.write(
        "origin/pyproject.toml",
        format!("[build-system]\nrequires = [{requires}, 'scale']\nbuild-backend = '{backend}'\n[project]\nname = 'tiny'\nversion = '1'\n"),
    );
    project.write(
        "origin/setup.py",
        "import scale, setuptools
def extension(name, numbers):
    return setuptools.Extension(name, [f'src/f{n}.c' for n in numbers], include_dirs=list(scale.__path__))
setuptools.setup(packages=[], ext_modules=[extension('low', '123'), extension('high', '456')])
",
    );
    project.write(
        "origin/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)
project(tiny C)
find_path(SCALE scale.h PATH_SUFFIXES ../scale scale REQUIRED)
include_directories(${SCALE})
add_library(low MODULE src/f1.c src/f2.c src/f3.c)
add_library(high MODULE src/f4.c src/f5.c src/f6.c)
install(TARGETS low high DESTINATION .)
",
    );
    let pack = "mv origin/include/scale.h scale/scale; mkdir wheels
        (cd scale; python3 -m zipfile -c ../wheels/scale-1-py3-none-any.whl *)
        rm origin/build.ninja; tar czf tiny-1.tar.gz --transform s/^origin/tiny-1/ origin; cp tiny-1.tar.gz wheels";
    project.sh(pack).ok();
    project
}

/// Checks that the one wheel in `folder` contains working code.
#[track_caller]
pub fn check_wheel(project: &Project, folder: &str) {
    let script = format!(
        "rm -rf unpacked; python3 -m zipfile -e {folder}/tiny*.whl unpacked
         python3 -c 'import ctypes, sys; low, high = map(ctypes.CDLL, sys.argv[1:]); print(low.f2(), high.f6())' unpacked/*low*.so unpacked/*high*.so"
    );
    assert_eq!(project.sh(&script).ok().stdout, "20 60\n");
}

#[track_caller]
fn shards_and_assembles(project: &Project, command: &str) {
    project.shards(2, command);
    assert_eq!(project.compiled(), farm::SOURCES[..6]);
    assert_eq!(
        project.sh("find .. -name 'tiny*.whl' -o -name '*low*.so' -o -name '*high*.so'").ok().stdout,
        ""
    );
    project.assemble("", command).ok().says("reused 6 of 6");
    assert_eq!(project.compiled(), [""; 0]);
    check_wheel(project, "../home/dist");
}

#[test]
#[ignore = "needs tests/run"]
fn pip_and_setuptools_hit_under_isolation_and_leave_no_wheel_anywhere() {
    shards_and_assembles(&package("setuptools"), "pip wheel -q --no-deps -w ~/dist tiny");
}

#[test]
#[ignore = "slow; other tests shard pip and CMake"]
fn slow_uv_and_scikit_build_do_so_too() {
    let project = package("scikit-build-core");
    shards_and_assembles(&project, "sh -c 'uv build -q --wheel -o $HOME/dist'");
    let install = "uv pip install -q --target ~/site .";
    project.shard(1, 2, install);
    assert_eq!(project.sh("find ~ -path '*site*' -name 'lib*.so'").ok().stdout, "");
}

#[test]
#[ignore = "needs tests/run"]
fn an_extension_that_a_killed_shard_left_out_is_built_by_the_next_build() {
    let mut project = package("setuptools");
    let requirement = project.path("scale");
    project.env("PYTHONPATH", requirement).env("RAMJOB_SHARD_WATCH", "0");
    let build = format!("'{}' setup.py -q build_ext", tools::installed("python/bin/python").display());
    project.script("origin/dies", &format!("{build}; kill -9 $PPID"));
    project.shard(1, 6, "./dies").exits(137);
    let check = "python3 -c 'import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).f2())' build/lib*/low*.so";
    project.sh(&format!("cd m1/deeper; {check}")).fails();
    assert_eq!(project.sh(&format!("cd m1/deeper; {build} >&2; {check}")).ok().stdout, "20\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_setup_py_that_strips_and_copies_each_extension_gets_to_the_next_but_packs_no_wheel() {
    let mut project = package("setuptools");
    let requirement = project.path("scale");
    let each = "import shutil, subprocess
from setuptools.command.build_ext import build_ext
class Stripping(build_ext):
    def build_extension(self, extension):
        super().build_extension(extension)
        subprocess.check_call(['strip', self.get_ext_fullpath(extension.name)])
        shutil.copy(self.get_ext_fullpath(extension.name), extension.name + '.copy')
";
    let setup = project
        .read("origin/setup.py")
        .replace("packages=[]", "cmdclass={'build_ext': Stripping}, packages=[]");
    project.env("PYTHONPATH", requirement).write("origin/setup.py", each.to_owned() + &setup);
    for pip in ["wheel -w ~/dist", "install --target ~/site"] {
        project.shards(
            2,
            &format!("sh -c 'pip {pip} -q --no-deps --no-build-isolation . && touch ~/published'"),
        );
        assert_eq!(project.compiled(), farm::SOURCES[..6]);
        let left =
            project.sh("find .. -name 'tiny*.whl' -o -name '*.copy' -o -name '*low*.so' -o -name published");
        assert_eq!(left.ok().stdout, "");
    }
}
