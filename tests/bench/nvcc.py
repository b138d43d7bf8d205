#!/usr/bin/env python3
"""Compares ramjob with fixed settings on the real nvcc.

`kernels` builds kernel files of an unpacked flash-attn sdist under a kernel memory limit: with every pair of
`ninja -j` and `--threads` up to the cores, then under ramjob without history and with it.
`package` does the same through the sdist's unmodified setup.py, in a copy whose other sources are emptied.
`threads` builds one file for four architectures, with a hand-set `--threads` and under ramjob.

Needs ninja, nvcc, cuobjdump and ramjob in PATH, and a Python with torch, for its headers.
"""

import argparse
import hashlib
import importlib.util
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CAPPED = Path(__file__).resolve().parent.parent / "tools" / "capped"
CORES = len(os.sched_getaffinity(0))
FLAGS = (
    "-O3 -std=c++17 --expt-relaxed-constexpr --expt-extended-lambda --use_fast_math"
    " -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF2_OPERATORS__"
    " -U__CUDA_NO_HALF_CONVERSIONS__ -U__CUDA_NO_BFLOAT16_CONVERSIONS__"
)


@dataclass(frozen=True)
class Result:
    finished: bool
    seconds: float
    oom_kills: int
    cubins: str


def write_manifest(root: Path, sources: list[Path], flags: str, includes: list[Path]) -> None:
    torch = importlib.util.find_spec("torch")
    if not torch or not torch.origin:
        sys.exit("nvcc.py: this Python has no torch, whose headers the kernels need")
    headers = Path(torch.origin).parent / "include"
    includes += [headers, headers / "torch/csrc/api/include", Path(sysconfig.get_path("include"))]
    paths = shlex.join(f"-I{path}" for path in includes)
    # Without a seed nvcc puts a process id into the names of symbols, and no two builds have the same cubins.
    lines = [f"rule cu\n  command = nvcc --frandom-seed=$out {FLAGS} {flags} {paths} -c $in -o $out"]
    lines += [f"build out/{source.stem}.o: cu {source}" for source in sources]
    (root / "build.ninja").write_text("\n".join(lines) + "\n")


def gencodes(archs: list[str]) -> str:
    return " ".join(f"-gencode arch=compute_{arch},code=sm_{arch}" for arch in archs)


def cubins(root: Path) -> str:
    """A digest of every cubin in the objects."""
    for built in (root / "out").rglob("*.o"):
        subprocess.run(["cuobjdump", "-xelf", "all", built], cwd=root / "out", check=False, capture_output=True)
    found = sorted((root / "out").glob("*.cubin"))
    return f"{len(found)}:{hashlib.sha256(b''.join(path.read_bytes() for path in found)).hexdigest()[:12]}"


def build(root: Path, label: str, command: str, limit_mib: int) -> Result:
    shutil.rmtree(root / "out", ignore_errors=True)
    env = dict(os.environ, RAMJOB_STATE_DIR=str(root / "state"))
    start = time.monotonic()
    done = subprocess.run(
        [CAPPED, str(limit_mib), "bash", "-c", command],
        cwd=root, env=env, capture_output=True, text=True, check=False,
    )
    seconds = time.monotonic() - start
    verdict = re.search(r"oom_kills=(\d+)", done.stderr)
    if not verdict:
        sys.exit(f"nvcc.py: no memory limit could be set: {done.stderr.strip()}")
    finished = done.returncode == 0
    result = Result(finished, round(seconds, 1), int(verdict[1]), cubins(root) if finished else "")
    print(f"{label:12}", *(f"{key}={value}" for key, value in vars(result).items()), flush=True)
    for line in done.stderr.splitlines()[-4:-1]:
        print(f"{'':12} {line}", flush=True)
    if not finished and not result.oom_kills:
        sys.exit(done.stdout[-2000:])
    return result


def cold_and_warm(root: Path, limit_mib: int, command: str = "ninja") -> dict[str, Result]:
    return {label: build(root, label, f"ramjob run -- {command}", limit_mib) for label in ["cold", "warm"]}


