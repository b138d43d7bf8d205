//! CUDA fatbins. A fatbin is a 16-byte header and a series of entries, usually one cubin or PTX text for each
//! architecture. All numbers are little-endian. An entry's header has at least 64 bytes, of which these are used:
//!
//! - at 0, 2 bytes: the kind of entry;
//! - at 4, 4 bytes: the size of the header;
//! - at 8, 8 bytes: the size of the payload, with its padding;
//! - at 16, 4 bytes: the compressed size;
//! - at 20, 4 bytes: in a concatenated entry, the offset of its table of images;
//! - at 28, 4 bytes: the architecture's number;
//! - at 40, 8 bytes: flags;
//! - at 56, 8 bytes: the unpacked size.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::arch::{Arch, CodeKind};
use super::inventory::{Image, ImageClass, ImageRole, Inventory, Packing};
use super::kernels;
use super::span::{Fields, Span, find};
use super::zstd::Frame;

pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

// The flags of an entry.
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The payload is scrambled, as LTO IR always is, so only the header can be read.
const OBFUSCATED: u64 = 0x1_0000;
const SUFFIX_A: u64 = 0x10_0000;
const SUFFIX_F: u64 = 0x20_0000;

/// The kind of entry that is a table of libraries, and no image.
const INDEX: u64 = 32;
/// The kind of entry that is several images compressed as one.
const CONCATENATED: u64 = 256;

/// The size up to which an image is unpacked to see whether it has any function. An image without one takes 1 to 10
/// KiB.
const MAY_BE_EMPTY: u64 = 16 << 10;
/// The most that is unpacked of a concatenated entry, or to read the names of functions. It is one zstd block.
const LONGEST_OPENING: u64 = 128 << 10;
/// The size up to which an LZ4 image is unpacked to read the names of its functions.
const LARGEST_LZ4: u64 = 64 << 20;
/// A concatenated entry has one member for each architecture, and so far fewer than this.
const MOST_MEMBERS: u64 = 1024;
const ELF: &str = "\x7fELF";

/// Reads every container in `span`. `cubins` is the role to give to each cubin that has functions.
pub fn read(mut span: Span, cubins: ImageRole, inventory: &mut Inventory) -> Result<()> {
    loop {
        span = span.after_padding()?;
        if span.size == 0 {
            return Ok(());
        }
        span = span.after(read_one(span, cubins, inventory)?);
    }
}

/// Reads the container at the start of `span`, and returns its length.
pub fn read_one(span: Span, cubins: ImageRole, inventory: &mut Inventory) -> Result<u64> {
    let header = span.header(16, "a fatbin's header")?;
    ensure!(header.0.starts_with(&MAGIC), "there is other data where a fatbin should start");
    let (version, header_size) = (header.number(4, 2)?, header.number(6, 2)?);
    ensure!(version == 1 && header_size == 16, "a fatbin is damaged, or of an unknown version ({version})");
    let whole = span.part(header_size, header.number(8, 8)?, "a fatbin")?;
    let (mut entries, mut readable) = (whole, Vec::new());
    while entries.size > 0 {
        let FatbinEntry { images, length, content } = entry(entries)?;
        entries = entries.after(length);
        let code = images.first().filter(|image| image.class.role == ImageRole::Code);
        readable.extend(code.map(|image| image.class.kind).zip(content));
        for mut image in images {
            if image.class.kind == CodeKind::Cubin && image.class.role == ImageRole::Code {
                image.class.role = cubins;
            }
            inventory.add(image)?;
        }
    }
    // One image is enough to name the kernels. All of a container's images have the same kernels, but for a few
    // that only some architectures get.
    let first = readable.into_iter().min_by_key(|(kind, _)| *kind).filter(|_| inventory.names_kernels);
    if let Some((kind, content)) = first {
        inventory.open_container.kernels = kernels::digests(&content.opening()?, kind);
    }
    inventory.close_container();
    Ok(header_size + whole.size)
}

struct FatbinEntry<'a> {
    images: Vec<Image>,
    /// The entry's size in the file, with its header.
    length: u64,
    /// `None` if the entry is scrambled, or is several images.
    content: Option<Content<'a>>,
}

/// The entry at the start of `span`.
fn entry(span: Span) -> Result<FatbinEntry> {
    let header = span.header(64, "a fatbin entry's header")?;
    let header_size = header.number(4, 4)?;
    ensure!(header_size >= 64, "a fatbin entry's header declares only {header_size} bytes");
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
    // Padding is under 64 bytes. Any more would be a later entry, hidden by a wrong size.
    ensure!(payload.size - content.size < 64, "a fatbin entry is longer than its content");
    let content = Content { span: content, packing, unpacked };
    let images = match header.number(0, 2)? {
        INDEX => Vec::new(),
        CONCATENATED => {
            let table = span.part(0, header_size, "a fatbin entry's header")?.after(header.number(20, 4)?);
            members(table, &content, payload.size)?
        }
        _ => {
            let mut class = class(&header, packing)?;
            if flags & OBFUSCATED == 0 {
                let bytes = content.examine(header.number(0, 2)? == 2, MAY_BE_EMPTY)?;
                class.role = bytes.map_or(ImageRole::Code, |bytes| role(&bytes, class.kind));
            }
            vec![Image { class, stored: payload.size, unpacked }]
        }
    };
    let is_readable = flags & OBFUSCATED == 0 && header.number(0, 2)? != CONCATENATED;
    Ok(FatbinEntry { images, length: header_size + payload.size, content: is_readable.then_some(content) })
}

