"""CUDA packages under Wine.

These are real: Python, setuptools, scikit-build-core, torch's cpp_extension.py, CMake, ninja, ccache, and nvcc with
all of its steps. Visual Studio is made of stand-ins, laid out where setuptools and nvcc look for it.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import HERE, PLAIN, RUN, Project, manifest

VCVARS = """@echo off
set "PATH={msvc};%PATH%"
set VSCMD_ARG_TGT_ARCH=x64
set VSCMD_VER=17.14.0
"""
SETUP_PY = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("demo", ["k.cu", "m.cpp"])
setup(name="demo", version="1", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
# The stand-in cl cannot build CMake's test programs, so the project says what CMake would learn from them.
CMAKE_LISTS = r"""
cmake_minimum_required(VERSION 3.26)
foreach(language CXX CUDA)
  set(CMAKE_${language}_COMPILER_ID_RUN ON)
  set(CMAKE_${language}_COMPILER_FORCED ON)
  set(MSVC_${language}_ARCHITECTURE_ID x64)
  set(CMAKE_${language}_STANDARD_COMPUTED_DEFAULT 17)
  set(CMAKE_${language}_EXTENSIONS_COMPUTED_DEFAULT OFF)
endforeach()
set(CMAKE_CXX_COMPILER_ID MSVC)
set(CMAKE_CXX_COMPILER_VERSION 19.44)
set(CMAKE_CUDA_COMPILER_ID NVIDIA)
set(CMAKE_CUDA_COMPILER_VERSION 13.5)
set(CMAKE_CUDA_SIMULATE_ID MSVC)
set(CMAKE_CUDA_SIMULATE_VERSION 19.44)
set(CMAKE_CUDA_COMPILER_PRODUCED_OUTPUT "#$ LIBRARIES= none\n#$ link.exe /OUT:CompilerIdCUDA.exe\n")
set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real)
project(demo CXX CUDA)
add_library(demo MODULE k.cu m.cpp)
install(TARGETS demo DESTINATION .)
"""


class Cuda(Project):
    """A machine with Visual Studio and CUDA, in a prompt that has no cl."""

    has_stand_ins = False
    has_cuda = True

    def setUp(self):
        super().setUp()
        # Under Wine, setuptools would start the desktop's process, which would keep the build's output open.
        ctypes.windll.user32.GetDesktopWindow()
        # With the parentheses of `(x86)`, Wine's cmd would misread nvcc's commands.
        studio = self.top / "Program Files/Microsoft Visual Studio"
        self.msvc = studio / "2022/VC/Tools/MSVC/14.44.35207/bin/Hostx64/x64"
        scripts, installer = studio / "2022/VC/Auxiliary/Build", studio / "Installer"
        for folder in self.msvc, scripts, installer:
            folder.mkdir(parents=True)
        self.install_stand_ins(self.msvc)
        shutil.copy(self.msvc / "cl.exe", installer / "vswhere.exe")
        for name in "vcvarsall.bat", "vcvars64.bat":
            (scripts / name).write_text(VCVARS.format(msvc=self.msvc))

        # The packages that are plain Python come from Linux's environment.
        found = list(Path(os.environ["TEST_TOOLS"]).glob("python/lib/*/site-packages"))
        self.assertTrue(found, "torch and scikit-build-core are missing; run tests/tools/install")
        self.nvcc = Path(os.environ["TEST_CUDA"], "bin", "nvcc")
        self.env |= {
            "PATH": self.env["PATH"].replace(os.environ["STAND_INS"] + ";", ""),
            "PROGRAMFILES(X86)": str(studio.parent),
            "CUDA_PATH": str(self.nvcc.parents[1]),
            "PYTHONPATH": f"{HERE / 'light_torch'};{self.env['PYTHONPATH']};{found[0]}",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.top.with_name("pycache")),
            "TORCH_CUDA_ARCH_LIST": "8.0;9.0",
            # With less, ramjob gives a file that it has never seen one thread.
            "RAMJOB_BUDGET": "64G",
        }

    def enter_developer_prompt(self):
        self.prepend(self.msvc)
        self.env |= {"VSCMD_ARG_TGT_ARCH": "x64", "VSCMD_VER": "17.14.0", "DISTUTILS_USE_SDK": "1"}

    def build_once_adopted(self, *command):
        build = self.start("ramjob", "run", "--", *command)
        self.until("a compile is adopted", lambda: self.logged("queued") or build.poll() is not None)
        self.announce("go")
        return self.finish(build).ok()

    def kernel(self, *orders):
        self.source("k.cu", *orders)
        self.write("k.cu", self.read("k.cu") + b"__declspec(__global__) void k(float *x) { *x = 1; }\n")


class Package:
    """The tests for each way to make a wheel. A subclass has `describe_package` and `COMMAND`."""

    def checkout(self, name):
        """The stand-in's library is its objects in a row, and `ramjob check` reads the first. So k.cu sorts first."""
        self.root = self.top / name
        self.source("m.cpp")
        self.kernel()
        self.describe_package()

    def test_a_wheel_gets_retries_threads_and_compression(self):
        self.checkout("demo")
        self.source("m.cpp", "await k.cu.starved", "starve")
        self.kernel("await m.cpp.start", "await test.go", "starve")
        build = self.start("ramjob", "run", "--compress", "--", *self.COMMAND)
        self.until("nvcc runs", lambda: self.events("k.cu.start") or build.poll() is not None)
        lines = [process.line for process in self.own_processes()]
        self.announce("go")
        self.finish(build).ok().says("C1060", times=0)
        self.assertTrue(any("--threads=2" in line and "--compress-mode" in line for line in lines), lines)
        self.assert_scheduled("k.cu", "m.cpp")
        self.assertEqual([task["retries"] for task in self.compiles().values()], [1, 1])
        [wheel] = self.root.glob("dist/*.whl")
        self.call("ramjob", "check", "--arch", "8.0;9.0", "--compressed", wheel).ok()

    def test_two_shards_are_assembled_with_no_compile(self):
        def build(*flags):
            return self.under_ramjob(*self.COMMAND, flags=[*flags, "--shard-dir", self.top / "the shards"])

        for index in 1, 2:
            self.checkout(f"machine {index}")
            build("--shard", f"{index}/2").ok().says("compiled 1 of 2")
            self.assertEqual(list(self.root.rglob("*.whl")), [])
        self.checkout("assembler")
        build("--assemble").ok()
        self.assertEqual(self.compiles(), {})
        [wheel] = self.root.glob("dist/*.whl")
        self.call("ramjob", "check", "--arch", "8.0;9.0", wheel).ok()


