"""A stand-in for `cc` on a POSIX system. It obeys the orders that stand_in.c describes, as far as they apply."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

EVENTS = Path(os.environ["STAND_IN_DIR"])
PATIENCE = 120


def record(source, event):
    stamp = f"{time.time_ns()}.{os.getpid()}"
    draft = EVENTS / f"draft.{stamp}"
    draft.write_text(shlex.join(sys.argv), encoding="utf-8")
    draft.rename(EVENTS / f"{source.name}.{event}.{stamp}")


def wait_for(name):
    for _ in range(PATIENCE * 40):
        if any(EVENTS.glob(f"{name}.*")):
            return
        time.sleep(0.025)
    sys.exit(f"stand-in: {name} never happened")


def compile_one(source, output):
    record(source, "start")
    held = []
    for line in source.read_text(encoding="utf-8").splitlines():
        match line.split():
            case ["//!", "take", mib, ms]:
                for _ in range(int(mib)):
                    # Random bytes, since macOS compresses memory.
                    held.append(bytearray(held[0]) if held else os.urandom(1 << 20))
                    time.sleep(int(ms) / int(mib) / 1000)
            case ["//!", "hold", ms]:
                time.sleep(int(ms) / 1000)
            case ["//!", "mark", event]:
                record(source, event)
            case ["//!", "await", name]:
                wait_for(name)
            case ["//!", "run", *step]:
                if status := subprocess.call(step):
                    sys.exit(status)
            case ["//!", "fail"]:
                print(f"{source}:1:2: error: as asked", file=sys.stderr)
                sys.exit(2)
            case ["//!", *order]:
                sys.exit(f"stand-in: unknown order {order}")
    output.write_bytes(source.read_bytes())
    record(source, "done")


if "-c" in sys.argv:
    compile_one(*(Path(sys.argv[sys.argv.index(flag) + 1]) for flag in ["-c", "-o"]))
else:
    print("Apple clang version 17.0.0 (clang-1700.0.13.5)")
