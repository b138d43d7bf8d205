//! Python's packaging and test tools. They get no shim: they only carry the hook, and read variables.

mod job_counts;
pub mod pytest;
pub mod setuptools;

pub use self::job_counts::job_counts;
