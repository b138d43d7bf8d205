//! Where systems differ in ways that the code above this crate has to allow for.

/// Whether any user may make symbolic links. On Windows that takes a privilege.
pub const HAS_SYMLINKS: bool = !cfg!(windows);

/// Whether running out of memory is a failed allocation, in whichever process asks next, and not a kill.
pub const REFUSES_ALLOCATIONS: bool = cfg!(windows);

/// Whether a command is one string that its program splits, and build tools start it with no shell.
pub const HAS_COMMAND_STRINGS: bool = cfg!(windows);

/// Whether names of files, programs and variables mean the same in any letter case.
pub const IGNORES_CASE: bool = cfg!(windows);

/// Whether ninja, from 1.13 on, can take tokens from a [`crate::tokens::Jobserver`]. It refuses descriptors.
pub const NINJA_JOINS_POOLS: bool = cfg!(windows);

/// Whether the system's own make is older than 4.2, as Apple's 3.81 is. The `posix` feature has Linux tests
/// speak to make as if it were.
pub const HAS_OLD_MAKE: bool = cfg!(any(target_os = "macos", feature = "posix"));

/// The variables that tell programs where to put temporary files. All programs heed the first.
pub const TEMP_VARIABLES: &[&str] = if cfg!(windows) { &["TMP", "TEMP", "TMPDIR"] } else { &["TMPDIR"] };

/// What stands between the directories of PATH.
pub const PATH_LIST_SEPARATOR: u8 = if cfg!(windows) { b';' } else { b':' };

/// Where [`crate::files::socket_dirs`] are, and what to do if none of them will serve.
pub const NO_SOCKET_DIR: &str = if cfg!(windows) {
    "in the user's profile; set LOCALAPPDATA to a writable one"
} else {
    "in /tmp, /dev/shm or /var/tmp; set TMPDIR to a writable one"
};
