//! Why a compile failed. A compiler's exit status is the same for an error and for a killed step.

use crate::quantity::Bytes;

/// A job that was killed below these shares of the limit, or of the most room that its build has had,
/// lost its memory to another program.
const SMALL_BESIDE_LIMIT: f64 = 0.5;
const SMALL_BESIDE_ROOM: f64 = 0.85;
/// How often such a job is tried again, although ramjob had given it no company.
const MOST_DISPLACEMENTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The compiler's own error.
    Error,
    /// ramjob killed it to free memory.
    Ramjob,
    /// The kernel killed it, and it was large enough to be the reason.
    TooLarge,
    /// The kernel killed it for memory that others held.
    Displaced,
    /// The kernel killed some process meanwhile, but nothing shows that it was this job's.
    Coincidence,
    /// Somebody else killed it, such as earlyoom.
    Outsider,
}

pub struct Evidence {
    pub ramjob_asked: bool,
    /// Whether the kernel's count of kills has risen during the attempt, if there is a count.
    pub kernel_killed: Option<bool>,
    /// Its status or its output says that it, or one of its steps, was killed.
    pub looks_killed: bool,
    pub peak: Bytes,
    pub limit: Bytes,
    pub most_room: Bytes,
}

impl Evidence {
    pub fn cause(&self) -> Cause {
        let small = self.limit.scaled(SMALL_BESIDE_LIMIT);
        let was_short_of_room =
            self.peak < small.max(self.most_room.min(self.limit).scaled(SMALL_BESIDE_ROOM));
        match (self.kernel_killed == Some(true), self.looks_killed) {
            _ if self.ramjob_asked => Cause::Ramjob,
            (false, false) => Cause::Error,
            (false, true) if self.kernel_killed.is_some() || self.peak < small => Cause::Outsider,
            (true, false) if self.peak < small => Cause::Coincidence,
            _ if was_short_of_room => Cause::Displaced,
            _ => Cause::TooLarge,
        }
    }
}

impl Cause {
    /// How often a job that failed for this cause is tried again when it ran alone.
    pub fn retries_alone(self) -> u32 {
        match self {
            Self::Displaced => MOST_DISPLACEMENTS,
            Self::Coincidence => 1,
            Self::Error | Self::Ramjob | Self::TooLarge | Self::Outsider => 0,
        }
    }
}
