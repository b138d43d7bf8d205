//! Python's packaging and test tools. They get no shim. They carry the hook, and read variables that ramjob
//! sets.

mod job_counts;
pub mod pytest;
pub mod setuptools;
pub mod torch;

pub use self::job_counts::job_counts;
