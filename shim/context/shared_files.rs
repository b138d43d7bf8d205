//! Small JSON files through which the processes of one build share what they know.
//!
//! Each list or map is declared once, as a constant with a name and a type. Its directory is given at each
//! use.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jobserver_broker::model::digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A list to which any number of processes may add at once.
pub struct SharedList<T>(&'static str, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> SharedList<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn add(&self, dir: &Path, item: &T) -> Result<()> {
        // The line is appended in one write, so that the lines of parallel shims do not mix.
        let line = serde_json::to_string(item)? + "\n";
        let file = File::options().append(true).create(true).open(dir.join(self.0));
        file.and_then(|mut file| file.write_all(line.as_bytes())).with_context(|| cannot_write(dir))
    }

    /// The items so far. A missing file is an empty list, and a damaged line is skipped.
    pub fn read(&self, dir: &Path) -> Vec<T> {
        fs::read_to_string(dir.join(self.0))
            .unwrap_or_default()
            .lines()
            .flat_map(serde_json::from_str)
            .collect()
    }

    /// Reads the list, and empties it.
    pub fn take(&self, dir: &Path) -> Vec<T> {
        let items = self.read(dir);
        let _ = fs::remove_file(dir.join(self.0));
        items
    }
}

/// Values by key, with one file for each key. The first value that is put under a key stays.
pub struct SharedMap<T>(&'static str, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> SharedMap<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn put(&self, dir: &Path, key: impl AsRef<Path>, value: &T) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(dir).with_context(|| cannot_write(dir))?;
        draft.write_all(&serde_json::to_vec(value)?).with_context(|| cannot_write(dir))?;
        match draft.persist_noclobber(self.file(dir, key)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                Err(failure.error).context(cannot_write(dir))
            }
            _ => Ok(()),
        }
    }

    pub fn get(&self, dir: &Path, key: impl AsRef<Path>) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(dir, key)).ok()?).ok()
    }

    pub fn has(&self, dir: &Path, key: impl AsRef<Path>) -> bool {
        self.file(dir, key).exists()
    }

    /// The value under `key`. The first process to ask computes it with `make`, and the others wait for that.
    pub fn once(&self, dir: &Path, key: impl AsRef<Path>, make: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.get(dir, &key) {
            return Ok(value);
        }
        let lock =
            File::create(self.file(dir, &key).with_extension("lock")).with_context(|| cannot_write(dir))?;
        // On a file system without locks, the value is merely computed twice.
        let _ = lock.lock();
        self.get(dir, &key)
            .map_or_else(|| make().and_then(|value| self.put(dir, &key, &value).map(|()| value)), Ok)
    }

    /// The file for `key`. The key's owner may use the same name with another extension for files of its own.
    pub fn file(&self, dir: &Path, key: impl AsRef<Path>) -> PathBuf {
        dir.join(format!("{}-{}", self.0, digest::hex([key.as_ref().as_os_str().as_encoded_bytes()])))
    }
}

fn cannot_write(dir: &Path) -> String {
    format!("cannot write in {}", dir.display())
}
