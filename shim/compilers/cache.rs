//! Compiler caches: programs that run in front of a compiler, and may produce its output without calling it.

use std::ffi::OsStr;

use platform::files::name_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompilerCache {
    Ccache,
    Sccache,
}

impl CompilerCache {
    pub const PROGRAMS: [&str; 2] = ["ccache", "sccache"];

    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        match name_of(&program) {
            "ccache" => Some(Self::Ccache),
            "sccache" => Some(Self::Sccache),
            _ => None,
        }
    }
}
