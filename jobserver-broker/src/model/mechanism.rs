//! The things that ramjob needs of the operating system, any of which a sandbox may refuse.

use serde::{Deserialize, Serialize};

/// A mechanism that fails in a build is *lost*: the rest of that build does without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mechanism {
    /// Reading how much memory the machine or the container has.
    ReadingLimits,
    /// Reading how much memory a task uses.
    Measuring,
    Pausing,
    Killing,
}

impl Mechanism {
    /// What to tell the user when the mechanism is lost.
    pub fn warning(self) -> String {
        let loss = match self {
            Self::ReadingLimits => {
                "the memory limit cannot be read, so only the cores limit this build (--budget sets a limit)"
            }
            Self::Measuring => "the memory of tasks cannot be measured, so ramjob runs one on each core",
            Self::Pausing => "pausing a task has had no effect, so tasks now start only if their peaks fit",
            Self::Killing => "killing a task has had no effect, so tasks are now only held and paused",
        };
        format!("{loss}; `ramjob doctor --self-test` shows more")
    }
}
