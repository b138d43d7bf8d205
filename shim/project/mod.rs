//! What a source tree or a build tree says about itself.

mod cmake_cache;
pub mod package;

pub use self::cmake_cache::{CMAKE_CACHE, CmakeCache};
