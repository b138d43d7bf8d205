"""Reads what is in .deb files and wheels, and names the differences between two builds."""

import io
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    mode: int
    time: object
    data: bytes
    owner: str = ""
    link: str = ""


Contents = dict[str, Entry]


def of_archives(archives: list[Path]) -> Contents:
    """Each entry is named ARCHIVE/PATH."""
    return {
        f"{archive.name}/{path}": entry
        for archive in archives
        for path, entry in (_in_wheel(archive) if archive.suffix == ".whl" else _in_deb(archive))
    }


def differences(plain: Contents, under_ramjob: Contents) -> list[str]:
    found = [f"{path}: only in the plain build" for path in plain.keys() - under_ramjob.keys()]
    found += [f"{path}: only under ramjob" for path in under_ramjob.keys() - plain.keys()]
    for path in plain.keys() & under_ramjob.keys():
        one, other = plain[path], under_ramjob[path]
        changed = [part.name for part in fields(Entry) if getattr(one, part.name) != getattr(other, part.name)]
        if changed:
            found.append(f"{path}: differs in its {' and '.join(changed)}")
    return sorted(found)


def _in_wheel(wheel: Path) -> Iterator[tuple[str, Entry]]:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            yield member.filename, Entry(member.external_attr, member.date_time, archive.read(member))


def _in_deb(deb: Path) -> Iterator[tuple[str, Entry]]:
    for folder, option in [("DEBIAN/", "--ctrl-tarfile"), ("", "--fsys-tarfile")]:
        tar = subprocess.check_output(["dpkg-deb", option, deb])
        with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
            for member in archive:
                file = archive.extractfile(member) if member.isfile() else None
                data, owner = file.read() if file else b"", f"{member.uid}:{member.gid}"
                entry = Entry(member.mode, member.mtime, data, owner, member.linkname)
                yield folder + member.name.removeprefix("./"), entry
