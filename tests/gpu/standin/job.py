#!/usr/bin/env python3
"""A job for the stand-in GPUs of nvml.c, whose directory is LD_LIBRARY_PATH.

    job MIB[,MIB...] NAME [CONDITION]

It takes each MIB in turn on its GPU, or fails as torch does. It keeps that until the shell command CONDITION succeeds, or for half
a second, and then writes NAME.done. `journal` gets a line for each start, and for each allocation with the GPU's total.
"""

import ctypes
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(os.environ["LD_LIBRARY_PATH"])


def note(line: str) -> None:
    with open(ROOT / "journal", "a") as journal:
        print(line, file=journal)


def be_seen() -> None:
    """Under ramjob, waits for a few readings, however busy the machine is."""
    def readings() -> int:
        return (ROOT / "readings").stat().st_size

    enough = readings() + 4 * len((ROOT / "gpus").read_text().splitlines())
    while "CUDA_VISIBLE_DEVICES" in os.environ and readings() < enough:
        time.sleep(0.01)


def allocate(mib: int, name: str, kept: int = 0) -> None:
    """Brings this process's memory to `mib`, of which it has `kept` already."""
    sizes = {line.split()[0]: int(line.split()[1]) for line in (ROOT / "gpus").read_text().splitlines()}
    # As the driver does, this reads the C library's environment, and uses the first GPU in the list.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    gpu = (getenv(b"CUDA_VISIBLE_DEVICES") or b"").decode().split(",")[0] or next(iter(sizes))
    with open(ROOT / "gpus") as lock:
        # A worker may be paused as soon as it has given memory back, and must not block the others then.
        if mib >= kept:
            fcntl.flock(lock, fcntl.LOCK_EX)
        others = [it for it in (ROOT / "held").iterdir() if it.name != str(os.getpid())]
        held = [it.read_text().split() for it in others if Path("/proc", it.name).exists()]
        total = mib + sum(int(words[1]) for words in held if words[:1] == [gpu])
        if total > sizes[gpu]:
            note(f"short {name}")
            raise MemoryError(f"CUDA out of memory. Tried to allocate {mib - kept}.00 MiB.")
        draft = ROOT / f"draft-{os.getpid()}"
        draft.write_text(f"{gpu} {mib}" if mib else "")
        draft.replace(ROOT / "held" / str(os.getpid()))
        note(f"took {name} {gpu} {total}")
    # Memory may be given back between two tasks, when nothing is read.
    if mib >= kept:
        be_seen()


def grow(sizes: list[int], name: str) -> None:
    """Each further step waits for NAME.SIZE to exist, and then for the driver's lock."""
    for mib in sizes:
        hold(f"[ -e {name}.{mib} -a ! -e {ROOT}/locked/{os.getpid()} ]")
        allocate(mib, name)


def take(mib: int) -> None:
    """Adds to what this process has, or gives some back."""
    own = ROOT / "held" / str(os.getpid())
    kept = sum(map(int, own.read_text().split()[1:])) if own.exists() else 0
    allocate(kept + mib, "more", kept)


def free() -> None:
    (ROOT / "held" / str(os.getpid())).write_text("")


def hold(condition: str) -> None:
    while subprocess.call(condition, shell=True) != 0:
        time.sleep(0.05)


def meet_rivals() -> None:
    """With JOB_RIVALS set, no job allocates until that many are about to."""
    note("ready")
    hold(f"[ $(grep -c ^ready {ROOT}/journal) -ge ${{JOB_RIVALS:-0}} ]")


def main() -> None:
    mib, name, *condition = sys.argv[1:]
    note(f"start {name}")
    print(f"{name} says hello", flush=True)
    if os.path.exists("/dev/nvidiactl"):
        os.open("/dev/nvidiactl", os.O_RDONLY)
        be_seen()
        time.sleep(0.5)
    meet_rivals()
    first, *later = map(int, mib.split(","))
    allocate(first, name)
    grow(later, name)
    hold(condition[0] if condition else "sleep 0.5")
    Path(f"{name}.done").touch()


if __name__ == "__main__":
    main()
