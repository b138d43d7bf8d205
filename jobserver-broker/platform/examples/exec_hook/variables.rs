//! The variables through which ramjob and the hook talk. Both are compiled with this file.

/// For the hook, which removes it. Its fields have [`SEPARATOR`] between them: the library's path, the names of tools,
/// of carriers and of static carriers, and ramjob's path. Names have spaces between them, and may begin or end in `*`.
pub const HOOK: &str = "_RAMJOB_EXEC_HOOK";
pub const SEPARATOR: u8 = b'|';

/// For a shim, which removes it: the path of the program that it stands in for. Its arguments are that program's.
pub const PROGRAM: &str = "_RAMJOB_PROGRAM";

/// For the hook in a ninja that runs ahead. Each command that is no plain compile then starts as a shim too, and is
/// given this variable.
pub const STEPS: &str = "_RAMJOB_STEPS";

/// The loader's list of libraries. The hook is the last of them, since AddressSanitizer must be the first.
pub const PRELOAD: &str = "LD_PRELOAD";
