//! Finding the files that hold a placeholder, such as archives and wheels, so that they can be removed.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jobserver_broker::model::digest;
use platform::files::{self, FileId};
use platform::text::OsStrExt;

use super::file::{self, ContainerFormat, Placeholders};
use crate::context::SharedMap;

/// How far another file system's clock may be behind.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

/// By path and by content: the objects of a build that selects its own sources.
const SELECTED: SharedMap<bool> = SharedMap::new("selected");

/// The test for a file that lacks something which only another shard builds.
pub struct Incomplete<'a> {
    pub placeholders: Placeholders<'a>,
    pub shared: &'a Path,
    pub began: SystemTime,
}

impl Incomplete<'_> {
    /// Notes an object of a build that selects its own sources. What is linked from it lacks the others.
    pub fn note_selected(&self, object: &Path) -> anyhow::Result<()> {
        SELECTED.put(self.shared, object, &true)?;
        SELECTED.put(self.shared, digest::hex([fs::read(object)?]), &true)
    }

    pub fn is(&self, path: &Path) -> bool {
        if fs::read_link(path).is_ok_and(|target| self.has_mark(target.as_os_str().as_bytes())) {
            return true;
        }
        if !fs::metadata(path).is_ok_and(|facts| facts.is_file() && self.is_recent(&facts)) {
            return false;
        }
        let mut start = Vec::new();
        let _ = File::open(path)
            .and_then(|file| file.take(ContainerFormat::START as u64).read_to_end(&mut start));
        let whole = || fs::read(path).unwrap_or_default();
        match ContainerFormat::of(&start) {
            None => false,
            Some(ContainerFormat::Plain) => self.is_selected(path) || self.has_mark(&whole()),
            Some(ContainerFormat::Archive) => file::members(path, &whole()).is_ok_and(|members| {
                members
                    .iter()
                    .any(|content| self.has_mark(content) || self.is_selected(digest::hex([content])))
            }),
            Some(ContainerFormat::Zip) => self.zip_has_mark(path).unwrap_or(false),
        }
    }

    /// Every such file under the places, and wherever CMake installs from there.
    pub fn find(&self, places: &[PathBuf]) -> BTreeSet<PathBuf> {
        let mut pending: Vec<_> = places.iter().flat_map(files::resolve).collect();

        let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
        while let Some(path) = pending.pop() {
            let Ok(facts) = path.symlink_metadata() else { continue };
            if !facts.is_dir() {
                pending.extend(installed_by(&path));
                found.extend(self.is(&path).then_some(path));
            } else if !is_off_limits(&path, self.shared)
                && FileId::at(&path).is_some_and(|id| seen.insert(id))
            {
                pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        found
    }

    fn has_mark(&self, bytes: &[u8]) -> bool {
        self.placeholders.id_in(bytes).is_some()
    }

    fn is_selected(&self, path_or_digest: impl AsRef<Path>) -> bool {
        SELECTED.has(self.shared, path_or_digest)
    }

    /// Copying can keep a file's date, but not the time of its last change of status. Some file systems keep no
    /// such time, so a placeholder's own date counts too.
    fn is_recent(&self, facts: &Metadata) -> bool {
        files::changed_at(facts) + CLOCK_SLACK >= self.began || facts.modified().ok() == Some(file::date())
    }

    fn zip_has_mark(&self, path: &Path) -> anyhow::Result<bool> {
        let mut zip = zip::ZipArchive::new(File::open(path)?)?;
        for index in 0..zip.len() {
            let (mut member, mut bytes) = (zip.by_index(index)?, Vec::new());
            member.by_ref().take(ContainerFormat::START as u64).read_to_end(&mut bytes)?;
            if ContainerFormat::of(&bytes).is_some()
                && member.read_to_end(&mut bytes).is_ok()
                && self.has_mark(&bytes)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Where one of CMake's files says that it installs.
fn installed_by(file: &Path) -> Vec<PathBuf> {
    let prefix = match file.file_name().and_then(|name| name.to_str()) {
        Some("CMakeCache.txt") => "CMAKE_INSTALL_PREFIX:PATH=",
        Some("install_manifest.txt") => "",
        _ => return Vec::new(),
    };
    let text = fs::read_to_string(file).unwrap_or_default();
    let paths = text.lines().filter_map(|line| line.strip_prefix(prefix)).map(PathBuf::from);
    paths.filter(|path| path.file_name() != file.file_name()).collect()
}

/// `/` often appears as an argument, but builds do not write to system directories.
fn is_off_limits(folder: &Path, shared: &Path) -> bool {
    folder.ends_with(".git") || folder == shared || files::is_system_dir(folder)
}

/// Where a command may copy or pack what is built: its directory, and whatever its words may name from
/// there, as in `-w DIR`, `-wDIR` or `PREFIX=DIR`.
pub fn places(cwd: &Path, args: &[OsString]) -> Vec<PathBuf> {
    let mut places = vec![cwd.to_owned()];
    for arg in args.iter().skip(1).map(|arg| arg.as_bytes()) {
        let words = arg.split(|byte| b" \t\n=;&|\"'".contains(byte)).chain([arg]);
        let values =
            words.map(|word| if word.starts_with(b"-") { word.get(2..).unwrap_or_default() } else { word });
        places.extend(values.map(|value| cwd.join(OsStr::from_bytes(value))));
    }
    places
}
