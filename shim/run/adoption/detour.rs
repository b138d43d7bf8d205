//! The usual reasons why a compile on Windows or macOS meets no shim, each with the change that lets ramjob reach it.
//! ramjob cannot make those changes itself, since they may lead the build to another compiler.

use std::env;

use platform::files::name_of;
use platform::hook::IS_POSSIBLE as HAS_HOOK;
use platform::process::{ProcessId, ProcessInfo};

use crate::compilers::{CompilerCall, Work};
use crate::context::{BuildTool, callers};

/// How the directories begin in which pip, build and uv make a package's isolated environment.
const ISOLATED_DIRS: [&str; 3] = ["pip-build-env-", "build-env-", "builds-v"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detour {
    Msbuild,
    /// setuptools has run vcvars, which puts MSVC ahead of the shims.
    Vcvars,
    /// A ninja in an isolated environment is ahead of ninja's shim.
    IsolatedNinja,
    /// CMake calls its compilers by their paths, and the tree does not have ramjob as its launcher.
    CmakeTree,
}

impl Detour {
    /// How the process `info`, which is running `call`, has got past the shims. `None` if that is not known.
    pub fn of(info: &ProcessInfo, call: &CompilerCall) -> Option<Self> {
        if HAS_HOOK || call.work != Work::Compile {
            return None;
        }
        let is_cmakes = call.output.iter().flatten().any(|part| part == "CMakeFiles");
        let is_a_builder = |caller: &callers::Caller| {
            name_of(&caller.program) == "msbuild"
                || BuildTool::of(&caller.program).is_some()
                || callers::is_a_packager(caller.process.pid)
        };
        let mut inside =
            callers::from(info.parent).take_while(|caller| caller.process.pid != ProcessId::current());
        let builder = inside.find(is_a_builder).map(|caller| caller.program);
        if builder.as_ref().is_some_and(|builder| name_of(builder) == "msbuild") {
            return Some(Self::Msbuild);
        } else if is_cmakes {
            return Some(Self::CmakeTree);
        }
        let builder = builder.filter(|_| call.toolchain.is_for_windows)?;
        let is_isolated = builder
            .iter()
            .any(|part| ISOLATED_DIRS.iter().any(|start| part.to_string_lossy().starts_with(start)));
        match BuildTool::of(&builder) {
            Some(tool) => (tool == BuildTool::Ninja && is_isolated).then_some(Self::IsolatedNinja),
            // setuptools looks only for cl in PATH.
            None => (call.toolchain.name == "cl" && env::var_os("DISTUTILS_USE_SDK").is_none())
                .then_some(Self::Vcvars),
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Msbuild => {
                "build with ninja: in a developer prompt, set CMAKE_GENERATOR=Ninja, and use a new build directory"
            }
            Self::Vcvars => "start from a developer prompt, and set DISTUTILS_USE_SDK=1",
            Self::IsolatedNinja => "pass --no-build-isolation, or --no-isolation to `python -m build`",
            Self::CmakeTree => {
                "configure the tree with -DCMAKE_CXX_COMPILER_LAUNCHER=ramjob, and likewise for C and CUDA"
            }
        }
    }

    /// The summary's warning.
    pub fn warning(self) -> String {
        let cause = match self {
            Self::Msbuild => "MSBuild calls its compilers by their paths",
            Self::Vcvars => "setuptools has put MSVC ahead of the shims",
            Self::IsolatedNinja => "the package's isolated environment has a ninja of its own",
            Self::CmakeTree => "CMake calls its compilers by their paths",
        };
        // `--compress` and shards reach a CMake tree by themselves.
        let gain = match self {
            Self::CmakeTree => "retries and nvcc's threads",
            _ => "retries, nvcc's threads, --compress and shards",
        };
        format!("{cause}, so compiles were only measured and paused. For {gain}, {}", self.remedy())
    }
}
