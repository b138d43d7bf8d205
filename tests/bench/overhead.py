#!/usr/bin/env python3
"""Measures what ramjob itself costs. Needs cc, ninja and a release build of ramjob in PATH."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
CALLS = 1000
# A compiler that does nothing; given DEPTH, it is a tree of three processes that sleep until they are ended.
IDLE_COMPILER = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
  if (!getenv("DEPTH") || !strcmp(argv[1], "--version")) return 0;
  if (!fork()) fork();
  pause();
}
"""


def install_idle_compiler(root: Path) -> Path:
    (root / "bin").mkdir(exist_ok=True)
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", root / "bin/gcc"], input=IDLE_COMPILER, text=True, check=True
    )
    return root / "bin/gcc"


def field_kib(pid: int, file: str, *names: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return sum(int(size) for size in re.findall(rf"^(?:{'|'.join(names)}):\s+(\d+)", text, re.MULTILINE))


def processes(matches: Callable[[bytes], bool]) -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if matches((entry / "cmdline").read_bytes()):
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def broker() -> int:
    state = os.environ["RAMJOB_STATE_DIR"].encode()
    return processes(lambda words: words.startswith(b"ramjob\0broker\0") and state in words)[0]


def cpu_ns(pid: int) -> int:
    """The processor time of all of a process's threads."""
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def per_compile(root: Path) -> None:
    install_idle_compiler(root)
    (root / "a.c").touch()
    inner = [sys.executable, str(Path(__file__).resolve()), "--inside", str(root)]
    command = ["ramjob", "run", "--report-json", "report.json", "--", *inner]
    subprocess.run(command, cwd=root, check=True, stderr=subprocess.DEVNULL)
    routes = [job["route"] for job in json.loads((root / "report.json").read_text())["jobs"]]
    if routes != ["shim"] * CALLS:
        sys.exit(f"overhead.py: {routes.count('shim')} calls went through a shim, where {CALLS} should have")


def time_calls(root: Path) -> None:
    """Runs under `ramjob run`, and by turns calls the compiler, and a copy whose name the hook does not know."""
    times: dict[str, list[float]] = {
        str(shutil.copy(root / "bin/gcc", root / "bin/bare")): [],
        f"{root}/bin/gcc": [],
    }
    for _ in range(CALLS):
        for program, taken in times.items():
            start = time.perf_counter()
            os.waitpid(os.posix_spawn(program, [program, "-O2", "-c", "a.c", "-o", "a.o"], os.environ), 0)
            taken.append(time.perf_counter() - start)
    bare, shimmed = (statistics.median(taken) * 1000 for taken in times.values())
    print(f"per compile  added_ms={shimmed - bare:.2f} bare_ms={bare:.2f}", flush=True)


def tiny_files(root: Path, count: int, rounds: int, compare: bool) -> None:
    lines = ["rule cc\n  command = cc -c $in -o $out"]
    for index in range(count):
        (root / f"f{index}.c").write_text(f"int f{index}(void) {{ return {index}; }}\n")
        lines.append(f"build out/f{index}.o: cc f{index}.c")
    (root / "build.ninja").write_text("\n".join(lines) + "\n")

    def build(*command: str) -> float:
        shutil.rmtree(root / "out", ignore_errors=True)
        (root / ".ninja_log").unlink(missing_ok=True)
        start = time.monotonic()
        subprocess.run(command, cwd=root, check=True, capture_output=True)
        return time.monotonic() - start

    # The machine's speed drifts, so each build is set against the plain builds just before and just after it.
    plain = [build("ninja", f"-j{CORES}")] if compare else []
    times: dict[str, list[float]] = {"no history": [], "with history": []} if compare else {"no history": []}
    ratios: dict[str, list[float]] = {label: [] for label in times}
    peak = 0.0
    for _ in range(rounds):
        for learned in ("history", "timings"):
            shutil.rmtree(root / "state" / learned, ignore_errors=True)
        for label, taken in times.items():
            taken.append(build("ramjob", "run", "--", "ninja"))
            peak = max(peak, field_kib(broker(), "status", "VmHWM") / 1024)
            if compare:
                plain.append(build("ninja", f"-j{CORES}"))
                ratios[label].append(taken[-1] / statistics.mean(plain[-2:]))
    for label, taken in times.items():
        figures = f"ms_per_file={statistics.median(taken) * 1000 / count:.2f} broker_peak_mib={peak:.1f}"
        if compare:
            figures += f" over_plain_ninja={statistics.median(ratios[label]):.3f}"
        print(f"{count} files, {label}  {figures}", flush=True)


def small_rebuilds(root: Path, count: int = 50_000) -> None:
    """Times ninja with and without ramjob by turns, in a built tree with nothing to do and with one file to do."""
    rules = ["rule cc\n  command = cc -c $in -o $out"]
    edges = [f"build out/{index % 100}/f{index}.o: cc src/f{index}.c" for index in range(count)]
    (root / "src").mkdir()
    for index in range(count):
        (root / f"src/f{index}.c").touch()
    (root / "build.ninja").write_text("\n".join(rules + edges) + "\n")
    # The tree is filled by a `cc` that only creates its output, since the real one would take a quarter of an hour.
    (root / "bin").mkdir()
    creator = (
        "#include <fcntl.h>\nint main(int argc, char **argv) { return creat(argv[argc - 1], 0644) < 0; }"
    )
    subprocess.run(["cc", "-xc", "-", "-static", "-o", root / "bin/cc"], input=creator, text=True, check=True)
    subprocess.run(["sh", "-c", "PATH=$PWD/bin:$PATH ninja"], cwd=root, check=True, capture_output=True)

    def seconds(touched: list[str], *command: str) -> float:
        for name in touched:
            (root / name).touch()
        start = time.perf_counter()
        subprocess.run(command, cwd=root, check=True, capture_output=True)
        return time.perf_counter() - start

    for label, touched in [("nothing to do", []), ("one file to do", ["src/f0.c"])]:
        pairs = [
            (seconds(touched, "ninja"), seconds(touched, "ramjob", "run", "--", "ninja")) for _ in range(15)
        ]
        ratio = statistics.median(ours / plain for plain, ours in pairs)
        print(
            f"{label}  plain_s={statistics.median(pair[0] for pair in pairs):.2f} over_plain_ninja={ratio:.2f}"
        )


def crowd(root: Path) -> None:
    compiler = install_idle_compiler(root)
    script = f"for n in $(seq 320); do ramjob {compiler} -c f$n.c -o f$n.o & done; wait"
    command = ["ramjob", "run", "--jobs", "64", "--", "sh", "-c", script]
    with subprocess.Popen(
        command, cwd=root, env=dict(os.environ, DEPTH="3"), stderr=subprocess.DEVNULL
    ) as run:
        try:
            deadline = time.monotonic() + 120
            while len(processes(lambda words: words.startswith(bytes(compiler)))) < 64 * 3:
                if time.monotonic() > deadline:
                    sys.exit("overhead.py: 64 compiles never ran at once")
                time.sleep(0.5)
            time.sleep(2)
            pid = broker()
            cpu, start = cpu_ns(pid), time.monotonic_ns()
            time.sleep(10)
            share = 100 * (cpu_ns(pid) - cpu) / (time.monotonic_ns() - start)
            shims = processes(lambda words: words.startswith(b"ramjob\0" + bytes(compiler)))
            private = max(field_kib(shim, "smaps_rollup", "Private_Clean", "Private_Dirty") for shim in shims)
            figures = (
                f"broker_cpu_percent={share:.1f} broker_mib={field_kib(pid, 'status', 'VmHWM') / 1024:.1f}"
            )
            print(f"64 running, {len(shims) - 64} waiting  {figures} shim_private_mib={private / 1024:.2f}")
        finally:
            run.terminate()


def many_commands(root: Path) -> None:
    """Measures the broker's processor time for 200 and for 2,000 `ramjob exec` that all wait at once."""
    os.mkfifo(root / "gate")

    def broker_ms(count: int, state: str) -> float:
        os.environ["RAMJOB_STATE_DIR"] = f"{root}/{state}"
        # No command can end until the last has been started, since each first reads the gate to its end.
        one = "ramjob exec -- sh -c 'read line; exec sleep 0.01' <&4 3>&- &"
        script = f"exec 3<>gate 4<gate; for n in $(seq {count}); do {one} done; exec 3>&-; wait"
        subprocess.run(["ramjob", "run", "--", "sh", "-c", script], cwd=root, check=True, capture_output=True)
        return cpu_ns(broker()) / 1e6

    few = statistics.median(broker_ms(200, f"few-{turn}-state") for turn in range(3))
    many = broker_ms(2000, "many-state")
    print(
        f"exec at once  broker_ms_for_200={few:.0f} broker_ms_for_2000={many:.0f} ratio={many / few:.1f}",
        flush=True,
    )


def full_history(root: Path) -> None:
    """Times a whole run with one compile, with an empty history and with 100,000 units, by turns."""
    compiler = install_idle_compiler(root)
    phases = [{"tool": "cc1plus", "ms": 9000, "mib": list(range(100, 900, 50))}]
    unit = {"kind": "compile", "compiler": "gcc 12.2.0", "flags": "0", "source_size": 1, "phases": phases}
    units = (json.dumps({"source": f"src/f{index}.cpp", **unit}) for index in range(100_000))
    (root / "profile").write_text("\n".join(['{"ramjob_profile":1}', *units]))
    subprocess.run(["ramjob", "profile", "import", root / "profile"], check=True, capture_output=True)
    times: dict[str, list[float]] = {f"{root}/empty": [], os.environ["RAMJOB_STATE_DIR"]: []}
    for _ in range(40):
        for state, taken in times.items():
            command = ["ramjob", "run", "--", str(compiler), "-c", "a.c", "-o", "a.o"]
            env = dict(os.environ, RAMJOB_STATE_DIR=state)
            start = time.perf_counter()
            subprocess.run(command, cwd=root, env=env, check=True, capture_output=True)
            taken.append(time.perf_counter() - start)
    empty, full = (statistics.median(taken) * 1000 for taken in times.values())
    print(f"history  empty_run_ms={empty:.1f} full_run_ms={full:.1f} ratio={full / empty:.2f}", flush=True)


PARTS: dict[str, Callable[[Path], None]] = {
    "compile": per_compile,
    "crowd": crowd,
    "exec": many_commands,
    "history": full_history,
    "rebuild": small_rebuilds,
    "2000": lambda root: tiny_files(root, 2000, rounds=3, compare=True),
    "20000": lambda root: tiny_files(root, 20000, rounds=1, compare=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        time_calls(args.inside)
        return
    for part in args.only or PARTS:
        with tempfile.TemporaryDirectory(prefix="overhead-") as root:
            os.environ["RAMJOB_STATE_DIR"] = f"{root}/state"
            PARTS[part](Path(root))


if __name__ == "__main__":
    main()
