//! The identity of a translation unit, a link or another command.

mod stored;

use serde::{Deserialize, Serialize};

pub(crate) use self::stored::{StoredKind, StoredUnit};

/// What a task makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UnitKind {
    #[default]
    Compile,
    Link,
    /// A compiler cache preprocesses a source in order to look it up. The task is scheduled, but is never
    /// counted as a compile or kept in history.
    Preprocess,
    /// Anything that is no compiler's call, such as a test or a generator.
    Command,
}

/// Names what a task does, in a way that survives a new build directory, checkout path or machine.
///
/// Two units with the same `kind` and `source` that differ in another field are a *near miss*. The history of
/// one still guides the other, with more doubt.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredUnit", into = "StoredUnit")]
pub struct Unit {
    /// The source's path within its project. For a link it is the name of the output, and for a command its name.
    pub source: String,
    pub kind: UnitKind,
    /// Family and version, such as `nvcc 13.0.88` or `gcc 12.2.0`. Reports show `command` here for a command.
    pub compiler: String,
    /// The GPU architectures, without repeats, in the order given: `sm_80`, `sm_90a`, `gfx90a`.
    /// `compute_80` is spelt `sm_80` here.
    pub archs: Vec<String>,
    /// The package that the source belongs to. Sources of one name in two packages keep separate
    /// measurements.
    pub package: Option<String>,
    /// A digest of the flags that change memory use. The flags themselves are not stored, since they may
    /// contain secrets.
    pub flags: String,
    /// How many sources the call compiles at once, each in a process, as cl does under `/MP`. `None` for one.
    pub sources_at_once: Option<u32>,
    /// The task ran with settings that trade time for memory.
    pub is_lean: bool,
    /// A record under this unit measures GPU memory instead of the host's.
    pub is_on_gpu: bool,
}

impl Unit {
    /// A command that is no compile. `arguments` is a digest of the command's arguments.
    pub fn command(name: String, arguments: String) -> Self {
        let compiler = stored::COMMAND.into();
        Self { source: name, kind: UnitKind::Command, compiler, flags: arguments, ..Self::default() }
    }

    pub fn package(&self) -> Option<&str> {
        self.package.as_deref()
    }

    /// The same unit in `package`. Given `None` or an empty name, the unit keeps its package.
    pub fn in_package(self, package: Option<&str>) -> Self {
        Self { package: package.filter(|name| !name.is_empty()).map(String::from).or(self.package), ..self }
    }

    /// A name with a `detail`, which tells a unit from others of the same source or program:
    /// `parser/lib.rs [clippy]`.
    pub fn detailed_name(source: &str, detail: &str) -> String {
        if detail.is_empty() { source.to_owned() } else { format!("{source} [{detail}]") }
    }

    /// The name without its detail. `None` if it has none.
    pub fn general_name(&self) -> Option<&str> {
        Some(self.source.strip_suffix(']')?.split_once(" [")?.0)
    }

    pub fn is_command(&self) -> bool {
        self.kind == UnitKind::Command
    }

    /// The `ramjob why` command for this unit, as it is typed in a shell. `None` if that cannot explain the unit.
    pub fn why_command(&self) -> Option<String> {
        let is_plain = self.source.chars().all(|letter| letter.is_alphanumeric() || "_+-./".contains(letter));
        let file =
            if is_plain { self.source.clone() } else { format!("'{}'", self.source.replace('\'', r"'\''")) };
        let start = if self.source.starts_with('-') { "./" } else { "" };
        (self.kind == UnitKind::Compile && !self.compiler.starts_with("rustc"))
            .then(|| format!("ramjob why {start}{file}"))
    }

    /// The same call, compiling `count` sources at once.
    pub fn side_by_side(self, count: u32) -> Self {
        Self { sources_at_once: (count > 1).then_some(count), ..self }
    }

    /// The same work, under settings that trade time for memory.
    pub fn lean(&self) -> Self {
        Self { is_lean: true, ..self.clone() }
    }

    /// The unit under which this unit's GPU memory is recorded.
    pub fn on_gpu(&self) -> Self {
        Self { is_on_gpu: true, ..self.clone() }
    }
}