class TorchSetup(Package, Cuda):
    """Here setuptools and torch run vcvars, which puts cl ahead of the shims."""

    COMMAND = (sys.executable, "setup.py", "bdist_wheel")

    def describe_package(self):
        self.write("setup.py", SETUP_PY)


class ScikitBuild(Package, Cuda):
    COMMAND = (sys.executable, "-c", "import scikit_build_core.build as backend; backend.build_wheel('dist')")

    def describe_package(self):
        # With CI set, scikit-build-core waits longer for a tool's version.
        self.env |= {"CMAKE_GENERATOR": "Ninja", "CI": "1"}
        self.write("pyproject.toml", '[project]\nname = "demo"\nversion = "1"\n')
        self.write("CMakeLists.txt", CMAKE_LISTS)

    def setUp(self):
        super().setUp()
        self.enter_developer_prompt()


class TorchLoad(Cuda):
    def test_it_links_with_the_link_beside_cl_and_stays_up_to_date_without_ramjob(self):
        self.enter_developer_prompt()
        # Git Bash puts coreutils' link first. This program makes no library either.
        shutil.copy(self.tool("hostname"), self.bin / "link.exe")
        self.prepend(self.bin)
        self.env["PYTORCH_NVCC"] = f"{self.nvcc} -lineinfo"
        self.source("m.cpp")
        self.kernel()
        (self.root / "out").mkdir()
        self.write(
            "app.py",
            "from torch.utils.cpp_extension import load\n"
            "load('demo', ['m.cpp', 'k.cu'], build_directory='out', verbose=True, is_python_module=False)\n",
        )
        self.under_ramjob(sys.executable, "app.py").ok().says("2 compiles and 1 link")
        self.assert_scheduled("k.cu", "m.cpp")
        manifest = self.read("out/build.ninja")
        self.call(sys.executable, "app.py").ok().says("no work to do")

        # A ninja that has no shim runs the link that torch has found beside cl's shim.
        self.write("out/build.ninja", manifest)
        linked = self.take_files("demo.pyd")
        self.call("ninja", "-C", "out").ok()
        self.assertEqual(self.take_files("demo.pyd"), linked)


