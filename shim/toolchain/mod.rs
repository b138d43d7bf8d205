//! What ramjob knows about compilers. Each has one file, which fills in a [`Toolchain`].
//!
//! `call` reads a command line with that knowledge. No other module names a compiler's flags.

mod call;
mod clang;
mod compression;
mod fortran;
mod generic;
mod gnu;
mod hip;
mod intel;
mod lean;
mod nvcc;
mod rustc;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use platform::exit;
use platform::files::name_of;

pub use self::call::CompilerCall;
pub use self::call::depfile;
pub use self::call::identity::version_in;
pub use self::call::options::{CallOption, Role, options};
pub use self::call::work::{Work, is_built, is_probe_path};
pub use self::compression::Compression;
pub use self::generic::GENERIC;
pub use self::lean::Lean;
pub use self::nvcc::CUDA_TOOLKIT;
pub use self::rustc::RUSTC_PROGRAM;

/// Where two could match the answer to `--version`, the earlier one wins.
pub const TOOLCHAINS: [&Toolchain; 11] = [
    &nvcc::NVCC,
    &hip::HIP,
    &intel::INTEL,
    &clang::CLANG,
    &fortran::GFORTRAN,
    &gnu::GNU,
    &fortran::FLANG,
    &fortran::IFX,
    &fortran::NVFORTRAN,
    &rustc::RUSTC,
    &GENERIC,
];

pub type Words = &'static [&'static str];

/// One family of compilers. A toolchain's file starts from [`generic::DEFAULTS`], and sets what differs.
///
/// A compiler may hide behind a wrapper of any name. So `roles`, the three lists of flag beginnings and
/// `reports_a_kill` are tried on every call, whichever toolchain it seems to be.
pub struct Toolchain {
    /// Its name in history and profiles.
    pub name: &'static str,
    /// The names of its drivers, without a target in front or a version behind.
    pub programs: Words,
    /// Text in its answer to `--version`, by which it is known under a name such as `cc`.
    pub signature: Option<&'static str>,
    /// The driver from whose place in PATH builds find a GPU toolkit.
    pub toolkit_program: Option<&'static str>,

