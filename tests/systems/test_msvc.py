"""The real MSVC, which must be in PATH as a developer prompt has it. Wine can run none of these."""

import ctypes
import subprocess
import sys

import processes
import test_projects
import test_windows
from harness import MIB, Project

# Each instance is a class of its own, which the compiler keeps until it ends.
HEAVY = """
template <int N, int M> struct Count { static const int value = Count<N - 1, 2 * M>::value + Count<N - 1, 2 * M + 1>::value; };
template <int M> struct Count<0, M> { static const int value = 1; };
int leaves() { return Count<16, 1>::value; }
"""

# Runs a command in a job object with a limit on its committed memory.
IN_A_JOB = """
import ctypes, subprocess, sys
kernel32 = ctypes.WinDLL("kernel32")
kernel32.CreateJobObjectW.restype = ctypes.c_void_p
job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
limits = (ctypes.c_uint64 * 18)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
limits[2], limits[15] = 0x200, int(sys.argv[1])  # JOB_OBJECT_LIMIT_JOB_MEMORY, and the limit
assert kernel32.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
assert kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
sys.exit(subprocess.call(sys.argv[2:]))
"""


class CMake(test_projects.CMake):
    has_stand_ins = False

    def setUp(self):
        super().setUp()
        # Without it an object holds the time.
        self.env["CXXFLAGS"] = "/Brepro"

    def test_a_debug_build_with_one_database_for_all_compiles(self):
        with self.shims_in_path():
            self.call("cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Debug").ok()
        self.under_ramjob("ninja", "-C", "build", "-v").ok().says("/FS")
        self.assert_scheduled(*test_projects.SOURCES)
        self.call(str(self.root / "build/hello.exe")).ok()


class Setuptools(test_projects.Setuptools):
    has_stand_ins = False


class Shards(test_windows.Shards):
    has_stand_ins = False

    def test_two_shards_are_assembled_with_no_compile(self):
        self.run_both_shards()
        self.checkout("assembler")
        self.build("--assemble").ok()
        self.assertEqual(self.compiles(), {})
        self.assertTrue(self.read("all.dll").startswith(b"MZ"))


class Limits(Project):
    has_stand_ins = False

    def in_a_job(self, limit, *command):
        return self.call(sys.executable, "-c", IN_A_JOB, limit, *command)

    def test_a_build_that_runs_out_of_heap_finishes_under_ramjob(self):
        sources = {f"{name}.cpp": [] for name in "abcdef"}
        self.ninja_project(sources)
        for source in sources:
            self.write(source, HEAVY)
        self.under_ramjob("ninja", "a.cpp.obj").ok()
        limit = 2 * self.compiles()["a.cpp"]["peak_bytes"] + 100 * MIB
        self.call("ninja", "-t", "clean").ok()
        self.assertRegex(self.in_a_job(limit, "ninja", "-j6").fails().text, "C1060|C1076|C1002")
        self.call("ninja", "-t", "clean").ok()
        self.env |= {"RAMJOB_STATE_DIR": str(self.top / "no history"), "RAMJOB_JOBS": "6"}
        self.in_a_job(limit, "ramjob", "run", "--", "ninja").ok()
        self.assert_scheduled(*sources)


class Console(Project):
    def test_powershell_runs_what_env_prints_for_it(self):
        self.source("a.c")
        self.call("pwsh", "-NoProfile", "-Command", "ramjob env | Invoke-Expression; cl /c a.c").ok()
        self.assert_scheduled("a.c")

    def test_ctrl_break_ends_the_whole_build(self):
        self.ninja_project({"a.c": ["await test.never"]})
        build = self.start("ramjob", "run", "--", "ninja", creationflags=subprocess.CREATE_NEW_PROCESS_GROUP)
        self.wait_for("a.c.start")
        members = processes.family(build.pid)
        self.assertTrue(ctypes.windll.kernel32.GenerateConsoleCtrlEvent(1, build.pid))
        self.finish(build).fails()
        self.assert_all_end(members)
