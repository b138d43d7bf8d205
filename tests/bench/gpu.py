#!/usr/bin/env python3
"""Runs 40 torch jobs that leave a real GPU mostly idle: at fixed widths, and under `ramjob exec --gpu --retry`.

32 jobs take 1 to 5% of the GPU's memory, and 8 take 20 to 45%. Needs ramjob in PATH, and a Python with torch.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

JOB = """
import sys, time, torch
print("attempt", file=open("attempts", "a"))
reached = time.time()
held = torch.ones(int(float(sys.argv[1]) * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
time.sleep(float(sys.argv[2]))
assert held[-1].item() == 1
print(reached, *torch.cuda.mem_get_info())
"""
SHARE = 0.7


@dataclass(frozen=True)
class Job:
    """Times are in seconds. `free` is what the GPU had left, with this job and any others on it."""

    lead: float
    on_gpu: float
    free: int


@dataclass(frozen=True)
class Race:
    seconds: float
    jobs: list[Job]
    lost: int
    retries: int


def race(root: Path, label: str, front: list[str], width: int, commands: list[list[str]]) -> Race:
    """At a fixed width, no job starts after one has been lost."""
    jobs: list[Job] = []
    errors: list[str] = []

    def run(command: list[str]) -> None:
        if errors and not front:
            return
        began = time.time()
        done = subprocess.run(front + command, cwd=root, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            errors.append(done.stderr)
            return
        reached, free, _ = done.stdout.split()
        jobs.append(Job(float(reached) - began, time.time() - float(reached), int(free)))

    (root / "attempts").write_text("")
    start = time.monotonic()
    with ThreadPoolExecutor(width) as pool:
        list(pool.map(run, commands))
    attempts = len((root / "attempts").read_text().splitlines())
    result = Race(time.monotonic() - start, jobs, len(errors), attempts - len(jobs) - len(errors))
    print(f"{label:10} seconds={result.seconds:.1f} lost={result.lost} retries={result.retries}", flush=True)
    for error in errors:
        if "out of memory" not in error and "ALLOC_FAILED" not in error:
            sys.exit(error)
    return result


def floor(alone: Race) -> float:
    """One job's way to the GPU, and then every job's memory over its time there, in the share of what is free."""
    listed = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"])
    free = int(listed.split()[0]) << 20
    area = sum((free - job.free) * job.on_gpu for job in alone.jobs)
    return min(job.lead for job in alone.jobs) + area / (SHARE * free)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hold", type=float, default=5, help="the seconds for which each job keeps its memory")
    parser.add_argument("--widths", default="16,12,10,8,7,6,5,4,3,2", help="those to try, until one survives")
    parser.add_argument("--only-ramjob", action="store_true", help="leave the fixed widths and the ratios out")
    args = parser.parse_args()
    dice = random.Random(args.seed)
    shares = [dice.uniform(0.01, 0.05) for _ in range(32)] + [dice.uniform(0.2, 0.45) for _ in range(8)]
    dice.shuffle(shares)
    commands = [[sys.executable, "job.py", f"{share:.4f}", str(args.hold)] for share in shares]
    with tempfile.TemporaryDirectory(prefix="gpu-bench-") as name:
        root = Path(name)
        (root / "job.py").write_text(JOB)
        os.environ.setdefault("RAMJOB_STATE_DIR", str(root / "state"))
        subprocess.run([sys.executable, "job.py", "0.01", "0"], cwd=root, capture_output=True, check=True)
        front = ["ramjob", "exec", "--gpu", "--retry", "--"]
        cold, warm = (race(root, label, front, len(commands), commands) for label in ["cold", "warm"])
        if not args.only_ramjob:
            fixed = (race(root, f"width {it}", [], int(it), commands) for it in args.widths.split(","))
            survivor = next((result for result in fixed if not result.lost), None)
            alone = race(root, "width 1", [], 1, commands)
            best, least = (survivor or alone).seconds, floor(alone)
            print(f"floor      seconds={least:.1f}")
            for label, result in [("cold", cold), ("warm", warm)]:
                ratios = f"over_best_fixed={best / result.seconds:.2f} over_alone={alone.seconds / result.seconds:.2f}"
                print(f"{label:10} {ratios} over_floor={result.seconds / least:.2f}")
    return int(cold.lost + warm.lost > 0)


if __name__ == "__main__":
    sys.exit(main())
