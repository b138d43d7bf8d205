"""What is peculiar to Windows, with the stand-in cl."""

import ctypes
import re
import shutil
import sys
from pathlib import Path

import processes
from harness import CHECKOUT, MIB, Project, compile_command, manifest, unlimited

FIXTURES = CHECKOUT / "tests/device/fixtures"
C1060 = "fatal error C1060: compiler is out of heap space"


def arguments(line):
    """A command line without its program."""
    return re.sub(r'^("[^"]*"|\S+) *', "", line)


class CommandLines(Project):
    def test_all_32_bits_of_a_status_are_passed_on(self):
        for status in 256, 0xC0000005, 0xFFFFFFFF:
            script = f"import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint32({status}))"
            for way in ["run"], ["exec"], ["exec", "--retry"]:
                with self.subTest(way, status=hex(status)):
                    self.call("ramjob", *way, "--", sys.executable, "-c", script).exits(status)

    def test_the_compiler_gets_its_command_line_as_it_was_spelt(self):
        self.source("a.c")
        tail = r'/nologo /c a.c /DA=\"x\" "/DB=two words" /DC="in side" /I"dir with\\" /DD=a""b /DE=é漢 /Iend\ -DF=^%'
        self.call("ramjob", line=f"ramjob cl {tail}").ok()
        self.use_shims()
        self.call("cl", line=f"cl {tail}").ok()
        self.assertEqual([arguments(event.line) for event in self.events("a.c.start")], [tail, tail])
        self.assertEqual(len(self.logged("finished")), 2)

    def test_a_shim_is_known_in_any_letter_case(self):
        self.source("a.c")
        shim = self.use_shims() / "CL.EXE"
        self.call("cl", line=f'"{shim}" /c a.c').ok()
        self.assert_scheduled("a.c")

    def test_a_response_file_in_utf_16_names_the_unit_and_is_passed_on(self):
        self.source("src/größe 漢.c")
        content = '\ufeff/nologo /c\r\n"src\\größe 漢.c" /Foout.obj\r\n'.encode("utf-16-le")
        self.write("flags.rsp", content)
        self.call("ramjob", "cl", "@flags.rsp").ok()
        self.assert_scheduled("src/größe 漢.c")
        self.assertEqual(arguments(self.wait_for("größe 漢.c.start").line), "@flags.rsp")
        self.assertEqual(self.read("flags.rsp"), content)

    def test_the_variables_cl_and_underscore_cl_count(self):
        self.source("a.c")
        self.env |= {"CL": "/nologo /c", "_CL_": "a.c"}
        self.call("ramjob", "cl", "/Foout.obj").ok()
        self.assert_scheduled("a.c")
        self.assertEqual(arguments(self.wait_for("a.c.start").line), "/Foout.obj")

    def test_show_includes_is_passed_on_byte_for_byte(self):
        self.write("en-tête.h")
        self.write("a.c", '#include "en-tête.h"\n')
        self.env["VSLANG"] = "1036"
        plain = (
            self.call("cl", "/showIncludes", "/c", "a.c")
            .ok()
            .says(b"Remarque\xff:")
            .says(b"en-t\x88te.h\r\n")
        )
        routed = self.call("ramjob", "cl", "/showIncludes", "/c", "a.c").ok()
        self.assertEqual((routed.stdout, routed.stderr), (plain.stdout, plain.stderr))
        self.assert_scheduled("a.c")

    def test_a_probe_is_no_task(self):
        self.source("a.c")
        plain = [self.call("cl"), self.call("cl", "/E", "a.c")]
        self.use_shims()
        for expected, routed in zip(plain, [self.call("cl"), self.call("cl", "/E", "a.c")]):
            self.assertEqual((routed.ok().stdout, routed.stderr), (expected.stdout, expected.stderr))
        self.assertEqual(self.logged("queued"), [])

    def test_a_batch_file_can_be_the_command(self):
        self.source("a.c")
        self.write("make it.bat", "@cl /nologo /c %1\r\n@exit /b 5\r\n")
        self.use_shims()
        self.under_ramjob(self.root / "make it.bat", "a.c").exits(5)
        self.assert_scheduled("a.c")


