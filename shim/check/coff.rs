//! Windows' objects (COFF), and its DLLs and executables (PE), which have the same section table.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::holdings::Holdings;
use super::inventory::Inventory;
use super::span::{Fields, Span};

/// How a DLL or an executable starts, as do DOS programs and some texts.
pub const IMAGE_MAGIC: &[u8] = b"MZ";
/// How one starts that Microsoft's, GNU's or LLVM's linker has made.
pub const USUAL_IMAGE_STARTS: [&[u8]; 2] = [b"MZ\x90\0", b"MZx\0"];

/// An object has no signature, and starts with its machine: x86-64, ARM64, ARM64EC or x86.
const MACHINES: [u16; 4] = [0x8664, 0xAA64, 0xA641, 0x014C];
/// How the other things start that are kept in objects and libraries. Of those only a `/bigobj` object has
/// sections: not an import library's member, or the intermediate code of `/GL`.
const ANONYMOUS_MAGIC: &[u8] = b"\0\0\xFF\xFF";
const BIG_OBJECT_CLASS: &[u8] = b"\xC7\xA1\xBA\xD1\xEE\xBA\xA9\x4B\xAF\x20\xFA\xF6\x6A\xA4\xDC\xB8";

const SECTION_HEADER: usize = 40;
/// Longer than any name of a section that holds device code.
const LONGEST_NAME: u64 = 160;
/// Linkers cut names to eight bytes.
const CUT_NAMES: [&[u8]; 3] = [b".nv_fatbin", b"__nv_relfatbin", b".hip_fatbin"];

/// Whether the file that starts with `head` is an object. Unlike an image, that has no optional header.
pub fn is_object(head: &[u8]) -> bool {
    let has_machine = MACHINES.iter().any(|machine| head.starts_with(&machine.to_le_bytes()));
    (has_machine && head.get(16..18) == Some(&[0, 0])) || head.starts_with(ANONYMOUS_MAGIC)
}

pub fn read(file: Span, inventory: &mut Inventory) -> Result<()> {
    const TABLE: &str = "the COFF section table";
    let Some(layout) = CoffLayout::of(file)? else { return Ok(()) };
    let table =
        file.part(layout.sections_at, layout.sections * SECTION_HEADER as u64, TABLE)?.table(TABLE)?;
    // The names come last in an object, and so show whether it is whole. An image seldom has any.
    if !layout.is_image {
        layout.long_names(file)?;
    }
    let mut holdings = Holdings::new(file);
    for (index, entry) in table.chunks(SECTION_HEADER).enumerate() {
        let entry = Fields(entry.to_vec());
        let (in_memory, stored, offset) = (entry.number(8, 4)?, entry.number(16, 4)?, entry.number(20, 4)?);
        // A section of zeros takes no room in the file.
        if offset == 0 || stored == 0 {
            continue;
        }
        // An image pads each section in the file.
        let size = if layout.is_image && in_memory > 0 { stored.min(in_memory) } else { stored };
        let data = file.part(offset, stored, "a COFF section")?.part(0, size, "a COFF section")?;
        holdings.consider(index, &layout.name(file, &entry.0[..8])?, false, data)?;
    }
    holdings.read(layout.is_image, &BTreeMap::new(), inventory)
}

/// Where a file's tables are.
struct CoffLayout {
    is_image: bool,
    sections_at: u64,
    sections: u64,
    symbols_at: u64,
    symbols_size: u64,
}

impl CoffLayout {
    /// Nothing for a sound file of a kind that has no sections.
    fn of(file: Span) -> Result<Option<Self>> {
        let head = file.head(4)?;
        if head.starts_with(IMAGE_MAGIC) {
            Self::of_image(file)
        } else if head == ANONYMOUS_MAGIC {
            Self::of_anonymous(file)
        } else {
            Self::at(file, 0).map(Some)
        }
    }

