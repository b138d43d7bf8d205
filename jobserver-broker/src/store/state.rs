//! The directory that keeps history, logs and shims from one build to the next.

use std::path::{self, Path, PathBuf};
use std::{env, io};

use platform::files;
use serde::{Deserialize, Serialize};

use super::runtime::RuntimeDir;
use crate::model::RawPath;

/// The directory need not exist or be writable: a build then goes on without history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateDir(RawPath);

impl StateDir {
    /// `RAMJOB_STATE_DIR`, else the user's state directory, else a private temporary one.
    pub fn locate() -> io::Result<Self> {
        let named = env::var_os("RAMJOB_STATE_DIR").filter(|value| !value.is_empty()).map(PathBuf::from);
        let chosen = named.or_else(|| Some(files::user_state_dir()?.join("ramjob")));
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
