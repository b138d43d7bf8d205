"""Plays a GitHub workflow on this machine, one job after another, each in a fresh copy of the repository.

Usage: workflow.py WORKFLOW REPOSITORY RUN_DIR CACHE_DIR

Shell steps run as they are written, and so do those of ramjob's action. Directories stand in for GitHub's cache
and artifacts: RUN_DIR/artifacts has the latter. A conda environment is taken to be in PATH already.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import yaml
from runner import Cache, Job

Context = dict[str, str]


def expand(text: object, context: Context) -> str:
    # GitHub spells YAML's booleans in lower case.
    text = json.dumps(text) if isinstance(text, bool) else text
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], str(text))


def expanded(values: dict[str, object], context: Context) -> Context:
    return {name: expand(value, context) for name, value in values.items()}


def runs_after_a_failure(item: dict[str, Any]) -> bool:
    condition = item.get("if")
    assert condition in (None, "always()", "${{ !cancelled() }}"), condition
    return condition is not None


class Run:
    def __init__(self, workflow: dict[str, Any], repository: Path, folder: Path, cache: Cache) -> None:
        self.workflow = workflow
        self.repository = repository
        self.folder = folder
        self.cache = cache
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.context = {"github.run_id": folder.name, "github.run_attempt": "1"}
        self.context |= {f"env.{name}": value for name, value in workflow.get("env", {}).items()}

    def play(self) -> set[str]:
        """Returns the jobs that failed or were skipped."""
        failed: set[str] = set()
        for name, job in self.workflow["jobs"].items():
            needs = job.get("needs", [])
            if failed & set([needs] if isinstance(needs, str) else needs) and not runs_after_a_failure(job):
                failed.add(name)
                continue
            for number, entry in enumerate(self.matrix(job)):
                context = self.context | {f"matrix.{key}": str(value) for key, value in entry.items()}
                if self.job(job, self.folder / f"{name}-{number}", context):
                    outputs = expanded(job.get("outputs", {}), context)
                    self.context |= {f"needs.{name}.outputs.{key}": value for key, value in outputs.items()}
                else:
                    print(f"FAILED: {name} {entry.get('name', '')}", flush=True)
                    failed.add(name)
        return failed

    def matrix(self, job: dict[str, Any]) -> list[dict[str, object]]:
        if "strategy" not in job:
            return [{}]
        output = job["strategy"]["matrix"].removeprefix("${{ fromJSON(").removesuffix(") }}")
        return list(json.loads(self.context[output])["include"])

    def job(self, described: dict[str, Any], folder: Path, context: Context) -> bool:
        job = Job(folder, self.cache)
        job.env |= expanded(self.workflow.get("env", {}) | described.get("env", {}), context)
        (folder / "workspace").mkdir()
        os.chdir(folder / "workspace")
        has_failed = False
        for step in described["steps"]:
            if not has_failed or runs_after_a_failure(step):
                try:
                    outputs = self.step(job, step, expanded(step.get("with", step.get("env", {})), context))
                    context |= {f"steps.{step['id']}.outputs.{key}": text for key, text in outputs.items()}
                except SystemExit:
                    has_failed = True
        if not has_failed:
            job.end()
        return not has_failed

    def step(self, job: Job, step: dict[str, Any], given: Context) -> Context:
        match step.get("uses", "").split("@")[0]:
            case "actions/checkout":
                shutil.copytree(self.repository, ".", dirs_exist_ok=True)
            case "OWNER/ramjob":
                job.use_action(given)
            case "mamba-org/setup-micromamba":
                assert "CONDA_PREFIX" in job.env
            case "actions/upload-artifact":
                self.upload(given["name"], given["path"].split())
            case "actions/download-artifact":
                self.download(given)
            case _:
                return job.step(step, given)
        return {}

    def upload(self, name: str, paths: list[str]) -> None:
        """As on GitHub, a name is used once, hidden files are left out, and one folder gives only its content."""
        target = self.artifacts / name
        target.mkdir()
        for path in filter(Path.exists, map(Path, paths)):
            place = target / (path if len(paths) > 1 else "" if path.is_dir() else path.name)
            place.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, place, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
            else:
                shutil.copy(path, place)

    def download(self, given: Context) -> None:
        target = Path(given.get("path", "."))
        if "name" in given:
            shutil.copytree(self.artifacts / given["name"], target, dirs_exist_ok=True)
        matches = list(self.artifacts.glob(given["pattern"])) if "pattern" in given else []
        for artifact in matches:
            # As on GitHub, a single match gets no folder of its own.
            shutil.copytree(artifact, target / artifact.name if matches[1:] else target, dirs_exist_ok=True)


def main() -> None:
    workflow, repository, folder, cache = (Path(word).resolve() for word in sys.argv[1:])
    sys.exit(bool(Run(yaml.safe_load(workflow.read_text()), repository, folder, Cache(cache)).play()))


if __name__ == "__main__":
    main()
