//! Lean attempts: settings that trade time for memory, and produce the same bytes.
//!
//! A compile or link behind a shim gets one lean attempt if it is OOM-killed although it ran alone. History remembers
//! that, so the next build starts the task lean, unless its memory limit is twice as large. A compile through sccache
//! has no lean attempt, since other flags would make another cache key.
//!
//! | task | lean form |
//! |---|---|
//! | a compile by gcc, g++ or gfortran | earlier garbage collection (`gnu.rs`) |
//! | a link with `-flto` | one LTO job |
//! | a link by lld, gold, mold or lld-link | one thread |
//! | rustc | code generation on one thread |

use super::call::CompilerCall;
use super::call::option::Role;
use super::call::work::Work;

#[derive(Debug, PartialEq, Eq)]
pub enum Lean {
    /// Flags to append, which override the build's own.
    Flags(Vec<&'static str>),
    /// Give the compiler a jobserver with no tokens, through the environment variable of this name.
    NoTokens(&'static str),
    /// A setting that would help, but would change the output. The error message suggests it to the user.
    Advice(&'static str),
}

/// The flags that put a link on one thread. Empty if the call does not link, or ramjob knows of no such flags.
///
/// `one_job` limits the compiler's link-time optimisation to one job. It is added if a word of the call begins with
/// `parallel_lto`.
pub fn serial_link(call: &CompilerCall, parallel_lto: &str, one_job: &'static str) -> Vec<&'static str> {
    if call.work != Work::Link && (call.has(Role::Object) || call.has(Role::OtherCode)) {
        return Vec::new();
    }
    let has_word =
        |start: &str| call.expanded.iter().any(|word| word.as_encoded_bytes().starts_with(start.as_bytes()));
    let linker = call.options().filter(|option| ["-fuse-ld", "--ld-path"].contains(&option.flag)).last();
    let one_thread = match linker.and_then(|option| option.value?.to_str()) {
        Some(name) if name.contains("lld") => Some("-Wl,--threads=1,--thinlto-jobs=1"),
        Some(name) if name.ends_with("gold") && has_word("-Wl,--threads") => Some("-Wl,--no-threads"),
        Some(name) if name.ends_with("mold") => Some("-Wl,--no-threads"),
        _ => None,
    };
    has_word(parallel_lto).then_some(one_job).into_iter().chain(one_thread).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_that_leave_the_output_alone_are_added() {
        let collect_sooner = "--param=ggc-min-expand=10 --param=ggc-min-heapsize=32768";
        for (compiler, line, added) in [
            ("g++", "-O2 -c a.cpp", collect_sooner),
            ("gfortran", "-g -gno-record-gcc-switches -c a.f90", collect_sooner),
            ("g++", "-g -c a.cpp", "advice"),
            ("g++", "-flto=auto -c a.cpp", "advice"),
            ("g++", "-frecord-gcc-switches -c a.cpp", "advice"),
            ("g++", "--param ggc-min-expand=0 -c a.cpp", ""),
            ("g++", "a.o -o a", ""),
            ("g++", "-g -flto=auto a.cpp -o a", "-flto=1"),
            ("g++", "-flto=8 -fuse-ld=mold a.o -o a", "-flto=1 -Wl,--no-threads"),
            ("clang++", "-flto=thin -fuse-ld=lld a.o -o a", "-flto-jobs=1 -Wl,--threads=1,--thinlto-jobs=1"),
            ("clang++", "-flto=thin -fuse-ld=lld -c a.cpp", ""),
        ] {
            let call = CompilerCall::new(
                compiler.into(),
                line.split(' ').map(Into::into).collect(),
                "/src".as_ref(),
            );
            let found = match (call.toolchain.lean)(&call) {
                Some(Lean::Flags(flags)) => flags.join(" "),
                Some(_) => "advice".into(),
                None => String::new(),
            };
            assert_eq!(found, added, "{compiler} {line}");
        }
    }
}
