//! Recognising a compiler by the name of its program.

use std::env::consts::OS;
use std::ffi::OsStr;

use platform::files::name_of;

use super::call::option::Syntax;
use super::{TOOLCHAINS, Toolchain};

/// The targets that are a single word. Any other has two parts or more, like `aarch64-linux-gnu`.
const SHORT_TARGETS: [&str; 3] = ["avr", "musl", "msp430"];

impl Toolchain {
    /// The toolchain of a program, whose name may have a target in front and a version behind:
    /// `x86_64-conda-linux-gnu-c++`, `g++-12`. `None` if the program is no known compiler.
    pub fn of(program: impl AsRef<OsStr>) -> Option<&'static Self> {
        Self::on(OS, name_of(&program))
    }

    fn on(system: &str, program: &str) -> Option<&'static Self> {
        let is_version = |part: &&str| {
            part.starts_with(|first: char| first.is_ascii_digit())
                && part.chars().all(|letter| letter.is_ascii_digit() || letter == '.')
        };
        let mut parts = program.rsplit('-').skip_while(is_version).peekable();
        // flang was called `flang-new` until LLVM 20.
        if parts.next_if_eq(&"new").is_some() && parts.peek() != Some(&"flang") {
            return None;
        }
        let name = parts.next()?;
        let prefix: Vec<_> = parts.collect();
        // A prefix that is no target makes another program, such as `afl-gcc` or `c89-gcc`.
        let allows_prefix = prefix.len() != 1 || SHORT_TARGETS.contains(&prefix[0]);
        let has_the_name = |toolchain: &&Self| match toolchain.syntax {
            Syntax::Gcc => allows_prefix && toolchain.programs.contains(&name),
            // Microsoft-style programs have no target in front, but may have a dash in the name: `clang-cl`.
            Syntax::Cl | Syntax::Link => {
                toolchain.programs.iter().any(|own| own.rsplit('-').eq([name].iter().chain(&prefix).copied()))
            }
        };
        let toolchain = TOOLCHAINS.iter().copied().find(has_the_name)?;
        toolchain.systems.is_none_or(|systems| systems.contains(&system)).then_some(toolchain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compilers::WINDOWS;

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
}
