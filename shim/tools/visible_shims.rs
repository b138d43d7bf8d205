//! Which shims a build finds in PATH on Windows and macOS. On Linux the functions here change nothing.
//!
//! A program that looks a tool up in PATH finds the tool's shim. It may store that path in a tree, install it, or
//! look for other tools beside it, and ramjob cannot undo that. So a shim is in PATH only where it is likely to
//! be run by name. A wrong guess only means that a compile is adopted.
//!
//! | below | PATH has the shims of |
//! |---|---|
//! | a script, or any other command of `ramjob run` | the build tools |
//! | `--compress` or a shard | all tools |
//! | a Python package's build, make or ninja | all tools |
//! | a makefile that looks programs up | none |
//! | CMake's trees, which name their compilers by path | none, or the caches if a launcher names one |
//! | ctest, and cargo and Bazel, which build again when PATH changes | none |
//!
//! Wherever there is a sign of CUDA, "all tools" leaves out cl, whose shim could break an nvcc that has no shim. The
//! one exception is a ninja that is proved to run nothing but shims.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use platform::conventions::HAS_SYMLINKS;
use platform::files::name_of;
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use super::call::{CalledTool, WayIn};
use super::cmake::makefiles;
use super::make::MakeArgs;
use super::ninja::{self, NinjaArgs};
use super::unhooked;
use crate::compilers::{CUDA_TOOLKIT, CompilerCache};
use crate::console::say;
use crate::context::shims::CL;
use crate::context::{BuildTool, Session, Shims, Variables, callers, search, shims};
use crate::project::CmakeCache;