class Shells(Project):
    def test_a_batch_file_gets_a_quoted_folder_that_ends_in_a_backslash(self):
        self.program(self.root / "show", "echo [%1] [%2]")
        for way in "call", "ramjob run --", "ramjob exec --", "ramjob run -- cmd /c":
            self.write("top.bat", f'@{way} show.bat "C:\\a b\\" Release\r\n')
            self.call("cmd", "/c", "top.bat").ok().says('["C:\\a b\\"] [Release]')

    def test_a_batch_file_in_the_working_directory_is_found_as_cmd_finds_it(self):
        self.program(self.bin / "make", "echo the one in PATH")
        for name in "build", "make":
            self.program(self.root / name, "echo here with %1")
            for way in "", "ramjob run -- ":
                self.call("cmd", "/c", f"{way}{name} html").ok().says("here with html")
        self.under_ramjob("make").ok().says("the one in PATH")

    def test_cmd_runs_what_env_prints_for_it(self):
        self.source("a.c")
        self.env["RAMJOB_STATE_DIR"] = str(self.top / "state & (more)")
        printed = self.call("ramjob", "env", "--shell", "cmd").ok().says('set "PATH=').stdout
        self.write("build.bat", printed + b"cl /nologo /c a.c\r\n")
        self.call("cmd", "/c", "build.bat").ok()
        self.assert_scheduled("a.c")

    def test_env_goes_by_the_shell_that_calls_it(self):
        self.assertEqual(
            self.call("cmd", "/c", "ramjob env").ok().text, self.call("ramjob", "env", "--shell", "cmd").text
        )

    def test_what_env_prints_for_powershell_leads_to_the_shims(self):
        self.source("a.c")
        self.env["RAMJOB_STATE_DIR"] = str(self.top / "it's $state")
        for line in self.call("ramjob", "env", "--shell", "powershell").ok().text.splitlines():
            assignment = re.fullmatch(r"\$env:(\w+) = '((?:[^']|'')*)'", line)
            self.assertIsNotNone(assignment, line)
            self.env[assignment[1]] = assignment[2].replace("''", "'")
        self.call(*compile_command("a.c")).ok()
        self.assert_scheduled("a.c")


class Paths(Project):
    def test_every_spelling_of_a_source_is_one_unit(self):
        self.write("pyproject.toml", '[project]\nname = "demo"\n')
        self.source("Src Dir/Unit.c", "take 20 100", "hold 200")
        whole = str(self.root / "Src Dir/Unit.c")
        spellings = ["Src Dir/Unit.c", r".\Src Dir\Unit.c", whole, whole.replace("\\", "/"), whole.swapcase()]
        for spelling in spellings:
            self.call("ramjob", "cl", "/c", spelling).ok()
        self.assertEqual([event["unit"]["source"] for event in self.logged("queued")], ["Src Dir/Unit.c"] * 5)

    def test_names_with_spaces_and_other_scripts_everywhere(self):
        self.root, tools = self.top / "mön projet 漢字", self.top / "Program Files (x86)/ツール"
        tools.mkdir(parents=True)
        self.install_stand_ins(tools)
        self.prepend(tools)
        self.env["RAMJOB_STATE_DIR"] = str(self.top / "état 状態")
        self.env["TMP"] = self.env["TEMP"] = str(tools)
        self.ninja_project({"quelle/größe 漢.c": []})
        self.under_ramjob("ninja").ok()
        self.assert_scheduled("quelle/größe 漢.c")

    def test_why_finds_a_source_that_ninja_quotes(self):
        self.ninja_project({"src/größe a.c": []})
        self.call("ramjob", "why", r"src\größe a.c").ok().says("größe a.c")

    def test_clean_removes_the_shims_of_the_ramjob_that_runs_it(self):
        self.ninja_project({"a.c": []})
        self.under_ramjob("ninja").ok()
        self.call("ramjob", "clean", "--shims").ok()
        self.assertEqual(list(Path(self.env["RAMJOB_STATE_DIR"]).rglob("*.exe")), [])

    def test_paths_of_over_260_characters(self):
        deep = "/".join(["a folder with a long name"] * 11)
        self.source(f"{deep}/a.c", "hold 200")
        self.env["RAMJOB_STATE_DIR"] = str(self.top / deep)
        self.call("ramjob", *compile_command(f"{deep}/a.c")).ok()
        self.assert_scheduled(f"{deep}/a.c")
        history = unlimited(self.top / deep / "history")
        self.until("the compile is history", lambda: list(history.glob("*.jsonl")))

    def test_shims_follow_an_upgrade_while_one_is_running(self):
        self.source("a.c", "await test.go")
        shim = self.use_shims() / "cl.exe"
        running = self.start(*compile_command("a.c"))
        self.wait_for("a.c.start")
        upgraded = self.ramjob.read_bytes() + b"a later release"
        self.ramjob.rename(self.bin / "old.exe")
        self.ramjob.write_bytes(upgraded)
        shim = Path(self.call("ramjob", "shims").ok().text.strip(), shim.name)
        self.assertTrue(shim.read_bytes() == upgraded)
        self.announce("go")
        self.finish(running).ok()


