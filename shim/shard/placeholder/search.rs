//! Searching a file for a placeholder's mark, also within tar, gzip, zstd and zip files.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use platform::text::OsStrExt;

use super::mark::SCRIPT_START;

/// How many bytes at the start of a file are enough to tell its format, and to tell text from other data.
const HEAD: u64 = 1024;
/// How many layers of packing are opened.
const DEEPEST: u32 = 6;
/// Where a tar file has its signature.
const TAR_MAGIC_AT: usize = 257;
/// The signatures of the packed formats that ramjob cannot read: xz, lzma, bzip2, lzip, compress, lz4, 7z, rar,
/// deb, rpm, squashfs and cab.
const SEALED: [&[u8]; 12] = [
    b"\xfd7zXZ\0", b"\x5d\0\0", b"BZh", b"LZIP", b"\x1f\x9d", b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"Rar!",
    b"!<arch>\ndebian-binary", b"\xed\xab\xee\xdb", b"hsqs", b"MSCF",
];

/// What a search has found. The variants are in order, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Clean,
    /// No mark was found, but part of the file is cut off, or is packed in a format that ramjob cannot read.
    Sealed,
    Marked,
}

/// Searches the file at `path` for `mark`. For a symbolic link, the name of its target is searched. A text file
/// counts as clean, since a log may quote the mark.
pub fn in_file(path: &Path, mark: &str) -> Finding {
    if let Ok(target) = fs::read_link(path) {
        return finding(memmem::find(target.as_os_str().as_bytes(), mark.as_bytes()).is_some());
    }
    // Opening a FIFO would wait for ever.
    if !path.is_file() {
        return Finding::Clean;
    }
    match File::open(path).map(|mut file| in_stream(&mut file, mark, DEEPEST)) {
        Ok(Ok(finding)) => finding,
        Ok(Err(error)) => {
            log::debug!("{} cannot be unpacked to search it for placeholders: {error:#}", path.display());
            Finding::Sealed
        }
        Err(error) => {
            log::debug!("{} is not searched for placeholders: {error}", path.display());
            Finding::Clean
        }
    }
}

pub fn is_binary(path: &Path) -> bool {
    head_of_file(path).contains(&0)
}

/// Whether a file is text throughout, with no long run of characters that could be base64.
pub fn is_readable_text(path: &Path) -> bool {
    const LONGEST_WORD: usize = 512;
    let Ok(file) = File::open(path) else { return false };
    let mut word = 0;
    BufReader::new(file).bytes().all(|byte| {
        match byte {
            Ok(0) | Err(_) => return false,
            Ok(b'\r' | b'\n') => {}
            Ok(byte) if byte.is_ascii_alphanumeric() || b"+/".contains(&byte) => word += 1,
            Ok(_) => word = 0,
        }
        word <= LONGEST_WORD
    })
}

/// The first bytes of a file. Empty if the file cannot be read.
pub fn head_of_file(path: &Path) -> Vec<u8> {
    File::open(path).and_then(|mut file| head_of(&mut file)).unwrap_or_default()
}

fn in_stream(stream: &mut dyn Read, mark: &str, depth: u32) -> Result<Finding> {
    let head = head_of(stream)?;
    let mut whole = head.as_slice().chain(stream);
    let mut worst = Finding::Clean;
    if depth == 0 || SEALED.iter().any(|magic| head.starts_with(magic)) {
        return Ok(Finding::Sealed);
    } else if head.starts_with(b"\x1f\x8b") {
        return in_stream(&mut flate2::read::MultiGzDecoder::new(whole), mark, depth - 1);
    } else if head.starts_with(b"\x28\xb5\x2f\xfd") {
        let mut frames = BufReader::new(whole);
        while !io::BufRead::fill_buf(&mut frames)?.is_empty() && worst != Finding::Marked {
            let mut frame = ruzstd::decoding::StreamingDecoder::new(&mut frames)?;
            worst = worst.max(in_stream(&mut frame, mark, depth - 1)?);
            io::copy(&mut frame, &mut io::sink())?;
        }
    } else if head.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) {
        for member in tar::Archive::new(whole).entries()? {
            let mut member = member?;
            let target = member.link_name_bytes().unwrap_or_default();
            worst = worst.max(finding(memmem::find(&target, mark.as_bytes()).is_some()));
            worst = worst.max(in_stream(&mut member, mark, depth - 1)?);
        }
    } else if head.starts_with(b"PK\x03\x04") {
        // A zip file's directory is at its end, so the stream is copied to a file that can be read in any order.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut whole, &mut copy).and_then(|_| copy.rewind())?;
        let mut zip = zip::ZipArchive::new(BufReader::new(copy))?;
        for index in 0..zip.len() {
            worst = worst.max(in_stream(&mut zip.by_index(index)?, mark, depth - 1)?);
        }
    } else if head.starts_with(SCRIPT_START.as_bytes()) {
        worst = finding(memmem::find(&head, mark.as_bytes()).is_some());
    } else {
        worst = finding(is_marked_binary(&mut whole, mark)?);
    }
    Ok(worst)
}

/// Whether `stream` contains `mark`, and is binary. An installer may be a script with an archive at its end, so a
/// zero byte anywhere makes a file binary.
fn is_marked_binary(stream: &mut dyn Read, mark: &str) -> io::Result<bool> {
    let (mut window, mut has_mark, mut has_zero) = (Vec::new(), false, false);
    while !(has_mark && has_zero) && stream.take(1 << 20).read_to_end(&mut window)? > 0 {
        has_mark |= memmem::find(&window, mark.as_bytes()).is_some();
        has_zero |= memchr::memchr(0, &window).is_some();
        window.drain(..window.len().saturating_sub(mark.len()));
    }
    Ok(has_mark && has_zero)
}

fn head_of(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD).read_to_end(&mut head).map(|_| head)
}

fn finding(is_marked: bool) -> Finding {
    if is_marked { Finding::Marked } else { Finding::Clean }
}
