#!/usr/bin/env python3
"""Builds real CUDA packages, unmodified, under `ramjob run` in a kernel memory limit.

By default it compiles a sample of each one's files, and goes through the rest of the build with a shard's
placeholders. It prints a row for each, and leaves its profile, its output and any wheel in the output folder.

A package is one of those named below, whose sdist is fetched from PyPI, or a directory with the source of any
other. Needs ramjob in PATH, and installs its own CUDA toolkit and torch among the test tools.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / "tools"
WHEEL = ["pip", "wheel", "-v", "--no-build-isolation", "--no-deps", "-w", "wheels", "."]


@dataclass(frozen=True)
class Package:
    version: str
    sample: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # For a package whose wheel holds sources, what compiles them once that has been made.
    compile: list[str] | None = None


PACKAGES = {
    "flash-attn": Package(
        "2.8.3",
        ["flash_{fwd,bwd}_hdim64_fp16_sm80.cu"],
        {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTN_CUDA_ARCHS": "80"},
    ),
    "natten": Package("0.21.7", ["**/autogen/src/cuda/fna/source_{0,9}.cu"], {"NATTEN_CUDA_ARCH": "8.0"}),
    "gsplat": Package("1.5.3", ["{AdamCUDA,IntersectTile,RasterizeToPixels3DGSFwd}.cu"]),
    "causal-conv1d": Package("1.7.0", ["causal_conv1d_update.cu"], {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}),
    "mamba-ssm": Package("2.3.1", ["selective_scan_fwd_fp16.cu"], {"MAMBA_FORCE_BUILD": "TRUE"}),
    "llama-cpp-python": Package(
        "0.3.36",
        ["mmq-instance-q4_k.cu", "fattn.cu", "mmvq.cu", "llama-model.cpp"],
        {"CMAKE_ARGS": "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=80"},
    ),
    "vllm": Package("0.20.2", ["csrc/{activation,layernorm}_kernels.cu"], {"VLLM_TARGET_DEVICE": "cuda"}),
    "xformers": Package("0.0.35", ["sparse24_pack.cu", "meta_utils.cu"]),
    "flashinfer-python": Package(
        "0.6.10",
        ["{norm,page,rope}.cu"],
        {"FLASHINFER_CUDA_ARCH_LIST": "8.0"},
        ["python", "-m", "flashinfer.aot"],
    ),
}


def fetch(name: str, version: str, folder: Path) -> Path:
    """Unpacks the sdist in `folder`, and returns its top. pip would run its setup.py just to download it."""
    index = f"{os.environ.get('PIP_INDEX_URL', 'https://pypi.org/simple').rstrip('/')}/{name}/"
    with urllib.request.urlopen(index) as page:
        link = re.search(rf'href="([^"#]*-{re.escape(version)}\.tar\.gz)', page.read().decode())
    if not link:
        sys.exit(f"packages.py: {index} has no sdist of version {version}")
    download = urllib.request.urlopen(urllib.parse.urljoin(index, link[1]))
    with download, tarfile.open(fileobj=download, mode="r|gz") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


def environment(scratch: Path) -> dict[str, str]:
    installing = os.environ | {"TEST_TOOLS_PACKAGES": "1"}
    tools = Path(subprocess.check_output([TOOLS / "install"], env=installing, text=True).splitlines()[-1])
    target = tools / "toolkit/targets/x86_64-linux"
    return ({"TORCH_CUDA_ARCH_LIST": "8.0"} | dict(os.environ)) | {
        # No cache of an earlier build may answer for a compile.
        "HOME": str(scratch),
        "PATH": f"{tools}/packages/bin:{os.environ['PATH']}:{tools}/toolkit/bin",
        "CUDA_HOME": str(tools / "toolkit"),
        "CUDA_INC_PATH": str(target / "include"),
        "CPATH": str(target / "include"),
        "LIBRARY_PATH": f"{target}/lib:{target}/lib/stubs",
        "RAMJOB_STATE_DIR": str(scratch / "state"),
    }


def keeping_only(arch: str | None, scratch: Path) -> list[str]:
    """What goes in front of a build's command, so that torch's manifests lose every other architecture."""
    if not arch:
        return []
    ninja = scratch / "only-arch/ninja"
    ninja.parent.mkdir()
    ninja.write_text(
        f"#!/bin/sh\n[ $1 = --version ] || sed -i -E -e 's/-gencode (arch=compute_{arch},)/-gencode=\\1/g'"
        " -e 's/-gencode [^ ]+//g' build.ninja\nPATH=${PATH#*:} exec ninja \"$@\"\n"
    )
    ninja.chmod(0o755)
    return ["sh", "-c", 'PATH=$0:$PATH exec "$@"', str(ninja.parent)]


def build(name: str, package: Package, source: Path, scratch: Path, args: argparse.Namespace) -> bool:
    env = environment(scratch) | package.variables
    report, log = args.out / f"{name}.json", args.out / f"{name}.log"
    flags = ["--package", name, "--compress", "--report-json", str(report)]
    if not args.whole:
        flags += ["--shard", "1/1", "--shard-dir", str(scratch / "shard")]
        env["RAMJOB_SHARD_INCLUDE"] = ",".join(args.sample or package.sample)
    with log.open("w") as output:
        if package.compile:
            subprocess.run(WHEEL, cwd=source, env=env, stdout=output, stderr=output, check=True)
        command = [str(TOOLS / "capped"), str(args.limit_mib), "ramjob", "run", *flags, "--"]
        command += [*keeping_only(args.only_arch, scratch), *(package.compile or WHEEL)]
        status = subprocess.call(command, cwd=source, env=env, stdout=output, stderr=output)
    for wheel in source.glob("wheels/*.whl"):
        shutil.copy(wheel, args.out)
    subprocess.run(["ramjob", "profile", "export", "-o", args.out / f"{name}.jsonl"], env=env, check=True)
    print(row(name, status, report, log), flush=True)
    return status == 0


def row(name: str, status: int, report: Path, log: Path) -> str:
    figures = json.loads(report.read_text())
    compiles = [job for job in figures["jobs"] if job["kind"] == "compile"]
    if status != 0 or not compiles:
        return f"{name}: FAILED with status {status}; see {log}"
    heaviest = max(compiles, key=lambda job: job["peak_bytes"])
    retryable = sum(job["route"] == "shim" for job in compiles)
    return (
        f"{name}: {len(compiles)} of {len(compiles) + figures['other_shards']} files in {figures['seconds']:.0f} s,"
        f" {retryable} behind a shim; largest peak {heaviest['peak_bytes'] / 2**30:.1f} GiB in"
        f" {heaviest['source']}; {log.read_text(errors='replace').split()[-1]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("packages", nargs="*", default=list(PACKAGES), help=", ".join(PACKAGES))
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--limit-mib", type=int, default=14336)
    parser.add_argument("--sample", action="append", help="a glob for the files to compile; it may be repeated")
    parser.add_argument("--whole", action="store_true", help="compile every file, and keep the wheel")
    parser.add_argument("--only-arch", help="such as 90, for a setup.py that has a fixed list of architectures")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    results = []
    for word in args.packages:
        if word not in PACKAGES and not (Path(word).is_dir() and (args.sample or args.whole)):
            parser.error(f"{word} is neither a known package, nor a directory with --sample or --whole")
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            if package := PACKAGES.get(word):
                source = fetch(word, package.version, scratch / "source")
            else:
                source = Path(shutil.copytree(word, scratch / "source", symlinks=True))
            results.append(build(Path(word).name.lower(), package or Package("", []), source, scratch, args))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
