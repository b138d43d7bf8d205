//! Keeping the files that ninja deletes when it is interrupted.
//!
//! On Ctrl-C ninja deletes the output of each started command that has a depfile, even if the command has not touched
//! that file. With look-ahead that is dozens of files, where a plain ninja loses only those that it is rewriting. So
//! ninja's shim keeps each old output open while its command lasts, and puts the file back after an interruption. The
//! file gets its old modification time, so ninja still finds it out of date.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::process::{Process, ProcessId};
use tempfile::NamedTempFile;

use crate::shell;

pub struct OldOutputs {
    /// Only files from before this time are kept. A newer file was written by this build's command, before the shim
    /// noticed that command.
    ninja_began: SystemTime,
    /// By command. `None` for a command that has no old output.
    of_running: HashMap<Process, Option<OldOutput>>,
    /// The outputs of commands that have just ended, perhaps of a Ctrl-C that has not reached this process yet.
    of_ended: Vec<OldOutput>,
}

struct OldOutput {
    path: PathBuf,
    file: File,
    /// The file's metadata when it was opened.
    was: std::fs::Metadata,
}

impl Default for OldOutputs {
    fn default() -> Self {
        Self { ninja_began: SystemTime::now(), of_running: HashMap::new(), of_ended: Vec::new() }
    }
}

impl OldOutputs {
    /// Opens the old output of one of ninja's commands, unless that has been done. Call this at every tick, since a
    /// process shows no arguments in the middle of an exec.
    pub fn keep_open(&mut self, command: Process) {
        // On Windows the command could not replace a file that is open here.
        if HAS_COMMAND_STRINGS || self.of_running.contains_key(&command) {
            return;
        }
        let arguments = command.pid.arguments();
        if !arguments.is_empty() {
            let is_old =
                |output: &OldOutput| output.was.modified().is_ok_and(|written| written < self.ninja_began);
            self.of_running.insert(command, OldOutput::of(command.pid, &arguments).filter(is_old));
        }
    }

    pub fn note_end(&mut self, command: Process) {
        self.of_ended.extend(self.of_running.remove(&command).flatten());
    }

    pub fn close_ended(&mut self) {
        self.of_ended.clear();
    }

    /// Puts back each old output that has been deleted although its command had not written to it.
    pub fn restore(self) {
        let outputs = self.of_running.into_values().flatten().chain(self.of_ended);
        for output in outputs.filter(|output| !output.path.exists()) {
            if let Err(error) = output.restore() {
                log::debug!("{} cannot be put back: {error}", output.path.display());
            }
        }
    }
}

impl OldOutput {
    /// The file that `arguments` name after their last `-o` or `>`. `None` if no such regular file exists.
    fn of(command: ProcessId, arguments: &[OsString]) -> Option<Self> {
        // The command is `sh -c SCRIPT`, unless the shell has already replaced itself with the compiler's shim.
        let words = match arguments {
            [_, flag, script] if flag == "-c" => shell::split(script.to_str()?)?,
            words => words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        };
        let named = words.windows(2).rfind(|pair| pair[0] == "-o" || pair[0] == ">")?;
        let path = command.working_dir()?.join(&named[1]);
        let was = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        match File::open(&path) {
            Ok(file) => Some(Self { path, file, was }),
            Err(error) => {
                log::debug!("{} would be lost on Ctrl-C, since it cannot be opened: {error}", path.display());
                None
            }
        }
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
