//! The facts about the machine and the user that POSIX can tell.

use std::ffi::OsString;
use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{geteuid, gethostname};

use crate::os::dialect;

/// When this many more processes can be started, the exact number does not matter.
pub(crate) const PLENTY: u64 = 50_000;

/// A short id for this user, which no other user of the machine has.
pub fn user() -> String {
    geteuid().to_string()
}

/// The cores that this process's children can use.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub fn host_name() -> OsString {
    gethostname().unwrap_or_default()
}

/// How many files a process may have open.
pub fn open_file_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| dialect::usable_open_files(soft))
}

/// Raises the limit on open files as far as this process may, and returns the new limit.
pub fn raise_open_file_limit() -> io::Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let most = dialect::usable_open_files(hard);
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, most, hard) {
        log::debug!("the limit on open files cannot be raised to {most}: {error}");
    }
    Ok(most)
}
