//! What ramjob keeps on disk: history, timings, profiles, event logs and statistics, and the directories for them.
//!
//! Every stored format carries a version. A release reads all earlier versions, and leaves a newer one
//! intact. `history.rs`, `timings.rs`, `profile/mod.rs`, `statistics/mod.rs` and `model/event.rs` each describe
//! their format.

pub mod contents;
mod document;
pub mod event_log;
mod history;
pub mod lock;
pub mod output;
mod profile;
pub mod runtime;
mod state;
mod statistics;
pub mod text;
mod timings;

pub use self::document::{DocumentError, DocumentFormat, DocumentLine, DocumentProblem};
pub(crate) use self::event_log::LogWriter;
pub use self::history::History;
pub use self::profile::Profile;
pub use self::runtime::RuntimeDir;
pub use self::state::StateDir;
pub use self::statistics::{BuildTally, PlainEstimate, Statistics};
pub use self::timings::TimingsFile;
