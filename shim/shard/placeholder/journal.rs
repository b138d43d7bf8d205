//! The files that a shard's build has changed, each with its earlier content, so that the file can be put back.
//!
//! The journal is the folder `undo` in the shard's own folder, where it survives a kill. It has three lists of JSON
//! lines, and a copy of each earlier file. A later release of ramjob may have to clean up from it, so the format is
//! versioned.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::RawPath;
use platform::files::{self, FileId};
use serde::{Deserialize, Serialize};

use super::search::{self, Finding};
use crate::context::SharedList;

const FOLDER: &str = "undo";
const VERSION: u32 = 1;
const HEADER_FILE: &str = "header.jsonl";
/// One line, which is there from the start of a run until the run has been cleaned up.
const HEADER: SharedList<JournalHeader> = SharedList::new(HEADER_FILE);
const CHANGES: SharedList<FileChange> = SharedList::new("changes.jsonl");
/// The files that were written from a placeholder, directly or through pipes and other files.
const DERIVED: SharedList<RawPath> = SharedList::new("derived.jsonl");

pub struct Journal {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct JournalHeader {
    ramjob_journal: u32,
    /// The id of the run whose placeholders the changed files may contain.
    run: String,
}

/// A path as it was just before the build first changed it.
#[derive(Serialize, Deserialize)]
pub struct FileChange {
    pub path: RawPath,
    pub at: SystemTime,
    /// `None` if the path did not exist.
    earlier: Option<EarlierFile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EarlierFile {
    /// `copy` is the name of the saved copy in the journal's folder. `identity` tells the same file from a new file
    /// at the same path. `born` is when the file was created, where the file system knows that.
    File { copy: String, modified: SystemTime, identity: String, born: Option<SystemTime> },
    /// A symbolic link, with its target.
    Link(RawPath),
}

impl FileChange {
    /// Whether the path had a file from before the build `began`. A file that the build has made under another
    /// name, and then moved here, does not count.
    pub fn had_a_file_before(&self, began: SystemTime) -> bool {
        match &self.earlier {
            Some(EarlierFile::File { born, .. }) => born.is_none_or(|born| born <= began),
            earlier => earlier.is_some(),
        }
    }
}

impl Journal {
    pub fn of(shard_folder: &Path) -> Self {
        Self { folder: shard_folder.join(FOLDER) }
    }

    pub fn begin(&self, run: &str) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        HEADER.add(&self.folder, &JournalHeader { ramjob_journal: VERSION, run: run.to_owned() })
    }

    /// The id of the run that has begun this journal, if that run has not been cleaned up yet.
    pub fn open_run(&self) -> Result<Option<String>> {
        let Some(header) = HEADER.read(&self.folder).pop() else { return Ok(None) };
        ensure!(
            header.ramjob_journal <= VERSION,
            "a newer ramjob wrote {}; choose another --shard-dir",
            self.folder.display()
        );
        Ok(Some(header.run))
    }

    pub fn is_open(&self) -> bool {
        self.folder.join(HEADER_FILE).exists()
    }

    /// Closes the journal, and removes it. The header goes first, so that a half-removed journal is never open.
    pub fn end(&self) {
        HEADER.take(&self.folder);
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            log::debug!("{} is left behind: {error}", self.folder.display());
        }
    }

