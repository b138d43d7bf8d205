//! `CMakeCache.txt`, which marks the top of a CMake build tree and holds its settings.

use std::fs;
use std::path::Path;

pub const CMAKE_CACHE: &str = "CMakeCache.txt";

pub struct CmakeCache(String);

impl CmakeCache {
    pub fn exists_in(dir: &Path) -> bool {
        dir.join(CMAKE_CACHE).exists()
    }

    /// `None` if `dir` is not the top of a CMake tree.
    pub fn of_tree(dir: &Path) -> Option<Self> {
        let file = Some(dir.join(CMAKE_CACHE)).filter(|file| file.is_file())?;
        fs::read(file).ok().map(|bytes| Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The value in the line `NAME:TYPE=VALUE`.
    pub fn get(&self, name: &str) -> Option<&str> {
        let starts = memchr::memmem::find_iter(self.0.as_bytes(), name);
        starts.filter(|&at| at == 0 || self.0[..at].ends_with('\n')).find_map(|at| {
            let line = self.0[at + name.len()..].lines().next()?;
            Some(line.strip_prefix(':')?.split_once('=')?.1.trim())
        })
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.contains(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_whole_name() {
        let cache = CmakeCache("//A is B\r\nXA:STRING=1\r\nA-ADVANCED:INTERNAL=2\r\nA:PATH=x=y\r\n".into());
        assert_eq!((cache.get("A"), cache.get("B")), (Some("x=y"), None));
    }
}
