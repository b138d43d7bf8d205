"""The programs around ramjob on Windows. ninja and CMake are real. Each class says what is a stand-in."""

import shutil
import sys

import processes
from harness import MIB, Project, compile_command

AHEAD = "beyond the"
SOURCES = [f"{number}.c" for number in range(5)]


class Tools(Project):
    def setUp(self):
        super().setUp()
        self.env["RAMJOB_JOBS"] = "2"

    def stand_in_for(self, name):
        return shutil.copy(self.bin / "cl.exe", self.bin / f"{name}.exe")


class Width(Tools):
    def setUp(self):
        super().setUp()
        self.env["RAMJOB_LOG"] = "debug"
        self.ninja_project({name: [] for name in SOURCES})

    def put_ninja_beside_the_compiler(self):
        shutil.copy(self.tool("ninja"), self.bin / "ninja.exe")

    def test_ninja_does_not_run_ahead_of_the_compiler_that_lies_beside_it(self):
        self.put_ninja_beside_the_compiler()
        self.under_ramjob("ninja").ok().says("runs a cl that is no shim").says(AHEAD, times=0)
        self.assertEqual([len(self.events(f"{name}.start")) for name in SOURCES], [1] * 5)

    def test_a_packagers_guess_is_widened_only_with_proof_of_control(self):
        self.write("setup.py", "import subprocess\nsubprocess.run(['ninja', '-j2'], check=True)\n")
        self.env["RAMJOB_JOBS"] = "3"
        self.under_ramjob(sys.executable, "setup.py").ok().says(AHEAD)
        self.take_files("*.obj")
        self.put_ninja_beside_the_compiler()
        self.under_ramjob(sys.executable, "setup.py").ok().says("runs as it was called, since nothing proves")


class Starter(Tools):
    """The starter is a stand-in for Chocolatey's."""

    def setUp(self):
        super().setUp()
        self.env["STAND_IN_TARGET"] = self.tool("ninja")
        self.stand_in_for("ninja")

    def test_the_dry_run_leaves_the_response_files_and_an_error_stops_the_build_early(self):
        for name in SOURCES:
            self.source(name, "await test.go", "fail")
        rule = "rule compile\n  command = cl /c $in /Fo$out\n  rspfile = $out.rsp\n  rspfile_content = $in\n"
        self.write("build.ninja", rule + "".join(f"build {name}.obj: compile {name}\n" for name in SOURCES))
        self.env["RAMJOB_JOBS"] = "1"
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("all wait or run", lambda: len(self.logged("queued")) == len(SOURCES))
        self.assertEqual(len(list(self.root.glob("*.rsp"))), len(SOURCES))
        self.announce("go")
        self.finish(build).exits(2).says("build stopped", times=1)
        self.assertLess(sum(len(self.events(f"{name}.start")) for name in SOURCES), len(SOURCES))


class Msys(Tools):
    """bash and make are stand-ins. MSYS2's own bash hangs in Wine 8."""

    def setUp(self):
        super().setUp()
        self.stand_in_for("bash")

    def test_a_compiler_below_a_script_is_adopted_and_dies_with_ramjob(self):
        self.source("a.c", "await test.never")
        build = self.start("ramjob", "run", "--", "bash", "-c", f"{self.bin / 'cl.exe'} /c a.c")
        [compiler, *_] = processes.family(self.wait_for("a.c.start").pid)
        self.until("it is adopted", lambda: self.logged("started"))
        build.kill()
        self.assert_all_end([compiler])

    def test_a_step_below_a_script_counts_for_its_compile(self):
        self.source("step.c", "take 60 100", "hold 1500")
        self.source("a.c", 'run bash -c "cl /c step.c"')
        self.call("ramjob", *compile_command("a.c")).ok()
        self.assertGreater(self.compiles()["a.c"]["most_used_bytes"], 55 * MIB)

    def test_a_broker_that_starts_inside_a_build_outlives_it(self):
        self.source("a.c", "await test.never")
        build = self.start("ramjob", "run", "--", "bash", "-c", "ramjob cl /c a.c")
        [compiler, *_] = processes.family(self.wait_for("a.c.start").pid)
        [first] = self.brokers()
        processes.kill(first)

        def successors():
            """The go-between that starts a broker has the same command line, but a live parent."""
            alive = processes.alive()
            others = [pid for pid in self.brokers() if pid != first and pid in alive]
            return {pid for pid in others if alive[pid].parent not in alive}

        started = self.until("another has taken over", successors)
        build.kill()
        self.assert_all_end([compiler])
        self.assertTrue(started & set(self.brokers()))

    def test_its_make_gets_a_number_and_no_semaphore(self):
        # The real one names this library among its imports.
        with open(self.stand_in_for("make"), "ab") as program:
            program.write(b"msys-2.0.dll")
        self.under_ramjob("make", "-j99").ok().says("make runs with -j2\n")


class Sccache(Tools):
    """sccache is a stand-in."""

    def setUp(self):
        super().setUp()
        self.stand_in_for("sccache")

    def test_its_server_outlives_a_failed_compile_and_a_killed_shim(self):
        self.source("a.c", "await test.never")
        self.source("b.c", "exhaust 99")
        shim = self.start("ramjob", "sccache", *compile_command("a.c"))
        [compiler, *_] = processes.family(self.wait_for("a.c.start").pid)
        shim.kill()
        self.assert_all_end([compiler])
        self.call("ramjob", "sccache", *compile_command("b.c")).exits(2)
        self.announce("ping")
        self.assertEqual(self.wait_for("sccache.answered").pid, self.wait_for("sccache.start").pid)


class CMake(Tools):
    """cl and link are stand-ins."""

    def test_a_link_behind_cmakes_wrapper_is_a_task(self):
        self.write("a.obj", "object")
        for mode, output in ("vs_link_exe", "a.exe"), ("vs_link_dll", "a.dll"):
            wrapper = ["cmake", "-E", mode, "--intdir=.", "--rc=rc", "--mt=mt", "--manifests", "--"]
            self.call(
                "ramjob", *wrapper, self.bin / "link.exe", "a.obj", f"/out:{output}", "/MANIFEST:NO"
            ).ok()
            self.assertEqual(self.read(output), b"object")
            self.assertEqual(
                [(job["kind"], job["route"]) for job in self.report()["jobs"]], [("link", "shim")]
            )

    def test_objective_c_gets_the_launcher(self):
        self.write("Ramjob.cmake", self.call("ramjob", "cmake-module").ok().stdout)
        project = "project(p OBJC OBJCXX)\ninclude(Ramjob.cmake)\nadd_library(l OBJECT a.m b.mm)\n"
        self.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\n{project}")
        self.source("a.m")
        self.source("b.mm")
        cl = (self.bin / "cl.exe").as_posix()
        forced = [f"COMPILER={cl}", "COMPILER_FORCED=ON", "COMPILER_ID_RUN=ON"]
        flags = [f"-DCMAKE_{language}_{value}" for language in ["OBJC", "OBJCXX"] for value in forced]
        self.call("cmake", "-B", "build", "-G", "Ninja", *flags).ok()
        self.call("ninja", "-C", "build", "-t", "commands").ok().says("ramjob.exe", times=2)


class Errors(Tools):
    def test_a_step_that_cannot_start_is_no_lack_of_memory_while_memory_is_ample(self):
        self.source("a.c", "run no-such-step")
        self.call("ramjob", *compile_command("a.c")).exits(2).says("D8027", times=1)
        self.assertEqual((len(self.events("a.c.start")), self.compiles()["a.c"]["state"]), (1, "failed"))
