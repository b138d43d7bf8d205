//! Finding what a build has made, by looking at the files. No list of its processes could show that: `ar`, a copy
//! or a cache may have made a library.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jobserver_broker::model::digest;
use jobserver_broker::store::StateDir;
use platform::files::{self, FileId, name_of};

use crate::check::is_vendors_library;
use crate::compilers::is_probe_path;

/// In the state directory: an empty file for each product that has failed a build, named by [`fingerprint`].
const REJECTED: &str = "raw-products-1";
/// What an installer puts into a directory with one of these was built somewhere else.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// The files that were there before a build, by their [`fingerprint`]s.
#[derive(Default)]
pub struct EarlierFiles(HashSet<PathBuf>);

impl EarlierFiles {
    pub fn under(places: BTreeSet<PathBuf>) -> Self {
        Self(under(places).map(|(path, facts)| fingerprint(&path, &facts)).collect())
    }
}

/// The files in and under `places` that have been written since `began`, and those that an earlier build was failed
/// for. A build tool takes the latter to be up to date, so running it again would otherwise succeed.
pub fn find(places: &BTreeSet<PathBuf>, began: SystemTime, earlier: &EarlierFiles) -> BTreeSet<PathBuf> {
    let listed = rejected_dir().and_then(|dir| fs::read_dir(dir).ok());
    let rejected: HashSet<_> =
        listed.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    let is_wanted = |(path, facts): &(PathBuf, Metadata)| {
        // `cp -p` and a reproducible build set a file's date, but not the time of its last change. `chmod` moves
        // that time too, and leaves the fingerprint.
        files::changed_at(facts) >= began && !earlier.0.contains(&fingerprint(path, facts))
            || !rejected.is_empty() && rejected.contains(fingerprint(path, facts).as_os_str())
    };
    let wanted = |places: Vec<PathBuf>| under(places).filter(is_wanted).map(|(path, _)| path);
    let mut found: BTreeSet<_> = wanted(places.iter().cloned().collect()).collect();
    let manifests =
        found.iter().filter(|path| path.ends_with("install_manifest.txt")).flat_map(fs::read_to_string);
    let installed = manifests.flat_map(|text| Vec::from_iter(text.lines().map(PathBuf::from))).collect();
    found.extend(wanted(installed));
    found
}

/// The files in and under `places` that may be a build's own.
pub fn under(places: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let mut pending: Vec<_> = places.into_iter().flat_map(files::resolve).collect();
    let mut seen = HashSet::new();
    std::iter::from_fn(move || {
        loop {
            let path = pending.pop()?;
            let Ok(facts) = path.symlink_metadata() else { continue };
            if is_not_the_builds(&path) {
                continue;
            } else if facts.is_file() {
                return Some((path, facts));
            } else if facts.is_dir()
                && !is_passed_over(&path)
                && FileId::at(&path).is_some_and(|id| seen.insert(id))
            {
                pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
    })
}

/// Has [`find`] return the file again, for as long as it stays as it is.
pub fn reject(path: &Path) {
    if let (Some(dir), Ok(facts)) = (rejected_dir(), fs::metadata(path)) {
        let _ = fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(fingerprint(path, &facts)), ""));
    }
}

fn rejected_dir() -> Option<PathBuf> {
    Some(StateDir::locate().ok()?.path().join(REJECTED))
}

fn fingerprint(path: &Path, facts: &Metadata) -> PathBuf {
    digest::hex([format!("{path:?} {} {:?}", facts.len(), facts.modified().ok())]).into()
}

fn is_passed_over(dir: &Path) -> bool {
    files::is_system_dir(dir)
        || dir.ends_with(".git")
        || ENVIRONMENT_MARKS.iter().any(|mark| dir.join(mark).exists())
}

/// A build system's test of the compiler, a copy of a vendor's library, or a package that was downloaded.
fn is_not_the_builds(path: &Path) -> bool {
    let name = name_of(&path);
    // pip saves the requirements' wheels beside the new one. No index serves a wheel that is tagged plain `linux`.
    let is_built_here = name.contains("-linux_") || name.ends_with("-any.whl");
    let is_downloaded =
        [".whl", ".conda", ".zip"].iter().any(|suffix| name.ends_with(suffix)) && !is_built_here;
    is_downloaded
        || is_vendors_library(name)
        || is_probe_path(name.as_ref())
        || name.starts_with("CMakeDetermineCompiler")
}
