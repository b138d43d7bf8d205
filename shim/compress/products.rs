//! Finding a build's *products*, the files that it has written, by looking at the file system. Watching the
//! compilers would not be enough, since `ar`, a copy or a cache may have made a library.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use jobserver_broker::model::digest;
use jobserver_broker::store::StateDir;
use platform::files::{self, FileId, name_of};

use crate::check::is_vendors_library;
use crate::project::package;
use crate::project::probe_paths::is_probe_path;

/// A folder in the state directory. It has an empty file for each product that has failed a build, named by the
/// product's [`fingerprint`].
pub const REJECTED: &str = "raw-products-1";
/// The marks of a virtual environment and of a conda environment. What is installed there was built somewhere else.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// The files that were there before a build, by their [`fingerprint`]s.
#[derive(Default)]
pub struct EarlierFiles(HashSet<PathBuf>);

impl EarlierFiles {
    pub fn under(places: BTreeSet<PathBuf>) -> Self {
        Self(under(places).map(|(path, metadata)| fingerprint(&path, &metadata)).collect())
    }
}

/// The files under `places`, and those that CMake has installed from there, that have been written since `began`.
/// The result also has the files that [`reject`] was called on in an earlier build. A build tool takes those to be
/// up to date, so running the build again would otherwise succeed.
///
/// `packages` are the names of those that the build has compiled.
pub fn find(
    places: &BTreeSet<PathBuf>,
    packages: &BTreeSet<String>,
    began: SystemTime,
    earlier: &EarlierFiles,
) -> BTreeSet<PathBuf> {
    // The directory exists only once a product has been rejected.
    let rejected: HashSet<_> = rejected_dir()
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
        .collect();
    let is_wanted = |(path, metadata): &(PathBuf, Metadata)| {
        // Test ctime, because `cp -p` and reproducible builds backdate mtime. A mere `chmod` also updates ctime,
        // so a file counts as written only if it is new, or its size or mtime has changed too.
        files::changed_at(metadata) >= began && !earlier.0.contains(&fingerprint(path, metadata))
            || !rejected.is_empty() && rejected.contains(fingerprint(path, metadata).as_os_str())
    };
    let wanted =
        |places: Vec<PathBuf>| walk(places, packages.clone()).filter(is_wanted).map(|(path, _)| path);
    let mut found: BTreeSet<_> = wanted(places.iter().cloned().collect()).collect();
    let manifests =
        found.iter().filter(|path| path.ends_with("install_manifest.txt")).flat_map(fs::read_to_string);
    let installed = manifests.flat_map(|text| Vec::from_iter(text.lines().map(PathBuf::from))).collect();
    found.extend(wanted(installed));
    found
}

/// The regular files at and under `places` that may be a build's own.
pub fn under(places: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = (PathBuf, Metadata)> {
    walk(places, BTreeSet::new())
}

/// [`under`], for a build that is known to have compiled `packages`.
fn walk(
    places: impl IntoIterator<Item = PathBuf>,
    packages: BTreeSet<String>,
) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let mut pending: Vec<_> = places.into_iter().flat_map(files::resolve).collect();
    let mut seen = HashSet::new();
    std::iter::from_fn(move || {
        loop {
            let path = pending.pop()?;
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if is_not_the_builds(&path, &packages) {
                continue;
            } else if metadata.is_file() {
                return Some((path, metadata));
            } else if metadata.is_dir()
                && !is_passed_over(&path)
                && FileId::at(&path).is_some_and(|id| seen.insert(id))
            {
                pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
    })
}

/// Makes [`find`] return the file in later builds too, for as long as the file stays as it is.
pub fn reject(path: &Path) {
    let remember = || -> Result<()> {
        let dir = rejected_dir()?;
        fs::create_dir_all(&dir)?;
        Ok(fs::write(dir.join(fingerprint(path, &fs::metadata(path)?)), "")?)
    };
    if let Err(error) = remember() {
        log::debug!("{} will not fail the next build too: {error:#}", path.display());
    }
}

fn rejected_dir() -> Result<PathBuf> {
    Ok(StateDir::locate()?.path().join(REJECTED))
}

/// A digest of a file's path, size and date, in the form of a file name.
fn fingerprint(path: &Path, metadata: &Metadata) -> PathBuf {
    digest::hex([format!("{path:?} {} {:?}", metadata.len(), metadata.modified().ok())]).into()
}

fn is_passed_over(dir: &Path) -> bool {
    files::is_system_dir(dir)
        || dir.ends_with(".git")
        || ENVIRONMENT_MARKS.iter().any(|mark| dir.join(mark).exists())
}

/// Whether `path` is a build system's probe of the compiler, a copy of a vendor's library, or a downloaded package.
fn is_not_the_builds(path: &Path, packages: &BTreeSet<String>) -> bool {
    let name = name_of(&path);
    // pip saves the requirements' wheels beside the wheel that it builds. No index serves a wheel with the plain
    // tag `linux`, so such a wheel was built here. On Windows and macOS the tags are the same either way.
    let is_of_a_compiled_package = || {
        let (package, tags) = name.split_once('-').unwrap_or_default();
        (tags.contains("-win") || tags.contains("-macosx_"))
            && packages.contains(&package::normalise(package))
    };
    let is_built_here = name.contains("-linux_")
        || name.ends_with("-any.whl")
        || (name.ends_with(".whl") && is_of_a_compiled_package());
    let is_downloaded =
        [".whl", ".conda", ".zip"].iter().any(|suffix| name.ends_with(suffix)) && !is_built_here;
    is_downloaded
        || is_vendors_library(name)
        || is_probe_path(name.as_ref())
        || name.starts_with("CMakeDetermineCompiler")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_for_windows_or_macos_is_the_builds_if_its_package_was_compiled() {
        let packages = BTreeSet::from(["flash-attn".to_owned()]);
        for (name, is_the_builds) in [
            ("flash_attn-2.8-cp312-cp312-win_amd64.whl", true),
            ("Flash_Attn-2.8-cp312-cp312-macosx_11_0_arm64.whl", true),
            ("flash_attn-2.8-cp312-cp312-manylinux_2_28_x86_64.whl", false),
            ("torch-2.11-cp312-cp312-win_amd64.whl", false),
        ] {
            assert_eq!(!is_not_the_builds(name.as_ref(), &packages), is_the_builds, "{name}");
        }
    }
}
