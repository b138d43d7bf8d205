//! The programs that ramjob stands in for, known by name.

use std::ffi::OsStr;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Compiler(Family),
    Ccache,
    Sccache,
    Ninja,
    Make,
    Cmake,
    Meson,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Nvcc,
    Gcc,
    Clang,
    Hipcc,
    /// icx, icpx and dpcpp.
    Intel,
    /// `cc`, `c++`, or whatever the launcher form was given: taken to have gcc's flags.
    Other,
}

impl Tool {
    /// Compilers may have a target in front and a version behind: `x86_64-conda-linux-gnu-c++`, `g++-12`.
    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        let name = name_of(&program);
        match name {
            "ninja" | "ninja-build" => return Some(Self::Ninja),
            "make" | "gmake" => return Some(Self::Make),
            "cmake" | "cmake3" => return Some(Self::Cmake),
            "meson" => return Some(Self::Meson),
            "ccache" => return Some(Self::Ccache),
            "sccache" => return Some(Self::Sccache),
            _ => {}
        }
        let is_version = |part: &&str| {
            part.starts_with(|first: char| first.is_ascii_digit())
                && part.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let mut parts = name.rsplit('-').skip_while(is_version);
        let family = match parts.next()? {
            "nvcc" => Family::Nvcc,
            "gcc" | "g++" => Family::Gcc,
            "clang" | "clang++" | "amdclang" | "amdclang++" => Family::Clang,
            "hipcc" => Family::Hipcc,
            "icx" | "icpx" | "dpcpp" => Family::Intel,
            "cc" | "c++" => Family::Other,
            _ => return None,
        };
        // A target has two parts or more, or is a bare machine. `afl-gcc` and `c89-gcc` are other programs.
        let target: Vec<_> = parts.collect();
        (target.len() != 1 || ["avr", "musl", "msp430"].contains(&target[0]))
            .then_some(Self::Compiler(family))
    }

    pub fn is_build_tool(self) -> bool {
        matches!(self, Self::Ninja | Self::Make | Self::Cmake | Self::Meson)
    }
}

/// A program's file name; empty if that is not text.
pub fn name_of(program: &impl AsRef<OsStr>) -> &str {
    Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compilers_are_known_with_a_target_and_a_version_and_their_neighbours_are_not() {
        for name in [
            "g++-12",
            "/usr/bin/x86_64-conda-linux-gnu-c++",
            "aarch64-linux-gnu-gcc-13.2",
            "clang++-19",
            "icpx",
            "hipcc",
        ] {
            assert!(matches!(Tool::of(name), Some(Tool::Compiler(_))), "{name}");
        }
        for name in [
            "gcc-ar-12",
            "c++filt",
            "clang-format-19",
            "cc1plus",
            "cicc",
            "nvcc.profile",
            "c89-gcc",
            "12",
            "",
        ] {
            assert_eq!(Tool::of(name), None, "{name}");
        }
    }
}
