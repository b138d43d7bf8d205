//! The things that the self-test checks.

/// The variants are in the order of the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Limits,
    Starting,
    Intercepting,
    Holding,
    Measuring,
    Pausing,
    Killing,
    Retrying,
    Containing,
    Adopting,
}

#[derive(Clone)]
pub enum CheckResult {
    /// The text says what was seen.
    Passed(String),
    /// The text gives the cause.
    Failed(String),
    /// The check needs another that has failed.
    NotTried,
}

impl Check {
    pub const ALL: [Self; 10] = [
        Self::Limits,
        Self::Starting,
        Self::Intercepting,
        Self::Holding,
        Self::Measuring,
        Self::Pausing,
        Self::Killing,
        Self::Retrying,
        Self::Containing,
        Self::Adopting,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Limits => "limits",
            Self::Starting => "starting",
            Self::Intercepting => "intercepting",
            Self::Holding => "holding",
            Self::Measuring => "measuring",
            Self::Pausing => "pausing",
            Self::Killing => "killing",
            Self::Retrying => "retrying",
            Self::Containing => "containing",
            Self::Adopting => "adopting",
        }
    }
}
