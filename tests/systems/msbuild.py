"""A stand-in for MSBuild, which a copy of Python named MSBuild.exe runs: `msbuild.py /m [/nr:true] SOURCE...`.

It follows MSBuild's XMake.cs and NodeProviderOutOfProcBase.cs. The compiles run in a *node*, a second MSBuild.exe,
with the environment of the build. Unless MSBUILDDISABLENODEREUSE is 1, a build takes an idle node if there is one,
and leaves its node running. A switch overrides that variable. Each source is a project, and all are built at once.
As MSBuild's CL task does, it calls CL.exe by its path, with a response file in UTF-16.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

NODES = Path(os.environ["STAND_IN_DIR"]).with_name("nodes")
PATIENCE = 120


def receive(path):
    for _ in range(PATIENCE * 20):
        if path.exists():
            message = json.loads(path.read_text())
            path.unlink()
            return message
        time.sleep(0.05)
    sys.exit(f"stand-in: {path} never came")


def send(path, message):
    path.with_suffix(".draft").write_text(json.dumps(message))
    path.with_suffix(".draft").rename(path)


def node(stays):
    own = NODES / str(os.getpid())
    while True:
        request, compiles = receive(own.with_suffix(".request")), []
        for source in request["sources"]:
            flags = NODES / f"{source}.rsp"
            flags.write_text(f"/c /nologo /Fo{source}.obj {source}", encoding="utf-16")
            cl = Path(os.environ["STAND_INS"], "CL.exe")
            compiles.append(subprocess.Popen([cl, f"@{flags}"], cwd=request["cwd"], env=request["env"]))
        status = max(process.wait() for process in compiles)
        if stays:
            own.with_suffix(".idle").touch()
        send(own.with_suffix(".result"), status)
        if not stays:
            return


def build(words):
    NODES.mkdir(exist_ok=True)
    reuses = "/nr:true" in words or os.environ.get("MSBUILDDISABLENODEREUSE") != "1"
    chosen = next(NODES.glob("*.idle"), None) if reuses else None
    if not chosen:
        command = [sys.executable, "-S", __file__, "/nodemode:1", f"/nodeReuse:{str(reuses).lower()}"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        chosen = NODES / str(subprocess.Popen(command, **streams).pid)
    sources = [word for word in words if not word.startswith("/")]
    send(chosen.with_suffix(".request"), {"sources": sources, "cwd": os.getcwd(), "env": dict(os.environ)})
    return receive(chosen.with_suffix(".result"))


sys.exit(node("/nodeReuse:true" in sys.argv) if "/nodemode:1" in sys.argv else build(sys.argv[1:]))
