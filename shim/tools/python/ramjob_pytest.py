"""Makes each test a GPU task of ramjob's. `ramjob run --gpu -- pytest` loads this plugin by itself.

A worker keeps one GPU for all of its tests, since a CUDA context cannot move. It asks for each test's turn through a
relay, whose lines are described in ramjob's shim/task/gpu/worker.rs. Without a relay, pytest runs as it always does.

Tests may mock anything, and a fixture's mock stays in force between tests. So the relay is started as this file is
imported, and from then on only functions that were looked up at that time are called.
"""

from __future__ import annotations

import gc
import os
import subprocess
import sys
import threading
from contextlib import suppress
from subprocess import CalledProcessError, CompletedProcess
from types import FunctionType, ModuleType
from typing import Any, Generator  # noqa: UP035

import pytest
from _pytest import runner

# Only the end of a failure's text is sent, since that names the exception.
LONGEST_TEXT = 1 << 16
# The variables that choose among GPUs begin with one of these.
GPU_PREFIXES = ("CUDA_", "ROCR_", "HIP_", "ZE_")
# The name of the directory into which `ramjob run --gpu` writes this file.
RAMJOBS_FOLDER = "pytest-plugin"
# Keys in the output that an xdist worker sends to its controller at the end.
HAS_A_GPU, NEEDS_A_SUCCESSOR = "ramjob_has_a_gpu", "ramjob_needs_a_successor"


class _Relay:
    """The line to ramjob. Once it has broken, nothing is sent and every answer is empty."""

    def __init__(self) -> None:
        # These are no globals, since pyfakefs replaces such functions in every module.
        self._read, self._write, self._stat = os.read, os.write, os.fstat
        self._unread = b""
        self.has_a_gpu = False
        their_input, self._output = os.pipe()
        self._input, their_output = os.pipe()
        self._inodes = self._present_inodes()
        command = [os.environ.get("_RAMJOB_LAUNCHER", "ramjob"), "gpu-test"]
        try:
            self.is_open = subprocess.call(command, stdin=their_input, stdout=their_output) == 0
        except OSError as error:
            print(f"ramjob: tests run unscheduled, since ramjob cannot be started: {error}", file=sys.stderr)
            self.is_open = False
        os.close(their_input)
        os.close(their_output)

    def _present_inodes(self) -> tuple[int, int]:
        return self._stat(self._input).st_ino, self._stat(self._output).st_ino

    def send(self, line: str) -> None:
        data = line.replace("\n", "\0").encode("utf-8", "replace") + b"\n"
        try:
            # A test may have closed every descriptor, and then have opened files under the same numbers.
            self.is_open = self.is_open and self._present_inodes() == self._inodes
            while self.is_open and data:
                data = data[self._write(self._output, data) :]
        except OSError:
            self.is_open = False

    def receive(self) -> str:
        while self.is_open and b"\n" not in self._unread:
            data = self._read(self._input, 4096)
            self._unread += data
            self.is_open = data != b""
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    def ask(self, line: str) -> str:
        self.send(line)
        return self.receive()

    def close(self) -> None:
        self.send("end")
        self.is_open = False

    def send_variables(self) -> None:
        chosen = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(GPU_PREFIXES)]
        self.send("variables " + "\0".join(chosen))

    def choose_gpu(self, worker: int) -> None:
        self.send_variables()
        for variable in filter(None, self.ask(f"choose {worker}").split("\0")):
            name, is_set, value = variable.partition("=")
            self.has_a_gpu = True
            if is_set:
                os.environ[name] = value
            else:
                os.environ.pop(name, None)


class _Caches:
    """The GPU memory that a process has finished with, but not yet given back."""

    def __init__(self) -> None:
        self._modules, self._sys, self._collect = sys.modules, vars(sys), gc.collect

    def _function(self, module_name: str, name: str) -> Any:
        """A framework's function. `None` if the framework is not imported, or if a test has replaced the function."""
        module = self._modules.get(module_name)
        function = module.__dict__.get(name) if type(module) is ModuleType else None
        package = module_name.partition(".")[0]
        return function if type(function) is FunctionType and function.__module__.startswith(package) else None

    def empty(self) -> int:
        """Empties the caches of CuPy and torch, and returns what the two had taken until then."""
        taken = 0
        # A function may be missing, there may be no device, or the test may have left it broken.
        with suppress(Exception):
            pool = self._function("cupy", "get_default_memory_pool")()
            taken += int(pool.total_bytes())
            pool.free_all_blocks()
        with suppress(Exception):
            if self._function("torch.cuda", "is_initialized")():
                taken += int(self._function("torch.cuda", "memory_reserved")())
                self._function("torch.cuda", "empty_cache")()
        return taken

    def drop_garbage(self) -> None:
        """The last traceback keeps a failed test's tensors alive."""
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            self._sys.pop(name, None)
        self._collect()


