//! Microsoft's cl and link, and LLVM's clang-cl and lld-link, which take the same arguments.
//!
//! Flags are listed without the `/` or `-` that begins them.
//!
//! The tests use clang-cl, and a stand-in for cl under Wine. None of this has run with the real cl or link.

use std::ffi::{OsStr, OsString};
use std::io;
use std::num::NonZero;
use std::path::Path;
use std::thread;

use super::call::CompilerCall;
use super::call::depfile::HeaderList;
use super::call::option::{Role, Syntax};
use super::call::work::Work;
use super::economy::Economy;
use super::lean::Lean;
use super::{DEFAULTS, ThreadsFlag, Toolchain, WINDOWS, clang};
use crate::project::probe_paths;

pub static CL: Toolchain = Toolchain {
    name: "cl",
    programs: &["cl"],
    systems: Some(&[WINDOWS]),
    has_only_a_banner: true,
    threads: Some(ThreadsFlag { matches: |flag| flag == "MP", spelling: "/MP" }),
    sources_at_once,
    header_list: HeaderList::SourceDependencies,
    ..COMPILER
};

/// clang-cl accepts `/MP` but ignores it, so this toolchain has no `threads`.
pub static CLANG_CL: Toolchain = Toolchain {
    name: "clang-cl",
    programs: &["clang-cl"],
    header_list: HeaderList::ThroughClang,
    time_trace: clang::TIME_TRACE,
    ..COMPILER
};

/// On other systems `link` is the coreutils program that makes a hard link.
pub static LINK: Toolchain = Toolchain {
    name: "link",
    programs: &["link"],
    systems: Some(&[WINDOWS]),
    has_only_a_banner: true,
    lean: |call| call.options().any(|option| option.flag == "LTCG").then_some(Lean::Advice(LTCG_ADVICE)),
    ..LINKER
};

pub static LLD_LINK: Toolchain = Toolchain {
    name: "lld-link",
    programs: &["lld-link"],
    lean: |_| Some(Lean::Flags(vec!["/threads:1", "/opt:lldltojobs=1"])),
    ..LINKER
};

const LTCG_ADVICE: &str = "Under /LTCG the linker generates the code of every object that was compiled with /GL. \
    Try /CGTHREADS:1, or compile without /GL";

const COMPILER: Toolchain = Toolchain {
    syntax: Syntax::Cl,
    is_for_windows: true,
    takes_a_value: &[
        "I", "D", "U", "FI", "FU", "AI", "Tc", "Tp", "F", "o", "wd", "we", "wo", "w1", "w2", "w3", "w4",
        "external:I", "sourceDependencies", "sourceDependencies:directives", "scanDependencies", "reference",
        "headerUnit", "headerUnit:quote", "headerUnit:angle", "ifcOutput", "ifcSearchDir", "ifcMap",
        "stdIfcDir", "analyze:log", "analyze:plugin", "analyze:ruleset", "analyze:stacksize",
        "analyze:max_paths", "experimental:log", // The flags below are clang-cl's own.
        "imsvc", "winsysroot", "vctoolsdir", "vctoolsversion", "winsdkdir", "winsdkversion", "diasdkdir",
        "Xclang", "Xlinker", "mllvm", "target", "resource-dir", "x", "clang:-MF", "clang:-MT", "clang:-MQ",
    ],
    joins_a_value: &[
        "I", "D", "U", "FI", "FU", "AI", "Tc", "Tp", "Fo", "Fe", "Fi", "Fd", "Fp", "Fa", "Fm", "FR", "Fr",
        "Yc", "Yu", "MP", "external:I", "imsvc", "winsysroot", "vctoolsdir", "winsdkdir", "diasdkdir",
        "clang:-MF", "clang:-MT", "clang:-MQ",
    ],
    linker: Some(&LINK),
    roles: &[
        (Role::Question, &["?", "help", "HELP", "-help", "-version", "###"]),
        (Role::Preprocess, &["E", "EP", "P", "Zs", "scanDependencies", "sourceDependencies:directives"]),
        (Role::Object, &["c"]),
        (Role::OtherCode, &["exportHeader", "ifcOnly", "fsyntax-only", "-precompile"]),
        (Role::SharedLink, &["LD", "LDd"]),
        (Role::Output, &["Fo", "Fe", "Fi", "o"]),
        (Role::DebugDatabase, &["Fd"]),
        (Role::Source, &["Tc", "Tp"]),
        (Role::Language, &["TC", "TP", "x"]),
        (Role::Define, &["D"]),
        (Role::IncludeDir, &["I", "external:I", "imsvc", "winsysroot", "vctoolsdir", "winsdkdir"]),
        (Role::ForcedInclude, &["FI"]),
        (Role::Depfile, &["clang:-MD", "clang:-MMD"]),
        (Role::DepfilePath, &["clang:-MF"]),
        (Role::DepfileTarget, &["clang:-MT"]),
        (Role::DepfileQuotedTarget, &["clang:-MQ"]),
        (Role::DepfilePhony, &["clang:-MP"]),
        (Role::LinkerFlags, &["link"]),
    ],
    affects_memory: &[
        "O", "G", "Z", "D", "U", "EH", "RTC", "Q", "Yc", "Yu", "TC", "TP", "std", "arch", "analyze", "clr",
        "constexpr", "openmp", "permissive", "cgthreads", "f", "m",
    ],
    spares_memory: &["fdiagnostics", "fcolor", "fansi", "fno-diagnostics"],
    unportable: &[
        "Zi", "ZI", "Yc", "Yu", "FA", "Fa", "FR", "Fr", "FU", "Fx", "doc", "analyze", "clr", "interface",
        "internalPartition", "ifc", "reference", "headerUnit", "sourceDependencies", "experimental:log",
        "ftime-trace", "fprofile-", "-coverage",
    ],
    flag_variables: Some(["CL", "_CL_"]),
    is_probe: |call| probe_paths::is_show_includes_dir(&call.cwd),
    side_outputs: &[
        "Fa", "FA*", "FR", "Fr", "Fm", "Fx", "doc*", "ifcOutput", "sourceDependencies", "analyze:log",
        "experimental:log", "ftime-trace*", "showIncludes",
    ],
    redirect,
    economies: &[
        Economy { drops: &["Zi", "ZI", "Z7"], adds: &[], step: None },
        Economy { drops: &["O2", "Ox"], adds: &["/O1"], step: None },
    ],
    ..DEFAULTS
};