/// The images of a concatenated entry. The entry's `stored` size is shared among them in proportion.
///
/// `table` begins with the count of images and the table's own size. One header follows for each image, all of the
/// same length. Such a header is like an entry's, but has the image's offset in the unpacked content where an entry
/// has its header's size.
fn members(table: Span, content: &Content, stored: u64) -> Result<Vec<Image>> {
    const DAMAGED: &str = "a concatenated fatbin entry is damaged";
    let start = table.header(8, "the table of a concatenated fatbin entry")?;
    let count = start.number(0, 4)?;
    let stride = start.number(4, 4)?.saturating_sub(8).checked_div(count).context(DAMAGED)?;
    ensure!(stride >= 64 && count <= MOST_MEMBERS, DAMAGED);
    let bytes = content.examine(false, (count * MAY_BE_EMPTY).min(LONGEST_OPENING))?;
    let (mut images, mut end) = (Vec::new(), 0);
    for index in 0..count {
        let header = table.after(8 + index * stride).header(64, "a fatbin entry's header")?;
        let (at, unpacked) = (header.number(4, 4)?, header.number(8, 8)?);
        ensure!(at == end && unpacked <= content.unpacked - end, DAMAGED);
        end += unpacked;
        let mut class = class(&header, content.packing)?;
        if let Some(bytes) = &bytes {
            class.role = role(&bytes[at as usize..end as usize], class.kind);
        }
        let stored = (u128::from(stored) * u128::from(unpacked) / u128::from(content.unpacked)) as u64;
        images.push(Image { class, stored, unpacked });
    }
    ensure!(end == content.unpacked, DAMAGED);
    Ok(images)
}

fn class(header: &Fields, packing: Packing) -> Result<ImageClass> {
    let kind = match header.number(0, 2)? {
        // Kind 64 is relocatable PTX, which the driver links as it compiles it.
        1 | 64 => CodeKind::Ptx,
        // Kind 2 is ELF, 4 is the text form that came before ELF, and 16 is a form that the driver finishes on
        // loading.
        2 | 4 | 16 => CodeKind::Cubin,
        8 => CodeKind::LtoIr,
        128 => CodeKind::TileIr,
        other => bail!("a fatbin entry is of an unknown kind ({other})"),
    };
    let flags = header.number(40, 8)?;
    let suffix = [(SUFFIX_A, 'a'), (SUFFIX_F, 'f')].into_iter().find(|(flag, _)| flags & flag != 0);
    let arch =
        Arch::Nvidia { number: header.number(28, 4)? as u32, suffix: suffix.map(|(_, suffix)| suffix) };
    Ok(ImageClass { arch, kind, role: ImageRole::Code, packing })
}

/// What follows an entry's header, without its padding.
struct Content<'a> {
    span: Span<'a>,
    packing: Packing,
    unpacked: u64,
}

impl Content<'_> {
    /// The start of the content, unpacked. That is where a cubin lists its functions.
    fn opening(&self) -> Result<Vec<u8>> {
        match self.packing {
            Packing::Zstd => Frame::at(self.span)?.opening(LONGEST_OPENING),
            // LZ4 can only be unpacked whole.
            Packing::Lz4 => {
                let mut bytes = self.examine(false, LARGEST_LZ4)?.unwrap_or_default();
                bytes.truncate(LONGEST_OPENING as usize);
                Ok(bytes)
            }
            _ => self.span.head(LONGEST_OPENING),
        }
    }

    /// Checks that the content is stored as its header says. Returns the content unpacked, or `None` if that would
    /// be over `most` bytes.
    fn examine(&self, is_elf: bool, most: u64) -> Result<Option<Vec<u8>>> {
        let Self { span, packing, unpacked } = *self;
        let small = unpacked <= most;
        let bytes = match packing {
            Packing::Zstd => {
                let frame = Frame::at(span)?;
                frame.confirm(unpacked)?;
                ensure!(frame.stored()? == span.size, "a fatbin entry is longer than its zstd frame");
                small.then(|| frame.opening(unpacked + 1)).transpose()?
            }
            Packing::Lz4 if small => {
                let bytes = lz4_flex::decompress(&span.head(2 * most)?, unpacked as usize);
                Some(bytes.map_err(|error| anyhow!("an LZ4 fatbin entry is damaged: {error}"))?)
            }
            Packing::Lz4 => {
                // LZ4 has no signature. But it cannot shrink data more than 255 times, and it begins with a count
                // followed by literal bytes, among which a cubin's ELF signature must be.
                let opens_well = !is_elf || find(&span.head(16)?, ELF).is_some_and(|at| at > 0);
                ensure!(opens_well && unpacked / 255 <= span.size, "an LZ4 fatbin entry is damaged");
                None
            }
            _ => {
                ensure!(!is_elf || span.head(4)? == ELF.as_bytes(), "a raw cubin is not an ELF file");
                small.then(|| span.head(unpacked)).transpose()?
            }
        };
        let is_whole = bytes.as_ref().is_none_or(|bytes| bytes.len() as u64 == unpacked);
        ensure!(is_whole, "a fatbin entry unpacks to the wrong size");
        Ok(bytes)
    }
}

/// The role of a whole, unpacked image.
fn role(bytes: &[u8], kind: CodeKind) -> ImageRole {
    let contains = |text| find(bytes, text).is_some();
    match kind {
        CodeKind::Cubin if bytes.starts_with(ELF.as_bytes()) && !contains(".text.") => ImageRole::Empty,
        CodeKind::Ptx if !contains(".entry") && !contains(".func") => ImageRole::Empty,
        _ => ImageRole::Code,
    }
}
