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
mod msvc;
mod nvcc;
mod out_of_memory;
mod rustc;

use std::env::consts::OS;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use platform::exit;
use platform::files::name_of;

pub use self::call::CompilerCall;
use self::call::depfile::HeaderList;
pub use self::call::identity::version_in;
use self::call::options::Syntax;
pub use self::call::options::{CallOption, Role, options};
pub use self::call::work::{Work, is_built, is_probe_path};
pub use self::compression::Compression;
pub use self::generic::GENERIC;
pub use self::lean::Lean;
pub use self::nvcc::CUDA_TOOLKIT;
pub use self::out_of_memory::{AllocationScan, OutOfMemory};
pub use self::rustc::{RUSTC_PROGRAM, RUSTC_WRAPPERS};

/// Where two could match the answer to `--version`, the earlier one wins.
pub const TOOLCHAINS: [&Toolchain; 15] = [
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
    &msvc::CL,
    &msvc::CLANG_CL,
    &msvc::LINK,
    &msvc::LLD_LINK,
];

/// As [`OS`] has it.
const WINDOWS: &str = "windows";
const IS_WINDOWS: bool = OS.as_bytes().eq_ignore_ascii_case(WINDOWS.as_bytes());

pub type Words = &'static [&'static str];

/// One family of compilers. A toolchain's file starts from [`generic::DEFAULTS`], and sets what differs.
///
/// A compiler may hide behind a wrapper of any name. So `roles`, the three lists of flag beginnings and
/// `reports_a_kill` are tried on every call in gcc's syntax, whichever toolchain it seems to be.
pub struct Toolchain {
    /// Its name in history and profiles.
    pub name: &'static str,
    /// The names of its drivers, without a target in front or a version behind.
    pub programs: Words,
    /// The only systems, as [`OS`] names them, on which those names are its own. Elsewhere they get no shim.
    pub systems: Option<Words>,
    /// It has no `--version`, but names its version on either stream when it is given no arguments.
    pub has_only_a_banner: bool,
    /// Text in its answer to `--version`, by which it is known under a name such as `cc`.
    pub signature: Option<&'static str>,
    /// The driver from whose place in PATH builds find a GPU toolkit.
    pub toolkit_program: Option<&'static str>,

    pub syntax: Syntax,
    /// Whether it has the habits of Windows: a backslash is no escape, an object is a `.obj`, and cl is the
    /// host's compiler.
    pub is_for_windows: bool,
    /// Its own flags whose value is the next word. In gcc's syntax the generic ones count too.
    pub takes_a_value: Words,
    /// In Microsoft's syntax, the flags whose value follows with nothing between.
    pub joins_a_value: Words,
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
    /// How many of a call's sources it compiles side by side, each in a process.
    pub sources_at_once: fn(&CompilerCall) -> u32,
    /// How a call can make the same output in less memory, if it does not fit otherwise.
    pub lean: fn(&CompilerCall) -> Option<Lean>,
    /// The file that a line of its output announces, where the build tool goes on as soon as it reads that.
    pub early_output: Option<Announcement>,
    /// Whether a source may put any variable's value into the output. Such a compiler keeps the build's TMPDIR.
    pub embeds_variables: bool,
    /// A variable that it sets for its steps, which shows that a process is part of a compile.
    pub step_variable: Option<&'static str>,
    /// Whether a line of its output, with its status, says that one of its steps was killed.
    pub reports_a_kill: fn(ExitStatus, &str) -> bool,
    /// How to compress the device code of a call, if it has any.
    pub compression: fn(&CompilerCall) -> Option<&'static Compression>,

    /// For a compiler that hands the host's code to another, that one.
    pub host_compiler: Option<fn(&CompilerCall) -> PathBuf>,
    pub header_list: HeaderList,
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
        Self::on(OS, name_of(&program))
    }

    fn on(system: &str, program: &str) -> Option<&'static Self> {
        let is_version = |part: &&str| {
            part.starts_with(|first: char| first.is_ascii_digit())
                && part.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let mut parts = program.rsplit('-').skip_while(is_version).peekable();
        // flang was `flang-new` until LLVM 20.
        parts.next_if_eq(&"new").map_or(Some(()), |_| (parts.peek() == Some(&"flang")).then_some(()))?;
        let name = parts.next()?;
        let before: Vec<_> = parts.collect();
        // A target has two parts or more, or is a bare machine. `afl-gcc` and `c89-gcc` are other programs.
        let is_target = before.len() != 1 || ["avr", "musl", "msp430"].contains(&before[0]);
        let is_called_so = |it: &&Self| match it.syntax {
            Syntax::Gcc => is_target && it.programs.contains(&name),
            // These have no target in front, and may have a dash in the name itself.
            Syntax::Cl | Syntax::Link => {
                it.programs.iter().any(|own| own.rsplit('-').eq([name].iter().chain(&before).copied()))
            }
        };
        TOOLCHAINS
            .into_iter()
            .find(is_called_so)
            .filter(|it| it.systems.is_none_or(|it| it.contains(&system)))
    }

    /// The toolchain in whose syntax it takes flags for the host's compiler.
    pub fn host(&self) -> &'static Self {
        if self.is_for_windows { &msvc::CL } else { &GENERIC }
    }

    /// Whether a word of a command keeps its object from being made on another machine.
    pub fn is_unportable(&self, word: &str) -> bool {
        let for_cl = word.strip_prefix(['/', '-']).filter(|_| self.is_for_windows);
        for_cl.is_some_and(|flag| msvc::CL.lists(flag, |it| it.unportable))
            || (self.syntax == Syntax::Gcc && self.lists(word, |it| it.unportable))
    }

    /// Whether a flag begins as one in `list` does, of any toolchain with this one's syntax.
    fn lists(&self, flag: &str, list: fn(&Toolchain) -> Words) -> bool {
        self.syntax.toolchains().flat_map(list).any(|start| flag.starts_with(start))
    }

    /// Whether its program is the linker itself, and no compiler's driver.
    pub fn is_linker(&self) -> bool {
        self.syntax == Syntax::Link
    }

    pub fn is_generic(&self) -> bool {
        std::ptr::eq(self, &GENERIC)
    }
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
    pub const PROGRAMS: [&str; 2] = ["ccache", "sccache"];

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
    fn cl_and_link_are_known_only_on_windows_and_llvms_everywhere() {
        let name = |system, program| Toolchain::on(system, program).map(|toolchain| toolchain.name);
        for (program, on_windows, elsewhere) in [
            ("cl", Some("cl"), None),
            ("link", Some("link"), None),
            ("clang-cl", Some("clang-cl"), Some("clang-cl")),
            ("clang-cl-19", Some("clang-cl"), Some("clang-cl")),
            ("lld-link-19", Some("lld-link"), Some("lld-link")),
            ("llvm-link", None, None),
            ("icx-cl", None, None),
            ("clang-sycl-link", None, None),
        ] {
            assert_eq!(
                [name(WINDOWS, program), name("linux", program)],
                [on_windows, elsewhere],
                "{program}"
            );
        }
    }

    #[test]
    #[cfg(unix)]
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
