//! Wheels and other zip files: unpacking one member at a time, within limits.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result, ensure};
use platform::files;
use zip::ZipArchive;

use super::span::Span;

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// How a zip file without members starts.
pub const EMPTY_MAGIC: &[u8] = b"PK\x05\x06";

/// Real libraries shrink 2 to 20 times, and deflate cannot pass 1,032.
const MOST_EXPANSION: u64 = 200;
/// So little is quick to unpack, however well it was packed.
const HARMLESS: u64 = 64 << 20;
/// A larger member is unpacked into a temporary file.
const IN_MEMORY: u64 = 16 << 20;

/// The most that deflated data of this size may unpack to, and not be taken for a bomb.
pub fn plausible(packed: u64) -> u64 {
    packed.saturating_mul(MOST_EXPANSION).max(HARMLESS)
}

/// How much may still be unpacked from a zip file, and from the zip files within it.
pub struct Allowance(u64);

impl Allowance {
    pub fn for_size(packed: u64) -> Self {
        Self(plausible(packed))
    }

    pub fn spend(&mut self, size: u64) -> Result<()> {
        self.0 = self.0.checked_sub(size).with_context(|| {
            format!("it unpacks to over {MOST_EXPANSION} times its size, like a zip bomb; if it is sound, unzip it and check the directory")
        })?;
        Ok(())
    }
}

type Zip<'a> = ZipArchive<io::BufReader<super::span::SpanReader<'a>>>;

/// Opens a zip file, unless the sizes that it declares are out of all proportion.
pub fn open<'a>(span: Span<'a>, allowance: &mut Allowance) -> Result<Zip<'a>> {
    const DAMAGED: &str = "the zip file is cut off or damaged";
    let mut zip = ZipArchive::new(span.reader()).context(DAMAGED)?;
    // The reader searches backwards for a directory, and in a cut-off file may find that of a member.
    ensure!(zip.offset() == 0, DAMAGED);
    let mut room = span.size;
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).context(DAMAGED)?;
        room =
            room.checked_sub(member.compressed_size()).context("its members overlap, like a zip bomb's")?;
        Allowance::for_size(member.compressed_size())
            .spend(member.size())
            .with_context(|| format!("member {}", member.name().escape_debug()))?;
        allowance.spend(member.size())?;
    }
    Ok(zip)
}

/// A member's content. ELF is read back to front, which a compressed stream does not allow.
pub enum Unpacked {
    Memory(Vec<u8>),
    File(File),
}

impl Unpacked {
    /// Reads `content` to its end, which is when its checksum is compared.
    pub fn new(content: impl Read, size: u64) -> Result<Self> {
        let mut content = content.take(size.saturating_add(1));
        let unpacked = if size <= IN_MEMORY {
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes).context("it cannot be unpacked")?;
            Self::Memory(bytes)
        } else {
            let on_disk =
                std::env::var_os("TMPDIR").is_none().then(|| tempfile::tempfile_in(files::DISK_TEMP_DIR));
            let file = on_disk.and_then(Result::ok).map_or_else(tempfile::tempfile, Ok);
            let file = file.context("no temporary file can be made to unpack it into; set TMPDIR")?;
            let mut writer = BufWriter::with_capacity(1 << 20, &file);
            let copied = io::copy(&mut content, &mut writer).and_then(|_| writer.flush());
            copied.context("it cannot be unpacked into TMPDIR")?;
            drop(writer);
            Self::File(file)
        };
        ensure!(unpacked.span()?.size == size, "it does not unpack to the {size} bytes that it claims");
        Ok(unpacked)
    }

    pub fn span(&self) -> io::Result<Span<'_>> {
        match self {
            Self::Memory(bytes) => Ok(Span::of_bytes(bytes)),
            Self::File(file) => Span::of_file(file),
        }
    }
}
