//! Static libraries, which Windows calls `.lib` files. All of an archive's members count as one library.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::read::archive::ArchiveFile;
use object::{ReadCache, ReadRef};
use platform::text::OsStrExt;

use super::format::FileFormat;
use super::inventory::Inventory;
use super::span::{self, Fields, LARGEST_TABLE, Span};

/// Reads every member. A thin archive, as Meson makes, has only its members' paths, which start from `folder`.
/// `folder` is `None` for an archive within a zip file.
pub fn read(span: Span, folder: Option<&Path>, inventory: &mut Inventory) -> Result<()> {
    const DAMAGED: &str = "the archive is cut off or damaged";
    let cache = ReadCache::new(span.reader());
    let archive = ArchiveFile::parse(Limited(&cache)).context(DAMAGED)?;
    // An archive does not record its total size, but its index of symbols shows when whole members are missing.
    if let Some(offset) = last_indexed_member(span)? {
        span.part(offset, 60, "the archive")?;
    }
    for member in archive.members() {
        let member = member.context(DAMAGED)?;
        let mut read_member = |data: Span| match FileFormat::of(&data.head(FileFormat::SIGNATURE)?) {
            Some(FileFormat::Code(code)) => code.read(data, inventory),
            _ => Ok(()),
        };
        let read = if member.is_thin() {
            let folder = folder.context("a thin archive cannot be read within a zip file")?;
            span::open(&folder.join(OsStr::from_bytes(member.name())))
                .and_then(|file| read_member(Span::of_file(&file)?))
        } else {
            let (offset, size) = member.file_range();
            span.part(offset, size, "it").and_then(read_member)
        };
        read.with_context(|| format!("member {}", member.name().escape_ascii()))?;
    }
    Ok(())
}

/// The offset of the member that defines the index's last symbol. `None` unless the archive has an index in the
/// format of GNU and Microsoft.
fn last_indexed_member(archive: Span) -> Result<Option<u64>> {
    let width = match &archive.after(8).head(8)?[..] {
        b"/       " => 4,
        b"/SYM64/ " => 8,
        _ => return Ok(None),
    };
    let number = |position: u64| -> Result<u64> {
        let at = archive.after(68).after(position.saturating_mul(width));
        ensure!(at.size >= width, "the archive's index is cut off");
        Fields(at.head(width)?.into_iter().rev().collect()).number(0, width as usize)
    };
    let symbols = number(0)?;
    (symbols > 0).then(|| number(symbols)).transpose()
}

/// A source of bytes that refuses reads over [`LARGEST_TABLE`]. Without it, `object` would load an archive's table
/// of names at whatever size its header declares.
#[derive(Clone, Copy)]
struct Limited<R>(R);

impl<'a, R: ReadRef<'a>> ReadRef<'a> for Limited<R> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > LARGEST_TABLE { Err(()) } else { self.0.read_bytes_at(offset, size) }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.0.read_bytes_at_until(range, delimiter)
    }
}
