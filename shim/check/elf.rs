//! ELF files: the host's objects, shared libraries and programs, and the GPUs' own cubins and code objects.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_AMDGPU, EM_CUDA, SHT_NOTE};

use super::arch::{Arch, CodeKind};
use super::device_sections::{DeviceSections, SectionContent};
use super::inventory::{Image, Inventory, Packing};
use super::sections::{SectionPlace, Sections};
use super::span::{Span, find};
use super::sycl::SyclImage;

pub const MAGIC: &[u8] = b"\x7fELF";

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
    let mut device_sections = DeviceSections::new(file);
    for (index, section) in sections.all.iter().enumerate().filter(|(_, section)| section.data.size > 0) {
        device_sections.consider(index, sections.name(section), section.loaded, section.data)?;
    }
    let listed = sycl_images(&sections, &device_sections)?;
    device_sections.read(!sections.relocatable, &listed, inventory)
}

/// The images that the section `.tgtimg` lists, in order of offset, by the index of the section that contains them.
fn sycl_images(
    sections: &Sections,
    device_sections: &DeviceSections,
) -> Result<BTreeMap<usize, Vec<SyclImage>>> {
    const MOST_IMAGES: u64 = 1 << 19;
    let targets = device_sections.indices(|content| matches!(content, SectionContent::SyclImages(_)));
    let lists = device_sections.indices(|content| *content == SectionContent::SyclList);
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
            // The list has OpenMP's images too, which lie in other sections.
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
    // Only the notes spell a target in full, with its suffix and features.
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
    // A cubin without such a note has its target in the header's flags, whose layout depends on the ABI's version.
    let flagged = match sections.abi_version {
        ..8 => Arch::Nvidia {
            number: sections.flags & 0xFF,
            suffix: (sections.flags & 0x800 != 0).then_some('a'),
        },
        8.. => Arch::Nvidia { number: sections.flags >> 8 & 0xFF, suffix: None },
    };
    Ok((noted.unwrap_or(flagged), CodeKind::Cubin))
}
