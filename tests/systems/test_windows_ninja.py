"""What the ninja shim does on Windows: stopping early, and reaching compilers that pass the shims."""

import shutil
import sys

from harness import Project, manifest

C1060 = "fatal error C1060"


class Adopted(Project):
    def build_once_adopted(self, sources):
        self.ninja_project(sources, compiler=self.bin / "cl.exe")
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("all are adopted", lambda: len(self.logged("started")) == len(sources))
        self.announce("go")
        return self.finish(build)

    def test_a_compiler_that_is_called_by_its_path_does_not_run_again_after_a_failed_allocation(self):
        sources = {
            "a.c": ["await test.go", "take 30 100", "exhaust 1"],
            "b.c": ["await a.c.starved", "hold 500"],
        }
        self.build_once_adopted(sources).exits(2).says(C1060, times=1)
        self.assertEqual([len(self.events(f"{name}.start")) for name in sources], [1, 1])

    def test_what_fits_one_at_a_time_builds_by_the_second_run(self):
        self.env |= {"RAMJOB_BUDGET": "260M", "STAND_IN_COMMIT_LIMIT": "300"}
        sources = ["a.c", "b.c", "c.c"]
        # In the first run all get halfway, and then none can finish. The second run finds these marks.
        halfway = ["take 70 1000", "mark half", *(f"await {name}.half" for name in sources)]
        orders = [*halfway, "take 170 1500", "hold 200"]
        self.ninja_project(dict.fromkeys(sources, orders), compiler=self.bin / "cl.exe")
        self.under_ramjob("ninja").fails().says(C1060)
        for path in self.root.glob("*.obj"):
            path.unlink()
        self.under_ramjob("ninja").ok()
        self.assert_scheduled(*sources, route="adopted")

    def test_its_error_is_final(self):
        self.build_once_adopted({"a.c": ["await test.go", "fail"]}).exits(2)
        self.assertEqual((len(self.events("a.c.start")), self.compiles()["a.c"]["state"]), (1, "failed"))


class LookAhead(Project):
    def test_after_an_error_the_commands_that_wait_are_not_run(self):
        self.env["RAMJOB_JOBS"] = "2"
        sources = [f"{number}.c" for number in range(12)]
        self.ninja_project({name: ["await test.go", "run cmd /c exit 1024"] for name in sources})
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("all wait or run", lambda: len(self.logged("queued")) == len(sources))
        self.announce("go")
        self.finish(build).exits(1024).says("build stopped", times=1)
        self.assertLess(sum(len(self.events(f"{name}.start")) for name in sources), len(sources) / 2)
        self.assert_all_end(self.own_processes())


class Jobserver(Project):
    def test_the_real_ninja_joins_the_semaphore_that_ramjob_gives_a_make(self):
        self.env["RAMJOB_JOBS"] = "9"
        sources = [f"{number}.c" for number in range(9)]
        self.ninja_project({name: ["await test.go"] for name in sources}, compiler=self.bin / "cl.exe")
        (self.bin / "make.bat").write_text(f"@set RAMJOB_DISABLE=1\n@{self.tool('ninja')}\n")
        build = self.start("ramjob", "run", "--", "make", "-j99")
        self.until("it has used every token", lambda: all(self.events(f"{name}.start") for name in sources))
        self.announce("go")
        self.finish(build).ok().says("Jobserver mode detected: -j9 --jobserver-auth=ramjob_")


class PastTheShims(Project):
    def test_torchs_compiler_is_reached_by_its_unquoted_path_with_spaces(self):
        folder = self.top / "Program Files"
        folder.mkdir()
        self.install_stand_ins(folder)
        self.source("a.c")
        text = f"ninja_required_version = 1.3\ncxx = {folder / 'cl'}\n{manifest(['a.c'], '$cxx')}"
        self.write("build.ninja", text.replace("\n", "\r\n"))
        self.under_ramjob("ninja").ok()
        self.assert_scheduled("a.c")
        self.call("ninja").ok().says("no work to do")

    def test_an_nvcc_that_is_called_by_its_path_finds_the_real_cl(self):
        self.write("which.py", "import shutil\nprint('found', shutil.which('cl').lower())\n")
        rule = f"rule which\n  command = {sys.executable} which.py\nbuild out: which\n"
        real = f"found {self.bin / 'cl.exe'}".lower()
        self.write("build.ninja", rule)
        self.under_ramjob("ninja").ok().says(real, times=0)
        self.write("build.ninja", f"nvcc = C:\\CUDA\\bin\\nvcc.exe\n{rule}")
        self.under_ramjob("ninja").ok().says(real)

    def test_the_ninja_of_an_isolated_python_build_meets_the_compilers_shim(self):
        scripts = self.top / "pip-build-env-1" / "overlay" / "Scripts"
        scripts.mkdir(parents=True)
        shutil.copy(self.tool("ninja"), scripts / "ninja.exe")
        self.ninja_project({"a.c": []})
        self.write(
            "setup.py",
            "import os, subprocess\n"
            f"os.environ['PATH'] = {str(scripts)!r} + ';' + os.environ['PATH']\n"
            "subprocess.run('ninja', check=True)\n",
        )
        self.under_ramjob(sys.executable, "setup.py").ok()
        self.assert_scheduled("a.c")


class Shards(Project):
    def test_the_division_does_not_depend_on_how_the_directory_is_spelt(self):
        sources = [f"{number}.c" for number in range(8)]
        self.ninja_project({name: [] for name in sources})
        for index, spelling in (1, self.root), (2, str(self.root).upper()):
            shard = self.call("ramjob", "run", "--shard", f"{index}/2", "--", "ninja", cwd=spelling)
            shard.ok().says("cannot be sharded", times=0)
        self.assertEqual([len(self.events(f"{name}.start")) for name in sources], [1] * 8)

    def test_a_program_that_the_build_runs_is_really_built_in_each_shard(self):
        # The stand-in's programs cannot run, so this linker gives a copy of one that can.
        (self.bin / "link.exe").unlink()
        (self.bin / "link.bat").write_text(f"@{sys.executable} {self.root / 'link.py'} %*\n")
        self.write(
            "link.py",
            "import shutil, sys\n"
            "for word in sys.argv[1:]:\n"
            f"    if word.startswith('/OUT:'): shutil.copy({shutil.which('hostname')!r}, word[5:])\n",
        )
        sources = ["a.c", "b.c"]
        for name in sources:
            self.source(name)
        rules = (
            "rule link\n  command = link /OUT:$out $in\nbuild tool.exe: link a.c.obj b.c.obj\n"
            "rule run\n  command = cmd /c .\\tool.exe > $out\nbuild made.txt: run tool.exe\n"
        )
        self.write("build.ninja", manifest(sources) + rules)
        for index in 1, 2:
            self.under_ramjob("ninja", flags=["--shard", f"{index}/2"]).ok().says("compiled 1 of 2")
            self.assertEqual(self.take_files("made.txt"), {"made.txt": self.call("hostname").stdout})
            self.assertEqual([len(self.events(f"{name}.start")) for name in sources], [index] * 2)
            self.assertEqual([*self.root.glob("*.exe"), *self.root.glob(".ramjob-*")], [])
