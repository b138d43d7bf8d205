"""What a build can see of ramjob where there is no exec hook. Each test first runs its build without ramjob.

These are the counterparts of tests/unseen. Left out are:
- preloaded libraries, other users, job control and a read-only /tmp, which concern the hook or need Linux's root;
- retrying a compiler that is called by its path, which only the hook can do;
- a killed `--compress` run, after which ninja does build again: see docs/install.md;
- samurai, nvcc's toolkit, ccache's links and the real cargo and Bazel, which Wine's tools lack;
- starters and `cmake -E vs_link_exe`, which belong with Windows' own tests.
"""

import json
import os
import shutil
import unittest
from pathlib import Path

from harness import CC, OBJ, PLAIN, RUN, WINDOWS, Project, compile_command, manifest

# The last line spares each test CMake's trial compiles.
PROJECT = "cmake_minimum_required(VERSION 3.21)\nset(CMAKE_C_COMPILER_FORCED TRUE)\n"
CONFIGURE = ["-B", "build", "-G", "Ninja"]


class Scripts(Project):
    def assert_prints_the_same(self, *command):
        plain = self.call(*command).ok()
        self.assertEqual(self.under_ramjob(*command).ok().stdout, plain.stdout)
        return plain

    def test_a_script_finds_the_real_compiler_and_the_tools_beside_it(self):
        text = f"import os, shutil; cc = shutil.which('{CC}'); print(cc, sorted(os.listdir(os.path.dirname(cc))))"
        self.assert_prints_the_same(*self.script("find.py", text)).says(self.top.name)

    def test_a_stored_compiler_stays_the_same_under_another_path(self):
        self.source("a.c")
        other = self.program(self.top / "other" / CC, "exit 9").parent
        text = f"""
            import os, shutil, subprocess
            compiler = shutil.which("{CC}")
            os.environ["PATH"] = {str(other)!r}
            subprocess.check_call([compiler, *{compile_command("a.c")[1:]}])
        """
        build = self.script("build.py", text)
        self.assert_prints_the_same(*build)
        self.use_shims()
        self.call(*build).ok()
        self.assertEqual(len(self.events("a.c.done")), 3)

    def test_a_stored_build_tool_does_not_bring_ramjob_back(self):
        self.ninja_project({"a.c": []})
        find = self.script("find.py", "import shutil; print(shutil.which('ninja'))")
        for way in PLAIN, RUN:
            stored = self.call(*way, *find).ok().text.strip()
            self.end_own_processes()
            self.call(stored).ok()
            self.assertEqual((len(self.take_files(f"*{OBJ}")), self.brokers()), (1, []))

    def test_a_scripts_ninja_still_has_shims_for_its_compilers(self):
        self.ninja_project({"a.c": []})
        build = self.script("build.py", "import subprocess; subprocess.check_call('ninja')")
        self.call(*build).ok()
        plain = self.take_files(f"*{OBJ}")
        self.under_ramjob(*build).ok()
        self.assert_scheduled("a.c")
        self.assertEqual(self.take_files(f"*{OBJ}"), plain)

    def test_only_the_documented_variables_differ(self):
        show = self.script("show.py", "import json, os; print(json.dumps(dict(os.environ)))")
        plain, ours = (self.call(*way, *show).ok().json() for way in (PLAIN, RUN))
        changed = {name for name in plain | ours if plain.get(name) != ours.get(name)}
        public = {name for name in changed if not name.startswith("_RAMJOB_")}
        self.assertLessEqual(public, {"PATH", "SKBUILD_CMAKE_DEFINE", "MSBUILDDISABLENODEREUSE"})
        self.assertTrue(ours["PATH"].endswith(plain["PATH"]))

    def test_tools_that_build_again_when_path_changes_see_no_change(self):
        for tool, verb in ("cargo", "build"), ("cargo", "run"), ("bazel", "info"):
            with self.subTest(tool, verb=verb):
                program = self.program(self.bin / tool, "path" if WINDOWS else 'echo "$PATH"')
                self.assert_prints_the_same(str(program), verb).says(self.top.name)

    def test_the_compilers_banner(self):
        plain = self.call(CC).ok()
        self.use_shims()
        ours = self.call(CC).ok()
        self.assertEqual((ours.stdout, ours.stderr), (plain.stdout, plain.stderr))

    def test_a_script_that_is_named_like_a_tool_is_a_build(self):
        self.source("a.c")
        script = self.program(self.root / "ar-demo", " ".join(compile_command("a.c")))
        self.call(str(script)).ok()
        self.call("ramjob", script).ok().says("ramjob: ")
        self.assertEqual(len(self.events("a.c.done")), 2)

    def test_the_users_files_and_environments_stay_as_they_are(self):
        shims = self.call("ramjob", "shims").ok().text.strip()
        self.write("toolchain.cmake", f"set(CMAKE_C_COMPILER {shims}/{CC})\n")
        scripts = self.root / "build-env-py3" / ("Scripts" if WINDOWS else "bin")
        scripts.mkdir(parents=True)
        shutil.copy(self.tool("ninja"), scripts)
        self.ninja_project({"a.c": []})
        text = f"""
            import os, subprocess
            os.environ["PATH"] = {str(scripts)!r} + os.pathsep + os.environ["PATH"]
            subprocess.check_call("ninja")
        """
        build = self.script("setup.py", text)
        before = {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
        for way in PLAIN, RUN:
            self.call(*way, *build).ok()
            self.take_files(f"*{OBJ}")
            self.assertEqual([path for path in before if path.read_bytes() != before[path]], [])

    def test_a_rule_with_a_response_file_stays_up_to_date_under_compress(self):
        self.source("a.c")
        rule = manifest(["a.c"], self.tool(CC)).replace(
            "\n  command", "\n  rspfile = $out.rsp\n  rspfile_content = $in\n  command"
        )
        # The first command has two lines, except on Windows, where `$in_newline` cannot be in a command.
        listing = (
            ""
            if WINDOWS
            else 'rule list\n  command = echo "$in_newline" >$out\nbuild list: list a.c build.ninja\n'
        )
        self.write("build.ninja", listing + rule)
        self.call("ninja").ok()
        self.call("ninja").ok().says("no work to do")
        self.under_ramjob("ninja", flags=["--compress"]).ok().says("no work to do")
        self.call("ninja").ok().says("no work to do")

    @unittest.skipUnless(WINDOWS, "only Windows has two ways to search PATH")
    def test_a_batch_file_is_the_compiler_only_for_cmd(self):
        self.prepend(self.program(self.top / "first" / "cl", "echo the batch file").parent)
        self.source("a.c")
        self.write("build.ninja", manifest(["a.c"]) + "rule ask\n  command = cmd /c cl\nbuild asked: ask\n")
        for way in PLAIN, RUN:
            self.call(*way, "ninja").ok().says("the batch file", times=1)
            self.take_files("*.obj")


class CMake(Project):
    has_stand_ins = WINDOWS

    def project(self, before="", after="", folder="."):
        self.write(f"{folder}/a.c", "int a;\n")
        self.write(
            f"{folder}/CMakeLists.txt", f"{PROJECT}{before}\nproject(p C)\nadd_library(a a.c)\n{after}\n"
        )

    def take_tree(self):
        """Removes the tree, and returns its files. Logs, archives and MSVC's objects have times in them."""
        files = self.take_files("build/**/*")
        shutil.rmtree(self.root / "build")
        is_exact = (".txt", ".cmake", ".ninja", ".h")
        return {name: content if name.endswith(is_exact) else None for name, content in files.items()}

    def test_a_tree_is_the_same_as_without_ramjob(self):
        self.project()
        trees = []
        for way in PLAIN, RUN:
            self.call(*way, "cmake", *CONFIGURE).ok()
            self.call(*way, "cmake", "--build", "build").ok()
            trees.append(self.take_tree())
        plain, ours = trees
        self.assertEqual(sorted(ours), sorted(plain))
        self.assertEqual([name for name in plain if ours[name] != plain[name]], [])

    def test_a_cmake_that_is_called_by_its_path_keeps_the_trees_options_and_compiler(self):
        self.project(after='option(CHECKED "" OFF)\nconfigure_file(about.h.in about.h)')
        self.write("about.h.in", "@CMAKE_C_COMPILER@ @CHECKED@\n")
        command = [self.tool("cmake"), *CONFIGURE, f"-DCMAKE_C_COMPILER={CC}", "-DCHECKED=ON"]
        configure = self.script("configure.py", f"import subprocess; subprocess.check_call({command})")
        self.call(*configure).ok()
        plain = self.read("build/about.h")
        self.assertIn(b" ON", plain)
        self.under_ramjob(*configure).ok()
        self.assertEqual(self.read("build/about.h"), plain)
        shutil.rmtree(self.root / "build")
        self.under_ramjob(*configure).ok()
        self.assertEqual(self.read("build/about.h"), plain)
        self.remove_ramjob()
        self.call("ninja", "-C", "build").ok()

    def test_an_external_project_stores_no_shim_and_runs_its_steps_once(self):
        self.project(
            folder="inner", after="add_custom_target(step ALL ${CMAKE_COMMAND} -E echo_append STEP VERBATIM)"
        )
        inner = 'SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner INSTALL_COMMAND "" BUILD_ALWAYS ON'
        outer = f"project(outer NONE)\ninclude(ExternalProject)\nExternalProject_Add(inner {inner})\n"
        self.write("CMakeLists.txt", PROJECT + outer)
        self.call("cmake", *CONFIGURE).ok()
        caches = []
        for way in PLAIN, RUN:
            plain_or_ours = self.call(*way, "ninja", "-C", "build").ok()
            caches.append((self.read("build/inner/CMakeCache.txt"), plain_or_ours.text.count("STEP")))
            self.call("ninja", "-C", "build/inner", "a").ok().says("no work to do")
            self.take_files("build/inner/**/*", "inner-configure")
        self.assertEqual(caches[1], caches[0])

    def test_a_launcher_hides_no_rules_override_and_is_idle_afterwards(self):
        self.write("flags.cmake", "set(CMAKE_C_FLAGS_INIT -DOVERRIDDEN)\n")
        override = (
            'set(CMAKE_USER_MAKE_RULES_OVERRIDE_C ${CMAKE_CURRENT_LIST_DIR}/flags.cmake CACHE FILEPATH "")'
        )
        self.write("toolchain.cmake", override)
        self.project(before="set(CMAKE_CXX_COMPILER_FORCED TRUE)", after="enable_language(CXX)")
        configure = ["cmake", *CONFIGURE, f"-DCMAKE_TOOLCHAIN_FILE={self.root / 'toolchain.cmake'}"]
        self.call(*configure).ok()
        self.assertIn(b"-DOVERRIDDEN", self.take_tree()["build/build.ninja"])
        with self.shims_in_path():
            self.call(*configure).ok()
            self.call("ninja", "-C", "build").ok()
        self.assert_scheduled("a.c")
        self.assertIn(b"-DOVERRIDDEN", self.read("build/build.ninja"))
        self.assertNotIn(b"ramjob-shims", self.read("build/CMakeCache.txt"))
        self.call("cmake", "build").ok()
        self.call("ninja", "-C", "build").ok().says("no work to do")
        self.take_files(f"a.c{OBJ}")
        self.end_own_processes()
        self.call("ninja", "-C", "build").ok()
        self.assertEqual(self.brokers(), [])

    def test_one_job_is_a_ceiling_on_a_preset(self):
        step = self.script("step.py", "import os, time; os.mkdir('busy'); time.sleep(0.5); os.rmdir('busy')")
        command = f'"{Path(step[0]).as_posix()}" -S step.py WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}'
        targets = "".join(f"add_custom_target({name} ALL {command})\n" for name in "ab")
        self.write("CMakeLists.txt", f"{PROJECT}project(p NONE)\n{targets}")
        presets = {
            "version": 3,
            "configurePresets": [{"name": "dev", "generator": "Ninja", "binaryDir": "build"}],
            "buildPresets": [{"name": "dev", "configurePreset": "dev", "jobs": 4}],
        }
        self.write("CMakePresets.json", json.dumps(presets))
        self.call("cmake", "--preset", "dev").ok()
        self.call("cmake", "--build", "--preset", "dev", "-j1").ok()
        self.under_ramjob("cmake", "--build", "--preset", "dev", flags=["--jobs", "1"]).ok()


@unittest.skipIf(WINDOWS, "these need make and a POSIX shell")
class Make(Project):
    has_stand_ins = False

    def test_a_makefile_finds_the_tools_beside_its_compiler(self):
        self.write("a.c", "int a;\n")
        self.write(
            "Makefile", "BIN := $(dir $(shell which cc))\nall:\n\t$(BIN)cc -c a.c\n\t$(BIN)ar rc a.a a.o\n"
        )
        self.assertEqual(self.under_ramjob("make").ok().stdout, self.call("make").ok().stdout)

    def test_links_to_the_tools_that_were_found_work_afterwards(self):
        self.write("a.c", "int a;\n")
        text = """
            mkdir -p "$1"
            for tool in cc make as sh; do [ -e "$1/$tool" ] || ln -s "$(command -v $tool)" "$1/$tool"; done
            env -i PATH="$PWD/$1" make -B CC=cc a.o
        """
        self.write("bake", text)
        for way, folder in (PLAIN, "plain"), (RUN, "ours"), (PLAIN, "ours"):
            self.call(*way, "sh", "bake", folder).ok()
        self.assertEqual(os.readlink(self.root / "ours/cc"), os.readlink(self.root / "plain/cc"))

    def test_cmakes_makefiles_print_the_same_dry_run_and_store_the_same_make(self):
        self.write("store.sh", 'echo "${MAKE:-make} $(command -v make) $(command -v cc)" >stored\n')
        target = "add_custom_target(store ALL sh ${CMAKE_SOURCE_DIR}/store.sh)\n"
        self.write("CMakeLists.txt", f"{PROJECT}project(p NONE)\n{target}")
        self.call("cmake", "-B", "build", "-G", "Unix Makefiles").ok()
        seen = []
        for way in PLAIN, RUN:
            self.call(*way, "cmake", "--build", "build").ok()
            seen.append((self.read("build/stored"), self.call(*way, "make", "-C", "build", "-n").ok().stdout))
        self.assertEqual(seen[1], seen[0])
