//! A zstd frame: its extent and its first bytes, found without unpacking the rest.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use ruzstd::decoding::StreamingDecoder;

use super::span::{Fields, Span};

pub const MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];

pub struct Frame<'a> {
    header_size: u64,
    checksum_size: u64,
    /// The blocks, and whatever follows them.
    blocks: Span<'a>,
    pub unpacked: Option<u64>,
}

impl<'a> Frame<'a> {
    pub fn at(span: Span<'a>) -> Result<Self> {
        let header = Fields(span.head(18)?);
        ensure!(header.0.starts_with(&MAGIC), "data that is marked as zstd is not zstd");
        let flags = header.number(4, 1)? as usize;
        let single_segment = flags >> 5 & 1;
        let size_at = 6 - single_segment + [0, 1, 2, 4][flags & 3];
        let size_width = [single_segment, 2, 4, 8][flags >> 6];
        let size = header.number(size_at, size_width)? + if size_width == 2 { 256 } else { 0 };
        let header_size = (size_at + size_width) as u64;
        Ok(Self {
            header_size,
            checksum_size: if flags & 4 == 0 { 0 } else { 4 },
            blocks: span.after(header_size),
            unpacked: (size_width > 0).then_some(size),
        })
    }

    /// Fails if the frame and the header that describes it give different unpacked sizes.
    pub fn confirm(&self, claimed: u64) -> Result<()> {
        let actual = self.unpacked.unwrap_or(claimed);
        ensure!(actual == claimed, "a header claims {claimed} bytes for zstd data that holds {actual}");
        Ok(())
    }

    /// The frame's own length, from the chain of its block headers.
    pub fn stored(&self) -> Result<u64> {
        let mut reader = self.blocks.reader();
        let mut end = 0;
        loop {
            let mut header = [0; 4];
            reader.read_exact(&mut header[..3]).map_err(|_| anyhow!("a zstd frame is cut off"))?;
            let header = u32::from_le_bytes(header);
            let (last, one_repeated_byte) = (header & 1 == 1, header >> 1 & 3 == 1);
            let size = if one_repeated_byte { 1 } else { header >> 3 };
            end += 3 + u64::from(size);
            if last {
                return Ok(
                    self.header_size + self.blocks.part(0, end + self.checksum_size, "a zstd frame")?.size
                );
            }
            // Zeros read as an endless chain of empty blocks, which no compressor writes.
            ensure!(size > 0, "a zstd frame is damaged");
            reader.seek_relative(size.into())?;
        }
    }

    /// The first `count` bytes of the content, or all if there are fewer.
    pub fn opening(&self, count: u64) -> Result<Vec<u8>> {
        // A decoder fills its whole window before it yields a byte, and level 22 asks for 128 MiB. The
        // opening can refer to nothing but itself, so a header with a window of 256 KiB serves as well.
        let header = [&MAGIC[..], &[0, (18 - 10) << 3]].concat();
        let damaged = |error: &dyn std::fmt::Display| anyhow!("a zstd frame is damaged: {error}");
        let frame = header.as_slice().chain(self.blocks.reader());
        let mut decoder = StreamingDecoder::new(frame).map_err(|error| damaged(&error))?;
        // One read only: what is handed out leaves the window, and later blocks may still refer to it.
        let mut opening = vec![0; count as usize];
        let length = decoder.read(&mut opening).map_err(|error| damaged(&error))?;
        opening.truncate(length);
        Ok(opening)
    }
}
