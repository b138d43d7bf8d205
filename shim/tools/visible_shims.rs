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
//! | a Python package's build | all tools, but not cl where CUDA is installed |
//! | make or ninja | all tools |
//! | a makefile that looks programs up | none |
//! | CMake's trees, which name their compilers by path | none, or the caches if a launcher names one |
//! | ctest, and cargo and Bazel, which build again when PATH changes | none |

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use platform::files::name_of;
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use super::call::{CalledTool, WayIn};
use super::cmake::makefiles;
use super::make::MakeArgs;
use super::ninja::NinjaArgs;
use super::unhooked;
use crate::compilers::CompilerCache;
use crate::console::say;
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
    if HAS_HOOK || session.settings.needs_every_shim() {
        return;
    }
    let Some(visible) = below(tool.kind, args) else { return };
    log::debug!("{}: of the shims, PATH has {visible:?}", name_of(&tool.real));
    let shims = match visible {
        Visible::Nothing => return hide_all(),
        Visible::Everything if has_compilers_in_path() && !shims::could_break_nvcc("cl") => return,
        Visible::Everything => Shims::make(&session.address, |_| true),
        Visible::Caches => Shims::make(&session.address, |name| CompilerCache::of(name).is_some()),
    };
    match shims.and_then(|shims| shims.first_in_path()) {
        Ok(path) => platform::variables::set("PATH", path),
        Err(error) => log::debug!("PATH stays as it is, since {error:#}"),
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
            std::fs::write(tree.path().join("CMakeCache.txt"), cache).unwrap();
            assert_eq!(in_a_cmake_tree(tree.path()), expected);
        }
    }
}