def _tear_down(item: Any, nextitem: Any) -> None:
    """Between two runs of a test, tears down the fixtures that `nextitem` does not need. Only an error is reported."""
    state = item.session._setupstate
    is_before_pytest_7 = hasattr(state, "teardown_all")
    arguments = (item, nextitem) if is_before_pytest_7 else (nextitem,)
    call = runner.CallInfo.from_call(lambda: state.teardown_exact(*arguments), "teardown")
    if call.excinfo:
        item.ihook.pytest_runtest_logreport(report=item.ihook.pytest_runtest_makereport(item=item, call=call))


def _output_of_children(error: BaseException) -> list[str]:
    """What the subprocesses wrote whose output a failed test has captured itself, as with `capture_output=True`."""
    values: list[object] = [error]
    traceback = error.__traceback__
    while traceback:
        values += traceback.tb_frame.f_locals.values()
        traceback = traceback.tb_next
    results = [vars(value) for value in values if type(value) in (CalledProcessError, CompletedProcess)]
    failed = [result for result in results if result.get("returncode")]
    streams = [result.get(name) for result in failed for name in ("output", "stdout", "stderr")]
    texts = [stream.decode("utf-8", "replace") if type(stream) is bytes else stream for stream in streams]
    return [text for text in texts if type(text) is str]


class _Turn:
    """One test, from its request to its last attempt."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self.attempts = 0
        self.runs_again = False
        # Whether the relay has been told how the last attempt has ended.
        self.is_reported = False
        self.has_failed = False
        self.fixtures: list[tuple[Any, Any]] = []
        self.output_of_children: list[str] = []
        self._taken_before = 0
        self._has_logged_setup = False

    def wait(self) -> None:
        """Returns when the test may run. A worker whose memory is needed first tears its fixtures down, and if that
        is not enough it ends, and leaves its tests to a new worker."""
        has_torn_down = False
        while _relay.receive() == "free":
            if has_torn_down and hasattr(self.item.config, "workeroutput"):
                self.item.config.workeroutput[NEEDS_A_SUCCESSOR] = True
                pytest.exit("another worker needs the GPU's memory", returncode=0)
            _tear_down(self.item, None)
            _caches.drop_garbage()
            _caches.empty()
            has_torn_down = True
            _relay.send("freed")
        self.runs_again = self.is_reported = False
        self._taken_before = _caches.empty()

    def report(self, result: str) -> None:
        self.fixtures.clear()
        if result != "passed":
            _caches.drop_garbage()
        growth = max(_caches.empty() - self._taken_before, 0)
        self.runs_again, self.is_reported = _relay.ask(f"{result} {growth}") == "again", True

    def attempt(self, nextitem: Any) -> None:
        """Does what pytest's own protocol does, but reports nothing of an attempt that is to be repeated."""
        item, hooks = self.item, self.item.ihook
        self.attempts += 1
        if self.attempts == 1:
            hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        sections, properties = item._report_sections[:], item.user_properties[:]
        has_request = hasattr(item, "_request")
        if has_request and not item._request:
            item._initrequest()
        try:
            shortage = self._run_until_shortage()
            # After a shortage the wider fixtures stay, since the next attempt must find them as this one did.
            if shortage:
                nextitem, following = item.parent, nextitem
            elif item.session.shouldfail or item.session.shouldstop:
                nextitem = None
            teardown = runner.call_and_report(item, "teardown", log=not shortage, nextitem=nextitem)
        finally:
            if has_request:
                item._request, item.funcargs = False, None
        if shortage:
            self._forget_failed_fixtures()
            self.report("short")
            if self.runs_again:
                item._report_sections[:], item.user_properties[:] = sections, properties
                return
            hooks.pytest_runtest_logreport(report=shortage)
            _tear_down(item, following)
            hooks.pytest_runtest_logreport(report=teardown)
        hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _run_until_shortage(self) -> Any:
        """Runs the set-up and the test. Returns the report, not yet logged, of one that has run out of GPU memory."""
        for phase in ("setup", "call"):
            report = runner.call_and_report(self.item, phase, log=False)
            if report.failed and self._tells_of_a_shortage(report):
                return report
            if not (phase == "setup" and report.passed and self._has_logged_setup):
                self.item.ihook.pytest_runtest_logreport(report=report)
            self._has_logged_setup = True
            if not report.passed:
                break
        return None

    def _tells_of_a_shortage(self, report: Any) -> bool:
        """If a subprocess has run out, only its output says so."""
        texts = [*self.output_of_children, report.capstdout, report.capstderr, report.longreprtext]
        return _relay.ask("failure " + "\n".join(text[-LONGEST_TEXT:] for text in texts)) == "shortage"

    def _forget_failed_fixtures(self) -> None:
        """pytest would raise a fixture's exception again, without calling the fixture, until its scope ends."""
        for definition, request in self.fixtures:
            if definition.cached_result and definition.cached_result[2] is not None:
                with suppress(Exception):
                    definition.finish(request)


