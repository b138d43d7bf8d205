//! Finding the libraries with device code in files, zip files and directories.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::{MAIN_SEPARATOR, Path};

use anyhow::{Context, Result, ensure};
use globset::GlobSet;
use platform::files::FileId;

use super::format::FileFormat;
use super::inventory::Inventory;
use super::span::{Span, open};
use super::wheel::{Allowance, Unpacked};
use super::{archive, elf, package, wheel};

/// How deeply zip files may be nested. A CI artifact is a zip file of wheels, which leaves one level to spare.
const DEEPEST_ZIP: usize = 3;
/// The bytes that even an empty file takes in a tar file.
const TAR_HEADER: u64 = 512;

/// Any file that contains device code. Within a zip file, its name is `ZIP!MEMBER`.
pub struct Library {
    pub name: String,
    pub inventory: Inventory,
    /// Whether the file is a copy of another project's library. Such a copy is listed, but not judged.
    pub is_vendored: bool,
}

impl Library {
    /// The name of the wheel or conda package that the library is in.
    pub fn package(&self) -> Option<&str> {
        package::split(&self.name).0
    }
}

pub struct Unreadable {
    pub name: String,
    pub error: anyhow::Error,
}

/// All that has been found in the files added so far.
#[derive(Default)]
pub struct Scan {
    pub libraries: Vec<Library>,
    pub unreadable: Vec<Unreadable>,
    /// The paths that were added, and in which there is no device code.
    pub without_code: Vec<String>,
    /// Every wheel and conda package, whether or not it contains device code.
    pub packages: Vec<String>,
    exclude: GlobSet,
    own: GlobSet,
    /// Whether to read the names of functions, by which two releases are compared.
    names_kernels: bool,
}

impl Scan {
    /// An empty scan. It passes over the files and members that `exclude` matches, and never takes one that `own`
    /// matches for vendored. Both match by path or by file name.
    pub fn new(exclude: GlobSet, own: GlobSet, names_kernels: bool) -> Self {
        Self { exclude, own, names_kernels, ..Self::default() }
    }

    /// The libraries that are not vendored.
    pub fn own_libraries(&self) -> impl Iterator<Item = &Library> {
        self.libraries.iter().filter(|library| !library.is_vendored)
    }

    /// Reads a file that a build has written. The scan is empty unless the file's format allows device code to be
    /// compressed, which that of a bare cubin or AMD code object does not.
    pub fn of_output(path: &Path) -> Self {
        let head = || Span::of_file(&open(path)?)?.head(FileFormat::SIGNATURE);
        let is_known = |head: &[u8]| matches!(FileFormat::of_found(head, &with_slashes(path)), Ok(Some(_)));
        let mut scan = Self::default();
        if head().is_ok_and(|head| is_known(&head) && !elf::is_for_gpu(&head)) {
            scan.add(path);
        }
        scan
    }

    /// Reads a file, or everything under a directory.
    pub fn add(&mut self, path: &Path) {
        let name = with_slashes(path);
        if self.excludes(&name) {
            return;
        }
        let before = self.libraries.len() + self.unreadable.len();
        if path.is_dir() {
            self.directory(path, path, &mut HashSet::new());
        } else {
            self.attempt(&name, |scan| scan.file(path, true));
            // A library that the user has named is judged, even if it looks vendored.
            if let Some(library) = self.libraries.last_mut().filter(|library| library.name == name) {
                library.is_vendored = false;
            }
        }
        if self.libraries.len() + self.unreadable.len() == before {
            self.without_code.push(name);
        }
    }

    fn excludes(&self, path: &str) -> bool {
        matches(&self.exclude, path)
    }

    /// Whether `--exclude` matches the library `name`, or a zip file that the library is in.
    pub fn excludes_member(&self, name: &str) -> bool {
        name.split('!').any(|part| self.excludes(part))
    }

    /// Whether `--own` matches the library `name`.
    pub fn owns(&self, name: &str) -> bool {
        matches(&self.own, package::split(name).1)
    }

    /// Calls `read`, and records its error under `name`, so that one unreadable file does not hide the others.
    fn attempt(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = read(self) {
            self.unreadable.push(Unreadable { name: name.to_owned(), error });
        }
    }

    /// Reads all files under `folder`, each once. Symbolic links to files are followed, and links to directories
    /// are not.
    fn directory(&mut self, root: &Path, folder: &Path, seen: &mut HashSet<FileId>) {
        self.attempt(&with_slashes(folder), |scan| {
            let mut paths =
                fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            paths.sort_by_cached_key(|path| (path.is_symlink(), path.clone()));
            for path in paths {
                let name = with_slashes(&path);
                if scan.excludes(&name) || scan.excludes(&with_slashes(path.strip_prefix(root)?)) {
                    continue;
                }
                match fs::metadata(&path) {
                    Ok(found) if found.is_dir() && !path.is_symlink() => scan.directory(root, &path, seen),
                    Ok(found) if found.is_file() && FileId::at(&path).is_none_or(|id| seen.insert(id)) => {
                        scan.attempt(&name, |scan| scan.file(&path, false));
                    }
                    Err(error) if !path.is_symlink() => scan.attempt(&name, |_| Err(error.into())),
                    _ => {}
                }
            }
            Ok(())
        });
    }

