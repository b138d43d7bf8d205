//! A private directory that lasts as long as one build.

use std::io;
use std::path::{Path, PathBuf};

use jobserver_broker::model::{BuildId, RawPath};
use jobserver_broker::store::{RuntimeDir, runtime};
use platform::files;
use platform::process::ProcessId;
use serde::{Deserialize, Serialize};

/// It is made when it is first needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    parent: RuntimeDir,
    dir: RawPath,
}

impl Scratch {
    /// If the build's `anchor` dies without removing it, the broker does.
    pub fn new(parent: RuntimeDir, anchor: ProcessId, build: BuildId) -> Self {
        Self { dir: RawPath(parent.path().join(runtime::scratch_name(anchor, build.0))), parent }
    }

    pub fn make(&self) -> io::Result<&Path> {
        if !self.dir.is_dir() {
            self.parent.ensure()?;
            files::make_private(&self.dir)?;
        }
        Ok(&self.dir)
    }

    /// The same, for a caller that can do without it if it cannot be made.
    pub fn path(&self) -> &Path {
        self.make().unwrap_or(&self.dir)
    }

    /// Writes `text` to the file `name` in the subdirectory `folder`, and returns the file's path.
    pub fn write(&self, folder: &str, name: &str, text: &str) -> io::Result<PathBuf> {
        let dir = self.make()?.join(folder);
        files::make_private(&dir)?;
        files::replace(&dir.join(name), |draft| std::fs::write(draft, text))?;
        Ok(dir.join(name))
    }

    /// A directory in which shims leave notes for `reader`. Builds from one shell share their scratch.
    pub fn inbox(&self, reader: ProcessId) -> PathBuf {
        let inbox = self.path().join(format!("for-{reader}"));
        let _ = files::make_new_private(&inbox);
        inbox
    }
}
