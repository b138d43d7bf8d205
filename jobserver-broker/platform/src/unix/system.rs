//! The facts about the machine and the user that POSIX can tell.

use std::ffi::OsString;
use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{geteuid, gethostname};

use crate::os::dialect;

/// With this many processes to spare, the exact number does not matter.
pub(crate) const PLENTY: u64 = 50_000;

/// Tells this user from the machine's others.
pub fn user() -> String {
    geteuid().to_string()
}

pub fn host_name() -> OsString {
    gethostname().unwrap_or_default()
}

/// How many files a process may have open.
pub fn open_file_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| dialect::usable_open_files(soft))
}

/// Raises that limit as far as this process may, and returns it.
pub fn raise_open_file_limit() -> io::Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let most = dialect::usable_open_files(hard);
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, hard);
    Ok(most)
}
