//! The GNU make jobserver: a pool of tokens, one for each command that may run beyond a client's first.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::sys;

/// The most jobs that a pool can serve. A token is one byte in a pipe, and every pipe has room for this many.
pub const MOST_JOBS: u32 = 4096;
/// The pool's descriptors get numbers from here up, far from those that a program opens first. Python closes
/// inherited descriptors for its children. A make below it must then find them closed, and not take some other file
/// for the pool.
const LOWEST_DESCRIPTOR: i32 = 200;

/// A pool that this process serves and its children inherit. The `jobserver` crate is not used, because its pool
/// cannot grow.
pub struct Jobserver {
    /// This process's own, non-blocking descriptor for the FIFO.
    own: File,
    /// The blocking descriptors from which children read tokens, and to which they write them back.
    inherited: [OwnedFd; 2],
}

impl Jobserver {
    /// Makes a pool for `jobs` commands at once. A FIFO is created at `spare_path`, and unlinked once it is open.
    pub fn create(spare_path: &Path, jobs: u32) -> io::Result<Self> {
        let _ = fs::remove_file(spare_path);
        mkfifo(spare_path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Opening a FIFO for both reading and writing never blocks.
        let open = |flags| File::options().read(true).write(true).custom_flags(flags).open(spare_path);
        let end = || {
            let file = open(0)?;
            sys::inheritable_copy(file.as_fd(), LOWEST_DESCRIPTOR)
                .or_else(|_| sys::inheritable_copy(file.as_fd(), 3))
        };
        let pool = Self { inherited: [end()?, end()?], own: open(libc::O_NONBLOCK)? };
        pool.add(jobs.clamp(1, MOST_JOBS) - 1)?;
        fs::remove_file(spare_path).map(|()| pool)
    }

    /// Always `true`: any make can join a pool.
    pub fn suits(_make: &Path) -> bool {
        true
    }

    /// The value for `--jobserver-auth`. It names descriptors, the only form that make knows before 4.4.
    pub fn auth(&self) -> String {
        format!("{},{}", self.inherited[0].as_raw_fd(), self.inherited[1].as_raw_fd())
    }

    /// Whether this process has inherited the pool that has this [`Self::auth`]. make closes the descriptors for a
    /// recipe that is not marked as recursive.
    pub fn is_inherited(auth: &str) -> bool {
        auth.split(',')
            .all(|fd| fs::metadata(format!("/dev/fd/{fd}")).is_ok_and(|file| file.file_type().is_fifo()))
    }

    pub fn add(&self, tokens: u32) -> io::Result<()> {
        (&self.own).write_all(&vec![b'+'; tokens as usize])
    }

    /// Takes up to `most` free tokens out of the pool, and returns how many there were.
    pub fn remove(&self, most: u32) -> u32 {
        (&self.own).read(&mut vec![0; most as usize]).unwrap_or(0) as u32
    }
}
