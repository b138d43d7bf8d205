"""Ways in which a build could be worse off under ramjob. Each test first runs its build without ramjob.

These are the counterparts of tests/harmless. Left out are:
- those that need a kernel's memory limit, the freezer, a mount or a container, which only Linux can set up;
- fork, shared mappings and process titles, which concern how Linux counts and names a process;
- terminals, debuggers and signal handlers, since Wine has no console here and Windows no signals;
- time limits, since no test here is timed;
- gcc's module mapper, which cl lacks, and starters, which belong with Windows' own tests.
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import OBJ, PLAIN, RUN, Project, compile_command

PYTHON = f"{sys.executable} -S"
# `late.py` starts a copy of itself, which writes a moment after the file `go` has appeared.
LATE = """
    import os, subprocess, sys, time
    if sys.argv[1] != "helper":
        subprocess.Popen([sys.executable, "-S", "late.py", "helper"], stdout=sys.stdout, stderr=sys.stderr)
        sys.exit(int(sys.argv[1]))
    while not os.path.exists("go"):
        time.sleep(0.02)
    time.sleep(0.3)
    print("the last words", flush=True)
    open("written", "w").close()
"""


class Output(Project):
    def assert_a_helper_outlives(self, way, status):
        build = self.start(*way, *self.script("late.py", LATE), status)
        self.assertEqual(build.wait(), status)
        self.write("go")
        self.finish(build).says("the last words")
        self.until("the helper has ended", (self.root / "written").exists)
        self.take_files("go", "written")

    def test_a_background_job_keeps_its_output(self):
        for way in PLAIN, RUN:
            self.assert_a_helper_outlives(way, 0)

    def test_a_failed_commands_logger_finishes(self):
        for way in PLAIN, ("ramjob", "exec", "--"), RUN:
            with self.subTest(way):
                self.assert_a_helper_outlives(way, 1)

    def test_late_output_is_kept_under_retry(self):
        self.write("go")
        for way in PLAIN, ("ramjob", "exec", "--retry", "--"):
            self.call(*way, *self.script("late.py", LATE), 0).ok().says("the last words", times=1)

    def test_a_wrappers_filter_still_shows_the_errors(self):
        self.script("late.py", LATE)
        self.write("go")
        self.ninja_project({"a.c": [f"run {PYTHON} late.py 3"]})
        status = self.call("ninja").fails().says("the last words", times=1).status
        self.under_ramjob("ninja").exits(status).says("the last words", times=1)

    def test_a_killed_compile_has_shown_its_messages_and_keeps_its_old_output(self):
        self.script("say.py", "print('early')")
        self.source("a.c", f"run {PYTHON} say.py", "await test.never")
        self.write(f"a.c{OBJ}", "old")
        for way in PLAIN, ("ramjob",):
            build = self.start(*way, *compile_command("a.c"))
            self.assertTrue(any(b"early" in line for line in iter(build.stdout.readline, b"")))
            build.kill()
            self.finish(build)
            self.assertEqual(self.read(f"a.c{OBJ}"), b"old")

    def test_a_crash_report_is_kept(self):
        self.script("crash.py", "import sys, tempfile; sys.exit('stored ' + tempfile.mkstemp()[1])")
        self.source("a.c", f"run {PYTHON} crash.py")
        self.env |= dict.fromkeys(["TMP", "TEMP", "TMPDIR"], str(self.root))
        for way in PLAIN, ("ramjob",):
            errors = self.call(*way, *compile_command("a.c")).exits(1).stderr.decode()
            report = errors.partition("stored ")[2].splitlines()[0]
            self.assertTrue(os.path.exists(report), report)

    def test_an_error_keeps_the_outputs_that_were_not_built_again(self):
        sources = [f"{number}.c" for number in range(10)]
        self.env["RAMJOB_JOBS"] = "2"
        self.ninja_project({name: ["fail"] for name in sources})
        for name in sources:
            self.write(f"{name}{OBJ}", "old")
        status = self.call("ninja").fails().status
        self.under_ramjob("ninja").exits(status)
        self.assertEqual(list(self.take_files(f"*{OBJ}").values()), [b"old"] * len(sources))


class Width(Project):
    def setUp(self):
        super().setUp()
        self.script("alone.py", "import os, time; os.mkdir('busy'); time.sleep(0.5); os.rmdir('busy')")

    def commands(self, line, count):
        edges = "".join(f"build out{number}: step\n" for number in range(count))
        self.write("build.ninja", f"rule step\n  command = {PYTHON} {line}\n{edges}")

    def test_the_j1_of_a_setup_py_stays_serial(self):
        self.commands("alone.py", 2)
        build = self.script("setup.py", "import subprocess; subprocess.check_call(['ninja', '-j1'])")
        for way in PLAIN, RUN:
            self.call(*way, *build).ok()

    def test_a_script_that_is_serial_without_max_jobs_stays_serial(self):
        self.commands("alone.py", 2)
        text = (
            "import os, subprocess; subprocess.check_call(['ninja', '-j' + os.environ.get('MAX_JOBS', '1')])"
        )
        for way in PLAIN, RUN:
            self.call(*way, *self.script("build.py", text)).ok()

    def test_commands_that_wait_for_each_other_get_the_j_that_they_asked_for(self):
        del self.env["RAMJOB_JOBS"]
        count = os.cpu_count() + 1
        text = f"""
            import glob, sys, time
            open(sys.argv[1] + ".here", "w").close()
            while len(glob.glob("*.here")) < {count}:
                time.sleep(0.05)
        """
        self.script("meet.py", text)
        self.commands("meet.py $out", count)
        build = self.script("setup.py", f"import subprocess; subprocess.check_call(['ninja', '-j{count}'])")
        for way in PLAIN, RUN:
            self.call(*way, *build).ok()
            self.take_files("*.here")


class Records(Project):
    def test_a_password_is_not_stored(self):
        upload = [*self.script("upload.py", "import time; time.sleep(0.3)"), "--password", "Winter2031.Xk7"]
        self.call(*upload).ok()
        self.under_ramjob("ramjob", "exec", "--", *upload).ok()
        self.assertEqual(len(self.logged("finished")), 1)
        self.end_own_processes()
        stored = [path for path in Path(self.env["RAMJOB_STATE_DIR"]).rglob("*.json*") if path.is_file()]
        self.assertEqual([path for path in stored if b"Winter2031" in path.read_bytes()], [])

    def test_a_foreign_pyproject_is_no_error(self):
        self.write("pyproject.toml", "# Build with ramjob for speed.\n[project]\nname = {{ name }}\n")
        self.ninja_project({"a.c": []})
        for way in PLAIN, RUN:
            self.call(*way, "ninja").ok()
            self.take_files(f"*{OBJ}")

    def test_a_heavy_command_that_fails_is_not_called_a_success(self):
        text = """
            import os, sys, time
            held = b"x" * (300 << 20)
            while not os.path.exists("go"):
                time.sleep(0.05)
            sys.exit(1)
        """
        check = self.script("check.py", text)
        self.write("go")
        self.call(*check).exits(1)
        self.take_files("go")
        self.write(
            "build.ninja", f"rule check\n  command = {subprocess.list2cmdline(check)}\nbuild out: check\n"
        )
        build = self.start(*RUN, "ninja")
        self.until("it is a task", lambda: self.logged("started"))
        self.write("go")
        self.finish(build).exits(1)
        self.assertNotIn("succeeded", [task["state"] for task in self.report()["jobs"]])
