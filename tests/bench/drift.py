#!/usr/bin/env python3
"""Shows that the gates do not flap, and that they catch real growth.

Rebuilds a few unchanged files of fmt at several widths, beside busy loops, and gates each rebuild against the first
build's profile. Then adds a use of <regex> to one file. Exits with 1 after a false alarm or a miss.

fmt comes from this machine's Debian mirror, or from --source. Needs make, g++ and ramjob in PATH.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from projects import from_debian

FMT = "f/fmtlib/fmtlib_9.1.0+ds1.orig.tar.gz"
SOURCES = ["src/format.cc", "src/os.cc", "test/util.cc", "test/noexception-test.cc"]
MAKEFILE = f"""\
all: {" ".join(source.replace(".cc", ".o") for source in SOURCES)}
%.o: %.cc
\tg++ -Iinclude -c $< -o $@
"""
REGEX = '\n#include <regex>\nbool is_word(const char* text) { return std::regex_match(text, std::regex("[a-z]+")); }\n'
# The last has too little memory for its width, so its compiles are held and paused.
WIDTHS = [["--jobs", "1"], ["--jobs", "2"], ["--jobs", "4"], ["--jobs", "4", "--budget", "200M"]]
MIB = 1 << 20


def build(root: Path, flags: list[str]) -> tuple[int, str, Any]:
    """A clean build's exit status, summary and report."""
    command = ["ramjob", "run", "--report-json", "report.json", *flags, "--", "make", "-sB", "-j"]
    ended = subprocess.run(command, cwd=root, stderr=subprocess.PIPE, text=True, check=False)
    return ended.returncode, ended.stderr, json.loads((root / "report.json").read_text())


def spread(figures: dict[str, list[float]]) -> str:
    """The widest range of any file's figures."""
    source, values = max(figures.items(), key=lambda item: max(item[1]) / min(item[1]))
    return f"{100 * (max(values) / min(values) - 1):.1f}% ({source}, {min(values):.2f} to {max(values):.2f})"


def measure(root: Path, rebuilds: int, growth: str) -> bool:
    status, summary, _ = build(root, WIDTHS[0])
    assert status == 0, summary
    subprocess.run(["ramjob", "profile", "export", "-o", "base.jsonl"], cwd=root, check=True)
    rows = [json.loads(line) for line in (root / "base.jsonl").read_text().splitlines()[1:]]
    most_kib = int(1.05 * max(row["largest_kib"] for row in rows))
    gate = ["--against", "base.jsonl", "--gate-growth", growth, "--gate-peak", f"{most_kib}K"]

    compared: dict[str, list[float]] = {row["source"]: [row["largest_kib"] / 1024] for row in rows}
    times: dict[str, list[float]] = {row["source"]: [row["cpu_ms"] / 1000] for row in rows}
    alarms = 0
    for number in range(rebuilds):
        width = WIDTHS[number % len(WIDTHS)]
        status, summary, report = build(root, width + gate)
        files = report["comparison"]["files"]
        for file in files:
            compared[file["source"]].append(file["now"]["peak_bytes"] / MIB)
            if file["now"]["cpu_seconds"]:
                times[file["source"]].append(file["now"]["cpu_seconds"])
        if status != 0 or report["grown"] or any(file["change"] != "unchanged" for file in files):
            alarms += 1
            print(summary)
        load = os.getloadavg()[0]
        print(f"{' '.join(width):24} status {status}, {report['pauses']} pauses, load {load:.1f}", flush=True)
    print(f"{alarms} false alarms in {rebuilds} rebuilds")
    print(f"largest drift of the compared peak, in MiB: {spread(compared)}")
    print(f"largest drift of processor time, in seconds: {spread(times)}")

    with (root / "src/os.cc").open("a") as source:
        source.write(REGEX)
    status, summary, report = build(root, WIDTHS[1] + gate)
    print(f"with <regex>, status {status}:\n{summary}")
    return alarms == 0 and status == 3 and report["gate"]["files"] == ["src/os.cc"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--source", type=Path, help="a checkout of fmt to copy")
    parser.add_argument("--rebuilds", type=int, default=20)
    parser.add_argument("--growth", default="5%", help="the gate's percentage")
    parser.add_argument(
        "--load", type=int, default=os.cpu_count(), help="busy loops to run beside the builds"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "fmt"
        if args.source:
            shutil.copytree(args.source, root)
        else:
            root.mkdir()
            subprocess.run(from_debian(FMT), shell=True, cwd=root, check=True)
        (root / "Makefile").write_text(MAKEFILE)
        os.environ["RAMJOB_STATE_DIR"] = str(Path(scratch) / "state")
        loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(args.load)]
        try:
            sys.exit(not measure(root, args.rebuilds, args.growth))
        finally:
            for loop in loops:
                loop.kill()


if __name__ == "__main__":
    main()
