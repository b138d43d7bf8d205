//! A file of /proc or /sys that is read again and again.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Keeping the file open makes a reading about three times cheaper. A missing file reads as nothing.
pub struct KernelFile(Option<File>);

impl KernelFile {
    pub fn open(path: impl AsRef<Path>) -> Self {
        Self(File::open(path).ok())
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    #[cfg(not(any(feature = "posix", test)))]
    pub fn links(&self) -> Option<u64> {
        use std::os::unix::fs::MetadataExt;
        Some(self.0.as_ref()?.metadata().ok()?.nlink())
    }

    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [0; 8192];
        let length = self.0.as_ref()?.read_at(&mut buffer, 0).ok()?;
        parse(&String::from_utf8_lossy(&buffer[..length]))
    }

    pub fn number(&self) -> Option<u64> {
        self.read(|text| text.trim().parse().ok())
    }
}

/// The number after `name`, in a file with lines such as `name 12` or `Name: 12 kB`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', ':']))?;
    value.split_whitespace().next()?.parse().ok()
}
