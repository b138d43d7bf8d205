//! Splitting a compiler's arguments into options, and saying what each is for.

use std::ffi::{OsStr, OsString};

use platform::text::OsStrExt;

use super::microsoft;
use crate::compilers::generic::GENERIC;
use crate::compilers::{TOOLCHAINS, Toolchain};

/// How a program's options are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Gcc,
    /// A flag begins with `/` or `-`, and most values are joined to it. After `/link` come the linker's.
    Cl,
    /// A flag begins with `/` or `-`, is in any letter case, and has a colon before its value.
    Link,
}

impl Syntax {
    pub fn toolchains(self) -> impl Iterator<Item = &'static Toolchain> {
        TOOLCHAINS.into_iter().filter(move |toolchain| toolchain.syntax == self)
    }

    fn role(self, flag: &str) -> Option<Role> {
        let listed = self.toolchains().flat_map(|it| it.roles).find(|(_, flags)| flags.contains(&flag));
        listed.map(|(role, _)| *role).or(flag.starts_with("-print-").then_some(Role::Question))
    }
}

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
    /// Where the output goes, unless a flag names it.
    OutputDir,
    /// Names the file for debug information, which is written only if another flag asks for it.
    DebugDatabase,
    /// Its value is a source, whatever the suffix.
    Source,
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
    /// All that follows is for the linker.
    LinkerFlags,
}

impl Role {
    /// The role of a flag in gcc's syntax.
    pub fn of(flag: &str) -> Option<Self> {
        Syntax::Gcc.role(flag)
    }

    fn flags(self, syntax: Syntax) -> impl Iterator<Item = &'static str> {
        let lists = syntax.toolchains().flat_map(|it| it.roles).filter(move |(role, _)| *role == self);
        lists.flat_map(|(_, flags)| flags.iter().copied())
    }
}

impl Toolchain {
    /// Its own flags that have a role.
    pub(super) fn role_flags(&self) -> impl Iterator<Item = &'static str> {
        self.roles.iter().flat_map(|(_, flags)| flags.iter().copied())
    }
}

/// A flag with its value, or a file.
pub struct CallOption<'a> {
    /// The flag up to any `=`; empty for a file. In Microsoft's syntax it has no `/` or `-` in front.
    pub flag: &'a str,
    pub value: Option<&'a OsStr>,
    /// The one or two arguments that it was written as.
    pub words: &'a [OsString],
    /// The toolchain that reads it.
    pub(super) toolchain: &'static Toolchain,
}

impl<'a> CallOption<'a> {
    pub fn role(&self) -> Option<Role> {
        self.toolchain.syntax.role(self.flag)
    }

    pub fn is(&self, role: Role) -> bool {
        self.role() == Some(role)
    }

    /// Its flag and its value if it has this role, whether it is written `-x value`, `-x=value` or `-xvalue`.
    pub fn read_as(&self, role: Role) -> Option<(&'static str, &'a OsStr)> {
        let syntax = self.toolchain.syntax;
        if let Some(flag) = role.flags(syntax).find(|&flag| flag == self.flag) {
            return Some((flag, self.value?));
        }
        (syntax == Syntax::Gcc).then_some(())?;
        // Many flags begin like `-o`, so `options` has told those apart already.
        let mut joinable = role.flags(syntax).filter(|&flag| !flag.starts_with("--") && flag != "-o");
        let [word] = self.words else { return None };
        joinable
            .find_map(|flag| Some((flag, OsStr::from_bytes(word.as_bytes().strip_prefix(flag.as_bytes())?))))
    }
}

pub fn options<'a>(
    mut args: &'a [OsString],
    mut toolchain: &'static Toolchain,
) -> impl Iterator<Item = CallOption<'a>> {
    let mut only_files = false;
    std::iter::from_fn(move || {
        let word = args.first()?.as_bytes();
        if toolchain.syntax != Syntax::Gcc {
            let option = microsoft::next_option(args, &mut toolchain, &mut only_files);
            args = &args[option.words.len()..];
            return Some(option);
        }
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
        Some(CallOption { flag, value, words, toolchain })
    })
}

/// `-oa.o`, as against `-o=a.o`, `-objtemp` or `-optf=flags.txt`.
fn is_joined_output(word: &[u8], flag: &str) -> bool {
    word.starts_with(b"-o")
        && flag != "-o"
        && !["-odir", "-opt", "-obj", "-openmp"].iter().any(|other| flag.starts_with(other))
}
