//! A command's place on the chains of its build, and what a build leaves for the next to work that out from.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::graph::CommandKey;
use super::quantity::Millis;

/// The longest chain of commands that begins with one command. The build cannot end sooner than this after
/// the command has started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommandChain {
    /// The length of the command itself.
    pub own: f32,
    /// The length of the commands after it.
    pub tail: f32,
    /// The lengths are in seconds. Otherwise they are guesses, in which a small command counts as 1.
    pub is_measured: bool,
}

impl CommandChain {
    pub fn length(self) -> f32 {
        self.own + self.tail
    }

    /// This chain as part of the command that begins `outer`. A guess cannot be added to a measurement.
    pub fn within(self, outer: Option<Self>) -> Self {
        let further =
            outer.filter(|outer| outer.is_measured == self.is_measured).map_or(0.0, |outer| outer.tail);
        Self { tail: self.tail + further, ..self }
    }
}

impl fmt::Display for CommandChain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:.1}{}",
            self.length(),
            if self.is_measured { "s, as measured" } else { " commands, as guessed" }
        )
    }
}

/// What the builds of one tree have shown of each command.
pub type Timings = BTreeMap<CommandKey, Timing>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// How long the command ran, without the time for which it was held or paused.
    #[serde(rename = "ms")]
    pub length: Millis,
    /// The commands that this one seemed to wait for. Empty where the build tool gives its graph.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<CommandKey>,
}
