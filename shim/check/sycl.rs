//! SYCL images, which the link puts in one section for each target. The section's name gives the target, but not
//! the devices that an ahead-of-time image was built for.

use anyhow::{Context, Result, ensure};

use super::arch::{Arch, CodeKind};
use super::inventory::{Image, Inventory, Packing};
use super::span::Span;
use super::zstd;
use super::zstd::Frame;

/// The compiler leaves an image of fewer bytes than this raw, whatever its flags say.
const LEAST_COMPRESSED: u64 = 512;

/// An entry of the section `.tgtimg`.
pub struct SyclImage {
    /// The image's offset within its own section.
    pub offset: u64,
    /// The size before compression, even where the image is compressed.
    pub unpacked: u64,
}

/// Reads the images of one `section`. `listed` is in order of offset, and must account for all of the section.
pub fn read(section: Span, arch: &Arch, listed: &[SyclImage], inventory: &mut Inventory) -> Result<()> {
    let only_padding = |from: u64, to: u64| -> Result<()> {
        let gap = section.part(from, to.checked_sub(from).context("SYCL images overlap")?, "a SYCL image")?;
        ensure!(gap.after_padding()?.size == 0, "it contains a SYCL image that .tgtimg does not list");
        Ok(())
    };
    let mut end = 0;
    for &SyclImage { offset, unpacked } in listed {
        only_padding(end, offset)?;
        let image = section.after(offset);
        let (packing, stored, unpacked) = if image.head(4)? == zstd::MAGIC {
            let frame = Frame::at(image)?;
            (Packing::Zstd, frame.stored()?, frame.unpacked.unwrap_or(unpacked))
        } else {
            let packing = if unpacked < LEAST_COMPRESSED { Packing::RawByDesign } else { Packing::Raw };
            (packing, image.part(0, unpacked, "a SYCL image")?.size, unpacked)
        };
        inventory.add(Image::new(arch.clone(), CodeKind::SyclImage, packing, stored, unpacked))?;
        end = offset + stored;
    }
    only_padding(end, section.size)
}
