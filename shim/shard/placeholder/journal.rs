//! The files that a shard's build has changed, each with what was there before, so that it can be put back.
//!
//! The journal lies in the shard's own folder, where it survives a kill.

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
const HEADER: SharedList<JournalHeader> = SharedList::new(HEADER_FILE);
const CHANGES: SharedList<FileChange> = SharedList::new("changes.jsonl");
const DERIVED: SharedList<RawPath> = SharedList::new("derived.jsonl");

pub struct Journal {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct JournalHeader {
    ramjob_journal: u32,
    /// The run whose placeholders the changed files may hold.
    run: String,
}

/// The first time that the build was about to change a path.
#[derive(Serialize, Deserialize)]
pub struct FileChange {
    pub path: RawPath,
    pub at: SystemTime,
    earlier: Option<EarlierFile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EarlierFile {
    /// `copy` is a name in the journal's folder. `identity` tells the same file from a new one at its path.
    File {
        copy: String,
        modified: SystemTime,
        identity: String,
        born: Option<SystemTime>,
    },
    Link(RawPath),
}

impl FileChange {
    /// Whether the path had a file that the build did not make, under this name or another.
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

    /// The run that has begun this journal and not yet cleared up, if any.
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

    pub fn end(&self) {
        HEADER.take(&self.folder);
        let _ = fs::remove_dir_all(&self.folder);
    }

    /// Call it before `path` is written, replaced or removed.
    pub fn note(&self, path: &Path) -> Result<()> {
        let earlier = match path.symlink_metadata() {
            Ok(facts) if facts.is_symlink() => Some(EarlierFile::Link(RawPath(fs::read_link(path)?))),
            Ok(facts) if facts.is_file() => {
                let copy = tempfile::Builder::new().prefix("file-").tempfile_in(&self.folder)?;
                let copy = copy.into_temp_path();
                fs::copy(path, &copy).with_context(|| format!("cannot keep a copy of {}", path.display()))?;
                let copy = files::name_of(&copy.keep()?).to_owned();
                let (modified, born) = (facts.modified()?, facts.created().ok());
                Some(EarlierFile::File { copy, modified, identity: identity(path), born })
            }
            Ok(_) => return Ok(()),
            Err(_) => None,
        };
        CHANGES
            .add(&self.folder, &FileChange { path: RawPath(path.to_owned()), at: SystemTime::now(), earlier })
    }

    /// Notes a file that the build writes from what it has read of a placeholder.
    pub fn note_derived(&self, path: &Path) -> Result<()> {
        DERIVED.add(&self.folder, &RawPath(path.to_owned()))
    }

    /// The files that were written from a placeholder. Readable text is left out, since it may be a log.
    pub fn derived(&self) -> BTreeSet<PathBuf> {
        let paths = DERIVED.read(&self.folder).into_iter().map(|path| path.0);
        paths.filter(|path| path.is_file() && !path.is_symlink() && !search::is_readable_text(path)).collect()
    }

    pub fn changes(&self) -> BTreeMap<PathBuf, FileChange> {
        let (mut changes, mut first_copies) = (BTreeMap::new(), BTreeMap::new());
        for mut change in CHANGES.read(&self.folder) {
            // A file with several names may have been changed under another one already.
            if let Some(earlier @ EarlierFile::File { identity, .. }) = &change.earlier {
                change.earlier =
                    Some(first_copies.entry(identity.clone()).or_insert(earlier.clone()).clone());
            }
            changes.entry(change.path.0.clone()).or_insert(change);
        }
        changes
    }

    /// Whether the path used to be a library, a program, a package or a link, as against text or nothing.
    pub fn had_a_product(&self, change: &FileChange) -> bool {
        match &change.earlier {
            Some(EarlierFile::File { copy, .. }) => search::is_binary(&self.folder.join(copy)),
            earlier => earlier.is_some(),
        }
    }

    /// Puts back what was at a path before the change, which may be nothing.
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
                // Writing into the same file keeps its owner, and mends its other names too.
                let is_same = !path.is_symlink() && identity(path) == *earlier;
                if !is_same || fs::copy(&copy, &**path).is_err() {
                    files::replace(path, |draft| fs::copy(&copy, draft).map(drop))?;
                }
                // Only a file's owner may set its date.
                let _ = files::set_modified(path, *modified);
                Ok(())
            }
        }
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The one name under which the journal knows a path: with the links in its directories resolved.
pub fn name_for(path: &Path) -> PathBuf {
    let folder = path.parent().and_then(|folder| files::resolve(folder).ok());
    folder.zip(path.file_name()).map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name))
}

/// A new file often gets the id of one that has just been removed, but not its time of birth.
fn identity(path: &Path) -> String {
    format!("{:?} {:?}", FileId::at(path), fs::metadata(path).and_then(|facts| facts.created()).ok())
}
