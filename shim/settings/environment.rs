//! The `RAMJOB_` environment variables, and the working directory.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::definitions::{Suggestion, lookup};
use super::value::{Layer, SettingValue};

/// The `RAMJOB_` variables that ramjob reads or sets, but that are not settings.
const OTHER_VARIABLES: [&str; 5] = ["STATE_DIR", "DISABLE", "LOG", "SHARD_INDEX", "SHARD_COUNT"];

pub const DISABLE: &str = "RAMJOB_DISABLE";

/// The settings that variables give. An empty variable counts as unset, and a misspelt one is an error.
pub fn layer() -> Result<Layer> {
    let mut layer = Layer::new();
    for (variable, text) in env::vars_os().filter(|(_, text)| !text.is_empty()) {
        let Some(variable) = variable.to_str() else { continue };
        let Some(key) = variable.strip_prefix("RAMJOB_") else { continue };
        let intended = match lookup(key) {
            Ok(name) => {
                layer.push((name, SettingValue::new(text, variable)));
                continue;
            }
            _ if OTHER_VARIABLES.contains(&key) => continue,
            _ if strsim::damerau_levenshtein(key, "STATE_DIR") <= 3 => "state_dir",
            _ if strsim::damerau_levenshtein(key, "DISABLE") <= 2 => "disable",
            Err(Suggestion { name, edits }) if edits <= 3 && edits * 2 <= key.len() => name,
            // A name that resembles no setting is somebody else's variable, such as a workflow's RAMJOB_VERSION.
            Err(_) => continue,
        };
        bail!("{variable} is not a setting; did you mean RAMJOB_{}?", intended.to_ascii_uppercase());
    }
    Ok(layer)
}

/// The names of the `RAMJOB_` variables that are set, and that ramjob does not know and so ignores.
pub fn stray_variables() -> Vec<String> {
    let is_unknown = |key: &str| !OTHER_VARIABLES.contains(&key) && lookup(key).is_err();
    env::vars_os()
        .filter_map(|(name, _)| name.to_str().map(String::from))
        .filter(|name| name.strip_prefix("RAMJOB_").is_some_and(is_unknown))
        .collect()
}

/// Whether `RAMJOB_DISABLE` is on, so that every shim and launcher must only run the real tool.
pub fn is_disabled() -> bool {
    env::var(DISABLE).is_ok_and(|value| disables(&value))
}

/// Whether this value of `RAMJOB_DISABLE` turns ramjob off.
pub fn disables(value: &str) -> bool {
    !["", "0", "false", "no", "off"].contains(&value.trim().to_ascii_lowercase().as_str())
}

/// The working directory, or `/` if the directory has been deleted.
pub fn working_dir() -> PathBuf {
    env::current_dir().unwrap_or_else(|_| "/".into())
}
