//! Asking ninja for a compilation database: the source, output and command of each rule that a build needs.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::Deserialize;

use super::args::NinjaArgs;

/// One entry of a compilation database, as `ninja -t compdb` prints it and as `compile_commands.json` has it.
#[derive(Deserialize)]
pub struct CompdbEntry {
    /// Where the command runs.
    pub directory: PathBuf,
    /// The command's first input, which is a compile's source.
    pub file: PathBuf,
    pub output: Option<PathBuf>,
    /// The command as a shell reads it. An entry has either this or `arguments`.
    pub command: Option<String>,
    pub arguments: Option<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoCompdb {
    #[error("cannot run ninja: {0}")]
    CannotRun(io::Error),
    /// With the first line of ninja's own message.
    #[error("{0}")]
    NinjaFailed(String),
    #[error("ninja's compilation database cannot be read: {0}")]
    Unreadable(serde_json::Error),
}

/// Whether a plain `ninja` finds a manifest in `dir`.
pub fn is_build_dir(dir: &Path) -> bool {
    NinjaArgs::in_dir(dir).manifest().is_some()
}

/// The entries that `ninja` needs for the targets in `args`, whether or not they are up to date. `dir` is the
/// directory that ninja works in, after any `-C` in `args`.
pub fn needed_entries(ninja: &Path, dir: &Path, args: &[OsString]) -> Result<Vec<CompdbEntry>, NoCompdb> {
    let line = NinjaArgs { dir: dir.to_owned(), ..NinjaArgs::read(args) };
    let run_tool = |tool: &str, targets: &[OsString]| {
        let output = line.query(ninja).args(["-t", tool]).args(targets).stderr(Stdio::piped()).output();
        let output = output.map_err(NoCompdb::CannotRun)?;
        if platform::exit::is_abnormal(output.status) {
            return Err(NoCompdb::CannotRun(io::Error::other(format!("it ended with {}", output.status))));
        } else if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            return Err(NoCompdb::NinjaFailed(message.lines().next().unwrap_or("ninja failed").to_owned()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    // `-t compdb` takes no targets, so `-t commands` says which of its entries are needed.
    let commands = run_tool("commands", &line.targets)?;
    let needed: HashSet<_> = commands.lines().collect();
    let mut entries: Vec<CompdbEntry> =
        serde_json::from_str(&run_tool("compdb", &[])?).map_err(NoCompdb::Unreadable)?;
    entries.retain(|entry| entry.command.as_deref().is_some_and(|command| needed.contains(command)));
    // The directory in the JSON has lost any bytes that are not UTF-8.
    for entry in &mut entries {
        entry.directory = dir.to_owned();
    }
    Ok(entries)
}
