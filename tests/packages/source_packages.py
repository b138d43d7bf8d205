"""The packages of packages.toml: how each kind is fetched, unpacked and built."""

import functools
import os
import shutil
import subprocess
import sys
import tomllib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DOWNLOADS = Path(os.environ.get("TEST_TOOLS_DIR") or CACHE / "ramjob-test-tools").absolute() / "packages"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# Any fixed time will do for a wheel. dpkg-buildpackage takes its own from the changelog.
WHEEL_EPOCH = "1700000000"


@dataclass(frozen=True)
class Log:
    """Runs commands, and keeps their output."""

    file: IO[str]

    def run(self, *command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> None:
        print("+", *command, file=self.file, flush=True)
        subprocess.run(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=self.file, stderr=self.file, check=True
        )

    def apt_get(self, *arguments: str | Path) -> None:
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        options = ["-y", "--no-install-recommends", "--no-remove", "-o", "DPkg::Lock::Timeout=300"]
        self.run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *options, *arguments)


@dataclass(frozen=True, kw_only=True)
class Package(ABC):
    name: str
    system: str
    records: list[str] | None = None

    @abstractmethod
    def fetch(self, log: Log) -> None:
        """Downloads the source, and installs what its build needs. What is already there is left alone."""

    @abstractmethod
    def unpack(self, tree: Path, log: Log) -> None:
        """Creates `tree`, with the source in it."""

    @abstractmethod
    def command(self) -> list[str]:
        """The command that is run in the tree, and leaves the packages in its parent."""

    @abstractmethod
    def variables(self) -> dict[str, str]:
        """The environment that the command needs."""


@dataclass(frozen=True, kw_only=True)
class DebianPackage(Package):
    tests: bool = False

    @property
    def folder(self) -> Path:
        return DOWNLOADS / "debian" / self.name

    def fetch(self, log: Log) -> None:
        if not self.folder.exists():
            partial = self.folder.with_name(f"{self.name}.part")
            partial.mkdir(parents=True, exist_ok=True)
            options = [*_source_index(), "--download-only", "--only-source"]
            log.run("apt-get", *options, "source", self.name, cwd=partial)
            partial.rename(self.folder)
        profiles = [] if self.tests else ["--build-profiles=nocheck"]
        log.apt_get("build-dep", "--arch-only", *profiles, self._description())

    def unpack(self, tree: Path, log: Log) -> None:
        log.run("dpkg-source", "--no-copy", "--extract", self._description(), tree)

    def command(self) -> list[str]:
        profiles = [] if self.tests else ["--build-profiles=nocheck"]
        return ["dpkg-buildpackage", "--build=any", "--no-sign", *profiles]

    def variables(self) -> dict[str, str]:
        return {"PATH": SYSTEM_PATH, "DEB_BUILD_OPTIONS": "" if self.tests else "nocheck"}

    def _description(self) -> Path:
        return next(self.folder.glob("*.dsc"))


@dataclass(frozen=True, kw_only=True)
class Sdist(Package):
    version: str
    requires: list[str]
    settings: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return DOWNLOADS / "pypi" / f"{self.name}-{self.version}"

    @property
    def programs(self) -> Path:
        return self.folder / "venv" / "bin"

    def fetch(self, log: Log) -> None:
        stamp, pip = self.folder / "requires", self.programs / "pip"
        if stamp.exists() and stamp.read_text().split() == self.requires:
            return
        log.run(sys.executable, "-m", "venv", "--clear", self.programs.parent)
        log.run(pip, "install", "--upgrade", *self.requires)
        # pip starts the build backend to read the sdist's metadata, and the backend looks in PATH for its tools.
        with_tools = {**os.environ, "PATH": self.variables()["PATH"]}
        options = ["--no-deps", f"--no-binary={self.name}", "--no-build-isolation", f"--dest={self.folder}"]
        log.run(pip, "download", *options, f"{self.name}=={self.version}", env=with_tools)
        stamp.write_text(" ".join(self.requires))

    def unpack(self, tree: Path, log: Log) -> None:
        tree.mkdir()
        sdist = next(self.folder.glob("*.tar.gz"))
        log.run("tar", "--extract", "--no-same-owner", "--strip-components=1", f"--file={sdist}", cwd=tree)
        if self.system == "cargo":
            log.run("cargo", "fetch", cwd=tree, env={**os.environ, **self._cargo_homes()})

    def command(self) -> list[str]:
        settings = [f"--config-settings={setting}" for setting in self.settings]
        options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--wheel-dir=.."]
        return ["pip", "wheel", "--verbose", *options, *settings, "."]

    def variables(self) -> dict[str, str]:
        variables = {"PATH": f"{self.programs}:{SYSTEM_PATH}", "SOURCE_DATE_EPOCH": WHEEL_EPOCH}
        if self.system == "cargo" and (cargo := shutil.which("cargo")):
            variables["PATH"] = f"{self.programs}:{Path(cargo).parent}:{SYSTEM_PATH}"
            variables |= {"CARGO_NET_OFFLINE": "true", **self._cargo_homes()}
            # Optimising takes most of the time, and starts no other programs.
            variables["CARGO_PROFILE_RELEASE_OPT_LEVEL"] = "0"
        return variables

    @staticmethod
    def _cargo_homes() -> dict[str, str]:
        defaults = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup"}
        return {name: os.environ.get(name, str(Path.home() / folder)) for name, folder in defaults.items()}


def listed() -> dict[str, Package]:
    tables = tomllib.loads(Path(__file__).with_name("packages.toml").read_text())
    kinds = {"debian": DebianPackage, "pypi": Sdist}
    return {name: kinds[kind](name=name, **entry) for kind in kinds for name, entry in tables[kind].items()}


@functools.cache
def _source_index() -> list[str]:
    """Fetches the index of sources from the machine's Debian mirrors, and returns apt's options for using it.

    The index is kept with the downloads, so that the machine's own apt sources stay as they are.
    """
    apt = DOWNLOADS / "apt"
    (apt / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    line = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = ["apt-get", "indextargets", "--format", line, "Created-By: Packages", "Origin: Debian"]
    mirrors = set(subprocess.check_output(targets, text=True).splitlines(keepends=True))
    if not mirrors:
        sys.exit("compare: apt knows no Debian mirror. On Debian, run `apt-get update` first.")
    (apt / "sources.list").write_text("".join(sorted(mirrors)))
    places = {
        "Etc::SourceList": apt / "sources.list",
        "Etc::SourceParts": "-",
        "State::Lists": apt / "lists",
        "Cache": apt,
    }
    options = [f"--option=Dir::{name}={place}" for name, place in places.items()]
    subprocess.run(["apt-get", *options, "-qq", "update"], check=True)
    return options
