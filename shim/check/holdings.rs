//! The sections that hold device code. Compilers give them the same names in every format of file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::arch::Arch;
use super::inventory::{CodeKind, Image, ImageRole, Inventory, Packing};
use super::span::Span;
use super::sycl::SyclImage;
use super::{embedded, fatbin, hip, sycl};

/// A file has one section of device code for each back end or target.
const MOST_SECTIONS: usize = 256;
/// How the names of large sections begin that hold no data of the program's. The last two hold what a link has yet
/// to translate.
const WITHOUT_DATA: [&[u8]; 10] = [
    b".debug",
    b".zdebug",
    b".symtab",
    b".strtab",
    b".dyn",
    b".rela",
    b".eh_frame",
    b".gnu.lto_",
    b".llvm",
    hip::MAGIC,
];

pub struct Holdings<'a> {
    found: Vec<Holding<'a>>,
    /// The other sections, in which a container may lie as ordinary data.
    data: Vec<Span<'a>>,
    /// How much of the file they have not claimed.
    room: u64,
}

struct Holding<'a> {
    /// Its place in the section table.
    index: usize,
    name: Vec<u8>,
    holds: SectionContent,
    data: Span<'a>,
}

impl<'a> Holdings<'a> {
    pub fn new(file: Span<'a>) -> Self {
        Self { found: Vec::new(), data: Vec::new(), room: file.size }
    }

    /// Keeps a section if it may hold device code.
    pub fn consider(&mut self, index: usize, name: &[u8], loaded: bool, data: Span<'a>) -> Result<()> {
        match SectionContent::of(name, loaded)? {
            Some(holds) => self.found.push(Holding { index, name: name.to_vec(), holds, data }),
            None if !WITHOUT_DATA.iter().any(|start| name.starts_with(start)) => self.data.push(data),
            None => return Ok(()),
        }
        ensure!(self.found.len() <= MOST_SECTIONS, "it has over {MOST_SECTIONS} sections of device code");
        self.room = self.room.checked_sub(data.size).context("its sections overlap")?;
        Ok(())
    }

    pub fn indices(&self, wanted: fn(&SectionContent) -> bool) -> Vec<usize> {
        self.found.iter().filter(|it| wanted(&it.holds)).map(|it| it.index).collect()
    }

    /// `listed` has the SYCL images of each section, by its index.
    pub fn read(
        mut self,
        is_linked: bool,
        listed: &BTreeMap<usize, Vec<SyclImage>>,
        inventory: &mut Inventory,
    ) -> Result<()> {
        let device_linked = is_linked && self.found.iter().any(|it| it.holds == SectionContent::Fatbins);
        // Bundles that span several sections come last, since together they are one container.
        self.found
            .sort_by_key(|it| matches!(it.holds, SectionContent::Bitcode(_) | SectionContent::SyclImages(_)));
        for Holding { index, name, holds, data } in self.found {
            match holds {
                SectionContent::RelocatableFatbins if device_linked => {
                    fatbin::read(data, ImageRole::LinkInput, inventory)
                }
                SectionContent::Fatbins | SectionContent::RelocatableFatbins => {
                    fatbin::read(data, ImageRole::Code, inventory)
                }
                SectionContent::HipBundles => hip::read(data, inventory),
                SectionContent::Bitcode(arch) => inventory.add(Image::new(
                    arch,
                    CodeKind::Bitcode,
                    Packing::RawByDesign,
                    data.size,
                    data.size,
                )),
                SectionContent::SyclImages(arch) => {
                    sycl::read(data, &arch, listed.get(&index).map_or(&[], Vec::as_slice), inventory)
                }
                SectionContent::SyclList => Ok(()),
            }
            .with_context(|| format!("section {}", name.escape_ascii()))?;
        }
        inventory.close_container();
        self.data.into_iter().try_for_each(|data| embedded::read(data, inventory))
    }
}

#[derive(PartialEq)]
pub enum SectionContent {
    Fatbins,
    RelocatableFatbins,
    HipBundles,
    Bitcode(Arch),
    SyclImages(Arch),
    SyclList,
}

impl SectionContent {
    fn of(name: &[u8], loaded: bool) -> Result<Option<Self>> {
        Ok(match (name, name.strip_prefix(hip::MAGIC)) {
            (b".nv_fatbin", _) => Some(Self::Fatbins),
            (b"__nv_relfatbin", _) => Some(Self::RelocatableFatbins),
            (b".hip_fatbin", _) => Some(Self::HipBundles),
            (b".tgtimg", _) => Some(Self::SyclList),
            (_, Some(entry)) if loaded && entry.starts_with(b"sycl-") => {
                hip::target(entry)?.map(Self::SyclImages)
            }
            (_, Some(entry)) if entry.starts_with(b"sycl-") || entry.starts_with(b"hip") => {
                hip::target(entry)?.map(Self::Bitcode)
            }
            _ => None,
        })
    }
}
