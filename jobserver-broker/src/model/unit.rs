//! The identity of a translation unit, a link or another command.

use serde::{Deserialize, Serialize};

/// Stored formats know only compiles and links, so any other command is a link by this compiler.
const COMMAND: &str = "command";
/// Ends the `flags` under which a lean attempt is recorded.
const LEAN: &str = "+lean";
/// Ends the `flags` under which a task's GPU memory is recorded.
const GPU: &str = "+gpu";
/// Follows the package's name, with which `flags` begins. Stored formats give it a field of its own.
const AFTER_PACKAGE: char = '/';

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
#[serde(from = "StoredUnit", into = "StoredUnit")]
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
    /// The name of its [package](Self::package), if it has one, comes first.
    pub flags: String,
}

#[derive(Serialize, Deserialize)]
struct StoredUnit {
    source: String,
    kind: UnitKind,
    compiler: String,
    archs: Vec<String>,
    flags: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    package: Option<String>,
}

impl From<StoredUnit> for Unit {
    fn from(StoredUnit { source, kind, compiler, archs, flags, package }: StoredUnit) -> Self {
        Self { source, kind, compiler, archs, flags }.in_package(package.as_deref())
    }
}

impl From<Unit> for StoredUnit {
    fn from(unit: Unit) -> Self {
        let (package, flags) = (unit.package().map(String::from), unit.flags_digest().to_owned());
        Self {
            source: unit.source,
            kind: unit.kind,
            compiler: unit.compiler,
            archs: unit.archs,
            flags,
            package,
        }
    }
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

    /// The package that it is built for. Sources of one name in two packages have nothing to do with each other.
    pub fn package(&self) -> Option<&str> {
        self.flags.rsplit_once(AFTER_PACKAGE).map(|(package, _)| package).filter(|name| !name.is_empty())
    }

    /// Its `flags`, without the package.
    pub fn flags_digest(&self) -> &str {
        &self.flags[self.package().map_or(0, |name| name.len() + 1)..]
    }

    /// The same unit in `package`. Without one it stays as it is.
    pub fn in_package(self, package: Option<&str>) -> Self {
        match package.filter(|name| !name.is_empty()) {
            Some(name) => Self { flags: format!("{name}{AFTER_PACKAGE}{}", self.flags_digest()), ..self },
            None => self,
        }
    }

    pub fn is_command(&self) -> bool {
        self.compiler == COMMAND
    }

    /// The same work, under settings that trade time for memory.
    pub fn lean(&self) -> Self {
        Self { flags: format!("{}{LEAN}", self.flags), ..self.clone() }
    }

    /// The unit under which its GPU memory is recorded, apart from its host memory.
    pub fn on_gpu(&self) -> Self {
        Self { flags: format!("{}{GPU}", self.flags), ..self.clone() }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.flags.ends_with(GPU)
    }
}
