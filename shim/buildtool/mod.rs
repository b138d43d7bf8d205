//! What ramjob knows about build tools: their names, command lines and files.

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
            "ninja" | "ninja-build" | "samu" => Some(Self::Ninja),
            "make" | "gmake" | "mingw32-make" => Some(Self::Make),
            "cmake" | "cmake3" => Some(Self::Cmake),
            "meson" => Some(Self::Meson),
            "cargo" => Some(Self::Cargo),
            "ctest" => Some(Self::Ctest),
            "rattler-build" => Some(Self::RattlerBuild),
            _ => None,
        }
    }
}
