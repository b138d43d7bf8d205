//! The identity of a translation unit, a link or another command.

use serde::{Deserialize, Serialize};

/// Stored formats know only compiles and links, so any other command is a link by this compiler.
const COMMAND: &str = "command";
/// Ends the `flags` under which a lean attempt is recorded.
const LEAN: &str = "+lean";

/// What a task makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnitKind {
    #[default]
    Compile,
    Link,
    /// A compiler cache preprocessing a source to look it up. It is scheduled, but never counted
    /// as a compile or kept as history.
    Preprocess,
}

/// An identity that survives a new build directory, checkout path or machine.
///
/// Two units with the same `kind` and `source` that differ otherwise are a near miss. One's history still
/// guides the other, with more doubt.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Unit {
    /// The source's path within its project; for a link, the name of the output.
    pub source: String,
    pub kind: UnitKind,
    /// Family and version, such as `nvcc 13.0.88` or `gcc 12.2.0`.
    pub compiler: String,
    /// The GPU architectures, without repeats, in the order given: `sm_80`, `sm_90a`, `gfx90a`.
    /// `compute_80` is spelt `sm_80` here.
    pub archs: Vec<String>,
    /// A digest of the flags that change memory. The flags themselves may hold secrets.
    pub flags: String,
}

impl Unit {
    /// A command that is no compiler's call. `arguments` is a digest of what it was given.
    pub fn command(name: String, arguments: String) -> Self {
        Self {
            source: name,
            kind: UnitKind::Link,
            compiler: COMMAND.into(),
            archs: Vec::new(),
            flags: arguments,
        }
    }

    pub fn is_command(&self) -> bool {
        self.compiler == COMMAND
    }

    /// The same work, under settings that trade time for memory.
    pub fn lean(&self) -> Self {
        Self { flags: format!("{}{LEAN}", self.flags), ..self.clone() }
    }
}
