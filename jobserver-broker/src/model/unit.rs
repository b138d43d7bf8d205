//! The identity of a translation unit or link.

use serde::{Deserialize, Serialize};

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