/// Of two flags that name the same file, the later one wins.
fn redirect(call: &CompilerCall, _: &Path, dir: &Path) -> io::Result<Vec<OsString>> {
    let naming = |flag: &str, file| OsString::from_iter([flag.as_ref(), dir.join(file).as_os_str()]);
    let mut flags = vec![naming("/Fd", "out.pdb")];
    flags.extend(call.options().any(|option| option.flag == "Yc").then(|| naming("/Fp", "out.pch")));
    if call.toolchain.name == CL.name {
        flags.extend(["/ifcOutput".into(), dir.into()]);
    }
    Ok(flags)
}

const LINKER: Toolchain = Toolchain {
    syntax: Syntax::Link,
    is_for_windows: true,
    roles: &[
        // With `/LIB`, `/DUMP` or `/EDIT`, link acts as lib, dumpbin or editbin. Those need little memory, so they
        // run unscheduled, as a question does.
        (Role::Question, &["?", "HELP", "-help", "-version", "LIB", "DUMP", "EDIT"]),
        (Role::SharedLink, &["DLL"]),
        (Role::Output, &["OUT"]),
        (Role::LibraryDir, &["LIBPATH"]),
    ],
    affects_memory: &["LTCG", "DEBUG", "OPT", "INCREMENTAL", "CGTHREADS", "GENPROFILE", "USEPROFILE"],
    flag_variables: Some(["LINK", "_LINK_"]),
    ..DEFAULTS
};

/// With `/MP`, cl starts a process for each source, up to the flag's number, or else to the number of processors.
/// cl ignores `/MP` beside `/showIncludes`, `/Yc` and `/Gm`.
///
/// A call with several sources is one task, which is named for its first source and takes a core for each process.
fn sources_at_once(call: &CompilerCall) -> u32 {
    if call.sources.len() < 2 || call.work != Work::Compile {
        return 1;
    }
    let is_ignored = call.options().any(|option| ["showIncludes", "Yc", "Gm"].contains(&option.flag));
    let last = call.options().filter(|option| option.flag == "MP" && !is_ignored).last();
    let most = match last.map(|option| option.value.and_then(OsStr::to_str).unwrap_or_default()) {
        Some("") => thread::available_parallelism().map_or(1, NonZero::get),
        Some(number) => number.parse().unwrap_or(1),
        None => 1,
    };
    most.clamp(1, call.sources.len()) as u32
}
