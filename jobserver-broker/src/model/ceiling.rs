//! A ceiling is a limit on how many tasks of a build run at once, such as a typed `-j4` or `MAX_JOBS`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ceiling {
    pub jobs: u32,
    pub origin: CeilingOrigin,
}

/// Prints as in `4 (MAX_JOBS)`.
impl fmt::Display for Ceiling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.jobs, self.origin)
    }
}

/// Where a ceiling was set. Logs store the origin as its displayed text, so that text must not change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum CeilingOrigin {
    DashJ,
    Makeflags,
    MaxJobs,
    CmakeLevel,
    ProcessLimit,
    /// ramjob's own `max_jobs`, with the variable or file that set it.
    Setting(String),
}

impl fmt::Display for CeilingOrigin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::DashJ => "-j",
            Self::Makeflags => "-j in MAKEFLAGS",
            Self::MaxJobs => "MAX_JOBS",
            Self::CmakeLevel => "CMAKE_BUILD_PARALLEL_LEVEL",
            Self::ProcessLimit => "the limit on processes",
            Self::Setting(place) => place,
        })
    }
}

impl From<String> for CeilingOrigin {
    fn from(stored: String) -> Self {
        let fixed = [Self::DashJ, Self::Makeflags, Self::MaxJobs, Self::CmakeLevel, Self::ProcessLimit];
        fixed.into_iter().find(|origin| origin.to_string() == stored).unwrap_or(Self::Setting(stored))
    }
}

impl From<CeilingOrigin> for String {
    fn from(origin: CeilingOrigin) -> Self {
        origin.to_string()
    }
}
