//! A GNU jobserver pool.
//!
//! Tokens are anonymous bytes in a FIFO, so the pool only bounds how many commands make, ninja and cargo
//! start; memory is granted at the compiler's shim. Each build has a pool of its own, so the tokens that
//! a killed client takes with it are not missed by any other build.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::unix::sys;

/// Far from the numbers that a program opens first: where Python has closed these, make must find them
/// closed, and not take some other file for the pool.
const LOWEST_DESCRIPTOR: i32 = 200;
/// What an empty pipe is sure to hold.
pub const MOST_JOBS: u32 = 4096;

/// The FIFO, open for as long as this lives, and inherited by children for the sake of make 4.3.
pub struct Pool([OwnedFd; 2]);

impl Pool {
    /// A pool for `jobs` commands at once. Every client starts with one token that is not in the pool.
    pub fn create(fifo: &Path, jobs: u32) -> io::Result<Self> {
        mkfifo(fifo, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let pool = Self::open(fifo)?;
        open(fifo)?.write_all(&vec![b'+'; jobs.clamp(1, MOST_JOBS) as usize - 1])?;
        Ok(pool)
    }

    pub fn open(fifo: &Path) -> io::Result<Self> {
        let end = || {
            let file = open(fifo)?;
            sys::inheritable_copy(file.as_fd(), LOWEST_DESCRIPTOR)
                .or_else(|_| sys::inheritable_copy(file.as_fd(), 3))
        };
        Ok(Self([end()?, end()?]))
    }

    /// The `R,W` form of `--jobserver-auth`, which is the only one that make knows before 4.4.
    pub fn descriptors(&self) -> String {
        format!("{},{}", self.0[0].as_raw_fd(), self.0[1].as_raw_fd())
    }
}

/// Opening both ways never blocks.
fn open(fifo: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(fifo)
}

/// Tokens taken on behalf of a program that cannot take its own. They go back when this is dropped.
pub struct Tokens {
    fifo: File,
    taken: Vec<u8>,
}

impl Tokens {
    /// Takes the tokens that are free just now, up to `most`.
    pub fn take(fifo: &Path, most: u32) -> io::Result<Self> {
        let mut fifo = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(fifo)?;
        let mut taken = vec![0; most as usize];
        let count = fifo.read(&mut taken).unwrap_or(0);
        taken.truncate(count);
        Ok(Self { fifo, taken })
    }

    /// How many commands may run, counting the token that every client starts with.
    pub fn jobs(&self) -> u32 {
        self.taken.len() as u32 + 1
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        // The same bytes, since a server may give them a meaning.
        let _ = self.fifo.write_all(&self.taken);
    }
}