class _Session:
    """The hooks of one pytest session."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.turn: _Turn | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self.config.pluginmanager.has_plugin("dsession"):
            return
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput[HAS_A_GPU] = _relay.has_a_gpu
        elif not _relay.has_a_gpu:
            _relay.choose_gpu(0)
        _leave_import_path()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        # A conftest.py may have chosen another GPU.
        _relay.send_variables()

    # This is the outermost wrapper, so that no plugin's time limit runs while the test waits. Each further attempt
    # goes through the hook anew, and so has the whole limit.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, None]:
        if self.turn or not _relay.is_open:
            yield
            return
        turn = self.turn = _Turn(item)
        _relay.send(f"test {item.nodeid}")
        turn.wait()
        outcome = yield
        try:
            outcome.get_result()
            while turn.runs_again:
                turn.wait()
                self.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
            if not turn.is_reported:
                turn.report("failed" if turn.has_failed else "passed")
        except BaseException as error:
            _relay.close()
            # From version 1.1, pluggy warns of a wrapper that raises.
            if not hasattr(outcome, "force_exception"):
                raise
            outcome.force_exception(error)
        finally:
            self.turn = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> None:
        if self.turn:
            self.turn.fixtures.append((fixturedef, request))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> None:
        if self.turn:
            self.turn.output_of_children = _output_of_children(call.excinfo.value) if call.excinfo else []

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.turn and report.failed:
            self.turn.has_failed = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self.turn:
            _relay.close()

    def pytest_unconfigure(self) -> None:
        _sessions.remove(self)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """xdist would leave a finished worker's process, with all its GPU memory, until the last test is over."""
        controller, output = self.config.pluginmanager.getplugin("dsession"), getattr(node, "workeroutput", {})
        if error:
            return
        if output.get(NEEDS_A_SUCCESSOR):
            _replace_worker(controller, node)
        # execnet waits for its processes to exit only if one of them is left for it to end.
        if output.get(HAS_A_GPU) and len(controller._active_nodes) > 1:
            node.gateway.exit()
            # The process would otherwise stay a zombie.
            threading.Thread(target=node.gateway._io.wait, daemon=True).start()


def _replace_worker(controller: Any, node: Any) -> None:
    """Hands a worker's remaining tests to a new one, as xdist does after a crash, but with no test taken as failed."""
    scheduler = controller.sched
    if hasattr(scheduler, "node2pending"):
        # These schedulers drop the first test, as the one that has crashed.
        scheduler.node2pending[node][:0] = scheduler.node2pending[node][:1]
    else:
        # Older versions of the schedulers by scope hang if a new worker is given a finished scope, or just one test.
        scopes = scheduler.assigned_work[node]
        for scope in [scope for scope, tests in scopes.items() if all(tests.values())]:
            del scopes[scope]
        scheduler.schedule = lambda: [type(scheduler).schedule(scheduler) for _ in range(2)]
    scheduler.remove_node(node)
    if not controller.shouldstop:
        controller.shuttingdown = False
        controller._clone_node(node)


def _leave_import_path() -> None:
    """Undoes what ramjob has done to have this file imported. xdist's controller must not, for its workers' sake."""
    if _is_loaded_by_ramjob:
        sys.modules.pop(__name__, None)
        sys.path[:] = [entry for entry in sys.path if entry != _folder]
        others = [entry for entry in os.environ.pop("PYTHONPATH", _folder).split(os.pathsep) if entry != _folder]
        if others:
            os.environ["PYTHONPATH"] = os.pathsep.join(others)


def pytest_configure(config: Any) -> None:
    # A session inside another's test is part of that test. `--setup-show` and its like need pytest's own protocol.
    if _sessions or config.getoption("setupshow", False) or config.getoption("setuponly", False):
        return
    _sessions.append(_Session(config))
    config.pluginmanager.register(_sessions[0], "ramjob-session")


# Unlike the hooks of `_Session`, this is registered before other plugins', and so gives way to any that runs a test
# in its own manner, as pytest-rerunfailures does.
def pytest_runtest_protocol(item: Any, nextitem: Any) -> bool | None:
    turn = _sessions[0].turn if _sessions else None
    if turn is None or turn.item is not item:
        return None
    turn.attempt(nextitem)
    return True


_folder = os.path.dirname(__file__)
_is_loaded_by_ramjob = os.path.basename(_folder) == RAMJOBS_FOLDER and "_RAMJOB_SESSION" in os.environ
_relay, _caches = _Relay(), _Caches()
_sessions: list[_Session] = []
if _is_loaded_by_ramjob:
    sys.argv[:] = [word for word in sys.argv if word != f"-p{__name__}"]
# A conftest.py may set CUDA up as it is imported, so an xdist worker chooses before that.
if os.environ.get("PYTEST_XDIST_WORKER", "")[2:].isdigit():
    _relay.choose_gpu(int(os.environ["PYTEST_XDIST_WORKER"][2:]))
