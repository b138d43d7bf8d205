//! The GNU make jobserver: a pool of tokens, one for each command that may run beyond a client's first.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

use super::sys::sync::Semaphore;

/// The most jobs that a pool serves, which is make's own limit.
pub const MOST_JOBS: u32 = 4096;

/// A named semaphore, which make and ninja 1.13 open. The `jobserver` crate is not used, because its pool cannot
/// grow.
pub struct Jobserver {
    semaphore: Semaphore,
    name: String,
}

impl Jobserver {
    /// Makes a pool for `jobs` commands at once. No file is created: `spare_path` is only hashed into the
    /// semaphore's name.
    pub fn create(spare_path: &Path, jobs: u32) -> io::Result<Self> {
        let name = format!("ramjob_{:016x}", RandomState::new().hash_one(spare_path));
        let pool = Self { semaphore: Semaphore::create(&name)?, name };
        pool.add(jobs.clamp(1, MOST_JOBS) - 1).map(|()| pool)
    }

    /// Whether the program `make` can join a pool. The makes of MSYS2 and Cygwin cannot, since they expect POSIX
    /// descriptors. They are known by the library that they load.
    pub fn suits(make: &Path) -> bool {
        let code = fs::read(make).unwrap_or_default();
        let loads = |library: &str| code.windows(library.len()).any(|text| text == library.as_bytes());
        !loads("msys-2.0.dll") && !loads("msys-1.0.dll") && !loads("cygwin1.dll")
    }

    /// The value for `--jobserver-auth`.
    pub fn auth(&self) -> String {
        self.name.clone()
    }

    /// Always `true`, since a semaphore is opened by its name, and need not be inherited.
    pub fn is_inherited(_auth: &str) -> bool {
        true
    }

    pub fn add(&self, tokens: u32) -> io::Result<()> {
        if tokens == 0 { Ok(()) } else { self.semaphore.release(tokens) }
    }

    /// Takes up to `most` free tokens out of the pool, and returns how many there were.
    pub fn remove(&self, most: u32) -> u32 {
        (0..most).take_while(|_| self.semaphore.try_acquire()).count() as u32
    }
}
