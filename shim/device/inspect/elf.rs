//! Objects, shared libraries and executables: which of their sections hold device code.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_AMDGPU, EM_CUDA, SHT_NOTE};

use super::arch::Arch;
use super::inventory::{CodeKind, Image, ImageRole, Inventory, Packing};
use super::sections::{SectionPlace, Sections};
use super::span::{Span, find};
use super::sycl::SyclImage;
use super::{fatbin, hip, sycl};

pub const MAGIC: &[u8] = b"\x7fELF";

/// A file has one section of device code for each back end or target.
const MOST_SECTIONS: usize = 256;

/// Whether the file that starts with `head` is a bare cubin or AMD code object.
pub fn is_for_gpu(head: &[u8]) -> bool {
    head.starts_with(MAGIC)
        && [EM_CUDA, EM_AMDGPU].iter().any(|gpu| head.get(18..20) == Some(&gpu.to_le_bytes()))
}

pub fn read(file: Span, inventory: &mut Inventory) -> Result<()> {
    let sections = Sections::of(file)?;
    if let EM_CUDA | EM_AMDGPU = sections.machine {
        let (arch, kind) = gpu_target(&sections)?;
        inventory.add(Image::new(arch, kind, Packing::Raw, file.size, file.size))?;
        inventory.close_container();
        return Ok(());
    }
    let mut found = Vec::new();
    for (index, section) in sections.all.iter().enumerate().filter(|(_, section)| section.data.size > 0) {
        found.extend(Holds::of(sections.name(section), section.loaded)?.map(|holds| (index, holds)));
        ensure!(found.len() <= MOST_SECTIONS, "it has over {MOST_SECTIONS} sections of device code");
    }
    let claimed =
        found.iter().fold(0u64, |sum, (index, _)| sum.saturating_add(sections.all[*index].data.size));
    ensure!(claimed <= file.size, "its sections of device code overlap");

    let device_linked = !sections.relocatable && found.iter().any(|(_, holds)| *holds == Holds::Fatbins);
    let listed = sycl_images(&sections, &found)?;
    // Bundles that span several sections come last, since together they are one container.
    found.sort_by_key(|(_, holds)| matches!(holds, Holds::Bitcode(_) | Holds::SyclImages(_)));
    for (index, holds) in found {
        let section = &sections.all[index];
        let data = section.data;
        match holds {
            Holds::RelocatableFatbins if device_linked => fatbin::read(data, ImageRole::LinkInput, inventory),
            Holds::Fatbins | Holds::RelocatableFatbins => fatbin::read(data, ImageRole::Code, inventory),
            Holds::HipBundles => hip::read(data, inventory),
            Holds::Bitcode(arch) => {
                inventory.add(Image::new(arch, CodeKind::Bitcode, Packing::RawByDesign, data.size, data.size))
            }
            Holds::SyclImages(arch) => {
                sycl::read(data, &arch, listed.get(&index).map_or(&[], Vec::as_slice), inventory)
            }
            Holds::SyclList => Ok(()),
        }
        .with_context(|| format!("section {}", sections.name(section).escape_ascii()))?;
    }
    inventory.close_container();
    Ok(())
}

#[derive(PartialEq)]
enum Holds {
    Fatbins,
    RelocatableFatbins,
    HipBundles,
    Bitcode(Arch),
    SyclImages(Arch),
    SyclList,
}

impl Holds {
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

/// The images that `.tgtimg` lists, in order, by the index of the section that holds them.
fn sycl_images(sections: &Sections, found: &[(usize, Holds)]) -> Result<BTreeMap<usize, Vec<SyclImage>>> {
    const MOST_IMAGES: u64 = 1 << 19;
    let indices = |wanted: fn(&Holds) -> bool| -> Vec<usize> {
        found.iter().filter(|(_, holds)| wanted(holds)).map(|(index, _)| *index).collect()
    };
    let targets = indices(|holds| matches!(holds, Holds::SyclImages(_)));
    let lists = indices(|holds| *holds == Holds::SyclList);
    let mut images = BTreeMap::<usize, Vec<SyclImage>>::new();
    if targets.is_empty() {
        return Ok(images);
    }
    let count: u64 = lists.iter().map(|&list| sections.all[list].data.size / 16).sum();
    ensure!(count <= MOST_IMAGES, "it lists over {MOST_IMAGES} SYCL images");
    let pointers = sections.pointers(&lists)?;
    for list in lists {
        let data = sections.all[list].data;
        for at in (0..data.size).step_by(16) {
            let entry = data.after(at).header(16, "the list of SYCL images")?;
            let place =
                pointers.get(&(list, at)).copied().unwrap_or(SectionPlace::Address(entry.number(0, 8)?));
            // OpenMP's images are in the same list.
            if let Some((target, offset)) = sections.locate(place, &targets) {
                images.entry(target).or_default().push(SyclImage { offset, unpacked: entry.number(8, 8)? });
            }
        }
    }
    images.values_mut().for_each(|listed| listed.sort_by_key(|image| image.offset));
    Ok(images)
}

/// The target of a bare cubin or AMD code object.
fn gpu_target(sections: &Sections) -> Result<(Arch, CodeKind)> {
    // The notes are the one place that spells a target in full, suffix and features included.
    let mut notes = Vec::new();
    for note in sections.all.iter().filter(|section| section.kind == SHT_NOTE).take(8) {
        notes.extend(note.data.after(note.data.size.saturating_sub(4096)).head(4096)?);
    }
    let word_after = |marker: &str| {
        let rest = &notes[find(&notes, marker)? + marker.len()..];
        rest.split(|byte| !byte.is_ascii_graphic()).next()
    };
    if sections.machine == EM_AMDGPU {
        let name =
            word_after("amdgcn-amd-amdhsa--").context("an AMD code object does not name its target")?;
        return Ok((Arch::named(name)?, CodeKind::CodeObject));
    }
    let noted = word_after("-arch sm_").and_then(|word| Arch::nvidia(str::from_utf8(word).ok()?));
    let flagged = match sections.abi_version {
        ..8 => Arch::Nvidia {
            number: sections.flags & 0xFF,
            suffix: (sections.flags & 0x800 != 0).then_some('a'),
        },
        8.. => Arch::Nvidia { number: sections.flags >> 8 & 0xFF, suffix: None },
    };
    Ok((noted.unwrap_or(flagged), CodeKind::Cubin))
}
