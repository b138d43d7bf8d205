#!/usr/bin/env python3
"""Compares what `ramjob check` finds in each library of some wheels with what cuobjdump lists there.

Needs both in PATH. cuobjdump reads only the sections that nvcc makes, so fatbins that a library keeps as data are cut
out by their signature, and shown to it one at a time. It fails if the two differ on any architecture.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

FATBIN = re.compile(re.escape(b"\x50\xed\x55\xba\x01\x00\x10\x00"))


def by_cuobjdump(file: Path) -> Counter[str]:
    listing = subprocess.run(["cuobjdump", "-all", "-lelf", "-lptx", file], capture_output=True, text=True, check=False)
    return Counter(re.findall(r"^(?:ELF|PTX) file.*(sm_\w+\.\w+)$", listing.stdout, re.MULTILINE))


def in_data(file: Path) -> Counter[str]:
    table = subprocess.run(["readelf", "-SW", file], capture_output=True, text=True, check=False).stdout
    sections = re.findall(r"\] (?:\.nv_fatbin|__nv_relfatbin) +\w+ +\w+ (\w+) (\w+)", table)
    known = [range(int(offset, 16), int(offset, 16) + int(size, 16)) for offset, size in sections]
    content, counts = file.read_bytes(), Counter[str]()
    for start in (found.start() for found in FATBIN.finditer(content)):
        if table and not any(start in section for section in known):
            piece = file.with_name("piece.fatbin")
            piece.write_bytes(content[start : start + 16 + int.from_bytes(content[start + 8 : start + 16], "little")])
            counts += by_cuobjdump(piece)
    return counts


def by_ramjob(wheel: Path) -> dict[str, Counter[str]]:
    libraries = {}
    for library in json.loads(subprocess.check_output(["ramjob", "check", "--json", wheel]))["files"]:
        counts = libraries[library["path"].partition("!")[2]] = Counter[str]()
        for row in library["code"]:
            # cuobjdump leaves out LTO IR, and the `f` of sm_100f.
            if row["kind"] in ("cubin", "ptx"):
                counts[f"sm_{row['arch'].partition('_')[2].removesuffix('f')}.{row['kind']}"] += row["images"]
    return libraries


def agrees(wheel: Path) -> bool:
    ours, differing, images, as_data = by_ramjob(wheel), [], 0, 0
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name in ours or re.search(r"\.so(\.|$)", name):
                with tempfile.TemporaryDirectory() as scratch:
                    file = Path(archive.extract(name, scratch))
                    listed, kept = by_cuobjdump(file), in_data(file)
                images, as_data = images + listed.total() + kept.total(), as_data + kept.total()
                if listed + kept != ours.get(name, Counter()):
                    differing.append(f"{name}: cuobjdump {listed + kept}, ramjob {ours.get(name)}")
    print(f"{wheel.name}: {len(ours)} libraries, {images} images, {as_data} as data", *differing, sep="\n  ", flush=True)
    return not differing


if __name__ == "__main__":
    sys.exit([agrees(Path(wheel)) for wheel in sys.argv[1:]].count(False))
