"""`run`, `exec`, the shims, the launcher, profiles and reports, on any system."""

import json
import os
import re
import sys
from pathlib import Path

import processes
from harness import CC, HERE, MIB, OBJ, WINDOWS, Project, compile_command

AWKWARD = [
    "two words",
    'a "quoted" word',
    "ends in\\",
    "two words\\\\",
    '\\"',
    "",
    "é ü 漢字 🙂",
    "%PATH% ^&|*",
]
# Each passes the other's start, so neither can end unless both run at once.
TOGETHER = {"a.c": ["await b.c.start"], "b.c": ["await a.c.start"]}


class Run(Project):
    def test_a_ninja_build_gives_the_same_objects_and_is_then_up_to_date(self):
        self.ninja_project({"a.c": [], "b.c": [], "sub dir/c.c": []})
        self.call("ninja").ok()
        plain = self.take_files(f"*{OBJ}")
        self.under_ramjob("ninja").ok().says("ramjob: 3 compiles")
        self.assert_scheduled("a.c", "b.c", "sub dir/c.c")
        self.call("ninja").ok().says("no work to do")
        self.assertEqual(self.take_files(f"*{OBJ}"), plain)

    def test_compiles_run_side_by_side_and_are_measured(self):
        self.ninja_project({name: [*orders, "take 60 300", "hold 700"] for name, orders in TOGETHER.items()})
        self.under_ramjob("ninja").ok()
        self.assertEqual(self.report()["widest"], 2)
        for task in self.compiles().values():
            self.assertTrue(55 * MIB < task["peak_bytes"] < 100 * MIB, task)

    def test_one_job_means_one_compile_at_a_time(self):
        self.ninja_project({name: ["hold 200"] for name in ["a.c", "b.c", "c.c"]})
        self.under_ramjob("ninja", flags=["--jobs", "1"]).ok()
        spans = sorted((self.wait_for(f"{n}.c.start").time, self.wait_for(f"{n}.c.done").time) for n in "abc")
        self.assertEqual(sum(spans, ()), tuple(sorted(sum(spans, ()))))

    def test_a_compile_error_is_shown_once_and_not_retried(self):
        self.ninja_project({"bad.c": ["fail"]})
        status = self.call("ninja").fails().status
        self.under_ramjob("ninja").exits(status).says("as asked", times=1)
        self.assertEqual(len(self.events("bad.c.start")), 2)
        self.assertEqual(self.compiles()["bad.c"]["state"], "failed")

    def test_a_compiler_that_is_called_by_its_path_is_adopted(self):
        self.ninja_project({"a.c": ["take 30 100", "await test.go"]}, compiler=self.tool(CC))
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("the compile is a task", lambda: self.logged("started"))
        self.announce("go")
        self.finish(build).ok()
        self.assert_scheduled("a.c", route="adopted")

    def test_the_status_is_the_commands(self):
        self.under_ramjob(sys.executable, "-c", "raise SystemExit(42)").exits(42)
        self.under_ramjob("no-such-program").exits(127).says("no-such-program")

    def test_arguments_arrive_as_they_were_given(self):
        echo = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *AWKWARD]
        for way in ["run"], ["exec"], ["exec", "--retry"]:
            with self.subTest(way):
                self.assertEqual(self.call("ramjob", *way, "--", *echo).ok().json(), AWKWARD)


class Exec(Project):
    def test_input_output_and_status_are_the_commands(self):
        data = bytes(range(256)) * 1000
        script = (
            "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.stderr.write('e'); sys.exit(7)"
        )
        for flags in [], ["--retry"]:
            with self.subTest(flags):
                outcome = self.call("ramjob", "exec", *flags, "--", sys.executable, "-c", script, given=data)
                self.assertTrue(outcome.exits(7).stdout == data)
                self.assertEqual(outcome.stderr, b"e")

    def test_a_command_is_measured_under_its_name(self):
        script = "import os, time; held = os.urandom(80 << 20); time.sleep(1)"
        self.call("ramjob", "exec", "--name", "hungry", "--", sys.executable, "-c", script).ok()
        [task] = self.report()["jobs"]
        self.assertEqual((task["source"], task["kind"]), ("hungry", "command"))
        self.assertGreater(task["peak_bytes"], 75 * MIB)

    def test_a_command_that_is_killed_for_memory_reads_its_input_again(self):
        # Neither can reach its peak beside what the other holds by then, so one has to go.
        self.env["RAMJOB_BUDGET"] = "200M"
        script = """if True:
            import os, pathlib, sys, time
            given, events = sys.stdin.read(), pathlib.Path(os.environ["STAND_IN_DIR"])
            held = [bytearray(b"x") * (70 << 20)]
            (events / f"command.start.{time.time_ns()}.{os.getpid()}").write_text(given)
            while len(list(events.glob("command.start.*"))) < 2:
                time.sleep(0.02)
            print(given, flush=True)
            for _ in range(100):
                held.append(bytearray(b"x") * (1 << 20))
                time.sleep(0.01)
        """
        commands = {}
        for name in "first", "second":
            reader, writer = os.pipe()
            os.write(writer, name.encode())
            os.close(writer)
            words = ["exec", "--retry", "--name", name, "--", sys.executable, "-c", script]
            commands[name] = self.start("ramjob", *words, stdin=reader)
            os.close(reader)
        outcomes = {name: self.finish(command).ok() for name, command in commands.items()}
        attempts = [event.line for event in self.events("command.start")]
        self.assertGreater(len(attempts), 2, "nothing was killed")
        self.assertEqual(set(attempts), {"first", "second"})
        self.assertEqual([outcome.text for outcome in outcomes.values()], ["first\n", "second\n"])