    /// Its own flags whose value is the next word, beside the generic ones.
    pub takes_a_value: Words,
    pub roles: &'static [(Role, Words)],
    /// How the flags begin that change a compile's memory, and the exceptions among those.
    pub affects_memory: Words,
    pub spares_memory: Words,
    /// How the flags begin under which an object cannot be made on another machine: it is not the only
    /// result, or depends on more than the command names.
    pub unportable: Words,
    /// Variables that hold more flags, read before and after the command line.
    pub flag_variables: Option<[&'static str; 2]>,
    /// Flags whose value is a list of response files, with commas between.
    pub options_file: Words,
    /// Whether one `-I` may name several directories, with commas between.
    pub has_comma_lists: bool,
    /// Whether an option's value lists GPU architectures.
    pub names_architectures: fn(&CompilerCall, &CallOption<'_>) -> bool,

    /// Whether a call is a build system's test of the compiler, where its paths do not show that.
    pub is_probe: fn(&CompilerCall) -> bool,
    /// A name for the unit, where the source's path says too little.
    pub unit_name: fn(&CompilerCall) -> Option<String>,

    pub threads: Option<ThreadsFlag>,
    /// How a call can make the same output in less memory, if it does not fit otherwise.
    pub lean: fn(&CompilerCall) -> Option<Lean>,
    /// The file that a line of its output announces, where the build tool goes on as soon as it reads that.
    pub early_output: Option<Announcement>,
    /// A variable that it sets for its steps, which shows that a process is part of a compile.
    pub step_variable: Option<&'static str>,
    /// Whether a line of its output, with its status, says that one of its steps was killed.
    pub reports_a_kill: fn(ExitStatus, &str) -> bool,
    /// How to compress the device code of a call, if it has any.
    pub compression: fn(&CompilerCall) -> Option<&'static Compression>,

    /// For a compiler that hands the host's code to another, that one.
    pub host_compiler: Option<fn(&CompilerCall) -> PathBuf>,
    /// What it needs beside `-MD` to list every header.
    pub list_all_headers: Words,
    /// For a compiler whose `-E` does not show all that it reads, a call that does. It leaves `.ii` files in
    /// the directory. The function runs a call, and returns its stderr.
    pub preprocess: fn(&CompilerCall, &Path, DryRun<'_>) -> Option<CompilerCall>,
}

/// The flag that sets how many steps run at once.
pub struct ThreadsFlag {
    pub matches: fn(&str) -> bool,
    /// What goes before the number.
    pub spelling: &'static str,
}

pub type Announcement = fn(&[u8]) -> Option<PathBuf>;

pub type DryRun<'a> = &'a dyn Fn(&CompilerCall) -> Option<Vec<u8>>;

impl Toolchain {
    /// Compilers may have a target in front and a version behind: `x86_64-conda-linux-gnu-c++`, `g++-12`.
    pub fn of(program: impl AsRef<OsStr>) -> Option<&'static Self> {
        let is_version = |part: &&str| {
            part.starts_with(|first: char| first.is_ascii_digit())
                && part.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let mut parts = name_of(&program).rsplit('-').skip_while(is_version).peekable();
        // flang was `flang-new` until LLVM 20.
        parts.next_if_eq(&"new").map_or(Some(()), |_| (parts.peek() == Some(&"flang")).then_some(()))?;
        let name = parts.next()?;
        let toolchain = TOOLCHAINS.into_iter().find(|toolchain| toolchain.programs.contains(&name))?;
        // A target has two parts or more, or is a bare machine. `afl-gcc` and `c89-gcc` are other programs.
        let target: Vec<_> = parts.collect();
        (target.len() != 1 || ["avr", "musl", "msp430"].contains(&target[0])).then_some(toolchain)
    }

    pub fn is_generic(&self) -> bool {
        std::ptr::eq(self, &GENERIC)
    }
}

/// Whether a flag begins as one in some toolchain's `list` does.
pub fn begins_as(flag: &str, list: fn(&Toolchain) -> Words) -> bool {
    TOOLCHAINS.into_iter().flat_map(list).any(|start| flag.starts_with(start))
}

/// Whether a compiler ended as it does when it, or one of its steps, has been killed. The kernel counts its
/// own kills, but only this tells those of earlyoom or systemd-oomd from errors.
pub fn looks_killed(status: ExitStatus, output: &str) -> bool {
    exit::is_kill(status)
        || output.lines().any(|line| TOOLCHAINS.iter().any(|it| (it.reports_a_kill)(status, line)))
}

/// A program that stands in front of a compiler, and may answer for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompilerCache {
    Ccache,
    Sccache,
}

impl CompilerCache {
    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        match name_of(&program) {
            "ccache" => Some(Self::Ccache),
            "sccache" => Some(Self::Sccache),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compilers_are_known_with_a_target_and_a_version_and_their_neighbours_are_not() {
        for name in
            "g++-12 /usr/bin/x86_64-conda-linux-gnu-c++ aarch64-linux-gnu-gcc-13.2 clang++-19 icpx hipcc \
            gfortran-12 flang flang-new-19 ifx nvfortran rustc"
                .split(' ')
        {
            assert!(Toolchain::of(name).is_some(), "{name}");
        }
        for name in "gcc-ar-12 c++filt clang-format-19 cc1plus cicc nvcc.profile c89-gcc gcc-new rustdoc 12 "
            .split(' ')
        {
            assert!(Toolchain::of(name).is_none(), "{name}");
        }
    }

    #[test]
    fn a_killed_step_is_told_from_an_error_or_a_crash() {
        for (status, output, is_kill) in [
            (137, "", true),
            (143, "", true),
            (1, "g++: fatal error: Killed signal terminated program cc1plus\ncompilation terminated.", true),
            (1, "g++: schwerwiegender Fehler: Signal Getötet hat Programm cc1plus beendet", true),
            (255, "Killed\n", true),
            (4, "g++: internal compiler error: Segmentation fault signal terminated program cc1plus", false),
            (1, "a.cpp:1:1: error: 'Killed' does not name a type", false),
            (1, "cc1plus: fatal error: a.cpp: No such file or directory", false),
            (130, "", false),
        ] {
            assert_eq!(looks_killed(exit::with_code(status), output), is_kill, "{output}");
        }
    }
}
