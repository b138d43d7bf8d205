"""Plays one job of a GitHub runner: the action's setup, a build, and the action's save.

Usage: runner.py JOB_DIR CACHE_DIR BUILD_SCRIPT [INPUT=VALUE]...

The action's shell steps run as they are written. A directory stands in for GitHub's cache. The job's summary is
JOB_DIR/summary.md. These variables change what is played:

    GITHUB_BASE_REF                    a pull request
    GITHUB_REF_TYPE, GITHUB_REF_NAME   a push
    GITHUB_ACTION_PATH                 an action that lies elsewhere than the checkout
    ONE_USE                            a job that leaves out the action's save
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

    def restore(self, given: dict[str, str]) -> dict[str, str]:
        for prefix in filter(None, [given["key"], given.get("restore-keys")]):
            if found := list(self.folder.glob(prefix + "*")):
                newest = max(found, key=lambda entry: entry.stat().st_ctime_ns)
                copy(newest, Path(given["path"]))
                return {"cache-hit": str(newest.name == given["key"]).lower()}
        return {}

    def save(self, given: dict[str, str]) -> None:
        assert re.fullmatch(r"[\w-]{1,512}", given["key"]) and given["path"], given
        if not (self.folder / given["key"]).exists():
            copy(Path(given["path"]), self.folder / given["key"])


def copy(source: Path, target: Path) -> None:
    """Keeps the files' times, as the cache's tar does."""
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)


def expand(text: str, context: dict[str, str]) -> str:
    """As on GitHub, what is not defined is empty."""
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context.get(found[1], ""), text)


def holds(comparison: str, context: dict[str, str]) -> bool:
    name, operator, value = comparison.split(" ")
    return (context.get(name, "") == value.strip("'")) == {"==": True, "!=": False}[operator]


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
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.cache = cache
        self.saved_at_end: list[dict[str, str]] = []
        self.added_paths: list[str] = []
        self.env = {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "GITHUB_RUN_ID": "1"}
        self.env |= {"GITHUB_ACTION_PATH": str(CHECKOUT), **os.environ}
        self.env |= {"RUNNER_TEMP": str(folder), "RAMJOB_STATE_DIR": str(folder / "state")}
        self.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(folder / "summary.md")}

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

    def variables(self) -> dict[str, str]:
        return {f"env.{name}": value for name, value in self.env.items()}

    def use_action(self, inputs: dict[str, str]) -> dict[str, str]:
        assert inputs.keys() <= ACTION["inputs"].keys(), inputs
        context = {"github.job": "build"}
        for name, declared in ACTION["inputs"].items():
            context[f"inputs.{name}"] = inputs.get(name, expand(declared["default"], context))
        for step in ACTION["runs"]["steps"]:
            context |= self.variables()
            if "if" not in step or all(holds(part, context) for part in step["if"].split(" && ")):
                written = step.get("with", step.get("env", {}))
                outputs = self.step(step, {name: expand(text, context) for name, text in written.items()})
                context |= {f"steps.{step.get('id')}.outputs.{name}": text for name, text in outputs.items()}
        return {name: expand(output["value"], context) for name, output in ACTION["outputs"].items()}

    def end(self) -> None:
        """Runs the post steps of a job that has passed.

        They read their inputs again. Inside a user's composite action they then see no step's outputs and none of the
        action's inputs, so that is how they are always played.
        """
        for written in self.saved_at_end:
            self.cache.save({name: expand(text, self.variables()) for name, text in written.items()})

    def step(self, step: dict[str, Any], given: dict[str, str]) -> dict[str, str]:
        if "run" in step:
            assert "${{" not in step["run"], f"{step['name']}: an expression would be read as shell code"
            return self.shell(step["run"], given)
        match step["uses"].split("@")[0]:
            case "actions/cache":
                self.saved_at_end.append(step["with"])
                return self.cache.restore(given)
            case "actions/cache/restore":
                return self.cache.restore(given)
            case "actions/cache/save":
                self.cache.save(given)
            case other:
                raise NotImplementedError(other)
        return {}


def main() -> None:
    folder, cache, build, *pairs = sys.argv[1:]
    inputs = dict(pair.split("=", 1) for pair in pairs)
    job = Job(Path(folder).resolve(), Cache(Path(cache).resolve()))
    print("origin:", job.use_action(inputs)["origin"], flush=True)
    job.shell(build, {})
    if "ONE_USE" not in os.environ:
        job.use_action(inputs | {"phase": "save"})
    job.end()


if __name__ == "__main__":
    main()
