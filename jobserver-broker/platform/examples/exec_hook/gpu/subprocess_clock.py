"""Gives each child of `subprocess` a clock of its own, which stands still while that child waits for GPU memory.

The hook runs this in a Python that has started a GPU task. Every deadline of `subprocess` is read from that module's
`_time`, which nothing else uses. This imports nothing that is not built in, and raises if `subprocess` is not loaded.
"""

import sys
from posix import O_RDONLY, close, read
from posix import open as open_file

# From the hook: the path of a clock's file, up to the process id.
argument: bytes
CLOCKS = argument  # noqa: F821
# A limit of at most so many seconds is how a runner polls its children. It must get back to the others in time.
LONGEST_POLL = 1

subprocess = sys.modules["subprocess"].__dict__
real_time = subprocess["_time"]


def standstill(pid: int) -> float:
    try:
        file = open_file(b"%s%d" % (CLOCKS, pid), O_RDONLY)
    except OSError as error:
        # A signal handler may raise a TimeoutError, which has no number.
        if error.errno is None:
            raise
        return 0
    try:
        return int.from_bytes(read(file, 8), "little") / 1e9
    finally:
        close(file)


def time_of_child() -> float:
    """Among the callers in `subprocess`, the outermost method has the child's Popen and the user's limit."""
    frame, child, limit = sys._getframe().f_back, None, None
    while frame and frame.f_globals is subprocess:
        if "self" in frame.f_locals:
            child, limit = frame.f_locals["self"], frame.f_locals.get("timeout")
        frame = frame.f_back
    pid = getattr(child, "pid", None)
    now: float = real_time()
    is_a_poll = limit is not None and limit <= LONGEST_POLL
    return now - standstill(pid) if isinstance(pid, int) and not is_a_poll else now


if getattr(real_time, "__name__", None) != time_of_child.__name__:
    subprocess["_time"] = time_of_child
