"""Too little memory, and killed processes, on any system."""

import processes
from harness import MIB, OBJ, Project


class Faults(Project):
    def start_and_pause(self):
        """Starts two compiles that cannot both grow. Returns the build and the name of the paused compile."""
        self.env["RAMJOB_BUDGET"] = "400M"
        # They grow in turn. Side by side, both could get so far that one has to be killed.
        rest = ["mark full", "await test.go"]
        first = ["await b.c.start", "take 220 500"]
        second = ["await a.c.full", "take 100 1100", "mark half", "take 120 1400"]
        self.ninja_project({"a.c": first + rest, "b.c": second + rest})
        build = self.start("ramjob", "run", "--", "ninja")
        self.wait_for("b.c.half")
        self.until("one is paused", lambda: len(self.logged("paused")) > len(self.logged("resumed")))
        return build, "b.c"

    def parent(self, pid):
        return processes.alive()[pid].parent

    def test_a_paused_compile_goes_on_when_there_is_room(self):
        build, paused = self.start_and_pause()
        self.assertEqual(self.events(f"{paused}.full"), [])
        self.announce("go")
        self.finish(build).ok()
        self.assertEqual(len(self.take_files(f"*{OBJ}")), 2)
        self.assertLess(self.report()["peak_bytes"], 420 * MIB)

    def test_killing_ninja_leaves_nothing(self):
        build, _ = self.start_and_pause()
        members = processes.family(build.pid)
        # Where a shim cannot become ninja, the real one is below it.
        ninja = [process for process in members[1:] if "ninja" in process.line.lower()][-1]
        processes.kill(ninja.pid)
        self.finish(build).fails()
        self.assert_all_end(members)
        self.assertEqual(self.events("a.c.done") + self.events("b.c.done"), [])

    def test_killing_ramjob_run_leaves_nothing(self):
        build, _ = self.start_and_pause()
        members = processes.family(build.pid)
        self.assertIn(self.wait_for("a.c.start").pid, [process.pid for process in members])
        build.kill()
        self.finish(build).fails()
        self.assert_all_end(members)

    def test_killing_a_shim_ends_its_paused_compiler(self):
        build, paused = self.start_and_pause()
        members = processes.family(build.pid)
        shim = self.parent(self.wait_for(f"{paused}.start").pid)
        doomed = processes.family(shim)
        processes.kill(shim)
        self.assert_all_end(doomed)
        self.announce("go")
        self.finish(build).fails()
        self.assertEqual(self.events(f"{paused}.done"), [])
        self.assert_all_end(members)

    def test_the_build_outlives_its_broker(self):
        build, _ = self.start_and_pause()
        members = processes.family(build.pid)
        [broker] = self.brokers()
        processes.kill(broker)
        self.until("another broker has taken over", lambda: set(self.brokers()) - {broker})
        self.announce("go")
        self.finish(build).ok()
        self.assertEqual(len(self.take_files(f"*{OBJ}")), 2)
        self.assert_all_end(members)
