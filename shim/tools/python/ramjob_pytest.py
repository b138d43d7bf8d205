"""Makes each test a GPU task of ramjob's. `ramjob run --gpu -- pytest` loads this plugin by itself.

A worker keeps one GPU for all of its tests, since a CUDA context cannot move. Before each test the worker starts
`ramjob gpu-test`. That process prints a line each time the test may run, and reads the outcome from its input.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import subprocess
import sys
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

RAMJOB = os.environ.get("_RAMJOB_LAUNCHER", "ramjob")
# Only the end of a failure's text is sent, since that names the exception.
LONGEST_TEXT = 1 << 16
_turns: dict[str, subprocess.Popen[str]] = {}


def _choose_gpu(worker: int) -> None:
    chosen = subprocess.run([RAMJOB, "gpu-test", f"--choose={worker}"], stdout=subprocess.PIPE, text=True, check=False)
    for name, value in json.loads(chosen.stdout or "[]"):
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


# A conftest.py may set CUDA up as it is imported, so an xdist worker chooses before that.
if "PYTEST_XDIST_WORKER" in os.environ:
    _choose_gpu(int(os.environ["PYTEST_XDIST_WORKER"].lstrip("gw") or 0))


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if "PYTEST_XDIST_WORKER" not in os.environ and not session.config.pluginmanager.has_plugin("dsession"):
        _choose_gpu(0)


def _drop_traceback() -> None:
    """Drops the last traceback, which keeps a failed test's tensors alive."""
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    gc.collect()


def _empty_caches() -> int:
    """Frees the GPU memory that CuPy and torch cache, and returns their peak use since the last call."""
    peak = 0
    cupy: Any = sys.modules.get("cupy")
    cuda: Any = sys.modules.get("torch.cuda")
    # There may be no device, or the test may have left it broken.
    with contextlib.suppress(RuntimeError):
        if hasattr(cupy, "get_default_memory_pool"):
            peak += cupy.get_default_memory_pool().total_bytes()
            cupy.get_default_memory_pool().free_all_blocks()
    with contextlib.suppress(RuntimeError):
        if cuda and cuda.is_initialized():
            peak += cuda.max_memory_reserved()
            cuda.empty_cache()
            cuda.reset_peak_memory_stats()
    return peak


def _may_run(turn: subprocess.Popen[str], report: dict[str, object] | None = None) -> bool:
    assert turn.stdin and turn.stdout
    try:
        if report:
            print(json.dumps(report), file=turn.stdin, flush=True)
    except BrokenPipeError:
        return False
    return bool(turn.stdout.readline())


# This is the outermost wrapper, so that no plugin's time limit runs while the test waits.
@pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
def pytest_runtest_protocol_in_turn(item: pytest.Item) -> Generator[None, Any, None]:
    command = [RAMJOB, "gpu-test", "--", item.nodeid]
    turn = _turns[item.nodeid] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    _may_run(turn)
    yield
    _turns.pop(item.nodeid).communicate()


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    while True:
        before = _empty_caches()
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        failures = [report.longreprtext[-LONGEST_TEXT:] for report in reports if report.failed]
        if failures:
            _drop_traceback()
        if not _may_run(_turns[item.nodeid], {"failures": failures, "peak": max(_empty_caches() - before, 0)}):
            break
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
