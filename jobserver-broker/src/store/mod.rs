//! What ramjob keeps on disk: history, profiles and event logs, and the directories that hold them.

mod document;
pub mod event_log;
mod history;
pub(crate) mod lock;
pub mod output;
mod profile;
pub mod runtime;
mod state;

pub use self::document::{DocumentError, DocumentFormat, DocumentLine, DocumentProblem};
pub(crate) use self::event_log::LogWriter;
pub use self::history::History;
pub use self::profile::Profile;
pub use self::runtime::RuntimeDir;
pub use self::state::StateDir;
