//! A range of bytes in a file or in memory. Every read is checked against the range's end, so that no size in a
//! header has to be trusted.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use platform::files;

/// The size of the largest table of sections or names that is loaded into memory.
pub const LARGEST_TABLE: u64 = 64 << 20;

#[derive(Clone, Copy)]
enum SpanSource<'a> {
    File(&'a File),
    Memory(&'a [u8]),
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    store: SpanSource<'a>,
    start: u64,
    pub size: u64,
}

impl<'a> Span<'a> {
    pub fn of_file(file: &'a File) -> io::Result<Self> {
        Ok(Self { store: SpanSource::File(file), start: 0, size: file.metadata()?.len() })
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        Self { store: SpanSource::Memory(bytes), start: 0, size: bytes.len() as u64 }
    }

    /// The `size` bytes at `offset`. `what` names them in the error.
    pub fn part(self, offset: u64, size: u64, what: &str) -> Result<Self> {
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            "{what} is cut off: it needs {size} bytes at offset {offset}, of {} in all",
            self.size
        );
        Ok(Self { start: self.start + offset, size, ..self })
    }

    /// The bytes after the first `count`. The result is empty if there are no more.
    pub fn after(self, count: u64) -> Self {
        let count = count.min(self.size);
        Self { start: self.start + count, size: self.size - count, ..self }
    }

    /// The bytes after the leading zeros, which a linker puts between aligned items.
    pub fn after_padding(mut self) -> Result<Self> {
        let mut step = 16;
        while self.size > 0 {
            match self.head(step)?.iter().position(|&byte| byte != 0) {
                Some(zeros) => return Ok(self.after(zeros as u64)),
                None => self = self.after(step),
            }
            step = (step * 4).min(1 << 16);
        }
        Ok(self)
    }

    /// The first `count` bytes, or all if there are fewer.
    pub fn head(self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.size) as usize];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// A header of `size` bytes, which must all be there.
    pub fn header(self, size: u64, what: &str) -> Result<Fields> {
        self.part(0, size, what)?.head(size).map(Fields)
    }

    /// All the bytes of a table. It fails if the table is over [`LARGEST_TABLE`].
    pub fn table(self, what: &str) -> Result<Vec<u8>> {
        ensure!(self.size <= LARGEST_TABLE, "{what} is over the limit of {} MiB", LARGEST_TABLE >> 20);
        self.head(self.size)
    }

    pub fn reader(self) -> BufReader<SpanReader<'a>> {
        BufReader::new(SpanReader { span: self, position: 0 })
    }

    fn fill(self, bytes: &mut [u8]) -> io::Result<()> {
        match self.store {
            SpanSource::File(file) => files::read_exact_at(file, bytes, self.start),
            SpanSource::Memory(memory) => {
                bytes.copy_from_slice(&memory[self.start as usize..][..bytes.len()]);
                Ok(())
            }
        }
    }
}

/// Opens `path`, provided that it is a regular file. Opening a FIFO would wait for ever.
pub fn open(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}

/// The bytes of a header.
pub struct Fields(pub Vec<u8>);

impl Fields {
    /// The little-endian number of `width` bytes at `offset`.
    pub fn number(&self, offset: usize, width: usize) -> Result<u64> {
        let bytes = self.0.get(offset..offset + width).context("a header is cut off")?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

/// Where `text` first occurs in `bytes`.
pub fn find(bytes: &[u8], text: &str) -> Option<usize> {
    memchr::memmem::find(bytes, text.as_bytes())
}

pub struct SpanReader<'a> {
    span: Span<'a>,
    position: u64,
}

impl Read for SpanReader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let rest = self.span.after(self.position);
        let count = rest.size.min(bytes.len() as u64) as usize;
        rest.fill(&mut bytes[..count])?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for SpanReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.span.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
