"""ramjob.exe in real limits, which only Linux can set and judge. Linux's Python runs these."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import CHECKOUT, Outcome, manifest

WINE, CAPPED = CHECKOUT / "tests/windows/wine", CHECKOUT / "tests/tools/capped"
PATIENCE = 300
# Two million classes, which the front end keeps until it ends.
BIG_SOURCE = """
template <int N, long long M> struct Count { enum { value = Count<N - 1, 2 * M>::value + Count<N - 1, 2 * M + 1>::value }; };
template <long long M> struct Count<0, M> { enum { value = 1 }; };
int leaves = Count<20, 1>::value;
"""


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


class UnderWine(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (self.root / "events").mkdir()
        self.env = os.environ | {"RAMJOB_STATE_DIR": windows(self.root / "state"), "RAMJOB_JOBS": "6"}
        self.env["STAND_IN_DIR"] = windows(self.root / "events")
        # Wine's own processes start here, outside any limit.
        self.call(WINE, "cmd", "/c", "exit").ok()

    def call(self, *command):
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        done = subprocess.run(command, capture_output=True, check=False, **options)
        return Outcome(command, done.returncode, done.stdout, done.stderr)

    def report(self):
        return json.loads(self.call(WINE, "ramjob", "report", "--json").ok().stdout)

    def ninja(self, text):
        (self.root / "build.ninja").write_text(text)


class KernelLimit(UnderWine):
    def kills(self, *command):
        outcome = self.call(CAPPED, "800", WINE, *command)
        return outcome, int(re.findall(rb"oom_kills=(\d+)", outcome.stderr)[-1])

    def test_a_build_that_dies_under_plain_ninja_finishes_with_no_kill(self):
        sources = [f"{name}.c" for name in "abcdef"]
        self.ninja(manifest(sources, "cl", is_msvc=True))

        def objects():
            return list(self.root.glob("*.obj"))

        # However slowly they start, all grow together. The second build finds the marks of the first.
        together = ["take 80 500", "mark begun", *(f"await {source}.begun" for source in sources)]
        orders = "".join(f"//! {order}\n" for order in [*together, "take 120 700", "hold 500"])
        for source in sources:
            (self.root / source).write_text(orders)
        # Under Wine a process that Linux kills exits 0, so ninja's status says nothing.
        self.assertGreater(self.kills("ninja", "-j6")[1], 0)
        self.assertLess(len(objects()), 6)
        for path in objects():
            path.unlink()
        # Wine shows ramjob nothing of the limit. The rest of it is for ninja and the shims.
        self.env["RAMJOB_BUDGET"] = "500M"
        outcome, kills = self.kills("ramjob", "run", "--report-json", "report.json", "--", "ninja", "-j6")
        self.assertEqual((outcome.status, kills, len(objects())), (0, 0, 6), str(outcome))
        self.assertGreater(json.loads((self.root / "report.json").read_text())["widest"], 1)


class FailedAllocations(UnderWine):
    """`ulimit -d` makes a process's allocations fail, as they do on Windows."""

    def limited(self, mib, *command):
        return self.call("bash", "-c", f'ulimit -d {mib << 10} && exec "$@"', "bash", WINE, *command)

    def assert_starves(self, order, text):
        """The compile has to fail in the same way under ramjob, which has to know why."""
        (self.root / "a.c").write_text(f"//! {order}\n")
        plain = self.limited(300, "cl", "/c", "a.c").fails().says(text, times=1)
        self.limited(300, "ramjob", "cl", "/c", "a.c").exits(plain.status).says(text, times=1)
        self.assertEqual([task["state"] for task in self.report()["jobs"]], ["out_of_memory"])

    def test_the_stand_in(self):
        self.assert_starves("take 600 600", "fatal error C1060")

    def test_the_real_cicc(self):
        (self.root / "big.ii").write_text(BIG_SOURCE)
        self.assert_starves(
            "run cicc -arch compute_80 big.ii -o big.ptx", "catastrophic error: out of memory"
        )

    def test_the_real_ptxas(self):
        steps = "".join(f"mad.lo.u32 %r{n + 2}, %r{n + 1}, %r{n}, {n};\n" for n in range(400_000))
        (self.root / "big.ptx").write_text(
            ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry big(.param .u64 out) {\n"
            ".reg .u32 %r<400002>;\n.reg .u64 %out;\nld.param.u64 %out, [out];\n"
            f"mov.u32 %r0, %tid.x;\nmov.u32 %r1, %tid.y;\n{steps}st.global.u32 [%out], %r400001;\nret;\n}}\n"
        )
        self.assert_starves("run ptxas -arch=sm_80 big.ptx -o big.cubin", "Memory allocation failure")
