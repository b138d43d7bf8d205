//! Telling a file's format from its first bytes.

use anyhow::{Result, bail};

use super::inventory::{ImageRole, Inventory};
use super::span::Span;
use super::{coff, elf, fatbin, hip, package, wheel};

#[derive(Clone, Copy, PartialEq)]
pub enum FileFormat {
    Code(Code),
    /// A static library.
    Archive,
    Zip,
}

/// The formats that contain device code directly, and not in members.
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
            (&object::archive::MAGIC, Self::Archive),
            (&object::archive::THIN_MAGIC, Self::Archive),
            (wheel::MAGIC, Self::Zip),
            (wheel::EMPTY_MAGIC, Self::Zip),
        ];
        let signed = signatures.into_iter().find(|(magic, _)| head.starts_with(magic));
        signed.map(|(_, format)| format).or(coff::is_object(head).then_some(Self::Code(Code::Coff)))
    }

    /// The format of a file that was found in a directory or a zip file. `None` if the file is to be passed over.
    /// It is an error if `name` promises a package or a library, and the file plainly is none.
    pub fn of_found(head: &[u8], name: &str) -> Result<Option<Self>> {
        let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        let ends_in_any_case = |endings: &[&str]| {
            name.rsplit_once('.')
                .is_some_and(|(_, own)| endings.iter().any(|ending| ending.eq_ignore_ascii_case(own)))
        };
        let is_for_windows = || {
            ends_in_any_case(&["pyd", "dll", "exe", "obj", "o"])
                || coff::USUAL_IMAGE_STARTS.iter().any(|start| head.starts_with(start))
        };
        let is_a_library = || ends(&[".so", ".a", ".fatbin"]) || ends_in_any_case(&["pyd", "dll", "lib"]);
        match Self::of(head) {
            // COFF and PE are known by only two bytes, with which any file may start.
            Some(Self::Code(Code::Coff)) if !is_for_windows() => Ok(None),
            // Model checkpoints and NumPy arrays are zip files too, and are not searched.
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
