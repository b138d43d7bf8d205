//! Windows' objects (COFF), and its DLLs and programs (PE *images*), which have the same section table.
//!
//! `object` parses the headers. Its `CoffFile` and `PeFile` are not used, since they load the whole symbol table,
//! whatever its size. The tables are located through a [`Span`] instead, whose errors say what is cut off.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use object::pe::{self, ImageSectionHeader};
use object::read::coff::CoffHeader;
use object::read::pe::{ImageNtHeaders, optional_header_magic};
use object::{LittleEndian as LE, ReadCache, ReadRef, pod};

use super::device_sections::{DeviceSections, LONGEST_NAME};
use super::inventory::Inventory;
use super::span::Span;

/// How a DLL or a program starts. DOS programs and some texts start in the same way.
pub const IMAGE_MAGIC: &[u8] = b"MZ";
/// How a DLL or a program starts that Microsoft's, GNU's or LLVM's linker has made.
pub const USUAL_IMAGE_STARTS: [&[u8]; 2] = [b"MZ\x90\0", b"MZx\0"];

/// An ordinary object has no signature, and starts with its machine's number.
const MACHINES: [u16; 4] = [
    pe::IMAGE_FILE_MACHINE_AMD64,
    pe::IMAGE_FILE_MACHINE_ARM64,
    pe::IMAGE_FILE_MACHINE_ARM64EC,
    pe::IMAGE_FILE_MACHINE_I386,
];
/// How an *anonymous* object starts: a `/bigobj` object, a member of an import library, or the intermediate code of
/// `/GL`. Only the first of these has sections.
const ANONYMOUS_MAGIC: &[u8] = b"\0\0\xFF\xFF";
/// The sections of device code whose names a linker cuts to eight bytes.
const CUT_NAMES: [&[u8]; 3] = [b".nv_fatbin", b"__nv_relfatbin", b".hip_fatbin"];
const HEADER_CUT_OFF: &str = "the COFF header is cut off";

/// Whether the file that starts with `head` is an object. Unlike an image, an object has no optional header.
pub fn is_object(head: &[u8]) -> bool {
    let is_ordinary = pe::ImageFileHeader::parse(head, &mut 0).is_ok_and(|header| {
        MACHINES.contains(&header.machine()) && header.size_of_optional_header.get(LE) == 0
    });
    is_ordinary || head.starts_with(ANONYMOUS_MAGIC)
}

pub fn read(file: Span, inventory: &mut Inventory) -> Result<()> {
    const TABLE: &str = "the COFF section table";
    let Some(layout) = CoffLayout::of(file)? else { return Ok(()) };
    let table = file.part(layout.sections_at, layout.sections_size, TABLE)?.table(TABLE)?;
    let Ok(sections) = pod::slice_from_all_bytes::<ImageSectionHeader>(&table) else {
        bail!("{TABLE} is damaged")
    };
    // The long names come last in an object, so finding them shows that the object is whole. An image seldom has any.
    if !layout.is_image {
        layout.long_names(file)?;
    }
    let mut device_sections = DeviceSections::new(file);
    for (index, section) in sections.iter().enumerate() {
        let (offset, stored) = (section.pointer_to_raw_data.get(LE), section.size_of_raw_data.get(LE));
        // A section of zeros takes no room in the file.
        if offset == 0 || stored == 0 {
            continue;
        }
        // An image pads each section in the file, and usually records the size without the padding.
        let (_, unpadded) = section.pe_file_range();
        let size = if layout.is_image && unpadded > 0 { unpadded } else { stored };
        let data = file.part(offset.into(), stored.into(), "a COFF section")?.part(
            0,
            size.into(),
            "a COFF section",
        )?;
        device_sections.consider(index, &layout.name(file, section)?, false, data)?;
    }
    device_sections.read(layout.is_image, &BTreeMap::new(), inventory)
}

/// Where a file's tables are, in bytes.
struct CoffLayout {
    is_image: bool,
    sections_at: u64,
    sections_size: u64,
    /// 0 if the file has no symbol table.
    symbols_at: u64,
    symbols_size: u64,
}