class FailedAllocations(Project):
    def build_beside_another(self):
        self.write("a.h")
        orders = "//! await b.c.start\n//! take 30 100\n//! exhaust 1\n"
        self.ninja_project({"a.c": [], "b.c": ["await a.c.starved", "hold 500"]})
        self.write("a.c", f'#include "a.h"\n{orders}')
        outcome = self.under_ramjob("ninja").ok()
        self.assertEqual((len(self.events("a.c.starved")), len(self.events("a.c.start"))), (1, 2))
        self.assertEqual(self.compiles()["a.c"]["retries"], 1)
        return outcome

    def test_one_beside_another_compile_is_retried_and_never_seen(self):
        self.build_beside_another().says("C1060", times=0)
        self.call("ninja", "-t", "deps").ok().says("a.h", times=1)

    def test_it_is_known_by_its_number_in_any_language(self):
        self.env["VSLANG"] = "1036"
        self.build_beside_another().says("C1060", times=0).says(b"Remarque\xff", times=1)

    def test_one_that_fails_alone_is_final(self):
        self.source("a.c", "exhaust 99")
        plain = self.call(*compile_command("a.c")).exits(2).says(C1060)
        routed = self.call("ramjob", *compile_command("a.c")).exits(2)
        self.assertEqual(routed.stdout, plain.stdout)
        self.assertEqual(len(self.events("a.c.start")), 2)
        self.assertEqual(self.compiles()["a.c"]["state"], "out_of_memory")

    def test_one_that_never_fits_is_tried_alone_and_then_fails_the_build(self):
        self.ninja_project(
            {"a.c": ["await b.c.start", "exhaust 99"], "b.c": ["await a.c.starved", "hold 500"]}
        )
        self.under_ramjob("ninja").fails().says(C1060, times=1).says("Out of memory: a.c")
        self.assertGreater(self.events("a.c.starved")[-1].time, self.wait_for("b.c.done").time)


class Helpers(Project):
    def setUp(self):
        super().setUp()
        # With less, ramjob gives the sources of /MP that it has never seen one process.
        self.env["RAMJOB_BUDGET"] = "16G"

    def test_the_processes_of_mp_are_one_task(self):
        for name, other in ("a.c", "b.c"), ("b.c", "a.c"):
            self.source(name, "take 50 200", "mark full", f"await {other}.full", "hold 700")
        self.call("ramjob", "cl", "/MP2", "/c", "a.c", "b.c").ok()
        [task] = self.compiles().values()
        self.assertGreater(task["most_used_bytes"], 95 * MIB)

    def test_killing_a_shim_ends_the_processes_of_mp(self):
        for name in "a.c", "b.c":
            self.source(name, "await test.never")
        shim = self.start("ramjob", "cl", "/MP2", "/c", "a.c", "b.c")
        workers = {self.wait_for(f"{name}.start").pid for name in ["a.c", "b.c"]}
        members = processes.family(shim.pid)
        self.assertLess(workers, {process.pid for process in members})
        shim.kill()
        self.assert_all_end([process for process in members if "mspdbsrv" not in process.line])

    def assert_the_server_answers(self):
        self.announce("ping")
        self.assertEqual(self.wait_for("mspdbsrv.answered").pid, self.events("mspdbsrv.start")[0].pid)

    def test_mspdbsrv_outlives_the_build_and_is_not_charged_to_it(self):
        self.ninja_project({"a.c": ["serve", "hold 700"]}, compiler="cl /Zi /FS")
        self.under_ramjob("ninja").ok()
        self.assertLess(self.compiles()["a.c"]["peak_bytes"], 50 * MIB)
        self.assert_the_server_answers()

    def test_mspdbsrv_outlives_a_compile_that_ramjob_retries(self):
        first = ["serve", "await b.c.start", "exhaust 1"]
        self.ninja_project({"a.c": first, "b.c": ["await a.c.starved", "hold 500"]}, compiler="cl /Zi /FS")
        self.under_ramjob("ninja").ok()
        self.assertEqual(len(self.events("a.c.start")), 2)
        self.assert_the_server_answers()

    def test_mspdbsrv_outlives_a_shim_that_is_killed(self):
        self.source("a.c", "serve", "mark served", "await test.never")
        shim = self.start("ramjob", "cl", "/Zi", "/FS", "/c", "a.c")
        [compiler, *_] = processes.family(self.wait_for("a.c.served").pid)
        shim.kill()
        self.assert_all_end([compiler])
        self.assert_the_server_answers()