    /// Saves what is at `path`. Call this before the path is written, replaced or removed.
    pub fn note(&self, path: &Path) -> Result<()> {
        let earlier = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => Some(EarlierFile::Link(RawPath(fs::read_link(path)?))),
            Ok(metadata) if metadata.is_file() => {
                let copy = tempfile::Builder::new().prefix("file-").tempfile_in(&self.folder)?;
                let copy = copy.into_temp_path();
                fs::copy(path, &copy).with_context(|| format!("cannot keep a copy of {}", path.display()))?;
                let copy = files::name_of(&copy.keep()?).to_owned();
                let (modified, born) = (metadata.modified()?, metadata.created().ok());
                Some(EarlierFile::File { copy, modified, identity: identity(path), born })
            }
            Ok(_) => return Ok(()),
            Err(_) => None,
        };
        CHANGES
            .add(&self.folder, &FileChange { path: RawPath(path.to_owned()), at: SystemTime::now(), earlier })
    }

    /// Notes a file that the build is writing from the bytes of a placeholder.
    pub fn note_derived(&self, path: &Path) -> Result<()> {
        DERIVED.add(&self.folder, &RawPath(path.to_owned()))
    }

    /// The files that were written from a placeholder. Readable text is left out, since it may be a log. So text
    /// that the build has worked out from a placeholder, such as a checksum, stays behind.
    pub fn derived(&self) -> BTreeSet<PathBuf> {
        let paths = DERIVED.read(&self.folder).into_iter().map(|path| path.0);
        paths.filter(|path| path.is_file() && !path.is_symlink() && !search::is_readable_text(path)).collect()
    }

    /// The first change of each path.
    pub fn changes(&self) -> BTreeMap<PathBuf, FileChange> {
        let (mut changes, mut first_copies) = (BTreeMap::new(), BTreeMap::new());
        for mut change in CHANGES.read(&self.folder) {
            // A file with several hard links may have been changed through another link already, so the first copy
            // counts.
            if let Some(earlier @ EarlierFile::File { identity, .. }) = &change.earlier {
                change.earlier =
                    Some(first_copies.entry(identity.clone()).or_insert(earlier.clone()).clone());
            }
            changes.entry(change.path.0.clone()).or_insert(change);
        }
        changes
    }

    /// Whether the path used to have a symbolic link or a binary file, such as a library, a program or a package.
    pub fn had_a_product(&self, change: &FileChange) -> bool {
        match &change.earlier {
            Some(EarlierFile::File { copy, .. }) => search::is_binary(&self.folder.join(copy)),
            earlier => earlier.is_some(),
        }
    }

    /// Puts back what was at a path before its change, with its mode and date. A path that was new is removed, and
    /// so is one whose saved copy contains `mark`.
    pub fn undo(&self, FileChange { path, earlier, .. }: &FileChange, mark: &str) -> io::Result<()> {
        // Renaming a directory can bring a placeholder to a path before that path's first change.
        let earlier = earlier.as_ref().filter(|earlier| match earlier {
            EarlierFile::File { copy, .. } => {
                search::in_file(&self.folder.join(copy), mark) != Finding::Marked
            }
            EarlierFile::Link(_) => true,
        });
        if earlier.is_some() {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
        }
        match earlier {
            None => remove(path),
            Some(EarlierFile::Link(target)) => files::replace(path, |draft| files::symlink(&**target, draft)),
            Some(EarlierFile::File { copy, modified, identity: earlier, .. }) => {
                let copy = self.folder.join(copy);
                // Writing into the same file keeps its owner, and restores its other hard links too.
                let is_same = !path.is_symlink() && identity(path) == *earlier;
                if !is_same || fs::copy(&copy, &**path).is_err() {
                    files::replace(path, |draft| fs::copy(&copy, draft).map(drop))?;
                }
                // Only a file's owner may set its date, and the content matters more.
                if let Err(error) = files::set_modified(path, *modified) {
                    log::debug!("{} is put back without its date: {error}", path.display());
                }
                Ok(())
            }
        }
    }
}

/// Removes a file, if it exists.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The one name under which the journal knows `path`: its directories' symbolic links are resolved, but not its
/// own.
pub fn name_for(path: &Path) -> PathBuf {
    let folder = path.parent().and_then(|folder| files::resolve(folder).ok());
    folder.zip(path.file_name()).map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name))
}

/// What tells one file from another. A new file often gets the inode of a file that has just been removed, but not
/// its time of creation.
fn identity(path: &Path) -> String {
    format!("{:?} {:?}", FileId::at(path), fs::metadata(path).and_then(|metadata| metadata.created()).ok())
}
