//! The files that one compile has really used. The supervisor's watcher logs each access, and the compile's shim
//! reads the log when the compile has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use memchr::memmem;
use platform::access::{self, AccessKind, AccessedPath};
use platform::files;
use platform::text::OsStrExt;
use tempfile::NamedTempFile;

use crate::compilers::CompilerCall;
use crate::shard::shared::{ACCESS_LOG_PREFIX, ShardVariable};

// An entry of the log is one of these letters, a directory, and a path relative to that directory. A zero byte ends
// each of the three.
const LOOK: &[u8] = b"l";
const READ: &[u8] = b"r";
const RUN: &[u8] = b"x";
const WRITE: &[u8] = b"w";
const APPEND: &[u8] = b"a";
const UNKNOWN: &[u8] = b"?";

pub struct AccessLog(NamedTempFile);

#[derive(Debug, thiserror::Error)]
pub enum UnusableAccessLog {
    #[error("its access log cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("the watcher could not tell which file one of its accesses was to")]
    UnknownPath,
    #[error("the watcher did not see it write its object")]
    ObjectNotSeen,
}

/// What a compile has done with files. Relative paths start from the compile's working directory. The C library and
/// its tables are left out.
#[derive(Default)]
pub struct FileUse {
    /// The files that the compile has read, other than its own temporary files.
    pub read: BTreeSet<PathBuf>,
    /// The programs that the compile has run.
    pub programs: BTreeSet<PathBuf>,
    /// The paths at which the compile has looked for a file, and found none.
    pub absent: BTreeSet<PathBuf>,
    /// The directories in which the compile has asked for a file without opening it, as a compiler driver does
    /// along its search path.
    pub searched: BTreeSet<PathBuf>,
    /// The files that the compile has left behind, apart from its object.
    pub other_outputs: Vec<PathBuf>,
}

/// Appends one access to a log. `path` is `None` if the watcher could not read it from the process.
pub fn add(log: &mut File, kind: AccessKind, path: Option<&AccessedPath>) -> io::Result<()> {
    let letter = match kind {
        AccessKind::Look => LOOK,
        AccessKind::Read => READ,
        AccessKind::Run => RUN,
        AccessKind::Append => APPEND,
        AccessKind::Write | AccessKind::Remove | AccessKind::MoveAway | AccessKind::Replace => WRITE,
    };
    let parts = path.map_or([UNKNOWN, b"", b"", b""], |AccessedPath { base, spelt }| {
        [letter, base.as_os_str().as_bytes(), spelt.as_os_str().as_bytes(), b""]
    });
    log.write_all(&parts.join(&0))
}

/// Removes a log to which an entry could not be added. The log would otherwise pass for a complete one.
pub fn discard(log: &Path, error: &io::Error) {
    log::debug!("{} is discarded: {error}", log.display());
    let _ = fs::remove_file(log);
}

impl AccessLog {
    /// Makes a log, and marks the environment of `call` so that the watcher logs the call's accesses there.
    pub fn attach(shared: &Path, call: &mut CompilerCall) -> Result<Self> {
        let file = tempfile::Builder::new().prefix(ACCESS_LOG_PREFIX).tempfile_in(shared)?;
        let value = ShardVariable::Watched(files::name_of(&file.path()).to_owned()).value();
        call.env.push((ShardVariable::NAME.into(), Some(value)));
        Ok(Self(file))
    }

    /// Sorts the logged accesses of `call`, which has ended.
    pub fn read(self, call: &CompilerCall) -> Result<FileUse, UnusableAccessLog> {
        let bytes = fs::read(self.0.path())?;
        let parts: Vec<_> = bytes.split(|&byte| byte == 0).collect();
        let mut letters = BTreeMap::<PathBuf, BTreeSet<&[u8]>>::new();
        for entry in parts.chunks_exact(3) {
            let [base, spelt] = [entry[1], entry[2]].map(|part| Path::new(OsStr::from_bytes(part)));
            if entry[0] == UNKNOWN {
                return Err(UnusableAccessLog::UnknownPath);
            }
            let path = if base == call.cwd { spelt.to_owned() } else { base.join(spelt) };
            letters.entry(path).or_default().insert(entry[0]);
        }
        let real = |path: &Path| files::resolve(call.cwd.join(path)).ok().filter(|file| file.is_file());
        let writes = |letters: &BTreeSet<&[u8]>| letters.contains(WRITE) || letters.contains(APPEND);
        let written: BTreeSet<_> =
            letters.iter().filter(|(_, kinds)| writes(kinds)).flat_map(|(path, _)| real(path)).collect();
        let object = real(&call.product())
            .filter(|object| written.contains(object))
            .ok_or(UnusableAccessLog::ObjectNotSeen)?;
        // Response files do not count as inputs, since their flags are in the key already, without machine paths.
        let response_files: Vec<_> = call.response_files().iter().flat_map(|file| real(file)).collect();

        let mut used = FileUse::default();
        for (path, kinds) in letters.into_iter().filter(|(path, _)| !access::is_system_file(path)) {
            match real(&path) {
                None if writes(&kinds) => {}
                None => {
                    used.searched.extend(path.parent().filter(|_| kinds.contains(LOOK)).map(Path::to_owned));
                    used.absent.insert(path);
                }
                Some(file) if file == object || response_files.contains(&file) => {}
                // A wrapper script may append to a log of its calls, which is not an output of this compile.
                Some(_) if kinds.contains(APPEND) && !kinds.contains(WRITE) && !is_named_by(call, &path) => {}
                Some(_) if writes(&kinds) => used.other_outputs.push(path),
                Some(file) if written.contains(&file) => {}
                Some(_) if kinds.contains(RUN) => _ = used.programs.insert(path),
                Some(_) if kinds.contains(READ) => _ = used.read.insert(path),
                Some(_) => {}
            }
        }
        Ok(used)
    }
}

/// Whether one of the call's flags names `file`, or `file` is named after the call's source or object.
fn is_named_by(call: &CompilerCall, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_bytes();
    let stems = call.sources.iter().chain(&call.output).filter_map(|path| path.file_stem());
    call.expanded.iter().any(|word| memmem::find(word.as_bytes(), name).is_some())
        || stems
            .into_iter()
            .any(|stem| name.strip_prefix(stem.as_bytes()).is_some_and(|rest| rest.starts_with(b".")))
}
