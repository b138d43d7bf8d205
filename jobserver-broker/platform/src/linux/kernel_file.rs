//! A file of /proc or /sys that is read again and again.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A file that stays open, which makes each read about three times cheaper. If the file could not be opened, every
/// read gives `None`. Many of these files exist only on some kernels, or only while a process lives.
pub struct KernelFile(Option<File>);

impl KernelFile {
    pub fn open(path: impl AsRef<Path>) -> Self {
        Self(File::open(path).ok())
    }

    /// Like [`Self::open`], for a file that should be there. `loss` tells the debug log what ramjob does without.
    pub fn open_or_log(path: &Path, loss: &str) -> Self {
        let log_loss = |error: &_| log::debug!("{loss}, since {} cannot be opened: {error}", path.display());
        Self(File::open(path).inspect_err(log_loss).ok())
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// The file's link count.
    #[cfg(not(any(feature = "posix", test)))]
    pub fn links(&self) -> Option<u64> {
        use std::os::unix::fs::MetadataExt;
        Some(self.0.as_ref()?.metadata().ok()?.nlink())
    }

    /// Reads the first 8 KiB afresh, and parses them.
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [0; 8192];
        let length = self.0.as_ref()?.read_at(&mut buffer, 0).ok()?;
        // The strict conversion is many times faster.
        match str::from_utf8(&buffer[..length]) {
            Ok(text) => parse(text),
            Err(_) => parse(&String::from_utf8_lossy(&buffer[..length])),
        }
    }

    /// The file's content, if that is one number.
    pub fn number(&self) -> Option<u64> {
        self.read(|text| text.trim().parse().ok())
    }
}

/// Reads a file of any length. These files all claim to be empty, so `fs::read` would begin with several tiny reads,
/// for each of which the kernel may put the text together again.
pub fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` hides the file's size from `read_to_end`.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The number after `name`, in a file with lines such as `name 12` or `Name: 12 kB`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', ':']))?;
    value.split_whitespace().next()?.parse().ok()
}
