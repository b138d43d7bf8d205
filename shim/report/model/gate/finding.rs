//! What one of the gate's rules has found.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

pub struct GateFinding {
    pub verdict: Verdict,
    /// The rest of a sentence that begins with the build's label.
    pub text: String,
    /// The sources that have failed the rule.
    pub files: Vec<String>,
    /// How many files the rule had no figure for.
    pub unjudged: usize,
}

impl GateFinding {
    pub fn new(verdict: Verdict, text: String) -> Self {
        Self { verdict, text, files: Vec::new(), unjudged: 0 }
    }
}
