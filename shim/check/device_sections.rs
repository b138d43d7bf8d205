//! The sections that contain device code. Compilers give them the same names in ELF and in COFF.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::arch::{Arch, CodeKind};
use super::inventory::{Image, ImageRole, Inventory, Packing};
use super::span::Span;
use super::sycl::SyclImage;
use super::{embedded, fatbin, hip, sycl};

/// A real file has one section of device code for each back end or target, and so far fewer than this.
const MOST_SECTIONS: usize = 256;
/// No section of device code has a longer name, so no more of any name needs to be read.
pub const LONGEST_NAME: usize = 160;
/// How the names begin of large sections that have none of the program's data, and are not searched for embedded
/// containers. The last two have code that a link has yet to translate.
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

/// The sections of one file that may contain device code.
pub struct DeviceSections<'a> {
    /// The sections whose names say that they contain device code.
    found: Vec<DeviceSection<'a>>,
    /// The other sections, in which a container may be stored as ordinary data.
    data: Vec<Span<'a>>,
    /// How many bytes of the file are in none of these sections. It keeps overlapping sections from being read many
    /// times.
    room: u64,
}

struct DeviceSection<'a> {
    /// The section's place in the section table.
    index: usize,
    name: Vec<u8>,
    content: SectionContent,
    data: Span<'a>,
}

impl<'a> DeviceSections<'a> {
    pub fn new(file: Span<'a>) -> Self {
        Self { found: Vec::new(), data: Vec::new(), room: file.size }
    }

    /// Keeps a section if it may contain device code. `loaded` says that the section is mapped when the program
    /// runs.
    pub fn consider(&mut self, index: usize, name: &[u8], loaded: bool, data: Span<'a>) -> Result<()> {
        match SectionContent::of(name, loaded)? {
            Some(content) => self.found.push(DeviceSection { index, name: name.to_vec(), content, data }),
            None if !WITHOUT_DATA.iter().any(|start| name.starts_with(start)) => self.data.push(data),
            None => return Ok(()),
        }
        ensure!(self.found.len() <= MOST_SECTIONS, "it has over {MOST_SECTIONS} sections of device code");
        self.room = self.room.checked_sub(data.size).context("its sections overlap")?;
        Ok(())
    }

    /// The places in the section table of the sections whose content is `wanted`.
    pub fn indices(&self, wanted: fn(&SectionContent) -> bool) -> Vec<usize> {
        self.found.iter().filter(|section| wanted(&section.content)).map(|section| section.index).collect()
    }

    /// Adds the device code of all the sections to `inventory`. `is_linked` is false for an object file. `listed`
    /// has the SYCL images of each section, by the section's index.
    pub fn read(
        mut self,
        is_linked: bool,
        listed: &BTreeMap<usize, Vec<SyclImage>>,
        inventory: &mut Inventory,
    ) -> Result<()> {
        let device_linked =
            is_linked && self.found.iter().any(|section| section.content == SectionContent::Fatbins);
        // Bitcode and SYCL images have one section for each target, and together are one container. So they come
        // last.
        self.found.sort_by_key(|section| {
            matches!(section.content, SectionContent::Bitcode(_) | SectionContent::SyclImages(_))
        });
        for DeviceSection { index, name, content, data } in self.found {
            match content {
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
    /// CUDA code that is ready to load.
    Fatbins,
    /// CUDA code for a device link.
    RelocatableFatbins,
    HipBundles,
    Bitcode(Arch),
    SyclImages(Arch),
    /// The table of the offsets and sizes of the SYCL images.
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
