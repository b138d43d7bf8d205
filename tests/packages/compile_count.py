"""Counts a build's compiles without asking ramjob, whose report lacks any short compile that passed the hook by.

A script stands in for each real compiler, in both builds alike, and notes whether a shim is above it. GCC's driver
finds the scripts through COMPILER_PATH, however it was itself called, and cargo through RUSTC. A build that drops
those variables has no compiles here, and its comparison fails for that.
"""

import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

# A shim sets this for the compiler that it runs. It is GRANT_VARIABLE in the broker's protocol.
SHIM_MARK = "_RAMJOB_INSIDE"

# What GCC's driver starts once for each source file. With -E it only preprocesses, as for `cpp`, and is not counted.
GCC_COMPILERS = ["cc1", "cc1plus"]


@dataclass
class Compiles:
    with_shim: int = 0
    without_shim: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return self.with_shim + len(self.without_shim)


class CompileCounter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._notes = folder / "compiles"
        self._notes.touch()
        self.variables = {"COMPILER_PATH": str(folder)}
        for name in GCC_COMPILERS:
            real = subprocess.check_output(["/usr/bin/gcc", f"-print-prog-name={name}"], text=True).strip()
            self._stand_in(folder / name, real, "*")
        if rustc := shutil.which("rustc"):
            self._stand_in(folder / "rustc", rustc, "*--emit*")
            self.variables["RUSTC"] = str(folder / "rustc")

    def count(self) -> Compiles:
        compiles = Compiles()
        for note in self._notes.read_text(errors="replace").split("\0")[:-1]:
            mark, _, command = note.partition(":")
            if mark:
                compiles.with_shim += 1
            else:
                compiles.without_shim.append(command)
        return compiles

    def _stand_in(self, script: Path, real: str, compile_pattern: str) -> None:
        """Writes a script that runs `real`, and first notes the call if its arguments match the pattern."""
        # A short note is one write, so the notes of parallel compiles do not mix.
        note = f"""printf '%s:%.2000s\\0' "${{{SHIM_MARK}:+shim}}" "{script.name} $*" """
        script.write_text(
            "#!/bin/sh\n"
            f'case "$*" in "-E "*) ;; {compile_pattern}) {note}>>{shlex.quote(str(self._notes))} ;; esac\n'
            f'exec {shlex.quote(real)} "$@"\n'
        )
        script.chmod(0o755)
