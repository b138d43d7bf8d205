"""Serves a release as GitHub does while a command runs, in a network that has nothing else.

Usage: unshare --net serve.py FOLDER COMMAND...

The repository is http://127.0.0.1:8000/acme/ramjob, and FOLDER has the files of its only release. If ramjob's crate is
among them, sparse+http://127.0.0.1:8000/index/ is a registry that has it. Each request is printed to stderr.
"""

import fcntl
import hashlib
import json
import socket
import struct
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SERVER = "http://127.0.0.1:8000"
MANIFEST = tomllib.loads((Path(__file__).resolve().parents[2] / "Cargo.toml").read_text())
VERSION = MANIFEST["workspace"]["package"]["version"]
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def site(folder: Path) -> tuple[dict[str, bytes], dict[str, str]]:
    """Returns the pages and the redirects. As on GitHub, a download is sent on to a URL that hides its name."""
    pages, redirects = {"/acme/ramjob": b""}, {}
    for number, file in enumerate(folder.iterdir()):
        pages[f"/assets/{number}"] = file.read_bytes()
        redirects[f"/acme/ramjob/releases/download/v{VERSION}/{file.name}"] = f"/assets/{number}"
    if (crate := folder / f"ramjob-{VERSION}.crate").exists():
        entry = {"name": "ramjob", "vers": VERSION, "yanked": False, "deps": [], "features": {}}
        entry["cksum"] = hashlib.sha256(crate.read_bytes()).hexdigest()
        pages["/index/config.json"] = json.dumps({"dl": f"{SERVER}/crates"}).encode()
        pages["/index/ra/mj/ramjob"] = json.dumps(entry).encode()
        pages[f"/crates/ramjob/{VERSION}/download"] = crate.read_bytes()
    return pages, redirects


def main() -> None:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit("serve.py: this network has routes; run it under `unshare --net`")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    pages, redirects = site(Path(sys.argv[1]))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            self.send_response(302 if self.path in redirects else 200 if self.path in pages else 404)
            if self.path in redirects:
                self.send_header("Location", SERVER + redirects[self.path])
            self.send_header("Content-Type", "application/octet-stream")
            self.send_header("Content-Length", str(len(pages.get(self.path, b""))))
            self.end_headers()

        def do_GET(self) -> None:
            self.do_HEAD()
            self.wfile.write(pages.get(self.path, b""))

        def log_message(self, format: str, *args: Any) -> None:
            print(f"served: {self.command} {self.path}", file=sys.stderr)

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: Any, client_address: Any) -> None:
            # A client may read only the start of a file.
            if not isinstance(sys.exception(), ConnectionError):
                super().handle_error(request, client_address)

    threading.Thread(target=Server(("127.0.0.1", 8000), Handler).serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[2:]))


if __name__ == "__main__":
    main()
