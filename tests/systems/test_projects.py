"""CMake and setuptools. On Windows the compiler is the stand-in, and elsewhere it is the system's own."""

import ctypes
import shutil
import sys
import unittest

from harness import CHECKOUT, OBJ, WINDOWS, Project

SOURCES = ["answer.cpp", "greeting.cpp", "main.cpp"]
CONFIGURE = ["cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"]


class Hello(Project):
    """A copy of examples/hello, in a folder with a space in its name."""

    has_stand_ins = WINDOWS

    def setUp(self):
        super().setUp()
        self.root = self.top / "hello world"
        # The default way of copying uses a call that Wine 8 lacks.
        shutil.copytree(CHECKOUT / "examples/hello", self.root, copy_function=shutil.copy)

    def take_objects(self):
        objects = self.take_files(*(f"{source}{OBJ}" for source in SOURCES))
        shutil.rmtree(self.root / "build")
        return objects


class CMake(Hello):
    def test_the_launcher(self):
        self.call(*CONFIGURE, "-DCMAKE_CXX_COMPILER_LAUNCHER=ramjob").ok()
        self.call("ninja", "-C", "build").ok()
        self.assert_scheduled(*SOURCES)

    @unittest.skipUnless(WINDOWS, "the system's compiler cannot be made to wait until it is adopted")
    def test_a_tree_with_no_launcher_is_told_how_to_get_retries(self):
        self.call(*CONFIGURE).ok()
        self.source(next(self.root.rglob("main.cpp")), "await test.go")
        build = self.start("ramjob", "run", "--", "cmake", "--build", "build")
        self.until("it is adopted", lambda: self.logged("started"))
        self.announce("go")
        self.finish(build).ok().says("-DCMAKE_CXX_COMPILER_LAUNCHER=ramjob", times=1)

    def test_the_module(self):
        self.write("Ramjob.cmake", self.call("ramjob", "cmake-module").ok().stdout)
        self.call(*CONFIGURE, f"-DCMAKE_PROJECT_INCLUDE={(self.root / 'Ramjob.cmake').as_posix()}").ok()
        self.call("cmake", "--build", "build").ok()
        self.assert_scheduled(*SOURCES)
        self.assertEqual(self.report()["links"], 1)

    def test_a_fresh_tree_is_routed_and_gives_the_same_objects(self):
        self.call(*CONFIGURE).ok()
        self.call("ninja", "-C", "build").ok()
        plain = self.take_objects()
        with self.shims_in_path():
            self.call(*CONFIGURE).ok()
        self.under_ramjob("cmake", "--build", "build").ok()
        self.assert_scheduled(*SOURCES)
        self.call("ninja", "-C", "build").ok().says("no work to do")
        self.assertNotIn(b"ramjob-shims", next(self.root.rglob("CMakeCXXCompiler.cmake")).read_bytes())
        self.assertEqual(self.take_objects(), plain)

    def test_a_fresh_tree_follows_its_headers_and_builds_when_ramjob_is_gone(self):
        with self.shims_in_path():
            self.call(*CONFIGURE).ok()
        self.under_ramjob("ninja", "-C", "build").ok()
        self.call("ninja", "-C", "build", "-t", "deps").ok().says("hello.h", times=3)
        self.call("ninja", "-C", "build", "-t", "clean").ok()
        self.remove_ramjob()
        self.call("ninja", "-C", "build").ok()
        self.assertEqual(len(self.take_objects()), 3)


class Setuptools(Project):
    has_stand_ins = WINDOWS

    def test_an_extension(self):
        if WINDOWS:
            # Under Wine, setuptools would start the desktop's process, which would keep the build's output open.
            ctypes.windll.user32.GetDesktopWindow()
        self.write("src/module.c", "void *PyInit_demo(void) { return 0; }\n")
        self.write("src/more.c", "int more(void) { return 1; }\n")
        extension = 'Extension("demo", ["src/module.c", "src/more.c"])'
        self.write("setup.py", f'from setuptools import *\nsetup(name="demo", ext_modules=[{extension}])\n')
        self.env["DISTUTILS_USE_SDK"] = "1"
        self.under_ramjob(sys.executable, "setup.py", "build_ext", "--inplace").ok()
        self.assert_scheduled("src/module.c", "src/more.c")
        self.assertEqual([(p["name"], p["links"]) for p in self.report()["packages"]], [("demo", 1)])
        self.assertTrue(self.take_files("demo*.pyd", "demo*.so"))
