//! The files that one compile has really used. The supervisor logs each access, and the shim reads the log.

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

/// The name of the log, in the shared directory, for the processes of a compile that is watched.
pub const VARIABLE: &str = "_RAMJOB_ACCESS_LOG";

/// An entry is one of these letters, a directory, and a path from there. A zero byte ends each of the three.
const LOOK: &[u8] = b"l";
const READ: &[u8] = b"r";
const RUN: &[u8] = b"x";
const WRITE: &[u8] = b"w";
const APPEND: &[u8] = b"a";
const UNKNOWN: &[u8] = b"?";

pub struct AccessLog(NamedTempFile);

/// A path that is relative counts from the compile's working directory.
#[derive(Default)]
pub struct FileUse {
    /// The files that it has read or run, other than its own temporary ones.
    pub read: BTreeSet<PathBuf>,
    pub programs: BTreeSet<PathBuf>,
    /// Where it has looked for a file, and found none.
    pub absent: BTreeSet<PathBuf>,
    /// The directories in which it has asked for a file without opening it, as a driver does along its search path.
    pub searched: BTreeSet<PathBuf>,
    /// What it has left behind beside its object.
    pub other_outputs: Vec<PathBuf>,
}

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

/// Gives up a log that lacks an entry, since it would pass for a whole one.
pub fn discard(log: &Path) {
    let _ = fs::remove_file(log);
}

impl AccessLog {
    /// Has the supervisor log what `call` does.
    pub fn attach(shared: &Path, call: &mut CompilerCall) -> Result<Self> {
        let file = tempfile::Builder::new().prefix("accesses-").tempfile_in(shared)?;
        call.env.push((VARIABLE.into(), file.path().file_name().map(Into::into)));
        Ok(Self(file))
    }

    /// `None` unless the log is whole, and shows the object being written.
    pub fn read(self, call: &CompilerCall) -> Option<FileUse> {
        let bytes = fs::read(self.0.path()).ok()?;
        let parts: Vec<_> = bytes.split(|&byte| byte == 0).collect();
        let mut letters = BTreeMap::<PathBuf, BTreeSet<&[u8]>>::new();
        for entry in parts.chunks_exact(3) {
            let [base, spelt] = [entry[1], entry[2]].map(|part| Path::new(OsStr::from_bytes(part)));
            (entry[0] != UNKNOWN).then_some(())?;
            let path = if base == call.cwd { spelt.to_owned() } else { base.join(spelt) };
            letters.entry(path).or_default().insert(entry[0]);
        }
        let real = |path: &Path| files::resolve(call.cwd.join(path)).ok().filter(|file| file.is_file());
        let writes = |letters: &BTreeSet<&[u8]>| letters.contains(WRITE) || letters.contains(APPEND);
        let written: BTreeSet<_> =
            letters.iter().filter(|(_, did)| writes(did)).flat_map(|(path, _)| real(path)).collect();
        let object = real(&call.product()).filter(|object| written.contains(object))?;
        // Their words are in the key, in terms that hold on every machine.
        let response_files: Vec<_> = call.response_files().iter().flat_map(|file| real(file)).collect();

        let mut used = FileUse::default();
        for (path, did) in letters.into_iter().filter(|(path, _)| !access::is_system_file(path)) {
            match real(&path) {
                None if writes(&did) => {}
                None => {
                    used.searched.extend(path.parent().filter(|_| did.contains(LOOK)).map(Path::to_owned));
                    used.absent.insert(path);
                }
                Some(file) if file == object || response_files.contains(&file) => {}
                // A wrapper may keep a log of its calls, which is no result of this one.
                Some(_) if did.contains(APPEND) && !did.contains(WRITE) && !is_named_by(call, &path) => {}
                Some(_) if writes(&did) => used.other_outputs.push(path),
                Some(file) if written.contains(&file) => {}
                Some(_) if did.contains(RUN) => _ = used.programs.insert(path),
                Some(_) if did.contains(READ) => _ = used.read.insert(path),
                Some(_) => {}
            }
        }
        Some(used)
    }
}

/// Whether a flag names the file, or the file is named after the source or the object.
fn is_named_by(call: &CompilerCall, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_bytes();
    let stems = call.sources.iter().chain(&call.output).filter_map(|path| path.file_stem());
    call.expanded.iter().any(|word| memmem::find(word.as_bytes(), name).is_some())
        || stems
            .into_iter()
            .any(|stem| name.strip_prefix(stem.as_bytes()).is_some_and(|rest| rest.starts_with(b".")))
}
