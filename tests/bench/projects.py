#!/usr/bin/env python3
"""Builds real projects that are not made of shimmed C++ compiles alone, under a kernel memory limit.

Each is built at its tool's default width, one job at a time, and under `ramjob run` with no flag: first without
history, and then with it. The sources come from crates.io and from this machine's Debian mirror.

`--pairs` instead builds with memory to spare, plainly and under ramjob by turns. The rows `mbx-cold` and `mbx-warm`
build the cargo project under mbx, with an empty cache, and the second time with the memory that mbx has learned.

Needs cargo, CMake, ninja, g++ and ramjob in PATH, and mbx for its rows.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CAPPED = Path(__file__).resolve().parent.parent / "tools" / "capped"
GOOGLETEST = "g/googletest/googletest_1.12.1.orig.tar.gz"
MOST_ATTEMPTS = 5
ROOMY_MIB = 16384
DEBIAN_POOL = "$(apt-get download --print-uris make | cut -d \"'\" -f 2 | sed 's,/pool/.*,/pool/main,')"


@dataclass(frozen=True)
class Project:
    """Shell commands that run in an empty directory. Only `build` is timed."""

    fetch: str
    prepare: str
    build: str
    serial: str
    products: str
    limit_mib: int


def from_debian(archive: str) -> str:
    return f"curl -fsS {DEBIAN_POOL}/{archive} | tar -xz --strip-components=1"


PROJECTS = {
    "cargo": Project(
        fetch="export CARGO_HOME=${CARGO_HOME:-$HOME/.cargo}; cargo info -q ripgrep@14.1.1 >/dev/null"
        " && cp -r $CARGO_HOME/registry/src/*/ripgrep-14.1.1/. . && cargo fetch -q --locked",
        prepare="rm -rf target",
        build="cargo build --offline --locked --release",
        serial="cargo build --offline --locked --release -j1",
        products="target/release/rg",
        limit_mib=350,
    ),
    "lto": Project(
        fetch=from_debian("n/ninja-build/ninja-build_1.13.2.orig.tar.gz"),
        prepare="rm -rf b && {configure} -DCMAKE_CXX_FLAGS='-O2 -g -flto=auto -frandom-seed=1' -DBUILD_TESTING=OFF",
        build="ninja -C b",
        serial="taskset -c 0 ninja -C b -j1",
        products="b/ninja",
        limit_mib=300,
    ),
    "protobuf": Project(
        fetch=from_debian("p/protobuf/protobuf_3.21.12.orig.tar.gz")
        + f" && cd third_party/googletest && {from_debian(GOOGLETEST)}",
        prepare="rm -rf b && cmake -B b -G Ninja",
        build="ninja -C b lite-test",
        serial="ninja -C b -j1 lite-test",
        products="b/protoc b/lite-test",
        limit_mib=600,
    ),
    "tree": Project(
        fetch=from_debian(GOOGLETEST),
        prepare="rm -rf b && cmake -B b -G Ninja -DCMAKE_BUILD_TYPE=Release -Dgtest_build_samples=ON",
        build="ninja -C b",
        serial="ninja -C b -j1",
        products="b/lib/*.a b/googletest/sample*",
        limit_mib=500,
    ),
}


def measure(project: Project, root: Path, command: str, limit_mib: int) -> tuple[float | None, str]:
    """The seconds that a clean build takes, if it finishes, and a line that describes it."""
    mbx_cache = root.with_name("mbx")
    env = dict(os.environ, RAMJOB_STATE_DIR=str(root.with_name("state")), MBX_CACHE_DIR=str(mbx_cache))
    env["MBX_TARGET_VIEWS"] = "0"  # or mbx moves `target` into its cache
    for cached in mbx_cache.glob("*/"):
        if cached.name != "scheduler":
            shutil.rmtree(cached)
    configure = f"{'ramjob run -- ' if command.startswith('ramjob') else ''}cmake -B b -G Ninja"
    prepare = project.prepare.replace("{configure}", configure)
    subprocess.run(prepare, shell=True, cwd=root, env=env, check=True, capture_output=True)
    start = time.monotonic()
    argv = [str(CAPPED), str(limit_mib), "sh", "-c", command]
    done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True, check=False)
    seconds = time.monotonic() - start
    kills = re.search(r"oom_kills=\d+", done.stderr)
    if not kills:
        sys.exit(f"projects.py: no memory limit could be set: {done.stderr.strip()}")
    summary = "".join(f"\n    {line}" for line in done.stderr.splitlines() if line.startswith("ramjob: "))
    if done.returncode:
        return None, f"failed {kills[0]}{summary}"
    products = sorted(path for pattern in project.products.split() for path in root.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in products)).hexdigest()[:12]
    return seconds, f"seconds={seconds:.1f} {kills[0]} products={digest}{summary}"


def with_mbx(build: str) -> str:
    """A build that is killed is started again, as its user would, and all attempts count in the time."""
    return " || ".join([build.replace("cargo", "mbx", 1)] * MOST_ATTEMPTS)


def run_pairs(project: Project, root: Path, pairs: int) -> int:
    """The first pair is ramjob's build without history."""
    for pair in range(1, pairs + 1):
        (plain, plain_line), (ours, our_line) = (
            measure(project, root, command, ROOMY_MIB) for command in (project.build, f"ramjob run -- {project.build}")
        )
        print(f"plain   {plain_line}\nramjob  {our_line}", flush=True)
        if not (plain and ours):
            return 1
        print(f"pair {pair}  over_plain={ours / plain:.3f}", flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", choices=PROJECTS)
    parser.add_argument("--limit-mib", type=int, help="in place of the project's own, which suits two cores")
    parser.add_argument("--only", choices=["default", "serial", "cold", "warm", "mbx-cold", "mbx-warm"], action="append")
    parser.add_argument("--jobs", type=int, help="a -j for the row `default`, to find the widest that survives")
    parser.add_argument("--pairs", type=int, help="how many pairs of builds to run with memory to spare")
    args = parser.parse_args()
    project = PROJECTS[args.project]
    scheduled = f"ramjob run -- {project.build}"
    default = f"{project.build} -j{args.jobs}" if args.jobs else project.build
    commands = {"default": default, "serial": project.serial, "cold": scheduled, "warm": scheduled}
    labels = args.only or list(commands)
    commands.update({label: with_mbx(project.build) for label in ["mbx-cold", "mbx-warm"]})
    times: dict[str, float | None] = {}
    with tempfile.TemporaryDirectory(prefix="projects-") as scratch:
        root = Path(scratch) / "source"
        root.mkdir()
        subprocess.run(project.fetch, shell=True, cwd=root, check=True)
        if args.pairs:
            return run_pairs(project, root, args.pairs)
        for label in labels:
            seconds, line = measure(project, root, commands[label], args.limit_mib or project.limit_mib)
            times[label], serial = seconds, times.get("serial")
            print(f"{label:9}{f'speedup={serial / seconds:.2f} ' if serial and seconds else ''}{line}", flush=True)
    return 0 if all(seconds for label, seconds in times.items() if label != "default") else 1


if __name__ == "__main__":
    sys.exit(main())
