//! Comparing a build, or several as one, with a baseline. Without a baseline, each file is compared with its last build.
//!
//! An unchanged file must never seem to have changed. So a file is compared by what the kernel has counted for it: the
//! peak of its largest process, and its processor time. Neither depends on when samples were taken, on pauses, or on
//! how many of nvcc's steps overlapped. Where the kernel's figures are missing, sampled peaks are compared, with a wider
//! margin.

pub mod baseline;
mod comparison;
mod file;
pub mod measured;
mod pair;
mod pairing;
mod unity;

pub use self::comparison::{Comparison, SmallestMachine};
pub use self::file::{ComparedBaseline, MeasuredFile};
pub use self::pair::{FilePair, OtherCause, Shift, time_change};
