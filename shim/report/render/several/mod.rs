//! Several builds as one report. Each format has a module, beside the one for a single build.

pub(super) mod github;
pub mod json;
pub mod page;
pub mod text;
mod wording;