class Jobserver(Project):
    def test_ninja_under_ramjob_joins_its_callers_semaphore(self):
        kernel32, name = ctypes.WinDLL("kernel32"), self.top.name
        kernel32.CreateSemaphoreW.restype = ctypes.c_void_p
        semaphore = ctypes.c_void_p(kernel32.CreateSemaphoreW(None, 1, 100, name))
        self.addCleanup(kernel32.CloseHandle, semaphore)
        self.env["MAKEFLAGS"] = f"-j2 --jobserver-auth={name}"
        self.ninja_project({f"{n}.c": ["await test.go", "hold 200"] for n in "abcd"})
        build = self.start("ramjob", "run", "--", "ninja")
        self.until("two compiles run", lambda: len(self.logged("started")) == 2)
        self.assertNotEqual(kernel32.WaitForSingleObject(semaphore, 0), 0, "the token was not taken")
        self.announce("go")
        self.finish(build).ok()
        self.assertEqual(self.report()["widest"], 2)
        self.assertEqual(kernel32.WaitForSingleObject(semaphore, 0), 0, "the token was not given back")


class DeviceCode(Project):
    def test_check_reads_each_kind_of_file(self):
        shutil.copy(FIXTURES / "win-cuda.pyd", self.root / "Kernels.DLL")
        kernels = ["Kernels.DLL", FIXTURES / "win-cuda.pyd", FIXTURES / "win-cuda.obj"]
        for path, arch in [*((path, "sm_80") for path in kernels), (FIXTURES / "win-mixed.lib", "gfx1100")]:
            with self.subTest(path):
                [listed] = self.call("ramjob", "check", "--json", path).ok().json()["files"]
                self.assertIn(arch, listed["archs"])
                self.call("ramjob", "check", "--arch", "7.0", path).exits(1)


class Shards(Project):
    SOURCES = ("src/a.c", "src/b.c", "src/c.c", "src/d.c")

    def checkout(self, name, header=""):
        self.root = self.top / name
        self.write("src/shared.h", header)
        for source in self.SOURCES:
            self.write(source, f'#include "shared.h"\nint {source[4]}(void) {{ return 1; }}\n')
        objects = " ".join(f"{source}.obj" for source in self.SOURCES)
        link = f"rule link\n  command = link /nologo /DLL /NOENTRY /OUT:$out $in\nbuild all.dll: link {objects}\n"
        self.write("build.ninja", manifest(self.SOURCES) + link)

    def build(self, *flags):
        return self.under_ramjob("ninja", flags=[*flags, "--shard-dir", self.top / "the shards"])

    def run_both_shards(self):
        for index in 1, 2:
            self.checkout(f"machine {index}")
            self.build("--shard", f"{index}/2").ok()
            self.assertEqual((len(self.compiles()), self.report()["other_shards"]), (2, 2))
            self.assertEqual(list(self.root.rglob("*.dll")), [])

    def test_two_shards_are_assembled_with_no_compile(self):
        self.run_both_shards()
        self.checkout("assembler")
        self.build("--assemble").ok()
        self.assertEqual([len(self.events(f"{name}.c.start")) for name in "abcd"], [1] * 4)
        self.call("ninja", "-t", "deps").ok().says("shared.h", times=4)
        self.call("ninja").ok().says("no work to do")
        assembled = self.take_files("*.dll", "*.obj")
        self.call("ninja").ok()
        self.assertEqual(self.take_files("*.dll", "*.obj"), assembled)

    def test_an_object_is_not_reused_when_its_header_differs(self):
        self.run_both_shards()
        self.checkout("assembler", header="#define CHANGED\n")
        self.build("--assemble").fails().says("shared.h")
