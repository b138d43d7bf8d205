//! The formats in which a build is shown, one to a module.

mod comparison;
mod critical_path;
pub mod github;
pub mod json;
mod live;
pub mod page;
mod progress;
pub mod several;
pub mod summary;
pub mod text;
pub mod trace;

pub use self::live::LiveView;
pub use self::progress::Progress;
