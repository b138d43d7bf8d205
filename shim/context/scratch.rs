//! A private directory that lasts as long as one build.

use std::io;
use std::path::{Path, PathBuf};

use jobserver_broker::model::{BuildId, RawPath};
use jobserver_broker::store::{RuntimeDir, runtime};
use platform::companion::GpuDir;
use platform::files;
use platform::process::ProcessId;
use serde::{Deserialize, Serialize};

/// The directory is made when it is first needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    parent: RuntimeDir,
    dir: RawPath,
}

impl Scratch {
    /// The supervisor removes the directory at the end of the build. If `anchor` dies first, the broker does.
    pub fn new(parent: RuntimeDir, anchor: ProcessId, build: BuildId) -> Self {
        Self { dir: RawPath(parent.path().join(runtime::scratch_name(anchor, build.0))), parent }
    }

    /// The directory's path, once it exists.
    pub fn make(&self) -> io::Result<&Path> {
        if !self.dir.is_dir() {
            self.parent.ensure()?;
            files::make_private(&self.dir)?;
        }
        Ok(&self.dir)
    }

    /// [`Self::make`] for a caller that handles a missing directory when it reads or writes there.
    pub fn path(&self) -> &Path {
        self.make().unwrap_or(&self.dir)
    }

    pub fn remove(&self) -> io::Result<()> {
        std::fs::remove_dir_all(&self.dir)
    }

    /// Writes `text` to the file `name` in the subdirectory `folder`, and returns the file's path.
    pub fn write(&self, folder: &str, name: &str, text: &str) -> io::Result<PathBuf> {
        let dir = self.make()?.join(folder);
        files::make_private(&dir)?;
        files::replace(&dir.join(name), |draft| std::fs::write(draft, text))?;
        Ok(dir.join(name))
    }

    /// The directory in which the processes that open a GPU find their companions. If it cannot be made, those
    /// processes run as no tasks.
    pub fn gpu_dir(&self) -> GpuDir {
        let dir = self.path().join("gpu");
        let _ = files::make_new_private(&dir);
        GpuDir(dir)
    }

    /// A directory in which shims leave notes for the process `reader`. Each reader has its own, since builds
    /// that are started from one shell share their scratch directory.
    pub fn inbox(&self, reader: ProcessId) -> PathBuf {
        let inbox = self.path().join(inbox_name(reader));
        // Usually the directory exists already. Any other error shows when a note is written.
        let _ = files::make_new_private(&inbox);
        inbox
    }

    /// [`Self::inbox`] for its reader, who need not make it. Removing a directory can take milliseconds.
    pub fn own_inbox(&self) -> PathBuf {
        self.dir.join(inbox_name(ProcessId::current()))
    }
}

fn inbox_name(reader: ProcessId) -> String {
    format!("for-{reader}")
}
