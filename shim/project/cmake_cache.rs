//! The one reader of `CMakeCache.txt`, which marks the top of a CMake build tree and stores its settings.

use std::path::Path;

use memchr::memmem;

use super::read_start;

pub const CMAKE_CACHE: &str = "CMakeCache.txt";

/// The file's bytes. Every compile in a tree reads the cache, so only the values that are asked for are
/// decoded.
pub struct CmakeCache(Vec<u8>);

impl CmakeCache {
    pub fn exists_in(dir: &Path) -> bool {
        dir.join(CMAKE_CACHE).exists()
    }

    /// `None` if `dir` is not the top of a CMake tree.
    pub fn of_tree(dir: &Path) -> Option<Self> {
        Self::start_of_tree(dir, u64::MAX)
    }

    /// [`Self::of_tree`], with only the first `most` bytes of the file.
    pub fn start_of_tree(dir: &Path, most: u64) -> Option<Self> {
        read_start(&dir.join(CMAKE_CACHE), most).map(Self)
    }

    /// The value in the line `NAME:TYPE=VALUE`.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut starts = memmem::find_iter(&self.0, name).filter(|&at| at == 0 || self.0[at - 1] == b'\n');
        starts.find_map(|at| {
            let line = self.0[at + name.len()..].split(|&byte| byte == b'\n').next()?;
            Some(str::from_utf8(line).ok()?.strip_prefix(':')?.split_once('=')?.1.trim())
        })
    }

    pub fn mentions(&self, text: &str) -> bool {
        memmem::find(&self.0, text.as_bytes()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_whole_name() {
        let cache =
            CmakeCache(b"//A is \xff\r\nXA:STRING=1\r\nA-ADVANCED:INTERNAL=2\r\nA:PATH=x=y\r\n".into());
        assert_eq!((cache.get("A"), cache.get("B")), (Some("x=y"), None));
    }

    #[test]
    fn only_the_start_is_read_when_that_is_asked_for() {
        let tree = tempfile::tempdir().unwrap();
        std::fs::write(tree.path().join(CMAKE_CACHE), "A:STRING=1\nB:STRING=2\n").unwrap();
        let start = CmakeCache::start_of_tree(tree.path(), 11).unwrap();
        assert_eq!((start.get("A"), start.get("B")), (Some("1"), None));
        assert_eq!(CmakeCache::of_tree(tree.path()).unwrap().get("B"), Some("2"));
    }
}