def compare(baseline: Result | None, contenders: dict[str, Result]) -> int:
    sound = all(result.finished and not result.oom_kills for result in contenders.values())
    if baseline and baseline.finished:
        for label, result in contenders.items():
            same = result.cubins == baseline.cubins
            print(f"{label:12} speedup={baseline.seconds / result.seconds:.2f} same_cubins={same}")
            sound = sound and same
    return 0 if sound else 1


def kernels(root: Path, args: argparse.Namespace) -> int:
    csrc = args.sdist.resolve() / "csrc"
    sources = [csrc / "flash_attn/src" / name for name in args.files]
    includes = [csrc / "flash_attn", csrc / "flash_attn/src", csrc / "cutlass/include"]
    write_manifest(root, sources, " ".join([gencodes(args.archs), *(f"-D{it}" for it in args.define)]), includes)
    fixed = []
    for jobs, threads in itertools.product(range(CORES, 0, -1), range(min(CORES, len(args.archs)), 0, -1)):
        ninja = f"NVCC_APPEND_FLAGS=--threads={threads} ninja -j{jobs}"
        # After a kill ninja waits minutes for the other compiles, which nobody needs.
        until_a_failure = f"! grep -m1 -E '^(FAILED|ninja: error)' < <({ninja} 2>&1)"
        fixed.append(build(root, f"-j{jobs} -t{threads}", until_a_failure, args.limit_mib))
    best = min(fixed, key=lambda result: (not result.finished, result.seconds))
    return compare(best, cold_and_warm(root, args.limit_mib))


def package(root: Path, args: argparse.Namespace) -> int:
    shutil.copytree(args.sdist, root, dirs_exist_ok=True)
    for source in [root / "csrc/flash_attn/flash_api.cpp", *(root / "csrc/flash_attn/src").glob("*.cu")]:
        if source.name not in args.files:
            source.write_text("")
    os.environ.update(
        FLASH_ATTENTION_FORCE_BUILD="TRUE", FLASH_ATTN_CUDA_ARCHS="80", NVCC_APPEND_FLAGS="--frandom-seed=1"
    )
    command = shlex.join([sys.executable, "setup.py", "build_ext", "--build-temp=out", "--build-lib=out"])
    fixed = None
    for jobs in range(CORES, 0, -1):
        fixed = build(root, f"MAX_JOBS={jobs}", f"MAX_JOBS={jobs} {command}", args.limit_mib)
        if fixed.finished:
            break
    return compare(fixed, cold_and_warm(root, args.limit_mib, command))


def threads(root: Path, args: argparse.Namespace) -> int:
    archs = gencodes(["80", "86", "89", "90"])
    write_manifest(root, [args.file.resolve()], archs, [args.file.resolve().parent])
    by_hand = build(root, "--threads 4", "NVCC_APPEND_FLAGS=--threads=4 ninja", args.limit_mib)
    return compare(by_hand, cold_and_warm(root, args.limit_mib))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit-mib", type=int, default=8192)
    parser.add_argument("--archs", type=lambda text: text.split(","), default=["80"], help="for `kernels`")
    parser.add_argument("--define", action="append", default=[], help="a macro for `kernels`")
    parser.add_argument("--profile", type=Path, help="save what ramjob measured here, as input for record.py")
    modes = parser.add_subparsers(required=True)
    for mode in [kernels, package]:
        many = modes.add_parser(mode.__name__)
        many.add_argument("sdist", type=Path)
        many.add_argument("files", nargs="+", help="names in csrc/flash_attn/src")
        many.set_defaults(mode=mode)
    one = modes.add_parser("threads")
    one.add_argument("file", type=Path)
    one.set_defaults(mode=threads)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nvcc-bench-") as root:
        status = int(args.mode(Path(root), args))
        if args.profile:
            env = dict(os.environ, RAMJOB_STATE_DIR=f"{root}/state")
            args.profile.write_bytes(subprocess.check_output(["ramjob", "profile", "export"], cwd=root, env=env))
        return status


if __name__ == "__main__":
    sys.exit(main())