class WaysIn(Project):
    def test_the_shims_in_path_are_enough(self):
        self.ninja_project(TOGETHER)
        shims = self.use_shims()
        self.assertEqual([Path(self.tool(name)).parent for name in [CC, "ninja", "cmake"]], [shims] * 3)
        self.call("ninja").ok()
        self.assert_scheduled("a.c", "b.c")

    def test_the_launcher_form(self):
        self.source("a.c")
        self.call("ramjob", *compile_command("a.c")).ok()
        self.assert_scheduled("a.c")
        # The call has returned, so the broker that it started holds none of its pipes.
        self.assertEqual(len(self.brokers()), 1)

    def test_turned_off_it_starts_no_broker(self):
        self.ninja_project({"a.c": []})
        self.use_shims()
        self.env["RAMJOB_DISABLE"] = "1"
        self.under_ramjob("ninja").ok()
        self.assertEqual((len(self.events("a.c.done")), self.brokers()), (1, []))

    def test_the_files_for_github_lead_to_the_shims(self):
        files = {name: self.top / name for name in ["GITHUB_ENV", "GITHUB_PATH"]}
        self.env |= {name: str(path) for name, path in files.items()}
        self.call("ramjob", "env", "--github").ok()
        self.assertIn("MAX_JOBS", files["GITHUB_ENV"].read_text())
        for folder in files["GITHUB_PATH"].read_text().splitlines():
            self.prepend(folder)
        self.source("a.c")
        self.call(*compile_command("a.c")).ok()
        self.assert_scheduled("a.c")


class Measurements(Project):
    def build(self, *flags):
        self.write("pyproject.toml", '[project]\nname = "demo"\n')
        self.ninja_project({"src/heavy.c": ["take 90 300", "hold 500"], "src/light.c": []})
        return self.under_ramjob("ninja", flags=flags).ok()

    def assert_forecast(self):
        peaks = {event["unit"]["source"]: event["peak"] for event in self.logged("queued")}
        self.assertGreater(peaks["src/heavy.c"] or 0, 80 * MIB)

    def test_a_profile_carries_history_to_another_machine(self):
        self.build()
        self.assertEqual({event["peak"] for event in self.logged("queued")}, {None})
        self.call("ramjob", "profile", "export", "-o", "build.profile").ok()
        self.assertNotIn(self.top.name.encode(), self.read("build.profile"))
        self.env["RAMJOB_STATE_DIR"] = str(self.top / "other state")
        self.call("ramjob", "profile", "import", "build.profile").ok()
        self.call("ramjob", "profile", "show").ok().says("src/heavy.c")
        self.build()
        self.assert_forecast()

    def test_a_profile_from_linux_gives_a_forecast(self):
        # It is what `profile export` gave for this project on Linux, with gcc's name on the stand-in.
        self.build("--profile", HERE / "linux.profile")
        self.assert_forecast()

    def test_reports_and_the_plan(self):
        self.build("--gate", "--report-json", "report.json")
        self.assertEqual(json.loads(self.read("report.json"))["heaviest"][0]["source"], "src/heavy.c")
        self.call("ramjob", "report").ok().says("succeeded").says("src/heavy.c")
        self.call("ramjob", "report", "--html", "page.html", "--trace", "trace.json").ok()
        self.assertIn(b"src/heavy.c", self.read("page.html"))
        self.assertIn("heavy.c", str(json.loads(self.read("trace.json"))))
        self.call("ramjob", "profile", "export", "--last", "-o", "build.profile").ok()
        plan = ["ramjob", "plan", "--profile", "build.profile", "--cores", "2", "--json", "--memory"]
        self.assertTrue(self.call(*plan, "1G").ok().json()["fits"])
        self.assertFalse(self.call(*plan, "50M").exits(1).json()["fits"])

    def test_status_shows_a_running_build(self):
        self.ninja_project({"slow.c": ["await test.go"]})
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("status names it", lambda: "slow.c" in self.call("ramjob", "status").ok().text)
        self.announce("go")
        self.finish(build).ok()

    def test_the_self_test_passes(self):
        test = self.start("ramjob", "doctor", "--self-test")
        outcome = self.finish(test)
        # Its directory has its process id, and its processes name that directory. They go even after a failure.
        is_its = re.compile(rf"ramjob-[0-9a-f]+-{test.pid}-").search
        runtime = Path.home() / "AppData/Local" if WINDOWS else Path("/tmp")
        traces = [*runtime.glob("ramjob-*/*"), *(process.line for process in processes.alive().values())]
        self.assertEqual([trace for trace in traces if is_its(str(trace))], [], str(outcome))
        outcome.ok().says("Every check passed")

    def test_without_a_budget_it_finds_the_machines_memory(self):
        del self.env["RAMJOB_BUDGET"]
        self.call("ramjob", "doctor").ok().says("GiB").says(CC).says("ninja")
        self.build()
        report = self.report()
        self.assertTrue(100 * MIB < report["budget_bytes"] <= report["limit"]["bytes"], report)
