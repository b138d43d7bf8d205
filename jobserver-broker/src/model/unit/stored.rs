//! How version 1 of history, profiles and event logs spells a unit.
//!
//! That version has no kind for commands, so a command is stored as a link whose compiler is `command`. Three
//! more fields of [`Unit`] are stored as suffixes of `flags`, in the order of `1f0c88aa+x4+lean+gpu`: the
//! sources that are compiled at once, a lean attempt, and a record of GPU memory. `package` is left out if it
//! is unknown.

use serde::{Deserialize, Serialize};

use super::{Unit, UnitKind};

pub(super) const COMMAND: &str = "command";
const SOURCES_AT_ONCE: &str = "+x";
const LEAN: &str = "+lean";
const GPU: &str = "+gpu";

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredKind {
    Compile,
    Link,
    Preprocess,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredUnit {
    pub source: String,
    pub kind: StoredKind,
    pub compiler: String,
    pub archs: Vec<String>,
    pub flags: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

impl Unit {
    /// `flags` as it is stored. Shards divide a build by this text, so every release must spell it alike.
    pub fn stored_flags(&self) -> String {
        let count = self.sources_at_once.map(|count| format!("{SOURCES_AT_ONCE}{count}")).unwrap_or_default();
        [&*self.flags, &count, if self.is_lean { LEAN } else { "" }, if self.is_on_gpu { GPU } else { "" }]
            .concat()
    }
}

impl From<Unit> for StoredUnit {
    fn from(unit: Unit) -> Self {
        let kind = match unit.kind {
            UnitKind::Compile => StoredKind::Compile,
            UnitKind::Link | UnitKind::Command => StoredKind::Link,
            UnitKind::Preprocess => StoredKind::Preprocess,
        };
        let flags = unit.stored_flags();
        let Unit { source, compiler, archs, package, .. } = unit;
        Self { source, kind, compiler, archs, flags, package }
    }
}

impl From<StoredUnit> for Unit {
    fn from(StoredUnit { source, kind, compiler, archs, mut flags, package }: StoredUnit) -> Self {
        let kind = match kind {
            StoredKind::Compile => UnitKind::Compile,
            StoredKind::Link if compiler == COMMAND => UnitKind::Command,
            StoredKind::Link => UnitKind::Link,
            StoredKind::Preprocess => UnitKind::Preprocess,
        };
        let (is_on_gpu, is_lean) = (take_suffix(&mut flags, GPU), take_suffix(&mut flags, LEAN));
        let count = flags.rsplit_once(SOURCES_AT_ONCE).and_then(|(_, count)| count.parse().ok());
        let sources_at_once =
            count.filter(|count| take_suffix(&mut flags, &format!("{SOURCES_AT_ONCE}{count}")));
        let package = package.filter(|name| !name.is_empty());
        Self { source, kind, compiler, archs, package, flags, sources_at_once, is_lean, is_on_gpu }
    }
}

/// Removes `suffix` from `text`. Returns `true` if the suffix was there.
fn take_suffix(text: &mut String, suffix: &str) -> bool {
    let Some(rest) = text.strip_suffix(suffix) else { return false };
    text.truncate(rest.len());
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_into_fields_and_written_back_the_same() {
        let text = r#"{"source":"t","kind":"link","compiler":"command","archs":[],"flags":"1f+x4+lean+gpu","package":"a"}"#;
        let unit =
            Unit::command("t".into(), "1f".into()).side_by_side(4).lean().on_gpu().in_package(Some("a"));
        assert_eq!(serde_json::from_str::<Unit>(text).unwrap(), unit);
        assert_eq!(serde_json::to_string(&unit).unwrap(), text);
    }
}
