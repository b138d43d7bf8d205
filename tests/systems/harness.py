"""A scratch project with a ramjob, a state directory and a broker of its own.

ramjob, ninja and CMake are taken from PATH. On Windows, STAND_INS names the folder of the stand-in cl.exe.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections import namedtuple
from functools import partial
from pathlib import Path

import processes

WINDOWS = os.name == "nt"
HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
MIB = 1 << 20
# Seconds after which a wait is a failure. No test depends on anything being quicker.
PATIENCE = int(os.environ.get("TEST_PATIENCE", "90"))
CC, OBJ = ("cl", ".obj") if WINDOWS else ("cc", ".o")
INHERITED = ("RAMJOB_", "_RAMJOB_", "GITHUB_", "CMAKE_", "CCACHE_", "MAX_JOBS", "MAKEFLAGS", "VSLANG")
# What stands in front of a command: nothing, which is the control, and then ramjob.
PLAIN, RUN = (), ("ramjob", "run", "--")

Event = namedtuple("Event", "time pid line")


def compile_command(source):
    if WINDOWS:
        return ["cl", "/nologo", "/c", source, f"/Fo{source}.obj"]
    return ["cc", "-c", source, "-o", f"{source}.o"]


def manifest(sources, compiler=CC, is_msvc=WINDOWS):
    """A build.ninja that compiles each source."""
    rule = "/nologo /showIncludes /c $in /Fo$out\n  deps = msvc" if is_msvc else "-c $in -o $out"
    suffix = ".obj" if is_msvc else ".o"
    escaped = [source.replace(" ", "$ ").replace(":", "$:") for source in sources]
    edges = "".join(f"build {source}{suffix}: compile {source}\n" for source in escaped)
    return f"rule compile\n  command = {compiler} {rule}\n{edges}"


def unlimited(path):
    """The spelling that Windows does not hold to 260 characters."""
    return Path(f"\\\\?\\{path}") if WINDOWS else path


class Outcome:
    def __init__(self, command, status, stdout, stderr):
        self.command, self.status, self.stdout, self.stderr = command, status, stdout, stderr
        self.text = stdout.decode(errors="replace").replace("\r\n", "\n")

    def __str__(self):
        return f"{self.command} exited {self.status}\n{self.text}\n{self.stderr.decode(errors='replace')}"

    def exits(self, status):
        assert self.status == status, f"expected {status}, but {self}"
        return self

    def ok(self):
        return self.exits(0)

    def fails(self):
        assert self.status != 0, str(self)
        return self

    def says(self, text, times=None):
        count = (self.stdout + self.stderr).count(text if isinstance(text, bytes) else text.encode())
        assert count > 0 if times is None else count == times, f"{text!r} is there {count} times: {self}"
        return self

    def json(self):
        return json.loads(self.stdout)


class Project(unittest.TestCase):
    has_stand_ins = True
    # On Windows, cl has a shim in fewer places where CUDA is installed.
    has_cuda = False

    def setUp(self):
        self.top = Path(tempfile.mkdtemp(prefix="ramjob-test-")).resolve()
        self.started = []
        self.addCleanup(self.clean_up)
        self.root, self.bin, self.events_dir = (self.top / name for name in ["project", "bin", "events"])
        for folder in self.root, self.bin, self.events_dir:
            folder.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}
        self.env |= {"RAMJOB_STATE_DIR": str(self.top / "state"), "STAND_IN_DIR": str(self.events_dir)}
        self.env |= {"RAMJOB_BUDGET": "2G", "RAMJOB_JOBS": "4"}
        if WINDOWS and not self.has_cuda:
            self.hide_cuda()
        ramjob = Path(self.tool("ramjob"))
        self.ramjob = self.bin / ramjob.name.lower()
        # A link would be one file with other tests' copies, which Windows locks while they run.
        shutil.copy(ramjob, self.ramjob)
        self.prepend(self.bin)
        if self.has_stand_ins:
            self.install_stand_ins(self.bin)

    def hide_cuda(self):
        self.env = {name: value for name, value in self.env.items() if not re.search("^CUDA|NVCC", name)}
        folders = self.env["PATH"].split(";")
        self.env["PATH"] = ";".join(each for each in folders if not Path(each, "nvcc.exe").exists())

    def install_stand_ins(self, folder):
        if WINDOWS:
            for name in "cl", "link", "lib", "rc", "mspdbsrv":
                shutil.copy(Path(os.environ["STAND_INS"], "cl.exe"), folder / f"{name}.exe")
            # They cannot make a manifest.
            self.env["LDFLAGS"] = "/MANIFEST:NO"
        else:
            (folder / "cc").write_text(f"#!{sys.executable} -S\n" + (HERE / "stand_in.py").read_text())
            (folder / "cc").chmod(0o755)

    def end_own_processes(self):
        def has_ended_all():
            left = self.own_processes()
            for process in left:
                with contextlib.suppress(OSError):
                    processes.kill(process.pid)
            return not left

        self.until("the test's processes have ended", has_ended_all)

    def clean_up(self):
        for process in self.started:
            process.kill()
            process.wait()
        self.end_own_processes()
        for process in self.started:
            process.stdout.close()
            process.stderr.close()
        shutil.rmtree(unlimited(self.top), ignore_errors=True)

    # Files

    def write(self, name, content=""):
        path = unlimited(self.root / name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return unlimited(self.root / name).read_bytes()

    def script(self, name, text):
        """Writes a Python script, and returns the command that runs it."""
        self.write(name, textwrap.dedent(text))
        return [sys.executable, "-S", name]

    def program(self, path, text):
        """Writes a batch file or a shell script, and returns its path."""
        path = path.with_name(f"{path.name}.bat") if WINDOWS else path
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"@{text}\n" if WINDOWS else f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def source(self, name, *orders):
        self.write(name, "".join(f"//! {order}\n" for order in orders) + f"/* {name} */\n")

    def ninja_project(self, sources, compiler=CC):
        """`sources` has the orders of each."""
        for name, orders in sources.items():
            self.source(name, *orders)
        self.write("build.ninja", manifest(sources, compiler))

    def take_files(self, *patterns):
        """Removes the files that match, and returns their contents."""
        paths = [path for pattern in patterns for path in self.root.rglob(pattern) if path.is_file()]
        contents = {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}
        for path in paths:
            path.unlink()
        self.assertTrue(contents, f"nothing matches {patterns}")
        return contents

    # Commands

    def prepend(self, folder):
        self.env["PATH"] = f"{folder}{os.pathsep}{self.env['PATH']}"

    def use_shims(self):
        shims = Path(self.call("ramjob", "shims").ok().text.strip())
        self.prepend(shims)
        return shims

    @contextlib.contextmanager
    def shims_in_path(self):
        before = self.env["PATH"]
        yield self.use_shims()
        self.env["PATH"] = before

    def remove_ramjob(self):
        self.end_own_processes()
        shutil.rmtree(unlimited(Path(self.env["RAMJOB_STATE_DIR"])))
        self.ramjob.unlink()

    def tool(self, name):
        found = shutil.which(name, path=self.env["PATH"])
        self.assertIsNotNone(found, f"{name} is not in PATH")
        return found

    def start(self, program, *arguments, line=None, stdin=subprocess.DEVNULL, **options):
        """`line` is a whole Windows command line, to give the program as it is."""
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = line or [program, *map(str, arguments)]
        options = {"cwd": self.root, "env": self.env, **streams, **options}
        self.started.append(subprocess.Popen(command, executable=self.tool(program), **options))
        return self.started[-1]

    def finish(self, process, given=None):
        try:
            stdout, stderr = process.communicate(given, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            self.fail(f"{process.args} has not ended. These run: {self.own_processes()}")
        return Outcome(process.args, process.returncode, stdout, stderr)

    def call(self, *command, given=None, **options):
        stdin = subprocess.DEVNULL if given is None else subprocess.PIPE
        return self.finish(self.start(*command, stdin=stdin, **options), given)

    def under_ramjob(self, *command, flags=()):
        return self.call("ramjob", "run", *flags, "--", *command)

    # What happened

    def until(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, f"waited in vain until {what}")
            time.sleep(0.03)
        return result

    def events(self, name):
        """Each time that a stand-in has recorded SOURCE.EVENT, in order."""

        def read(path):
            # On Windows a file has its new name a moment before the process that renames it lets it go.
            with contextlib.suppress(PermissionError):
                _, moment, pid = path.name.rsplit(".", 2)
                return Event(int(moment), int(pid), path.read_text(encoding="utf-8"))

        paths = [path for path in self.events_dir.iterdir() if path.name.rsplit(".", 2)[0] == name]
        return sorted(self.until(f"{path.name} can be read", partial(read, path)) for path in paths)

    def wait_for(self, name):
        return self.until(name, lambda: self.events(name))[-1]

    def announce(self, event):
        """Lets go the stand-ins that await test.EVENT."""
        (self.events_dir / f"test.{event}.0.0").touch()

    def logged(self, kind):
        """The events of one kind in all of the project's builds."""
        logs = unlimited(Path(self.env["RAMJOB_STATE_DIR"], "logs")).glob("*.jsonl")
        lines = [line for log in logs for line in log.read_bytes().split(b"\n")[:-1]]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def report(self):
        return self.call("ramjob", "report", "--json").ok().json()

    def compiles(self):
        """The last build's, by source."""
        return {task["source"]: task for task in self.report()["jobs"] if task["kind"] == "compile"}

    def assert_scheduled(self, *sources, route="shim"):
        found = {source: (task["route"], task["state"]) for source, task in self.compiles().items()}
        self.assertEqual(found, dict.fromkeys(sources, (route, "succeeded")))

    def own_processes(self):
        """Those that name the test's folder, which only this test can have started."""
        return [process for process in processes.alive().values() if self.top.name in process.line]

    def brokers(self):
        return [process.pid for process in self.own_processes() if " broker " in process.line]

    def assert_all_end(self, members):
        brokers = self.brokers()
        members = {process.pid: process.line for process in members if process.pid not in brokers}
        self.until(
            f"these have ended: {members}",
            lambda: not any(members.get(pid) == process.line for pid, process in processes.alive().items()),
        )
