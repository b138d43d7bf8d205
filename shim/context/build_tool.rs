//! Recognising a build tool by its name. `tools` has a folder for each one.

use std::ffi::OsStr;

use platform::files::name_of;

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

    /// Whether the tool shows its own count of finished commands, such as `[12/96]`.
    pub fn shows_a_count(self) -> bool {
        self == Self::Ninja
    }
}