/// How makefiles ask where a program is.
const LOOK_UPS: [&str; 8] =
    ["shell which", "shell where", "(which ", "`which ", "command -v", "type -p", "type -P", "$(PATH))"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Visible {
    Nothing,
    Caches,
    Everything,
}

/// The variables that lead `words`, the command of `ramjob run`, to its shims.
pub fn variables_for_a_run(session: &Session, words: &[OsString]) -> Result<Variables> {
    if HAS_HOOK || session.settings.needs_every_shim() {
        return unhooked::variables(session, true);
    } else if name_of(&words[0]).starts_with("bazel") {
        return Ok(Variables::new());
    }
    // Compilers' shims that are in PATH already stay, since the user may have put them there.
    let has_compilers = callers::builds_a_package(words) || has_compilers_in_path();
    Ok(unhooked::variables(session, has_compilers).unwrap_or_else(|error| {
        say(format_args!("{error:#}; the build gets no shims, so its compiles are only adopted"));
        Variables::new()
    }))
}

/// Gives this process the PATH that `tool` is to build with, so that planning sees what the tool will see. Call
/// this before any thread starts.
pub fn set_path_for_a_build(session: &Session, tool: &CalledTool, args: &[OsString]) {
    if HAS_HOOK {
        return;
    }
    if !session.settings.needs_every_shim()
        && let Some(visible) = below(tool.kind, args)
    {
        log::debug!("{}: of the shims, PATH has {visible:?}", name_of(&tool.real));
        match visible {
            Visible::Nothing => hide_all(),
            Visible::Caches => show(Shims::make(&session.address, |name| CompilerCache::of(name).is_some())),
            Visible::Everything if has_compilers_in_path() => {}
            Visible::Everything => show(Shims::make(&session.address, |_| true)),
        }
    }
    if !HAS_SYMLINKS {
        keep_cl_from_nvcc(session, tool, args);
    }
}

/// Where `tool` may run nvcc, leaves cl a shim only if every command of the build is a shim. Those give their
/// compilers a PATH with no shims.
fn keep_cl_from_nvcc(session: &Session, tool: &CalledTool, args: &[OsString]) {
    let Some(present) = Shims::in_path().filter(Shims::has_compilers) else { return };
    let may_run_nvcc = || shims::could_break_nvcc(CL) || names_nvcc(tool.kind, args);
    if search::first(CL).is_none() || !may_run_nvcc() {
        return;
    }
    // Under `--compress` or in a shard, ninja runs a copy of its manifest, which reaches cl without PATH.
    let is_tried = tool.kind == BuildTool::Ninja && !session.settings.needs_every_shim();
    if is_tried {
        show(present.with_cl(&session.address, true));
        if ninja::runs_only_shims(session, &tool.real, &NinjaArgs::read(args)) {
            return;
        }
    }
    log::debug!("{}: may run an nvcc that has no shim, so cl has none", name_of(&tool.real));
    if is_tried || present.has(CL) {
        hide_all();
        show(present.with_cl(&session.address, false));
    }
}

/// Whether the file that `tool` builds from mentions nvcc.
fn names_nvcc(tool: BuildTool, args: &[OsString]) -> bool {
    let nvcc = CUDA_TOOLKIT.program;
    let is_in = |text: &[u8]| memmem::find(text, nvcc.as_bytes()).is_some();
    let is_in_cache = |tree: &Path| CmakeCache::of_tree(tree).is_some_and(|cache| cache.mentions(nvcc));
    match tool {
        BuildTool::Ninja => {
            let args = NinjaArgs::read(args);
            is_in_cache(&args.dir) || args.manifest().into_iter().flat_map(fs::read).any(|text| is_in(&text))
        }
        BuildTool::Make => {
            let args = MakeArgs::read(args);
            is_in_cache(&args.dir) || is_in(&args.makefile_text())
        }
        BuildTool::Cmake => is_in_cache(&super::cmake::tree_in(args)),
        BuildTool::Cargo | BuildTool::Ctest | BuildTool::Meson | BuildTool::RattlerBuild => false,
    }
}

/// [`set_path_for_a_build`] for a call that is no build. `cargo run` must see the PATH that `cargo build` saw.
pub fn set_path_for_another_call(session: Option<&Session>, tool: &CalledTool) {
    let needs_every_shim = session.is_some_and(|session| session.settings.needs_every_shim());
    if !HAS_HOOK && tool.kind == BuildTool::Cargo && !needs_every_shim {
        hide_all();
    }
}

/// Whether the shim of `tool` was called by a path that an earlier build has stored, with no ramjob above it or in
/// PATH. Nobody has asked for ramjob then.
pub fn is_left_behind(tool: &CalledTool) -> bool {
    !HAS_HOOK && tool.way_in == WayIn::Link && Shims::in_path().is_none() && Session::supervised().is_none()
}

/// `None` for a tool that only starts another build tool.
fn below(tool: BuildTool, args: &[OsString]) -> Option<Visible> {
    Some(match tool {
        BuildTool::Ninja => {
            let dir = NinjaArgs::read(args).dir;
            if CmakeCache::exists_in(&dir) { in_a_cmake_tree(&dir) } else { Visible::Everything }
        }
        BuildTool::Make => {
            let args = MakeArgs::read(args);
            below_make(&args.makefile_text(), &args.dir)
        }
        BuildTool::Cmake => in_a_cmake_tree(&super::cmake::tree_in(args)),
        BuildTool::Cargo | BuildTool::Ctest => Visible::Nothing,
        BuildTool::Meson | BuildTool::RattlerBuild => return None,
    })
}

fn below_make(makefile: &[u8], dir: &Path) -> Visible {
    if makefiles::is_generated(makefile) {
        in_a_cmake_tree(dir)
    } else if LOOK_UPS.iter().any(|look_up| memmem::find(makefile, look_up.as_bytes()).is_some()) {
        Visible::Nothing
    } else {
        Visible::Everything
    }
}

/// The build may run CMake by its path, to generate the tree again or for an `ExternalProject`.
fn in_a_cmake_tree(tree: &Path) -> Visible {
    let names_a_cache =
        |cache: CmakeCache| CompilerCache::PROGRAMS.iter().any(|name| cache.mentions(&format!("={name}")));
    if CmakeCache::of_tree(tree).is_some_and(names_a_cache) { Visible::Caches } else { Visible::Nothing }
}

fn has_compilers_in_path() -> bool {
    Shims::in_path().is_some_and(|shims| shims.has_compilers())
}

fn show(shims: Result<Shims>) {
    match shims.and_then(|shims| shims.first_in_path()) {
        Ok(path) => platform::variables::set("PATH", path),
        Err(error) => log::debug!("PATH stays as it is, since {error:#}"),
    }
}

fn hide_all() {
    if Shims::in_path().is_some() {
        platform::variables::set("PATH", search::path_without_shims());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_makefile_that_looks_a_program_up_sees_no_shims() {
        let tree = tempfile::tempdir().unwrap();
        for (makefile, expected) in [
            ("# This file, which is short, says where to look.\na.o:\n\tcc -c a.c\n", Visible::Everything),
            ("BIN := $(dir $(shell which gcc))\n", Visible::Nothing),
            ("all:\n\t$$(command -v gcc) -c a.c\n", Visible::Nothing),
            ("CC := $(wildcard $(addsuffix /gcc,$(subst :, ,$(PATH))))\n", Visible::Nothing),
            ("# CMAKE generated file: DO NOT EDIT!\n", Visible::Nothing),
        ] {
            assert_eq!(below_make(makefile.as_bytes(), tree.path()), expected, "{makefile}");
        }
    }

    #[test]
    fn a_cmake_tree_sees_a_cache_only_if_it_calls_that_by_name() {
        let tree = tempfile::tempdir().unwrap();
        for (launcher, expected) in [("sccache", Visible::Caches), ("/bin/sccache", Visible::Nothing)] {
            let cache = format!("CMAKE_C_COMPILER_LAUNCHER:STRING={launcher}\n");
            fs::write(tree.path().join("CMakeCache.txt"), cache).unwrap();
            assert_eq!(in_a_cmake_tree(tree.path()), expected);
        }
    }
}
