//! Any compiler with the flags that gcc made usual: `cc`, `c++`, or whatever `ramjob` is put in front of.

use super::call::depfile::HeaderList;
use super::call::options::{Role, Syntax};
use super::{Toolchain, clang};

/// What a toolchain has unless its file says otherwise.
pub const DEFAULTS: Toolchain = Toolchain {
    name: "",
    programs: &[],
    systems: None,
    has_only_a_banner: false,
    signature: None,
    toolkit_program: None,
    syntax: Syntax::Gcc,
    is_for_windows: false,
    takes_a_value: &[],
    joins_a_value: &[],
    roles: &[],
    affects_memory: &[],
    spares_memory: &[],
    unportable: &[],
    flag_variables: None,
    options_file: &[],
    has_comma_lists: false,
    names_architectures: |_, option| option.is(Role::Architectures),
    is_probe: |_| false,
    unit_name: |_| None,
    threads: None,
    sources_at_once: |_| 1,
    lean: |_| None,
    early_output: None,
    embeds_variables: false,
    step_variable: None,
    reports_a_kill: |_, _| false,
    compression: |call| clang::compression(call, false),
    host_compiler: None,
    header_list: HeaderList::Depfile,
    list_all_headers: &[],
    preprocess: |_, _, _| None,
};

pub static GENERIC: Toolchain = Toolchain {
    programs: &["cc", "c++"],
    takes_a_value: &[
        "-o", "--output", "-x", "-I", "-L", "-l", "-D", "-U", "-B", "-T", "-u", "-e", "-z", "-MF", "-MT",
        "-MQ", "-MJ", "-include", "-include-pch", "-imacros", "-isystem", "-iquote", "-idirafter",
        "-isysroot", "-iprefix", "--sysroot", "--param", "-target", "-arch", "-mllvm", "-dumpdir",
        "-dumpbase", "-dumpbase-ext", "-aux-info", "-specs", "-wrapper", "--serialize-diagnostics",
        "-dependency-file",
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
    spares_memory: &["-fdiagnostics", "-fcolor", "-fno-diagnostics", "-fmessage", "-frandom-seed"],
    unportable: &[
        "-gsplit-dwarf", "--coverage", "-coverage", "-ftest-coverage", "-fprofile-arcs",
        "-fprofile-generate", "-fprofile-use", "-fstack-usage", "-fmodule", "-save-temps", "--save-temps",
    ],
    // This is a shell's report, which any driver or wrapper that runs its steps through one passes on.
    reports_a_kill: |_, line| ["Killed", "Terminated"].contains(&line.trim()),
    ..DEFAULTS
};
