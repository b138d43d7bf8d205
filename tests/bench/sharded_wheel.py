#!/usr/bin/env python3
"""Has pip build an sdist whole from several shards, and compares the wheel's cubins with a plain build's.

Run it where `pip wheel --no-build-isolation SDIST` works, with ramjob and cuobjdump in PATH. A step whose result is
in the output folder already is not run again. It fails if the assembly does, or if any machine code differs.
Whole cubins may differ, since nvcc puts pip's random directory into them.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path


def build(name: str, sdist: Path, out: Path, ramjob: list[str]) -> None:
    pip = ["pip", "wheel", "-v", "--no-index", "--no-cache-dir", "--no-build-isolation", "--no-deps"]
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as state, (out / f"{name}.log").open("w") as log:
        env = os.environ | {"RAMJOB_STATE_DIR": state}
        status = subprocess.call([*ramjob, *pip, "-w", name, sdist], cwd=out, env=env, stdout=log, stderr=log)
    verdicts = re.findall(r"^ramjob: ((?:shard|reused|compiled here).*)", Path(log.name).read_text(), re.MULTILINE)
    print(f"{name}: {time.monotonic() - began:.0f} s", *verdicts, sep="; ", flush=True)
    if status != 0:
        sys.exit(f"{name} has failed with status {status}; see {log.name}")


def cubins(folder: Path) -> tuple[Counter[str], Counter[str]]:
    """The digests of the cubins in the folder's wheel, and of each function's machine code."""
    files, functions = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(scratch)
        for number, library in enumerate(sorted(Path(scratch).rglob("*.so"))):
            extracted = Path(scratch, f"cubins-{number}")
            extracted.mkdir()
            subprocess.run(["cuobjdump", "-xelf", "all", library], cwd=extracted, capture_output=True, check=False)
            for cubin in extracted.iterdir():
                content = cubin.read_bytes()
                files[hashlib.sha256(content).hexdigest()] += 1
                table = subprocess.run(["readelf", "-SW", cubin], capture_output=True, text=True, check=True).stdout
                for offset, size in re.findall(r"\] \.text\.\S* +PROGBITS +\w+ (\w+) (\w+)", table):
                    functions[hashlib.sha256(content[int(offset, 16) :][: int(size, 16)]).hexdigest()] += 1
    return files, functions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sdist", type=lambda text: Path(text).resolve())
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--shards", type=int, default=3)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for index in range(1, args.shards + 1):
        if not (args.out / f"ramjob-shards/shard-{index}-of-{args.shards}/manifest.jsonl").exists():
            build(f"shard-{index}", args.sdist, args.out, ["ramjob", "run", "--shard", f"{index}/{args.shards}", "--"])
    for name, ramjob in [("assembled", ["ramjob", "run", "--assemble", "--"]), ("plain", [])]:
        if not any((args.out / name).glob("*.whl")):
            build(name, args.sdist, args.out, ramjob)
    (files, functions), (plain_files, plain_functions) = cubins(args.out / "assembled"), cubins(args.out / "plain")
    print(f"{(files & plain_files).total()} of {plain_files.total()} cubins are the same byte for byte")
    print(f"{(functions & plain_functions).total()} of {plain_functions.total()} functions have the same machine code")
    sys.exit(functions != plain_functions or not functions or files.total() != plain_files.total())


if __name__ == "__main__":
    main()
