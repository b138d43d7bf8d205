//! Clang's offload bundles, which contain HIP code. A bundle is raw, or is compressed as a whole (CCOB).

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::ZlibDecoder;

use super::arch::{Arch, CodeKind};
use super::inventory::{Image, Inventory, Packing};
use super::span::{Span, find};
use super::zstd::Frame;
use super::{kernels, wheel};

/// How a raw bundle starts. In an unlinked object, the name of each section with a bundle's entry starts so too.
pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// How many bytes of a bundle are read for its table of contents, in which an entry takes about 60 bytes.
const CONTENTS_LIMIT: u64 = 32 << 10;
/// How many bytes are read where kernels are to be named. The first code object follows the table of contents, and
/// names its kernels near its own start.
const NAMES_LIMIT: u64 = 128 << 10;

/// Reads every bundle in `span`.
pub fn read(mut span: Span, inventory: &mut Inventory) -> Result<()> {
    loop {
        span = span.after_padding()?;
        if span.size == 0 {
            return Ok(());
        }
        span = span.after(read_one(span, inventory)?);
    }
}

/// Reads the bundle at the start of `span`, and returns its length.
pub fn read_one(span: Span, inventory: &mut Inventory) -> Result<u64> {
    let limit = if inventory.names_kernels { NAMES_LIMIT } else { CONTENTS_LIMIT };
    let bundle = if span.head(4)? == COMPRESSED_MAGIC { compressed(span, limit)? } else { raw(span, limit)? };
    if inventory.names_kernels {
        inventory.open_container.kernels = kernels::digests(&bundle.opening, CodeKind::CodeObject);
    }
    let unpacked: u128 = bundle.contents.entries.iter().map(|(_, size)| u128::from(*size)).sum();
    for (arch, size) in bundle.contents.entries {
        // The architectures are compressed together, so the stored size is shared among them in proportion.
        let stored = match bundle.packing {
            Packing::Raw => size,
            _ => (u128::from(bundle.length) * u128::from(size) / unpacked) as u64,
        };
        inventory.add(Image::new(arch, CodeKind::CodeObject, bundle.packing, stored, size))?;
    }
    inventory.close_container();
    Ok(bundle.length)
}

/// The architecture in an entry's name, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+` or
/// `sycl-spir64-unknown-unknown`. `None` for the host's entry.
pub fn target(name: &[u8]) -> Result<Option<Arch>> {
    if name.starts_with(b"host-") {
        return Ok(None);
    }
    let processor = ["-gfx", "-amdgcnspirv"].iter().find_map(|start| find(name, start));
    let triple = name.split(|&byte| byte == b'-').nth(1).unwrap_or_default();
    Arch::named(processor.map_or(triple, |at| &name[at + 1..])).map(Some)
}

struct Bundle {
    contents: Contents,
    packing: Packing,
    /// The bundle's size in the file.
    length: u64,
    /// The start of the bundle, unpacked.
    opening: Vec<u8>,
}

struct Contents {
    /// Each architecture, with the size of its code.
    entries: Vec<(Arch, u64)>,
    /// Where the last entry ends.
    end: u64,
}

fn raw(span: Span, limit: u64) -> Result<Bundle> {
    let mut opening = span.head(limit)?;
    let contents = contents(Span::of_bytes(&opening))?;
    let length = span.part(0, contents.end, "a HIP bundle")?.size;
    opening.truncate(length.min(limit) as usize);
    Ok(Bundle { contents, packing: Packing::Raw, length, opening })
}

fn compressed(span: Span, limit: u64) -> Result<Bundle> {
    const WHAT: &str = "a compressed HIP bundle";
    let header = span.header(32, WHAT)?;
    // Version 1 of the header, which clang 18 writes, does not give the bundle's length.
    let (header_size, length, unpacked) = match header.number(4, 2)? {
        1 => (20, None, header.number(8, 4)?),
        2 => (24, Some(header.number(8, 4)?), header.number(12, 4)?),
        3 => (32, Some(header.number(8, 8)?), header.number(16, 8)?),
        other => bail!("{WHAT} is of an unknown version ({other})"),
    };
    let data = span.part(0, length.unwrap_or(span.size), WHAT)?.after(header_size);
    let (packing, opening, stored) = match header.number(6, 2)? {
        0 => {
            let (opening, stored) =
                inflate(data, unpacked, limit).with_context(|| format!("{WHAT} is damaged"))?;
            (Packing::Zlib, opening, stored)
        }
        1 => {
            let frame = Frame::at(data)?;
            frame.confirm(unpacked)?;
            (Packing::Zstd, frame.opening(limit)?, frame.stored()?)
        }
        other => bail!("{WHAT} uses an unknown method ({other})"),
    };
    ensure!(length.is_none() || stored == data.size, "{WHAT} is longer than its data");
    let contents = contents(Span::of_bytes(&opening))?;
    ensure!(contents.end <= unpacked, "{WHAT} lists more code than it contains");
    Ok(Bundle { contents, packing, length: header_size + stored, opening })
}

/// The first `limit` bytes that a zlib stream unpacks to, and the stream's stored length. Only reading the stream
/// to its end can tell that length.
fn inflate(data: Span, unpacked: u64, limit: u64) -> Result<(Vec<u8>, u64)> {
    ensure!(unpacked <= wheel::plausible(data.size), "it declares {unpacked} bytes, like a zip bomb");
    let mut decoder = ZlibDecoder::new(data.reader());
    let mut content = decoder.by_ref().take(unpacked.saturating_add(1));
    let mut opening = Vec::new();
    content.by_ref().take(limit).read_to_end(&mut opening)?;
    ensure!(opening.starts_with(MAGIC), "it contains something else");
    let size = opening.len() as u64 + io::copy(&mut content, &mut io::sink())?;
    ensure!(size == unpacked, "it does not unpack to the {unpacked} bytes that it declares");
    Ok((opening, decoder.total_in()))
}

fn contents(opening: Span) -> Result<Contents> {
    const WHAT: &str = "a HIP bundle's table of contents";
    let header = opening.header(32, WHAT)?;
    ensure!(header.0.starts_with(MAGIC), "there is other data where a HIP bundle should start");
    let mut rest = opening.after(32);
    let mut contents = Contents { entries: Vec::new(), end: 0 };
    for _ in 0..header.number(24, 8)? {
        let entry = rest.header(24, WHAT)?;
        let (offset, size) = (entry.number(0, 8)?, entry.number(8, 8)?);
        let name = rest.part(24, entry.number(16, 8)?, WHAT)?.table(WHAT)?;
        ensure!(!name.is_empty(), "{WHAT} is damaged");
        rest = rest.after(24 + name.len() as u64);
        if size > 0 {
            ensure!(offset >= contents.end, "the entries of a HIP bundle overlap");
            contents.end = offset.saturating_add(size);
            contents.entries.extend(target(&name)?.map(|arch| (arch, size)));
        }
    }
    contents.end = contents.end.max(opening.size - rest.size);
    Ok(contents)
}
