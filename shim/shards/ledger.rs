//! What `run` and the shims of one sharded build tell each other, through its scratch directory.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::digest;
use jobserver_broker::raw_path::RawPath;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Holds the ledger's path within a sharded build. It is empty for compiles that must really run.
pub const VARIABLE: &str = "_RAMJOB_LEDGER";

/// What is filed once under a name.
#[derive(Clone, Copy, Debug)]
pub enum Shelf {
    // What `run` sets up. These have no name.
    Seat,
    Plan,
    Assembly,
    /// By source: what the shards hold of it.
    Candidates,
    /// By object: the shard that a listed compile belongs to.
    Owner,
    /// By path and by content: the objects of a build that selects its own sources.
    Selected,
    /// By placeholder.
    Recipe,
    Revived,
    Real,
    /// By compiler.
    Version,
    Template,
    Source,
    Binary,
    /// By process or database: those that have been looked at.
    Caller,
    Divided,
}

/// What the shims add to as the build goes.
#[derive(Clone, Copy, Debug)]
pub enum List {
    /// Every source that could be sharded, and each that is.
    Sources,
    Met,
    /// The compiles that every shard has to run.
    Undivided,
    /// Not empty if a build tool has listed its compiles; this shard's part of them.
    Listed,
    Due,
    /// This shard's real work.
    Started,
    Done,
    /// What to sweep away, and where to look for copies.
    Outputs,
    Places,
    /// The shape of each link that a placeholder answered.
    Links,
    UnderPython,
    /// How `--assemble` fared with each sharded file.
    Reused,
    Misses,
}

pub struct Ledger {
    dir: PathBuf,
}

impl Ledger {
    pub fn in_scratch(scratch: &Path) -> Self {
        Self::at(scratch.join("shards"))
    }

    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    /// Makes the directory, and gives the time by the clock that stamps files, which lags the real one.
    pub fn create(&self) -> Result<SystemTime> {
        fs::create_dir_all(&self.dir).with_context(|| self.trouble())?;
        Ok(fs::metadata(&self.dir)?.modified()?)
    }

    /// Files a value at one stroke. The first that is filed under a name stays.
    pub fn put(&self, shelf: Shelf, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.dir).with_context(|| self.trouble())?;
        draft.write_all(&serde_json::to_vec(value)?).with_context(|| self.trouble())?;
        match draft.persist_noclobber(self.file(shelf, name)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                Err(failure.error).context(self.trouble())
            }
            _ => Ok(()),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, shelf: Shelf, name: impl AsRef<Path>) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(shelf, name)).ok()?).ok()
    }

    /// The value under a name, which only the first to ask works out.
    pub fn once<T>(&self, shelf: Shelf, name: impl AsRef<Path>, make: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let name = name.as_ref();
        if let Some(value) = self.get(shelf, name) {
            return Ok(value);
        }
        let lock =
            File::create(self.file(shelf, name).with_extension("lock")).with_context(|| self.trouble())?;
        // Without locks the work is merely done twice.
        let _ = lock.lock();
        self.get(shelf, name)
            .map_or_else(|| make().and_then(|value| self.put(shelf, name, &value).map(|()| value)), Ok)
    }

    /// Adds to a list. Any number of processes may do so at once.
    pub fn add(&self, list: List, value: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(value)? + "\n";
        let file = File::options().append(true).create(true).open(self.dir.join(format!("{list:?}")));
        file.and_then(|mut file| file.write_all(line.as_bytes())).with_context(|| self.trouble())
    }

    pub fn list<T: DeserializeOwned>(&self, list: List) -> Vec<T> {
        let text = fs::read_to_string(self.dir.join(format!("{list:?}"))).unwrap_or_default();
        text.lines().flat_map(serde_json::from_str).collect()
    }

    pub fn paths(&self, list: List) -> Vec<PathBuf> {
        self.list::<RawPath>(list).into_iter().map(|path| path.0).collect()
    }

    pub fn file(&self, shelf: Shelf, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(format!("{shelf:?}-{}", digest::hex([name.as_ref().as_os_str().as_bytes()])))
    }

    fn trouble(&self) -> String {
        format!("cannot write in {}", self.dir.display())
    }
}
