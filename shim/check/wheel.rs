//! Wheels and other zip files. Members are unpacked one at a time, and a zip bomb is refused before it is unpacked.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result, ensure};
use platform::files;
use zip::ZipArchive;

use super::span::Span;

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// How a zip file without members starts.
pub const EMPTY_MAGIC: &[u8] = b"PK\x05\x06";

/// How many times its packed size data may unpack to. Real libraries shrink 2 to 20 times, and deflate's limit is
/// 1,032.
const MOST_EXPANSION: u64 = 200;
/// An unpacked size that is always accepted, however well the data was packed.
const HARMLESS: u64 = 64 << 20;
/// The size of the largest member that is unpacked in memory. A larger one goes into a temporary file.
const IN_MEMORY: u64 = 16 << 20;

/// The most bytes that `packed` bytes may unpack to without being taken for a bomb.
pub fn plausible(packed: u64) -> u64 {
    packed.saturating_mul(MOST_EXPANSION).max(HARMLESS)
}

/// How many bytes may still be unpacked from a zip file, and from the zip files within it.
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

/// Opens a zip file. It fails if the unpacked sizes that the file declares are over the `allowance`.
pub fn open<'a>(span: Span<'a>, allowance: &mut Allowance) -> Result<Zip<'a>> {
    const DAMAGED: &str = "the zip file is cut off or damaged";
    let mut zip = ZipArchive::new(span.reader()).context(DAMAGED)?;
    // The reader searches backwards for the zip's directory. In a cut-off file it may find the directory of a
    // nested zip file.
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

/// A member's whole content. Reading ELF takes seeking, which a compressed stream does not allow.
pub enum Unpacked {
    Memory(Vec<u8>),
    File(File),
}

impl Unpacked {
    /// Unpacks `content`, which must have `size` bytes. It reads to the end, since only then is the checksum
    /// compared.
    pub fn new(content: impl Read, size: u64) -> Result<Self> {
        let mut content = content.take(size.saturating_add(1));
        let unpacked = if size <= IN_MEMORY {
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes).context("it cannot be unpacked")?;
            Self::Memory(bytes)
        } else {
            let file =
                temporary_file().context("no temporary file can be made to unpack it into; set TMPDIR")?;
            let mut writer = BufWriter::with_capacity(1 << 20, &file);
            let copied = io::copy(&mut content, &mut writer).and_then(|_| writer.flush());
            copied.context("it cannot be unpacked into TMPDIR")?;
            drop(writer);
            Self::File(file)
        };
        ensure!(unpacked.span()?.size == size, "it does not unpack to the {size} bytes that it declares");
        Ok(unpacked)
    }

    pub fn span(&self) -> io::Result<Span<'_>> {
        match self {
            Self::Memory(bytes) => Ok(Span::of_bytes(bytes)),
            Self::File(file) => Span::of_file(file),
        }
    }
}

/// A temporary file in `TMPDIR`. Where that is unset, a directory on disk is preferred, since `/tmp` may be in memory.
fn temporary_file() -> io::Result<File> {
    if std::env::var_os("TMPDIR").is_none() {
        match tempfile::tempfile_in(files::DISK_TEMP_DIR) {
            Ok(file) => return Ok(file),
            Err(error) => log::debug!("no temporary file can be made on disk: {error}"),
        }
    }
    tempfile::tempfile()
}
