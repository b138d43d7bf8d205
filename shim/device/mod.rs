//! Device code, which is what runs on a GPU: compressing it during a build, and inspecting built files.

pub mod compress;
pub mod inspect;
pub mod places;
pub mod products;
