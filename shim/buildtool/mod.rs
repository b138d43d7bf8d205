//! What ramjob knows about build tools: their names, command lines and files.

pub mod cargo_files;
pub mod cmake_makefiles;
mod dash_j;
mod make_args;
pub mod makeflags;
mod ninja_args;
pub mod ninja_log;
pub mod ninja_manifest;
pub mod shell;

use std::ffi::OsStr;

use platform::files::name_of;

pub use self::dash_j::{DashJ, Jobs};
pub use self::make_args::MakeArgs;
pub use self::makeflags::{JobserverOffer, Makeflags};
pub use self::ninja_args::NinjaArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildTool {
    Ninja,
    Make,
    Cmake,
    Meson,
    Cargo,
    Ctest,
    RattlerBuild,
}

impl BuildTool {
    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        match name_of(&program) {
            "ninja" | "ninja-build" => Some(Self::Ninja),
            "make" | "gmake" | "mingw32-make" => Some(Self::Make),
            "cmake" | "cmake3" => Some(Self::Cmake),
            "meson" => Some(Self::Meson),
            "cargo" => Some(Self::Cargo),
            "ctest" => Some(Self::Ctest),
            "rattler-build" => Some(Self::RattlerBuild),
            _ => None,
        }
    }

    /// Whether a line of the tool's output says that one of its commands has failed.
    pub fn reports_a_failure(self, line: &str) -> bool {
        match self {
            Self::Ninja => line.trim_start_matches("\x1b[31m").starts_with("FAILED: "),
            // A make whose command has failed exits with 2, which each make above it reports in turn.
            Self::Make => {
                line.contains("*** [") && (line.contains("/build.make") || !line.trim_end().ends_with(" 2"))
            }
            Self::Cargo => {
                ["could not compile `", "failed to run custom build"].iter().any(|it| line.contains(it))
            }
            Self::Cmake | Self::Meson | Self::Ctest | Self::RattlerBuild => false,
        }
    }
}
