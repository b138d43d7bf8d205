//! What a source tree or a build tree says about itself.

mod cmake_cache;
pub mod package;
pub mod probe_paths;
mod root;

pub use self::cmake_cache::{CMAKE_CACHE, CmakeCache};
pub use self::root::root_of;
