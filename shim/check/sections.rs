//! The section table of an ELF file, read without loading the rest of the file.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, pod};

use super::device_sections::LONGEST_NAME;
use super::span::{Fields, Span};

pub struct Section<'a> {
    /// The offset of the section's name in the table of names.
    name_at: usize,
    pub kind: u32,
    /// Whether the section is mapped into memory when the program runs.
    pub loaded: bool,
    pub address: u64,
    link: u32,
    info: u32,
    pub data: Span<'a>,
}

pub struct Sections<'a> {
    pub machine: u16,
    pub flags: u32,
    pub abi_version: u8,
    /// Whether the file is an object, whose sections no link has given addresses yet.
    pub relocatable: bool,
    pub all: Vec<Section<'a>>,
    names: Vec<u8>,
}

impl<'a> Sections<'a> {
    pub fn of(file: Span<'a>) -> Result<Self> {
        let header = file.head(64)?;
        match header.get(4) {
            Some(&elf::ELFCLASS32) => Self::parse::<FileHeader32<Endianness>>(file, &header),
            _ => Self::parse::<FileHeader64<Endianness>>(file, &header),
        }
    }

    fn parse<Header: FileHeader<Endian = Endianness>>(file: Span<'a>, header: &[u8]) -> Result<Self> {
        const TABLE: &str = "the ELF section table";
        let header = Header::parse(header).map_err(|_| anyhow!("the ELF header is cut off or damaged"))?;
        let endian = header.endian()?;
        let mut sections = Self {
            machine: header.e_machine(endian),
            flags: header.e_flags(endian),
            abi_version: header.e_ident().abi_version,
            relocatable: header.e_type(endian) == elf::ET_REL,
            all: Vec::new(),
            names: Vec::new(),
        };
        if header.e_type(endian) == elf::ET_CORE {
            return Ok(sections);
        }
        let segments = u64::from(header.e_phnum(endian)) * u64::from(header.e_phentsize(endian));
        file.part(header.e_phoff(endian).into(), segments, "the ELF segment table")?;
        let (offset, width) = (header.e_shoff(endian).into(), u64::from(header.e_shentsize(endian)));
        ensure!(offset != 0, "it has no ELF section table, so its device code cannot be found");
        ensure!(width == size_of::<Header::SectionHeader>() as u64, "{TABLE} is damaged");
        let load = |count: u64| file.part(offset, count.saturating_mul(width), TABLE)?.table(TABLE);
        fn entries<Entry: pod::Pod>(table: &[u8]) -> Result<&[Entry]> {
            pod::slice_from_all_bytes(table).map_err(|()| anyhow!("{TABLE} is damaged"))
        }
        // A count or an index that is too large for the file's header is stored in the table's first entry.
        let first = entries::<Header::SectionHeader>(&load(1)?)?[0];
        let count = match header.e_shnum(endian) {
            0 => first.sh_size(endian).into(),
            count => count.into(),
        };
        let names_index = match header.e_shstrndx(endian) {
            elf::SHN_XINDEX => first.sh_link(endian),
            index => index.into(),
        };
        for entry in entries::<Header::SectionHeader>(&load(count)?)? {
            let kind = entry.sh_type(endian);
            // A GPU's own ELF files have processor-specific kinds of section, whose sizes take no room in the file.
            let has_data = kind != elf::SHT_NULL && !(elf::SHT_LOPROC..=elf::SHT_HIPROC).contains(&kind);
            let (offset, size) = entry.file_range(endian).filter(|_| has_data).unwrap_or_default();
            sections.all.push(Section {
                name_at: entry.sh_name(endian) as usize,
                kind,
                loaded: entry.sh_flags(endian).into() & u64::from(elf::SHF_ALLOC) != 0,
                address: entry.sh_addr(endian).into(),
                link: entry.sh_link(endian),
                info: entry.sh_info(endian),
                data: file.part(offset, size, "an ELF section")?,
            });
        }
        let names = sections.all.get(names_index as usize).filter(|names| names.kind == elf::SHT_STRTAB);
        sections.names =
            names.context("the ELF section names are missing")?.data.table("the ELF section names")?;
        let named = |section: &Section| section.name_at < sections.names.len();
        ensure!(sections.all.iter().all(named), "the ELF section names are cut off");
        Ok(sections)
    }

    /// A section's name, up to [`LONGEST_NAME`] bytes.
    pub fn name(&self, section: &Section) -> &[u8] {
        let rest = &self.names[section.name_at..];
        rest[..rest.len().min(LONGEST_NAME)].split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Where the pointers in the sections `lists` lead once they are relocated. The key is a pointer's section and
    /// its offset there. The pointers themselves do not tell, since a linker may leave zeros in them.
    pub fn pointers(&self, lists: &[usize]) -> Result<BTreeMap<(usize, u64), SectionPlace>> {
        let mut pointers = BTreeMap::new();
        // This bounds the work, should a damaged file list the same relocations many times.
        let mut budget =
            self.all.iter().map(|section| section.data.size).max().unwrap_or(0).saturating_mul(4);
        for table in self.all.iter().filter(|section| section.kind == elf::SHT_RELA) {
            let applies_to = table.info as usize;
            if !(if self.relocatable { lists.binary_search(&applies_to).is_ok() } else { table.loaded }) {
                continue;
            }
            budget = budget.checked_sub(table.data.size).context("the ELF relocation tables overlap")?;
            let mut reader = table.data.reader();
            let mut entry = Fields(vec![0; 24]);
            for _ in 0..table.data.size / 24 {
                reader.read_exact(&mut entry.0)?;
                let (at, symbol, addend) = (entry.number(0, 8)?, entry.number(12, 4)?, entry.number(16, 8)?);
                if self.relocatable {
                    let symbols =
                        self.all.get(table.link as usize).context("an ELF symbol table is missing")?;
                    let symbol = symbols.data.after(symbol * 24).header(24, "an ELF symbol")?;
                    let offset = symbol.number(8, 8)?.wrapping_add(addend);
                    pointers.insert(
                        (applies_to, at),
                        SectionPlace::Offset(symbol.number(6, 2)? as usize, offset),
                    );
                } else if let Some(pointer) = self.locate(SectionPlace::Address(at), lists) {
                    pointers.insert(pointer, SectionPlace::Address(addend));
                }
            }
        }
        Ok(pointers)
    }

    /// The section among `candidates` that contains `place`, and the offset within that section.
    pub fn locate(&self, place: SectionPlace, candidates: &[usize]) -> Option<(usize, u64)> {
        candidates.iter().find_map(|&index| {
            let offset = match place {
                SectionPlace::Address(address) => address.checked_sub(self.all[index].address)?,
                SectionPlace::Offset(section, offset) if section == index => offset,
                _ => return None,
            };
            (offset < self.all[index].data.size).then_some((index, offset))
        })
    }
}

/// Where a pointer leads.
#[derive(Clone, Copy)]
pub enum SectionPlace {
    /// An address in a linked file.
    Address(u64),
    /// In an object file: a section's index, and an offset within it.
    Offset(usize, u64),
}
