#!/usr/bin/env python3
"""Turns a ramjob profile into recordings for the race: one compile a line, with one figure for each second.

Usage: ramjob profile export | tests/bench/record.py PROJECT >> RECORDINGS
"""

import json
import sys
from itertools import pairwise
from pathlib import PurePath
from typing import Any


def by_second(phase: dict[str, Any]) -> list[int]:
    """The highest of the profile's slices in each second."""
    slices, seconds = phase["mib"], max(1, round(phase["ms"] / 1000))
    starts = [second * len(slices) // seconds for second in range(seconds + 1)]
    return [round(max(slices[start : max(end, start + 1)])) for start, end in pairwise(starts)]


def tool_of(phase: dict[str, Any]) -> str:
    return str(phase["tool"]) + (f":{phase['arch'].removeprefix('sm_')}" if "arch" in phase else "")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for unit in map(json.loads, sys.stdin):
        lasting = [phase for phase in unit.get("phases", []) if phase["ms"] >= 500]
        phases = [{"tool": tool_of(phase), "mib": by_second(phase)} for phase in lasting]
        if phases:
            name = f"{sys.argv[1]}.{PurePath(unit['source']).stem}"
            print(json.dumps({"name": name, "phases": phases}, separators=(",", ":")))


if __name__ == "__main__":
    main()
