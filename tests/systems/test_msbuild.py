"""Builds under the stand-in for MSBuild in msbuild.py, with the stand-in cl."""

import shutil
import sys

from harness import HERE, MIB, Project


class Msbuild(Project):
    def setUp(self):
        super().setUp()
        shutil.copy(sys.executable, self.bin / "MSBuild.exe")
        self.env["PYTHONHOME"] = sys.prefix
        self.msbuild = ["MSBuild", "-S", HERE / "msbuild.py", "/m"]
        # A build without ramjob leaves an idle node.
        self.source("first.c")
        self.call(*self.msbuild, "first.c").ok()
        self.idle_nodes = self.nodes()
        self.assertEqual(len(self.idle_nodes), 1)

    def nodes(self):
        return [process.pid for process in self.own_processes() if "/nodemode:1" in process.line]

    def adopted_compiles(self):
        return [event for event in self.logged("queued") if event["unit"]["source"].endswith(".c")]

    def test_each_build_is_measured_and_kept_within_its_memory(self):
        self.env["RAMJOB_BUDGET"] = "170M"
        for number in 1, 2:
            for name in "a.c", "b.c":
                self.source(name, f"await test.go{number}", "take 100 2000", "mark full", "hold 400")
            build = self.start("ramjob", "run", "--", *self.msbuild, "a.c", "b.c")
            self.until("both are adopted", lambda wanted=2 * number: len(self.adopted_compiles()) == wanted)
            self.announce(f"go{number}")
            self.finish(build).ok().says("CMAKE_GENERATOR=Ninja", times=1).says("warning", times=1)
            self.assert_scheduled("a.c", "b.c", route="adopted")
            self.assertGreater(min(task["peak_bytes"] for task in self.compiles().values()), 90 * MIB)
            full, done = (
                [self.wait_for(f"{name}.c.{event}").time for name in "ab"] for event in ["full", "done"]
            )
            self.assertLess(min(done), max(full), "both were at their peaks at once")
        self.until("no node is left behind", lambda: self.nodes() == self.idle_nodes)

    def test_a_build_that_insists_on_an_earlier_node_gets_a_warning(self):
        self.under_ramjob(*self.msbuild, "/nr:true", "first.c").ok().says("remove /nodeReuse:true")
