#!/usr/bin/env python3
"""Tries whether busy GPU jobs survive being moved to host memory and back by NVIDIA's checkpoint calls.

Each job repeats one computation, and checks that every result equals the first. Needs driver 570 or later, and a Python
with torch. ramjob is not involved: gpu_pause.py tries its use of these calls.
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

TORCH = "import torch\nheld = torch.ones(2 << 30, dtype=torch.uint8, device='cuda')\nx = torch.randn(4096, 4096, device='cuda')\n"
JOBS = {
    "products": TORCH + "step = lambda: (x @ x).sum().item()",
    "allocations": TORCH + "step = lambda: (torch.cuda.empty_cache(), x.repeat(8, 1).max().item())",
    "pinned copies": TORCH + "host = x.cpu().pin_memory()\nstep = lambda: host.cuda(non_blocking=True).max().item()",
    "graph": TORCH + "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): y = x.sin()\n"
    "step = lambda: (graph.replay(), y.sum().item())",
    "shared tensor": TORCH + "handle = x.untyped_storage()._share_cuda_()\nstep = lambda: (x @ x).sum().item()",
}
LOOP = """
import select, sys
first = step()
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    assert step() == first
assert step() == first
"""
CALLS = ["Lock", "Checkpoint", "Restore", "Unlock"]
PATIENCE = 20


def move(driver: ctypes.CDLL, pid: int, rounds: int) -> str:
    """Out and back, `rounds` times. A call that fails is named, and the others are still made, to undo it."""
    took = dict.fromkeys(CALLS, 0.0)
    for _ in range(rounds):
        failed = []
        for call in CALLS:
            began = time.monotonic()
            if status := getattr(driver, f"cuCheckpointProcess{call}")(pid, None):
                failed.append(f"{call} gave error {status}")
            took[call] += (time.monotonic() - began) / rounds
        if failed:
            return ", ".join(failed)
        time.sleep(0.2)
    return " ".join(f"{call}={seconds:.2f}s" for call, seconds in took.items())


def trial(driver: ctypes.CDLL, code: str, rounds: int) -> str:
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", code + LOOP]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as job:
        assert job.stdout
        job.stdout.readline()
        calls = "the calls hang"
        try:
            calls = pool.submit(move, driver, job.pid, rounds).result(PATIENCE + 5 * rounds)
            errors = job.communicate(timeout=PATIENCE)[1].strip().splitlines()
            return f"{calls}; " + (f"the job fails: {errors[-3:]}" if job.returncode else "the job survives")
        except (TimeoutError, subprocess.TimeoutExpired):
            os.kill(job.pid, signal.SIGKILL)
            return f"{calls}; the job hangs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how often each job is moved")
    rounds = parser.parse_args().rounds
    driver = ctypes.CDLL("libcuda.so.1")
    if status := driver.cuInit(0):
        sys.exit(f"cuInit gave error {status}")
    for name, code in JOBS.items():
        print(f"{name:15} {trial(driver, code, rounds)}", flush=True)


if __name__ == "__main__":
    main()