    fn of_image(file: Span) -> Result<Option<Self>> {
        let dos = file.header(64, "the DOS header")?;
        let at = dos.number(60, 4)?;
        // In a program for DOS itself, the relocations begin before the field that leads to a later header.
        let is_for_dos = (28..64).contains(&dos.number(24, 2)?);
        match &file.after(at).head(4)?[..] {
            b"PE\0\0" => Self::at(file, at + 4).map(Some),
            // The formats of 16-bit Windows and OS/2.
            [b'N' | b'L', b'E' | b'X', _, _] => Ok(None),
            _ if is_for_dos => Ok(None),
            _ => bail!("the PE header is cut off or damaged"),
        }
    }

    fn of_anonymous(file: Span) -> Result<Option<Self>> {
        const HEADER: &str = "the COFF header";
        let start = file.header(20, HEADER)?;
        if start.number(4, 2)? == 0 {
            return file.part(20, start.number(12, 4)?, "an import").map(|_| None);
        }
        if &file.header(28, HEADER)?.0[12..] != BIG_OBJECT_CLASS {
            return Ok(None);
        }
        let header = file.header(56, HEADER)?;
        Ok(Some(Self {
            is_image: false,
            sections_at: 56,
            sections: header.number(44, 4)?,
            symbols_at: header.number(48, 4)?,
            symbols_size: header.number(52, 4)? * 20,
        }))
    }

    /// From the usual header, which is at the very start only of an object.
    fn at(file: Span, offset: u64) -> Result<Self> {
        let header = file.after(offset).header(20, "the COFF header")?;
        let (is_image, sections, optional) = (offset > 0, header.number(2, 2)?, header.number(16, 2)?);
        if is_image {
            // The optional header has its directories last, after their count.
            let fields = file.after(offset + 20).header(optional, "the PE header")?;
            let count_at = if fields.number(0, 2).ok() == Some(0x20B) { 108 } else { 92 };
            let needed = fields.number(count_at, 4).map(|count| count_at as u64 + 4 + 8 * count);
            ensure!(needed.is_ok_and(|needed| needed <= optional), "the PE header is damaged");
        }
        Ok(Self {
            is_image,
            sections_at: offset + 20 + optional,
            sections,
            symbols_at: header.number(8, 4)?,
            symbols_size: header.number(12, 4)? * 18,
        })
    }

    /// The strings that follow the symbols. They begin with their own size.
    fn long_names<'a>(&self, file: Span<'a>) -> Result<Span<'a>> {
        const NAMES: &str = "the COFF table of names";
        if self.symbols_at == 0 {
            return file.part(0, 0, NAMES);
        }
        file.part(self.symbols_at, self.symbols_size, "the COFF symbol table")?;
        let at = self.symbols_at + self.symbols_size;
        file.part(at, file.after(at).header(4, NAMES)?.number(0, 4)?, NAMES)
    }

    /// A section's whole name, from the eight bytes that its header has for it.
    fn name(&self, file: Span, field: &[u8]) -> Result<Vec<u8>> {
        const DAMAGED: &str = "the COFF section names are cut off or damaged";
        let until_nul = |bytes: &[u8]| bytes.split(|&byte| byte == 0).next().unwrap_or_default().to_vec();
        let name = until_nul(field);
        let offset = match &name[..] {
            [b'/', b'/', digits @ ..] => number_in(digits, BASE_64),
            [b'/', digits @ ..] => number_in(digits, b"0123456789"),
            _ => return Ok(CUT_NAMES.iter().find(|whole| whole[..8] == name).map_or(name, |it| it.to_vec())),
        };
        let rest = self.long_names(file)?.after(offset.context(DAMAGED)?);
        ensure!(rest.size > 0, DAMAGED);
        Ok(until_nul(&rest.head(LONGEST_NAME)?))
    }
}

/// The digits of an offset that is too large for seven decimal ones.
const BASE_64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

fn number_in(text: &[u8], digits: &[u8]) -> Option<u64> {
    text.iter().try_fold(0, |number, byte| {
        Some(number * digits.len() as u64 + digits.iter().position(|digit| digit == byte)? as u64)
    })
}
