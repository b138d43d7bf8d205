#!/usr/bin/env python3
"""Lets two busy torch jobs outgrow a real GPU together under `ramjob exec --gpu`, with RAMJOB_GPU_PAUSE and without.

This program takes all but 10 GiB of the GPU, and each job grows to 6 GiB. In the last trial the broker is killed
while a job is moved. Needs ramjob in PATH, driver 570 or later, and a Python with torch.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time

TENANT = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - (10 << 30), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""
JOB = """
import os, time, torch
print(os.getpid(), flush=True)
x = torch.randn(2048, 2048, device="cuda")
first, held, longest = (x @ x).sum().item(), [], 0.0
for number in range(42):
    began = time.monotonic()
    held.append(torch.full((128 << 20,), number, dtype=torch.uint8, device="cuda"))
    while time.monotonic() < began + (0 if number < 14 else 0.6):
        assert (x @ x).sum().item() == first
    longest = max(longest, time.monotonic() - began)
assert all(block.min().item() == block.max().item() == number for number, block in enumerate(held))
print(f"its longest step took {longest:.1f} s")
"""
PIPE = subprocess.PIPE


def kill_the_broker_during_a_move(jobs: list[subprocess.Popen[str]], pids: list[str]) -> None:
    """The broker is the parent of the program that moves one of `pids`."""
    while any(job.poll() is None for job in jobs):
        for line in subprocess.check_output(["ps", "-eww", "-o", "ppid=,args="], text=True).splitlines():
            parent, *command = line.split()
            if command[:2] == ["ramjob-nvml", "checkpoint"] and command[-1] in pids:
                time.sleep(1)
                os.kill(int(parent), signal.SIGKILL)
                print("  the broker was killed")
                return
        time.sleep(0.1)


def trial(label: str, pause: bool, kill: bool) -> None:
    print(label, flush=True)
    with tempfile.TemporaryDirectory(prefix="gpu-pause-") as state:
        environment = os.environ | {"RAMJOB_STATE_DIR": state, "RAMJOB_GPU_PAUSE": str(int(pause))}
        command = ["ramjob", "exec", "--gpu", "--", sys.executable, "-c", JOB]
        began = time.monotonic()
        jobs = [subprocess.Popen([*command, name], env=environment, stdout=PIPE, stderr=PIPE, text=True) for name in "ab"]
        pids = [job.stdout.readline().strip() for job in jobs if job.stdout]
        if kill:
            kill_the_broker_during_a_move(jobs, pids)
        for job in jobs:
            said, errors = job.communicate()
            print(f"  status {job.returncode}: {said.strip()}", *errors.splitlines()[-1:])
        print(f"  seconds={time.monotonic() - began:.1f}", flush=True)


def main() -> None:
    with subprocess.Popen([sys.executable, "-c", TENANT], stdin=PIPE, stdout=PIPE) as tenant:
        assert tenant.stdout
        tenant.stdout.readline()
        trial("without the pause", pause=False, kill=False)
        trial("with the pause", pause=True, kill=False)
        trial("with the pause, and a broker that dies", pause=True, kill=True)


if __name__ == "__main__":
    main()
