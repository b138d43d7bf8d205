//! What a source tree or a build tree says about itself: its package's name, and CMake's cache.

mod cmake_cache;
pub mod package;
pub mod probe_paths;
mod root;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use self::cmake_cache::{CMAKE_CACHE, CmakeCache};
pub use self::root::root_of;

/// The first `most` bytes of a project's file. `None` if there is no regular file at `path`: reading a pipe
/// would take its text from the build, or block.
pub fn read_start(path: &Path, most: u64) -> Option<Vec<u8>> {
    let size = path.metadata().ok().filter(|file| file.is_file())?.len().min(most);
    let mut bytes = Vec::with_capacity(size as usize);
    if let Err(error) = File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)) {
        log::debug!("{} is ignored, since it cannot be read: {error}", path.display());
        return None;
    }
    Some(bytes)
}
