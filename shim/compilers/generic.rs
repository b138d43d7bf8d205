//! Any compiler that takes gcc's usual flags: `cc`, `c++`, or an unknown program that `ramjob` is put in front of.
//!
//! Every other toolchain in gcc's syntax understands these flags too, without listing them.

use super::call::option::Role;
use super::{DEFAULTS, Toolchain, clang};

pub static GENERIC: Toolchain = Toolchain {
    programs: &["cc", "c++"],
    takes_a_value: &[
        "-o", "--output", "-x", "-I", "-L", "-l", "-D", "-U", "-B", "-T", "-u", "-e", "-z", "-MF", "-MT",
        "-MQ", "-MJ", "-include", "-include-pch", "-imacros", "-isystem", "-iquote", "-idirafter",
        "-isysroot", "-iprefix", "--sysroot", "--param", "-target", "-arch", "-mllvm", "-dumpdir",
        "-dumpbase", "-dumpbase-ext", "-aux-info", "-specs", "-wrapper", "--serialize-diagnostics",
        "-dependency-file", "-index-store-path", "-serialize-diagnostic-file",
    ],
    roles: &[
        (
            Role::Question,
            &["--version", "--help", "-###", "-dumpversion", "-dumpfullversion", "-dumpmachine"],
        ),
        (Role::Preprocess, &["-E", "-M", "-MM", "--preprocess"]),
        (Role::Object, &["-c", "--compile"]),
        (Role::OtherCode, &["-S", "-fsyntax-only"]),
        (Role::PartialLink, &["-r", "-Wl,-r"]),
        (Role::SharedLink, &["-shared", "--shared"]),
        (Role::Output, &["-o", "--output"]),
        (Role::Language, &["-x"]),
        (Role::Define, &["-D"]),
        (Role::IncludeDir, &["-I", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot"]),
        (Role::ForcedInclude, &["-include", "-imacros"]),
        (Role::LibraryDir, &["-L"]),
        (Role::PrefixMap, &["-ffile-prefix-map", "-fdebug-prefix-map", "-fmacro-prefix-map"]),
        (Role::Depfile, &["-MD", "-MMD"]),
        (Role::DepfilePath, &["-MF"]),
        (Role::DepfileTarget, &["-MT"]),
        (Role::DepfileQuotedTarget, &["-MQ"]),
        (Role::DepfilePhony, &["-MP"]),
    ],
    affects_memory: &["-O", "-g", "-f", "-m", "-D", "-U", "-S", "-x", "-std", "--std"],
    // A shard adds `-fpch-deps`, and its compiles must be the same units as those of a whole build.
    spares_memory: &[
        "-fdiagnostics", "-fcolor", "-fno-diagnostics", "-fmessage", "-frandom-seed", "-fpch-deps",
    ],
    unportable: &[
        "-gsplit-dwarf", "--coverage", "-coverage", "-ftest-coverage", "-fprofile-arcs",
        "-fprofile-generate", "-fprofile-use", "-fstack-usage", "-fmodule", "-save-temps", "--save-temps",
    ],
    side_outputs: &[
        "-MD", "-MMD", "-MF*", "-MT*", "-MQ*", "-MP", "--write-dependencies", "--write-user-dependencies",
        "-save-temps", "--save-temps",
    ],
    // A shell prints these words when its child is killed, and a driver or wrapper may run its steps through a shell.
    reports_a_kill: |_, line| ["Killed", "Terminated"].contains(&line.trim()),
    // `cc` may be clang, compiling CUDA or HIP.
    compression: |call| clang::compression(call, false),
    ..DEFAULTS
};