class NvccByItsPath(Cuda):
    def setUp(self):
        super().setUp()
        self.enter_developer_prompt()

    def refusing_command(self):
        """With these two flags, nvcc fails unless the first cl in PATH is the real one."""
        self.kernel()
        return [f"{self.nvcc}.exe", "--use-local-env", "-ccbin", str(self.msvc / "cl.exe"), "-E", "k.cu"]

    def test_where_nothing_shows_cuda_it_accepts_the_shim_of_cl(self):
        self.hide_cuda()
        self.kernel("await test.go")
        self.write("kernel.bat", f'@"{self.nvcc}.exe" -c k.cu -o k.obj\n')
        self.write("build.ninja", "rule script\n  command = cmd /c kernel.bat\nbuild k.obj: script\n")
        self.build_once_adopted("ninja")
        self.assert_scheduled("k.cu", route="adopted")
        self.call("ramjob", "check", "k.obj").ok().says("sm_75")

    def test_a_ccbin_works_below_the_scripts_of_any_build(self):
        command = self.refusing_command()
        setup = self.script("setup.py", f"import subprocess; subprocess.check_call({command})")
        self.write("kernel.bat", f"@{subprocess.list2cmdline(command)}\n")
        self.source("a.c")
        self.write("build.ninja", manifest(["a.c"]) + "rule r\n  command = cmd /c kernel.bat\nbuild out: r\n")
        # This stands for a make whose recipe runs the script.
        self.program(self.bin / "make", "kernel.bat")
        for way in PLAIN, RUN, ("ramjob", "run", "--compress", "--"):
            for build in setup, ["ninja"], ["make"]:
                with self.subTest(way=way, build=build):
                    self.call(*way, *build).ok()
        self.use_shims()
        self.call(*command).ok()
        self.call("ninja").ok()

    def test_a_shard_reaches_cl_beside_a_ccbin(self):
        self.write("kernel.bat", f"@{subprocess.list2cmdline(self.refusing_command())}\n")
        for name in "a.c", "b.c":
            self.source(name)
        rule = "rule r\n  command = cmd /c kernel.bat\nbuild out: r\n"
        self.write("build.ninja", manifest(["a.c", "b.c"]) + rule)
        self.under_ramjob("ninja", flags=["--shard", "1/2"]).ok().says("compiled 1 of 2")

    def test_a_ccbin_works_where_only_the_manifest_shows_cuda(self):
        self.hide_cuda()
        line = subprocess.list2cmdline(self.refusing_command())
        self.write("build.ninja", f"rule r\n  command = {line}\nbuild out: r\n")
        for flags in [], ["--compress"]:
            self.under_ramjob("ninja", flags=flags).ok()

    def test_a_ccbin_works_in_a_manifest_that_is_yet_to_be_generated(self):
        line = subprocess.list2cmdline(self.refusing_command())
        generate = (
            "rule g\n  command = cmd /c type next > build.ninja\n  generator = 1\nbuild build.ninja: g next\n"
        )
        self.source("a.c")
        self.write("build.ninja", f"{generate}{manifest(['a.c'])}default a.c.obj\n")
        self.write("next", f"{generate}rule r\n  command = {line}\nbuild out: r\n")
        os.utime(self.root / "build.ninja", (1, 1))
        self.under_ramjob("ninja").ok().says("k.cu")

    def test_a_ninja_that_runs_only_shims_keeps_that_of_cl(self):
        nvcc = subprocess.list2cmdline(["nvcc", *self.refusing_command()[1:-2], "-c", "k.cu", "-o", "k.obj"])
        self.source("a.c")
        self.write("build.ninja", f"{manifest(['a.c'])}rule r\n  command = {nvcc}\nbuild k.obj: r\n")
        self.under_ramjob("ninja").ok()
        self.assert_scheduled("a.c", "k.cu")

    def test_doctor_finds_a_cl_that_is_not_in_path(self):
        self.env["PATH"] = self.env["PATH"].replace(f"{self.msvc};", "")
        self.call("ramjob", "doctor").ok().says(r"Hostx64\x64\cl.exe: not in PATH")


class Advice(Cuda):
    def test_setuptools_outside_a_developer_prompt(self):
        self.source("a.c", "await test.go")
        self.write("setup.py", "from setuptools import *\nsetup(ext_modules=[Extension('demo', ['a.c'])])\n")
        self.build_once_adopted(sys.executable, "setup.py", "build_ext").says("DISTUTILS_USE_SDK=1", times=1)
        self.assert_scheduled("a.c", route="adopted")

    def test_the_ninja_of_an_isolated_environment(self):
        scripts = self.top / "pip-build-env-1/overlay/Scripts"
        scripts.mkdir(parents=True)
        ninja = shutil.copy(self.tool("ninja"), scripts)
        self.ninja_project({"a.c": ["await test.go"]}, compiler=f'"{self.msvc / "cl.exe"}"')
        self.build_once_adopted("cmd", "/c", ninja).says("--no-build-isolation", times=1)
