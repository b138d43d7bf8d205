//! A zstd frame: its length and its first bytes, found without unpacking the rest.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use ruzstd::decoding::StreamingDecoder;

use super::span::{Fields, Span};

pub const MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];

pub struct Frame<'a> {
    header_size: u64,
    checksum_size: u64,
    /// The frame's blocks, and whatever follows them in the file.
    blocks: Span<'a>,
    /// The unpacked size, if the frame's header gives it.
    pub unpacked: Option<u64>,
}

impl<'a> Frame<'a> {
    /// Reads the header of the frame at the start of `span`.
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

    /// Fails if the frame's unpacked size is not the one that its container has `declared`.
    pub fn confirm(&self, declared: u64) -> Result<()> {
        let actual = self.unpacked.unwrap_or(declared);
        ensure!(actual == declared, "a header declares {declared} bytes for zstd data that has {actual}");
        Ok(())
    }

    /// The frame's length in the file, found by following the headers of its blocks.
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
        // A decoder fills its whole window before it yields a byte, and level 22 asks for a window of 128 MiB. The
        // start of the content can refer only to itself, so the frame is given a header with a window of 256 KiB
        // instead.
        let header = [&MAGIC[..], &[0, (18 - 10) << 3]].concat();
        let damaged = |error: &dyn std::fmt::Display| anyhow!("a zstd frame is damaged: {error}");
        let frame = header.as_slice().chain(self.blocks.reader());
        let mut decoder = StreamingDecoder::new(frame).map_err(|error| damaged(&error))?;
        // There is only one read. The bytes that a read returns leave the window, although later blocks may refer
        // to them.
        let mut opening = vec![0; count as usize];
        let length = decoder.read(&mut opening).map_err(|error| damaged(&error))?;
        opening.truncate(length);
        Ok(opening)
    }
}
