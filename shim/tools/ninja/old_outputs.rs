//! Keeping the files that ninja deletes when it is interrupted.
//!
//! On Ctrl-C ninja deletes the output of each started command that has a depfile, even one that was never touched.
//! With look-ahead that is dozens of files, where a plain ninja loses only those that it is rewriting. So each is held
//! open while its command lasts, and is put back afterwards as it was. It is still out of date then.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::process::{Process, ProcessId};
use tempfile::NamedTempFile;

pub struct OldOutputs {
    /// A file that is newer than this is no old output. Its command may have begun it before it was first seen.
    ninja_began: SystemTime,
    /// `None` for a command that names no output which exists.
    of_running: HashMap<Process, Option<OldOutput>>,
    /// Their commands may have ended of an interruption that this process is yet to hear of.
    of_ended: Vec<OldOutput>,
}

struct OldOutput {
    path: PathBuf,
    file: File,
    was: std::fs::Metadata,
}

impl Default for OldOutputs {
    fn default() -> Self {
        Self { ninja_began: SystemTime::now(), of_running: HashMap::new(), of_ended: Vec::new() }
    }
}

impl OldOutputs {
    /// Holds the output of a command of ninja's. In the middle of an exec a process has no arguments, so this is to be
    /// called at every look.
    pub fn hold(&mut self, command: Process) {
        // On Windows an open file cannot be replaced.
        if HAS_COMMAND_STRINGS || self.of_running.contains_key(&command) {
            return;
        }
        let arguments = command.pid.arguments();
        if !arguments.is_empty() {
            let is_old = |output: &OldOutput| output.was.modified().is_ok_and(|at| at < self.ninja_began);
            self.of_running.insert(command, OldOutput::of(command.pid, &arguments).filter(is_old));
        }
    }

    pub fn note_end(&mut self, command: Process) {
        self.of_ended.extend(self.of_running.remove(&command).flatten());
    }

    pub fn let_go_of_ended(&mut self) {
        self.of_ended.clear();
    }

    /// Puts back each that is gone although nothing has written to it.
    pub fn restore(self) {
        for output in self
            .of_running
            .into_values()
            .flatten()
            .chain(self.of_ended)
            .filter(|output| !output.path.exists())
        {
            if let Err(error) = output.restore() {
                log::debug!("{} cannot be put back: {error}", output.path.display());
            }
        }
    }
}

impl OldOutput {
    fn of(command: ProcessId, arguments: &[OsString]) -> Option<Self> {
        // A shell may have become the compiler's shim already.
        let words = match arguments {
            [_, flag, script] if flag == "-c" => shlex::split(script.to_str()?)?,
            words => words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        };
        let named = words.windows(2).rfind(|pair| pair[0] == "-o" || pair[0] == ">")?;
        let path = command.working_dir()?.join(&named[1]);
        let was = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        Some(Self { file: File::open(&path).ok()?, path, was })
    }

    fn restore(&self) -> io::Result<()> {
        let (now, modified) = (self.file.metadata()?, self.was.modified()?);
        if (now.len(), now.modified()?) != (self.was.len(), modified) {
            return Ok(());
        }
        let mut copy = NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        io::copy(&mut &self.file, copy.as_file_mut())?;
        copy.as_file().set_permissions(self.was.permissions())?;
        copy.as_file().set_modified(modified)?;
        copy.persist_noclobber(&self.path).map(drop).map_err(|failure| failure.error)
    }
}
