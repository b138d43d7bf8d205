"""The measurements of tests/bench/check. Usage: check.py RAMJOB TOOLS_DIR"""

import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

RUNS = 5
WHEEL_BYTES = 2 * 10**9
HEAP_MIB = 200


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def measure(*command: str | Path) -> Cost:
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime)


def race(ramjob: str, cuobjdump: Path, library: Path) -> None:
    print(
        f"{library.name}, {library.stat().st_size / 1e6:.0f} MB; median of {RUNS} runs in turn, after one more"
    )
    rounds = [
        (measure(ramjob, "check", library), measure(cuobjdump, "-lelf", library)) for _ in range(RUNS + 1)
    ]
    ours, theirs = (Cost(*map(statistics.median, zip(*costs))) for costs in zip(*rounds[1:]))
    for name, cost in [("ramjob check", ours), ("cuobjdump -lelf", theirs)]:
        print(f"  {name:16} {cost.seconds:6.3f} s, {cost.cpu_seconds:6.3f} s of CPU")
    print(f"  cuobjdump takes {theirs.seconds / ours.seconds:.1f} times as long")


def write_wheel(path: Path, libraries: list[Path]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for number, library in enumerate(itertools.cycle(libraries)):
            if path.stat().st_size >= WHEEL_BYTES:
                return
            wheel.write(library, f"big/{number}/{library.name}")


def read_wheel(ramjob: str, path: Path) -> None:
    def limit_heap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (HEAP_MIB << 20, HEAP_MIB << 20))

    with zipfile.ZipFile(path) as wheel:
        unpacked = sum(member.file_size for member in wheel.infolist())
    print(f"a wheel of {path.stat().st_size / 1e9:.2f} GB, {unpacked / 1e9:.2f} GB unpacked")
    # A child of this script would report Python's own size as its peak.
    command: list[str | Path] = ["time", "-f", "%e %M", ramjob, "check", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, preexec_fn=limit_heap)
    seconds, kib = done.stderr.split()
    print(f"  {done.stdout.count('.whl!')} libraries in {seconds} s, under a heap limit of {HEAP_MIB} MiB")
    print(f"  peak resident memory {int(kib) / 1024:.1f} MiB")


def main() -> None:
    ramjob, tools = sys.argv[1], Path(sys.argv[2])
    (packages,) = tools.glob("python/lib/*/site-packages")
    torch_cuda = packages / "torch/lib/libtorch_cuda.so"
    race(ramjob, tools / "cuda/bin/cuobjdump", torch_cuda)
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, "big.whl")
        write_wheel(wheel, [torch_cuda, *sorted(packages.glob("nvidia/*/lib/*.so*"))])
        read_wheel(ramjob, wheel)


if __name__ == "__main__":
    main()