impl CoffLayout {
    /// `None` for an undamaged file of a kind that has no sections.
    fn of(file: Span) -> Result<Option<Self>> {
        let (head, data) = (file.head(4)?, &ReadCache::new(file.reader()));
        if head.starts_with(IMAGE_MAGIC) {
            Self::of_image(file, data)
        } else if head == ANONYMOUS_MAGIC {
            Self::of_anonymous(file, data)
        } else {
            Self::of_object::<pe::ImageFileHeader>(data).map(Some)
        }
    }

    fn of_image<'a>(file: Span, data: impl ReadRef<'a>) -> Result<Option<Self>> {
        let dos = pe::ImageDosHeader::parse(data).context("the DOS header is cut off")?;
        let mut offset = u64::from(dos.nt_headers_offset());
        // In a program for DOS itself, the relocations begin before the field that would lead to a later header.
        let is_for_dos = (28..64).contains(&dos.e_lfarlc.get(LE));
        match &file.after(offset).head(4)?[..] {
            b"PE\0\0" => {}
            // The formats of 16-bit Windows and OS/2.
            [b'N' | b'L', b'E' | b'X', _, _] => return Ok(None),
            _ if is_for_dos => return Ok(None),
            _ => bail!("the PE header is cut off or damaged"),
        }
        let header = optional_header_magic(data).and_then(|magic| match magic {
            pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC => {
                Ok(pe::ImageNtHeaders64::parse(data, &mut offset)?.0.file_header())
            }
            _ => Ok(pe::ImageNtHeaders32::parse(data, &mut offset)?.0.file_header()),
        });
        Ok(Some(Self::new(header.context("the PE header is damaged or cut off")?, offset, true)))
    }

    fn of_anonymous<'a>(file: Span, data: impl ReadRef<'a>) -> Result<Option<Self>> {
        let mut offset = 0;
        if let Ok(import) = pe::ImportObjectHeader::parse(data, &mut offset) {
            file.part(offset, import.size_of_data.get(LE).into(), "an import")?;
            return Ok(None);
        }
        match data.read_at::<pe::AnonObjectHeader>(0) {
            Ok(header) if header.class_id == pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID => {
                Self::of_object::<pe::AnonObjectHeaderBigobj>(data).map(Some)
            }
            Ok(_) => Ok(None),
            Err(()) => bail!(HEADER_CUT_OFF),
        }
    }

    fn of_object<'a, Header: CoffHeader>(data: impl ReadRef<'a>) -> Result<Self> {
        let mut offset = 0;
        let header = Header::parse(data, &mut offset).context(HEADER_CUT_OFF)?;
        Ok(Self::new(header, offset, false))
    }

    fn new<Header: CoffHeader>(header: &Header, sections_at: u64, is_image: bool) -> Self {
        Self {
            is_image,
            sections_at,
            sections_size: u64::from(header.number_of_sections()) * size_of::<ImageSectionHeader>() as u64,
            symbols_at: header.pointer_to_symbol_table().into(),
            symbols_size: u64::from(header.number_of_symbols())
                * size_of::<Header::ImageSymbolBytes>() as u64,
        }
    }

    /// The table of the names that are over eight bytes. It follows the symbols, and begins with its own size.
    fn long_names<'a>(&self, file: Span<'a>) -> Result<Span<'a>> {
        const NAMES: &str = "the COFF table of names";
        if self.symbols_at == 0 {
            return file.part(0, 0, NAMES);
        }
        file.part(self.symbols_at, self.symbols_size, "the COFF symbol table")?;
        let at = self.symbols_at + self.symbols_size;
        file.part(at, file.after(at).header(4, NAMES)?.number(0, 4)?, NAMES)
    }

    /// A section's name, up to [`LONGEST_NAME`] bytes. One of the [`CUT_NAMES`] is given in full.
    fn name(&self, file: Span, section: &ImageSectionHeader) -> Result<Vec<u8>> {
        const DAMAGED: &str = "the COFF section names are cut off or damaged";
        let Some(offset) = section.name_offset().context(DAMAGED)? else {
            let name = section.raw_name();
            return Ok(CUT_NAMES.into_iter().find(|whole| whole[..8] == *name).unwrap_or(name).to_vec());
        };
        let rest = self.long_names(file)?.after(offset.into());
        ensure!(rest.size > 0, DAMAGED);
        Ok(rest.head(LONGEST_NAME as u64)?.into_iter().take_while(|&byte| byte != 0).collect())
    }
}
