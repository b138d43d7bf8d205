"""Plays one job of a GitHub runner: the action's setup, a build, and the action's save.

Usage: runner.py JOB_DIR CACHE_DIR BUILD_SCRIPT [INPUT=VALUE]...

The action's shell steps run as they are written. A directory stands in for GitHub's cache. The job's summary is
JOB_DIR/summary.md. Set GITHUB_BASE_REF to play a pull request, or GITHUB_REF_TYPE and GITHUB_REF_NAME for a push.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

CHECKOUT = Path(__file__).resolve().parents[2]
ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())


class Cache:
    """Entries by key. As on GitHub, a prefix finds the newest, and none is ever replaced."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder

    def restore(self, given: dict[str, str]) -> None:
        for prefix in filter(None, [given["key"], given.get("restore-keys")]):
            if found := list(self.folder.glob(prefix + "*")):
                copy(max(found, key=lambda entry: entry.stat().st_ctime_ns), Path(given["path"]))
                return

    def save(self, given: dict[str, str]) -> None:
        assert re.fullmatch(r"[\w-]{1,512}", given["key"]), given["key"]
        if not (self.folder / given["key"]).exists():
            copy(Path(given["path"]), self.folder / given["key"])


def copy(source: Path, target: Path) -> None:
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


def assignments(file: Path) -> dict[str, str]:
    """Reads the NAME=VALUE and NAME<<END lines of GITHUB_ENV or GITHUB_OUTPUT."""
    values = {}
    lines = iter(file.read_text().splitlines())
    for line in lines:
        if block := re.fullmatch(r"([^=]+)<<(.+)", line):
            values[block[1]] = "\n".join(iter(lines.__next__, block[2]))
        else:
            name, value = line.split("=", 1)
            values[name] = value
    return values


class Job:
    def __init__(self, folder: Path, cache: Cache) -> None:
        folder.mkdir()
        self.folder = folder
        self.cache = cache
        self.saved_at_end: list[dict[str, str]] = []
        self.added_paths: list[str] = []
        self.env = {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "GITHUB_RUN_ID": "1", **os.environ}
        self.env |= {"RUNNER_TEMP": str(folder), "RAMJOB_STATE_DIR": str(folder / "state")}
        self.env |= {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(CHECKOUT)}
        self.env |= {"GITHUB_STEP_SUMMARY": str(folder / "summary.md")}

    def shell(self, script: str, env: dict[str, str]) -> dict[str, str]:
        files = {name: self.folder / name for name in ["GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT"]}
        for file in files.values():
            file.write_text("")
        env = self.env | env | {name: str(file) for name, file in files.items()}
        env["PATH"] = ":".join([*reversed(self.added_paths), env["PATH"]])
        status = subprocess.call(["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script], env=env)
        if status != 0:
            sys.exit(status)
        self.env |= assignments(files["GITHUB_ENV"])
        self.added_paths += files["GITHUB_PATH"].read_text().splitlines()
        return assignments(files["GITHUB_OUTPUT"])

    def use_action(self, inputs: dict[str, str]) -> None:
        context = {"github.job": "build"}

        def expand(text: str) -> str:
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)

        def holds(comparison: str) -> bool:
            name, value = comparison.split(" == ")
            return context[name] == value.strip("'")

        for name, declared in ACTION["inputs"].items():
            context[f"inputs.{name}"] = inputs.get(name, expand(declared["default"]))
        for step in ACTION["runs"]["steps"]:
            if "if" not in step or all(map(holds, step["if"].split(" && "))):
                given = {name: expand(text) for name, text in step.get("with", step.get("env", {})).items()}
                outputs = self.step(step, given)
                context |= {f"steps.{step['id']}.outputs.{name}": text for name, text in outputs.items()}

    def step(self, step: dict[str, Any], given: dict[str, str]) -> dict[str, str]:
        if "run" in step:
            assert "${{" not in step["run"], f"{step['name']}: an expression would be read as shell code"
            subprocess.run(["shellcheck", "--shell=bash", "-"], input=step["run"], text=True, check=True)
            return self.shell(step["run"], given)
        match step["uses"].split("@")[0]:
            case "actions/cache":
                self.cache.restore(given)
                self.saved_at_end.append(given)
            case "actions/cache/restore":
                self.cache.restore(given)
            case "actions/cache/save":
                self.cache.save(given)
            case other:
                raise NotImplementedError(other)
        return {}


def main() -> None:
    folder, cache, build, *pairs = sys.argv[1:]
    inputs = dict(pair.split("=", 1) for pair in pairs)
    job = Job(Path(folder).resolve(), Cache(Path(cache).resolve()))
    job.use_action(inputs)
    job.shell(build, {})
    job.use_action(inputs | {"phase": "save"})
    for given in job.saved_at_end:
        job.cache.save(given)


if __name__ == "__main__":
    main()
