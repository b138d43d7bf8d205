//! One option of a compiler's command line, and what it is for.

use std::ffi::{OsStr, OsString};

use platform::text::OsStrExt;

use crate::compilers::{TOOLCHAINS, Toolchain, Words};

/// How a program's options are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// A flag begins with `-`. Its value is the next word, follows an `=`, or is joined to the flag.
    Gcc,
    /// A flag begins with `/` or `-`, and most values are joined to the flag. The linker's flags follow `/link`.
    Cl,
    /// A flag begins with `/` or `-`, is in any letter case, and has a colon before its value.
    Link,
}

impl Syntax {
    pub(super) fn toolchains(self) -> impl Iterator<Item = &'static Toolchain> {
        TOOLCHAINS.iter().copied().filter(move |toolchain| toolchain.syntax == self)
    }

    /// Whether any toolchain of this syntax has a prefix of `flag` in the list that `prefixes` selects.
    pub fn lists(self, flag: &str, prefixes: fn(&Toolchain) -> Words) -> bool {
        self.toolchains().flat_map(prefixes).any(|prefix| flag.starts_with(prefix))
    }

    fn roles(self) -> impl Iterator<Item = &'static (Role, Words)> {
        self.toolchains().flat_map(|toolchain| toolchain.roles)
    }

    fn role_of(self, flag: &str) -> Option<Role> {
        let listed = self.roles().find(|(_, flags)| flags.contains(&flag));
        listed.map(|(role, _)| *role).or(flag.starts_with("-print-").then_some(Role::Question))
    }

    fn flags_with(self, role: Role) -> impl Iterator<Item = &'static str> {
        self.roles().filter(move |(listed, _)| *listed == role).flat_map(|(_, flags)| flags.iter().copied())
    }
}

/// What a flag is for. Each toolchain lists its own spellings in `roles`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `--version`: asks the compiler about itself.
    Question,
    /// `-E`: stops after the preprocessor.
    Preprocess,
    /// `-c`: stops at an object file.
    Object,
    /// `-S`, `-ptx`, `-fsyntax-only`: stops at assembly or GPU code, or writes no file.
    OtherCode,
    /// `-r`: links into a file that will be linked again.
    PartialLink,
    /// `-shared`: links a shared library.
    SharedLink,
    /// `-o`: names the output.
    Output,
    /// `-odir`: names the output's directory, which counts only if no flag names the output.
    OutputDir,
    /// `/Fd`: names the file for debug information, which is written only if another flag asks for it.
    DebugDatabase,
    /// `/Tp`: names a source, whatever its suffix.
    Source,
    /// `-x`: names the language of the sources.
    Language,
    /// `-D`: defines a macro.
    Define,
    /// `-I`: names a directory to search for headers.
    IncludeDir,
    /// `-include`: names a header to read before the source.
    ForcedInclude,
    /// `-L`: names a directory to search for libraries.
    LibraryDir,
    /// `-ffile-prefix-map`: rewrites the paths that go into the output.
    PrefixMap,
    /// `-MD`: writes a dependency file during the compile.
    Depfile,
    /// `-MF`: names the dependency file.
    DepfilePath,
    /// `-MT`: names the target of the dependency file's rule, as it is to be written.
    DepfileTarget,
    /// `-MQ`: like `-MT`, but the compiler escapes the name for make.
    DepfileQuotedTarget,
    /// `-MP`: adds an empty rule for each header to the dependency file.
    DepfilePhony,
    /// `-gencode`: lists GPU architectures.
    Architectures,
    /// `--no-compress`: stores GPU code uncompressed.
    NoCompression,
    /// `-ccbin`: names the host compiler.
    HostCompiler,
    /// `-Xcompiler`: passes a list of flags on to the host compiler.
    HostFlags,
    /// `/link`: passes the rest of the line on to the linker.
    LinkerFlags,
}

impl Role {
    /// The role of a flag in gcc's syntax.
    pub fn of(flag: &str) -> Option<Self> {
        Syntax::Gcc.role_of(flag)
    }
}

/// A flag with its value, or a file.
pub struct CallOption<'a> {
    /// The flag up to any `=`, or empty for a file. In Microsoft's syntax the leading `/` or `-` is left off.
    pub flag: &'a str,
    /// The flag's value, or the file's path.
    pub value: Option<&'a OsStr>,
    /// The one or two arguments that make up the option.
    pub words: &'a [OsString],
    /// The syntax that the option is written in. After cl's `/link`, that is the linker's.
    pub(super) syntax: Syntax,
}

impl<'a> CallOption<'a> {
    pub fn role(&self) -> Option<Role> {
        self.syntax.role_of(self.flag)
    }

    pub fn is(&self, role: Role) -> bool {
        self.role() == Some(role)
    }

    /// The flag and the value, if the option has this role. It may be written `-x value`, `-x=value` or `-xvalue`.
    pub fn read_as(&self, role: Role) -> Option<(&'static str, &'a OsStr)> {
        if let Some(flag) = self.syntax.flags_with(role).find(|&flag| flag == self.flag) {
            return Some((flag, self.value?));
        }
        // What is left is gcc's joined form, `-xvalue`. The parser has split `-oa.o` already, since other flags begin
        // with `-o` too.
        let (Syntax::Gcc, [word]) = (self.syntax, self.words) else { return None };
        let mut joinable =
            self.syntax.flags_with(role).filter(|&flag| !flag.starts_with("--") && flag != "-o");
        joinable
            .find_map(|flag| Some((flag, OsStr::from_bytes(word.as_bytes().strip_prefix(flag.as_bytes())?))))
    }
}
