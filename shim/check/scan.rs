//! Finding the libraries in files, zip files and directories.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{MAIN_SEPARATOR, Path};

use anyhow::{Context, Result, bail, ensure};
use globset::GlobSet;
use platform::files::FileId;

use super::inventory::{ImageRole, Inventory};
use super::span::Span;
use super::wheel::{Allowance, Unpacked};
use super::{archive, coff, elf, fatbin, hip, package, wheel};

/// A CI artifact is a zip file of wheels; one more level is to spare.
const DEEPEST_ZIP: usize = 3;
/// What even an empty file takes in a tar file.
const TAR_HEADER: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum FileFormat {
    Code(Code),
    Archive,
    Zip,
}

/// The formats that hold device code themselves.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Elf,
    Coff,
    Fatbin,
    Bundle,
}

impl FileFormat {
    /// How many bytes tell the formats apart.
    pub const SIGNATURE: u64 = 24;

    pub fn of(head: &[u8]) -> Option<Self> {
        let signatures = [
            (elf::MAGIC, Self::Code(Code::Elf)),
            (coff::IMAGE_MAGIC, Self::Code(Code::Coff)),
            (&fatbin::MAGIC, Self::Code(Code::Fatbin)),
            (hip::MAGIC, Self::Code(Code::Bundle)),
            (hip::COMPRESSED_MAGIC, Self::Code(Code::Bundle)),
            (archive::MAGIC, Self::Archive),
            (archive::THIN_MAGIC, Self::Archive),
            (wheel::MAGIC, Self::Zip),
            (wheel::EMPTY_MAGIC, Self::Zip),
        ];
        let signed = signatures.into_iter().find(|(magic, _)| head.starts_with(magic));
        signed.map(|(_, format)| format).or(coff::is_object(head).then_some(Self::Code(Code::Coff)))
    }

    /// The format of a file that was come upon in a directory or zip file, if it is one to read.
    fn of_found(head: &[u8], name: &str) -> Result<Option<Self>> {
        let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        let ends_in_any_case = |endings: &[&str]| {
            name.rsplit_once('.')
                .is_some_and(|(_, own)| endings.iter().any(|it| it.eq_ignore_ascii_case(own)))
        };
        let is_for_windows = || {
            ends_in_any_case(&["pyd", "dll", "exe", "obj", "o"])
                || coff::USUAL_IMAGE_STARTS.iter().any(|start| head.starts_with(start))
        };
        let is_a_library = || ends(&[".so", ".a", ".fatbin"]) || ends_in_any_case(&["pyd", "dll", "lib"]);
        match Self::of(head) {
            // Any file may start with the two bytes by which these are known.
            Some(Self::Code(Code::Coff)) if !is_for_windows() => Ok(None),
            // Checkpoints and NumPy arrays are zip files too.
            Some(Self::Zip) if !ends(&[".zip"]) && !package::is_package(name) => Ok(None),
            None if package::is_package(name) => bail!("it is not a zip file"),
            None if head.len() < 8 && is_a_library() => bail!("it is empty or cut off"),
            format => Ok(format),
        }
    }
}

impl Code {
    pub fn read(self, span: Span, inventory: &mut Inventory) -> Result<()> {
        match self {
            Self::Elf => elf::read(span, inventory),
            Self::Coff => coff::read(span, inventory),
            Self::Fatbin => fatbin::read(span, ImageRole::Code, inventory),
            Self::Bundle => hip::read(span, inventory),
        }
    }
}

/// A file that holds device code. Within a zip file, its name is `ZIP!MEMBER`.
pub struct Library {
    pub name: String,
    pub inventory: Inventory,
    /// It is a copy of another project's library, and so is listed but not judged.
    pub is_vendored: bool,
}

impl Library {
    /// The wheel or conda package that it is in.
    pub fn package(&self) -> Option<&str> {
        package::split(&self.name).0
    }
}

pub struct Unreadable {
    pub name: String,
    pub error: anyhow::Error,
}

#[derive(Default)]
pub struct Scan {
    pub libraries: Vec<Library>,
    pub unreadable: Vec<Unreadable>,
    /// The paths given in which there is no device code.
    pub without_code: Vec<String>,
    /// Every wheel and conda package, whether or not it holds device code.
    pub packages: Vec<String>,
    exclude: GlobSet,
    own: GlobSet,
    /// Whether to read the names of functions, by which a later release is compared with this one.
    names_kernels: bool,
}

impl Scan {
    /// A scan that passes over the files and members that `exclude` matches, by path or by name, and takes none
    /// that `own` matches for vendored.
    pub fn new(exclude: GlobSet, own: GlobSet, names_kernels: bool) -> Self {
        Self { exclude, own, names_kernels, ..Self::default() }
    }

    pub fn own_libraries(&self) -> impl Iterator<Item = &Library> {
        self.libraries.iter().filter(|library| !library.is_vendored)
    }

    /// Reads what a build wrote, if it is of a format in which device code can be compressed.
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
            // A library that was named is meant to be judged.
            self.libraries
                .last_mut()
                .filter(|it| it.name == name)
                .into_iter()
                .for_each(|it| it.is_vendored = false);
        }
        if self.libraries.len() + self.unreadable.len() == before {
            self.without_code.push(name);
        }
    }

    fn excludes(&self, path: &str) -> bool {
        matches(&self.exclude, path)
    }

    /// Whether a library, or a zip file that it is in, is passed over.
    pub fn excludes_member(&self, name: &str) -> bool {
        name.split('!').any(|part| self.excludes(part))
    }

    pub fn owns(&self, name: &str) -> bool {
        matches(&self.own, package::split(name).1)
    }

    /// One unreadable file does not keep the others from being listed.
    fn attempt(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = read(self) {
            self.unreadable.push(Unreadable { name: name.to_owned(), error });
        }
    }

    /// Links to files are followed, and each file is read once. Links to directories are not.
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

    /// A conda package is a zip file, with its files in a compressed tar file.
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

/// Names have the same slashes on every system as within a wheel, so that globs and baselines hold on all.
fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

fn matches(globs: &GlobSet, path: &str) -> bool {
    globs.is_match(path) || path.rsplit('/').next().is_some_and(|name| globs.is_match(name))
}

/// Opens a regular file. Opening a FIFO would wait for ever.
pub fn open(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}
