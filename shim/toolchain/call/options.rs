//! Splitting a compiler's arguments into options, and saying what each is for.

use std::ffi::{OsStr, OsString};

use platform::text::OsStrExt;

use crate::toolchain::generic::GENERIC;
use crate::toolchain::{TOOLCHAINS, Toolchain};

/// What a flag is for. Each toolchain lists its own spellings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Asks the compiler about itself.
    Question,
    Preprocess,
    /// Stops at an object file.
    Object,
    /// Stops at assembly or device code, or makes nothing.
    OtherCode,
    /// Links into something that will be linked again.
    PartialLink,
    SharedLink,
    Output,
    Language,
    Define,
    IncludeDir,
    ForcedInclude,
    LibraryDir,
    PrefixMap,
    /// Asks for a dependency file beside the compile.
    Depfile,
    DepfilePath,
    DepfileTarget,
    DepfileQuotedTarget,
    DepfilePhony,
    Architectures,
    NoCompression,
    HostCompiler,
    /// Passes a list of flags on to the host compiler.
    HostFlags,
}

impl Role {
    pub fn of(flag: &str) -> Option<Self> {
        let listed = TOOLCHAINS.into_iter().flat_map(|it| it.roles).find(|(_, flags)| flags.contains(&flag));
        listed.map(|(role, _)| *role).or(flag.starts_with("-print-").then_some(Self::Question))
    }

    fn flags(self) -> impl Iterator<Item = &'static str> {
        let lists = TOOLCHAINS.into_iter().flat_map(|it| it.roles).filter(move |(role, _)| *role == self);
        lists.flat_map(|(_, flags)| flags.iter().copied())
    }
}

/// A flag with its value, or a file.
pub struct CallOption<'a> {
    /// The flag up to any `=`; empty for a file.
    pub flag: &'a str,
    pub value: Option<&'a OsStr>,
    /// The one or two arguments that it was written as.
    pub words: &'a [OsString],
}

impl<'a> CallOption<'a> {
    pub fn is(&self, role: Role) -> bool {
        Role::of(self.flag) == Some(role)
    }

    /// Its flag and its value if it has this role, whether it is written `-x value`, `-x=value` or `-xvalue`.
    pub fn read_as(&self, role: Role) -> Option<(&'static str, &'a OsStr)> {
        if let Some(flag) = role.flags().find(|&flag| flag == self.flag) {
            return Some((flag, self.value?));
        }
        // Many flags begin like `-o`, so `options` has told those apart already.
        let mut joinable = role.flags().filter(|&flag| !flag.starts_with("--") && flag != "-o");
        let [word] = self.words else { return None };
        joinable
            .find_map(|flag| Some((flag, OsStr::from_bytes(word.as_bytes().strip_prefix(flag.as_bytes())?))))
    }
}

pub fn options<'a>(
    mut args: &'a [OsString],
    toolchain: &'static Toolchain,
) -> impl Iterator<Item = CallOption<'a>> {
    std::iter::from_fn(move || {
        let word = args.first()?.as_bytes();
        let equals = word.iter().position(|&byte| byte == b'=');
        let flag = str::from_utf8(&word[..equals.unwrap_or(word.len())]).unwrap_or("-");
        let takes_a_value = || {
            flag.starts_with("-X") || [&GENERIC, toolchain].iter().any(|it| it.takes_a_value.contains(&flag))
        };
        let (flag, value, count) = match equals {
            _ if !word.starts_with(b"-") || word == b"-" => ("", Some(OsStr::from_bytes(word)), 1),
            None if takes_a_value() => (flag, args.get(1).map(OsString::as_os_str), args.len().min(2)),
            _ if is_joined_output(word, flag) => ("-o", Some(OsStr::from_bytes(&word[2..])), 1),
            _ => (flag, equals.map(|at| OsStr::from_bytes(&word[at + 1..])), 1),
        };
        let (words, rest) = args.split_at(count);
        args = rest;
        Some(CallOption { flag, value, words })
    })
}

/// `-oa.o`, as against `-o=a.o`, `-objtemp` or `-optf=flags.txt`.
fn is_joined_output(word: &[u8], flag: &str) -> bool {
    word.starts_with(b"-o")
        && flag != "-o"
        && !["-odir", "-opt", "-obj", "-openmp"].iter().any(|other| flag.starts_with(other))
}