    /// Reads one file. An unknown format is an error if the user has `given` the file by name.
    fn file(&mut self, path: &Path, given: bool) -> Result<()> {
        let name = with_slashes(path);
        let file = open(path)?;
        let span = Span::of_file(&file)?;
        let head = span.head(FileFormat::SIGNATURE)?;
        let format = if given {
            Some(FileFormat::of(&head).context(
                "it is not an ELF file, PE or COFF file, static archive, fatbin, offload bundle or wheel",
            )?)
        } else {
            FileFormat::of_found(&head, &name)?
        };
        match format {
            Some(FileFormat::Zip) => self.zip(&name, span, 1, &mut Allowance::for_size(span.size)),
            Some(format) => self.library(&name, span, format, path.parent()),
            None => Ok(()),
        }
    }

    fn zip(&mut self, name: &str, span: Span, depth: usize, allowance: &mut Allowance) -> Result<()> {
        ensure!(depth <= DEEPEST_ZIP, "zip files are nested over {DEEPEST_ZIP} deep");
        let mut zip = wheel::open(span, allowance)?;
        self.packages.extend(package::is_package(name).then(|| name.to_owned()));
        for index in 0..zip.len() {
            let member = zip.name_for_index(index).unwrap_or_default();
            if name.ends_with(".conda") {
                if member.starts_with("pkg-") {
                    self.attempt(name, |scan| scan.conda_content(name, zip.by_index(index)?, allowance));
                }
            } else if !member.ends_with('/') && !self.excludes(member) {
                let name = format!("{name}!{member}");
                self.attempt(&name, |scan| match zip.by_index(index)? {
                    member if member.is_symlink() => Ok(()),
                    member => scan.member(&name, member.size(), member, depth, allowance),
                });
            }
        }
        Ok(())
    }

    /// Reads the files of a conda package, which is a zip file around a tar file that is compressed with zstd.
    fn conda_content(&mut self, name: &str, packed: impl Read, allowance: &mut Allowance) -> Result<()> {
        const DAMAGED: &str = "its files cannot be unpacked";
        let mut content =
            tar::Archive::new(ruzstd::decoding::StreamingDecoder::new(packed).context(DAMAGED)?);
        for entry in content.entries().context(DAMAGED)? {
            let entry = entry.context(DAMAGED)?;
            allowance.spend(entry.size().max(TAR_HEADER))?;
            let path = entry.path()?.to_string_lossy().into_owned();
            if entry.header().entry_type().is_file() && !self.excludes(&path) {
                let name = format!("{name}!{path}");
                self.attempt(&name, |scan| {
                    scan.member(&name, entry.size(), entry, DEEPEST_ZIP - 1, allowance)
                });
            }
        }
        Ok(())
    }

    fn member(
        &mut self,
        name: &str,
        size: u64,
        mut member: impl Read,
        depth: usize,
        allowance: &mut Allowance,
    ) -> Result<()> {
        let mut head = Vec::new();
        member
            .by_ref()
            .take(FileFormat::SIGNATURE)
            .read_to_end(&mut head)
            .context("it cannot be unpacked")?;
        let Some(format) = FileFormat::of_found(&head, name)? else { return Ok(()) };
        let unpacked = Unpacked::new(head.as_slice().chain(member), size)?;
        match format {
            FileFormat::Zip => self.zip(name, unpacked.span()?, depth + 1, allowance),
            _ => self.library(name, unpacked.span()?, format, None),
        }
    }

    fn library(&mut self, name: &str, span: Span, format: FileFormat, folder: Option<&Path>) -> Result<()> {
        let mut inventory = Inventory { names_kernels: self.names_kernels, ..Inventory::default() };
        match format {
            FileFormat::Code(code) => code.read(span, &mut inventory)?,
            _ => archive::read(span, folder, &mut inventory)?,
        }
        if !inventory.classes.is_empty() {
            let is_vendored = package::is_vendored(name) && !self.owns(name);
            self.libraries.push(Library { name: name.to_owned(), inventory, is_vendored });
        }
        Ok(())
    }
}

/// `path` with forward slashes on every system, as within a wheel, so that globs and baselines work everywhere.
fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

fn matches(globs: &GlobSet, path: &str) -> bool {
    globs.is_match(path) || path.rsplit('/').next().is_some_and(|name| globs.is_match(name))
}
