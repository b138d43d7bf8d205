//! CUDA fatbins: containers one after another, each with a cubin or PTX entry for each architecture.

use anyhow::{Result, anyhow, bail, ensure};

use super::arch::Arch;
use super::inventory::{CodeKind, Image, ImageClass, ImageRole, Inventory, Packing};
use super::span::{Fields, Span, find};
use super::zstd::Frame;

pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The payload is scrambled, as LTO IR always is, so only the header can be read.
const OBFUSCATED: u64 = 0x1_0000;
const SUFFIX_A: u64 = 0x10_0000;
const SUFFIX_F: u64 = 0x20_0000;

/// An image without functions takes 1 to 10 KiB. Much larger ones are not unpacked to look.
const MAY_BE_EMPTY: u64 = 16 << 10;

/// Reads every container in `span`. `cubins` is the role of the cubins that hold code.
pub fn read(mut span: Span, cubins: ImageRole, inventory: &mut Inventory) -> Result<()> {
    loop {
        span = span.after_padding()?;
        if span.size == 0 {
            return Ok(());
        }
        let header = span.header(16, "a fatbin's header")?;
        ensure!(header.0.starts_with(&MAGIC), "there is other data where a fatbin should start");
        let (version, header_size) = (header.number(4, 2)?, header.number(6, 2)?);
        ensure!(
            version == 1 && header_size == 16,
            "a fatbin is damaged, or of an unknown version ({version})"
        );
        let mut entries = span.part(header_size, header.number(8, 8)?, "a fatbin")?;
        span = span.after(header_size + entries.size);
        while entries.size > 0 {
            let (mut image, length) = entry(entries)?;
            entries = entries.after(length);
            if image.class.kind == CodeKind::Cubin && image.class.role == ImageRole::Code {
                image.class.role = cubins;
            }
            inventory.add(image)?;
        }
        inventory.close_container();
    }
}

/// The entry at the start of `span`, and its length.
fn entry(span: Span) -> Result<(Image, u64)> {
    let header = span.header(64, "a fatbin entry's header")?;
    let kind = match header.number(0, 2)? {
        1 => CodeKind::Ptx,
        2 => CodeKind::Cubin,
        8 => CodeKind::LtoIr,
        other => bail!("a fatbin entry is of an unknown kind ({other})"),
    };
    let header_size = header.number(4, 4)?;
    ensure!(header_size >= 64, "a fatbin entry's header claims only {header_size} bytes");
    let payload = span.part(header_size, header.number(8, 8)?, "a fatbin entry")?;
    let flags = header.number(40, 8)?;
    let packing = match flags & (LZ4 | ZSTD) {
        0 => Packing::Raw,
        LZ4 => Packing::Lz4,
        ZSTD => Packing::Zstd,
        _ => bail!("a fatbin entry is marked as both LZ4 and zstd"),
    };
    let (content, unpacked) = match packing {
        Packing::Raw => (payload, payload.size),
        _ => (payload.part(0, header.number(16, 4)?, "a compressed fatbin entry")?, header.number(56, 8)?),
    };
    ensure!(content.size > 0 && unpacked > 0, "a fatbin entry has no content");
    // Anything more than alignment would be a later entry, hidden by a wrong size.
    ensure!(payload.size - content.size < 64, "a fatbin entry is longer than its content");
    let role = match flags & OBFUSCATED {
        0 => examine(content, kind, packing, unpacked)?,
        _ => ImageRole::Code,
    };
    let class = ImageClass { arch: arch(&header, flags)?, kind, role, packing };
    Ok((Image { class, stored: payload.size, unpacked }, header_size + payload.size))
}

fn arch(header: &Fields, flags: u64) -> Result<Arch> {
    let suffix = [(SUFFIX_A, 'a'), (SUFFIX_F, 'f')].into_iter().find(|(flag, _)| flags & flag != 0);
    Ok(Arch::Nvidia { number: header.number(28, 4)? as u32, suffix: suffix.map(|(_, suffix)| suffix) })
}

/// Confirms that `content` is stored as its header says, and finds whether it holds any function.
fn examine(content: Span, kind: CodeKind, packing: Packing, unpacked: u64) -> Result<ImageRole> {
    const ELF: &str = "\x7fELF";
    let small = unpacked <= MAY_BE_EMPTY;
    let bytes = match packing {
        Packing::Zstd => {
            let frame = Frame::at(content)?;
            frame.confirm(unpacked)?;
            ensure!(frame.stored()? == content.size, "a fatbin entry is longer than its zstd frame");
            small.then(|| frame.opening(unpacked + 1)).transpose()?
        }
        Packing::Lz4 if small => {
            let bytes = lz4_flex::decompress(&content.head(2 * MAY_BE_EMPTY)?, unpacked as usize);
            Some(bytes.map_err(|error| anyhow!("an LZ4 fatbin entry is damaged: {error}"))?)
        }
        Packing::Lz4 => {
            // LZ4 has no signature, but it cannot shrink data more than 255 times, and it opens with
            // a count of the bytes that follow as they are.
            let opens_well =
                kind != CodeKind::Cubin || find(&content.head(16)?, ELF).is_some_and(|at| at > 0);
            ensure!(opens_well && unpacked / 255 <= content.size, "an LZ4 fatbin entry is damaged");
            None
        }
        _ => {
            ensure!(
                kind != CodeKind::Cubin || content.head(4)? == ELF.as_bytes(),
                "a raw cubin is not an ELF file"
            );
            small.then(|| content.head(unpacked)).transpose()?
        }
    };
    let Some(bytes) = bytes else { return Ok(ImageRole::Code) };
    ensure!(bytes.len() as u64 == unpacked, "a fatbin entry unpacks to the wrong size");
    Ok(role(&bytes, kind))
}

/// The role of a whole, unpacked image.
fn role(bytes: &[u8], kind: CodeKind) -> ImageRole {
    let holds = |text| find(bytes, text).is_some();
    match kind {
        CodeKind::Cubin if !holds(".text.") => ImageRole::Empty,
        CodeKind::Ptx if !holds(".entry") && !holds(".func") => ImageRole::Empty,
        _ => ImageRole::Code,
    }
}
