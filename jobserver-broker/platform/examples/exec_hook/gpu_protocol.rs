//! What the hook in a process that opens a GPU and that process's *companion* say to each other. Both the hook and
//! ramjob are compiled with this file.
//!
//! The companion listens on a socket that is named for the process's id, in the build's GPU directory. The hook
//! connects once for each request, and sends one line of words. The answer is a verdict, a byte of flags, and
//! possibly a `NAME=VALUE` to set. It may carry descriptors: the new stdout, and then the new stderr.

/// ramjob's hidden command that gives a process, whose id follows, a companion.
pub const COMMAND: &str = "gpu-companion";

/// `open IS_NVIDIA AGE_IN_MS CAN_RESTART PIPE...`: the process is about to open the device. Each PIPE is the inode of
/// an inherited pipe or socket that the process may have used.
pub const OPEN: &str = "open";
/// `end STATUS CAN_RESTART`: the process is about to exit.
pub const END: &str = "end";
/// `listen`: the connection stays open, for orders of one byte each.
pub const LISTEN: &str = "listen";

#[allow(dead_code, reason = "the hook goes on after any answer but `RESTART`")]
pub const GO_ON: u8 = b'g';
/// The answer to [`END`] that makes the process run its program again.
pub const RESTART: u8 = b'r';

pub const HAS_STDOUT: u8 = 1;
pub const HAS_STDERR: u8 = 2;
/// The process is to send [`LISTEN`].
pub const MUST_LISTEN: u8 = 4;

/// The order to give back the GPU memory that a framework has only cached.
pub const EMPTY_CACHES: u8 = b'c';
/// The order to take Python's global lock, and keep it until [`UNLOCK_PYTHON`]. That keeps a paused worker from its next
/// job even if another program continues it, as a shell's `fg` does.
pub const LOCK_PYTHON: u8 = b'l';
pub const UNLOCK_PYTHON: u8 = b'n';
/// The order to give up all work and memory, and to sleep until killed.
pub const GIVE_UP: u8 = b'u';

/// The file with this prefix and a process's id says for how long that process's time limits have stood still: eight
/// bytes, little-endian, in nanoseconds.
pub const CLOCK_PREFIX: &str = "clock-";
/// A file with this prefix and a Python's id exists once a process below that Python has opened a GPU.
pub const RUNNER_PREFIX: &str = "runner-";

/// The programs whose time limits the hook can stop.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum LimitKeeper {
    Ctest = 1,
    Meson,
    Lit,
    Timeout,
    /// Any other Python. Its `subprocess` has a clock for each child, under that child's id.
    Python,
}

impl LimitKeeper {
    /// Recognises a program by its arguments. A Python program is named by one of the first few.
    pub fn of<'a>(words: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let mut names = words.map(|word| word.rsplit(|&byte| byte == b'/').next().unwrap_or(word));
        match names.next()? {
            b"ctest" | b"ctest3" => Some(Self::Ctest),
            b"timeout" => Some(Self::Timeout),
            first if first.starts_with(b"python") => match names.find(|name| !name.starts_with(b"-")) {
                Some(b"meson" | b"meson.py") => Some(Self::Meson),
                Some(b"lit" | b"lit.py" | b"llvm-lit") => Some(Self::Lit),
                _ => Some(Self::Python),
            },
            _ => None,
        }
    }
}
