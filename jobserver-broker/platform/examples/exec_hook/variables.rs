//! The environment variables through which ramjob and the hook communicate. Both are compiled with this file.

/// The hook's settings. The hook removes this variable as it loads, and sets it again for each carrier.
///
/// There are seven fields, separated by [`SEPARATOR`]: the library's path, the patterns for tools, for carriers and
/// for static carriers, the build's GPU directory, the switches that `--gpu` has set, and ramjob's path.
/// Patterns are separated by spaces, and may begin or end in `*`. Switches are separated by spaces too. Each is
/// `NAME=VALUE`, followed after commas by the names of its framework's other variables.
pub const HOOK: &str = "_RAMJOB_EXEC_HOOK";
pub const SEPARATOR: u8 = b'|';

/// Set by the hook when it starts ramjob in place of a program, to that program's path. ramjob gets the program's
/// arguments, and removes this variable.
pub const PROGRAM: &str = "_RAMJOB_PROGRAM";

/// Set by ramjob for a ninja that runs ahead, to the limits on ninja's commands. The hook in that ninja removes it,
/// and starts ramjob for each command that is not a plain compile. Only those ramjob processes get the variable
/// back, and they use it to hold the command.
pub const COMMANDS: &str = "_RAMJOB_COMMANDS";

/// Set by the hook when it starts ramjob in place of a shell and the compiler that the shell would have started.
/// ramjob removes this variable.
#[allow(dead_code, reason = "the hook needs only the entry")]
pub const SKIPPED_SHELL: &str = "_RAMJOB_SKIPPED_SHELL";
#[allow(dead_code, reason = "ramjob needs only the name")]
pub const SKIPPED_SHELL_ENTRY: &core::ffi::CStr = c"_RAMJOB_SKIPPED_SHELL=1";

/// The loader's list of libraries to preload. The hook goes last, since a preloaded AddressSanitizer must be first.
pub const PRELOAD: &str = "LD_PRELOAD";
