"""make and signals, on macOS or Linux. On macOS, make must be Apple's."""

import os
import signal
import sys

import processes
import test_projects
from harness import Project


class Make(Project):
    def setUp(self):
        super().setUp()
        if sys.platform == "darwin":
            self.call("make", "--version").ok().says("GNU Make 3.81")

    def makefile(self, name, sources):
        for source, orders in sources.items():
            self.source(source, *orders)
        objects = " ".join(f"{source}.o" for source in sources)
        self.write(name, f"all: {objects}\n{objects}: %.o: %\n\tcc -c $< -o $@\n")

    def test_a_sub_make_shares_the_width(self):
        self.makefile("sub.mk", {"a.c": ["await b.c.start"], "b.c": ["await a.c.start"]})
        self.write("Makefile", "all:\n\t$(MAKE) -f sub.mk\n")
        self.under_ramjob("make", "-j").ok().says("jobserver", times=0)
        self.assert_scheduled("a.c", "b.c")

    def test_a_makefile_with_no_j_stays_serial(self):
        self.makefile("Makefile", {"a.c": ["hold 300"], "b.c": []})
        self.under_ramjob("make").ok()
        self.assertGreater(self.wait_for("b.c.start").time, self.wait_for("a.c.done").time)

    def test_an_interrupt_ends_the_whole_build(self):
        self.makefile("Makefile", {"a.c": ["await test.never"], "b.c": ["await test.never"]})
        build = self.start("ramjob", "run", "--", "make", "-j2", start_new_session=True)
        self.wait_for("a.c.start")
        self.wait_for("b.c.start")
        members = processes.family(build.pid)
        os.killpg(build.pid, signal.SIGINT)
        self.finish(build).exits(-signal.SIGINT)
        self.assert_all_end(members)


class SystemCompiler(test_projects.Hello):
    def test_the_example_builds_with_make_and_runs(self):
        self.under_ramjob("make", "-j").ok()
        self.assert_scheduled(*test_projects.SOURCES)
        self.call(str(self.root / "hello")).ok()

    def test_cmakes_makefiles(self):
        with self.shims_in_path():
            self.call("cmake", "-B", "build", "-G", "Unix Makefiles").ok()
        self.under_ramjob("cmake", "--build", "build").ok()
        self.assert_scheduled(*test_projects.SOURCES)
