//! The directory that holds history, logs and shims from one build to the next.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use serde::{Deserialize, Serialize};

use crate::raw_path::RawPath;
use crate::runtime::RuntimeDir;

/// It need not exist or be writable: a build then goes on without history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateDir(RawPath);

impl StateDir {
    /// `RAMJOB_STATE_DIR`, else the XDG state directory, else a private temporary one.
    pub fn locate() -> io::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let chosen = variable("RAMJOB_STATE_DIR")
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("ramjob")))
            .or_else(|| Some(variable("HOME").filter(|home| home.is_dir())?.join(".local/state/ramjob")));
        Self::at(
            &chosen.map_or_else(|| RuntimeDir::locate().map(|runtime| runtime.path().join("state")), Ok)?,
        )
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self(RawPath(path::absolute(path)?.components().collect())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Makes a directory and its missing parents, for this user alone.
pub fn make_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
