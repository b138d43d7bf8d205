//! Where systems differ in ways that the code above this crate has to allow for.

/// Whether any user may make symbolic links. On Windows that takes a privilege.
pub const HAS_SYMLINKS: bool = !cfg!(windows);

/// Whether running out of memory makes the next allocation fail, in any process, rather than cause an OOM kill.
pub const REFUSES_ALLOCATIONS: bool = cfg!(windows);

/// Whether a command is one string that the started program splits. Build tools then start commands with no shell.
pub const HAS_COMMAND_STRINGS: bool = cfg!(windows);

/// Whether a file may be named in any letter case.
pub const IGNORES_CASE: bool = cfg!(any(windows, target_os = "macos"));

/// Whether ninja 1.13 and later can take tokens from a [`crate::tokens::Jobserver`]. ninja accepts the semaphore of
/// Windows, but not the pair of descriptors that ramjob uses on Unix.
pub const NINJA_JOINS_POOLS: bool = cfg!(windows);

/// Whether the system's own make is older than 4.2, as Apple's 3.81 is. Such a make is given its jobserver as
/// `-j --jobserver-fds=R,W`. The `posix` feature sets this on Linux too, so that the old spelling is tested.
pub const HAS_OLD_MAKE: bool = cfg!(any(target_os = "macos", feature = "posix"));

/// The variables that tell programs where to put temporary files. The first is the one that every program reads.
pub const TEMP_VARIABLES: &[&str] = if cfg!(windows) { &["TMP", "TEMP", "TMPDIR"] } else { &["TMPDIR"] };

/// What stands between the directories of PATH.
pub const PATH_LIST_SEPARATOR: u8 = if cfg!(windows) { b';' } else { b':' };

/// The end of the error message for when none of [`crate::files::socket_dirs`] is usable.
pub const NO_SOCKET_DIR: &str = if cfg!(windows) {
    "in the user's profile; set LOCALAPPDATA to a writable one"
} else {
    "in /tmp, /dev/shm or /var/tmp; set TMPDIR to a writable one"
};
