//! Searching a large file in blocks. Faulting in memory for the whole file would take longer than the search.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const BLOCK: usize = 64 << 10;

/// Adds up what `count` finds in each block of `file`. Each block but the first begins with a line break, so no line
/// is divided.
pub fn sum(file: &Path, mut count: impl FnMut(&[u8]) -> usize) -> io::Result<usize> {
    let (file, mut block, mut total) = (File::open(file)?, Vec::with_capacity(2 * BLOCK), 0);
    // The reads grow with a long line, which would otherwise be searched for its end again and again.
    while (&file).take(block.len().max(BLOCK) as u64).read_to_end(&mut block)? > 0 {
        let end = memchr::memrchr(b'\n', &block).unwrap_or(0);
        total += count(&block[..end]);
        block.drain(..end);
    }
    Ok(total + count(&block))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_seen_once_and_whole() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines: Vec<_> = [9, BLOCK - 10, 3 * BLOCK, 1, BLOCK].map(|length| "x".repeat(length)).into();
        std::fs::write(&file, lines.join("\n")).unwrap();
        let mut seen = Vec::new();
        let note_lines = |block: &[u8]| {
            seen.extend(str::from_utf8(block).unwrap().split_whitespace().map(String::from));
            block.len()
        };
        assert_eq!(sum(file.path(), note_lines).unwrap(), lines.join("\n").len());
        assert!(seen == lines);
    }
}
