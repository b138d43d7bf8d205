//! Finds and parses the settings files: `ramjob.toml`, and `[tool.ramjob]` in `pyproject.toml`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use platform::files;
use toml::Table;

use super::definitions::lookup;
use super::environment::working_dir;
use super::value::{Layer, SettingValue};
use crate::project::package;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default)]
pub struct SettingsFile {
    /// The settings that are in no package's table.
    pub top_level: Layer,
    /// Each `[package.NAME]` table, by the package's normalised name.
    pub packages: BTreeMap<String, Layer>,
}

/// The settings files in `project`, in the working directory and in every directory above those, the nearest first.
pub fn find(project: &Path) -> Result<Vec<SettingsFile>> {
    let here = working_dir();
    let mut files = Vec::new();
    for dir in project.ancestors().filter(|dir| !here.starts_with(dir)).chain(here.ancestors()) {
        let ramjob_toml = dir.join("ramjob.toml");
        if let Some(text) = read(&ramjob_toml)? {
            let table = parse(&text, &ramjob_toml)?;
            // People paste `[tool.ramjob]` from a pyproject.toml, heading and all.
            files.push(settings(tool_section(&table).unwrap_or(&table), &ramjob_toml)?);
        }
        let pyproject = dir.join("pyproject.toml");
        match read(&pyproject) {
            Ok(Some(text)) if may_have_tool_section(&text) => {
                if let Some(section) = tool_section(&parse(&text, &pyproject)?) {
                    files.push(settings(section, &pyproject)?);
                }
            }
            Ok(_) => {}
            Err(error) => log::debug!("settings: passing over {error:#}"),
        }
    }
    Ok(files)
}

/// Whether a pyproject.toml must be parsed. One without `[tool.ramjob]` may be a template or simply broken, and ramjob
/// must not fail a build for that.
fn may_have_tool_section(text: &str) -> bool {
    let names_the_section = |line: &str| {
        let key: String = line
            .split(['=', '#'])
            .take(1)
            .flat_map(str::chars)
            .filter(|letter| !" \t\"'[".contains(*letter))
            .collect();
        key.split(['.', ']']).take(2).eq(["tool", "ramjob"])
    };
    text.contains("ramjob") && (text.lines().any(names_the_section) || text.parse::<Table>().is_ok())
}

fn tool_section(table: &Table) -> Option<&Table> {
    table.get("tool")?.get("ramjob")?.as_table()
}

/// Reads a file in UTF-8, or in the UTF-16 that PowerShell writes. Returns `None` if there is no such file, or if another
/// user has left it in a shared directory above the build, such as /tmp.
fn read(path: &Path) -> Result<Option<String>> {
    let metadata = match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => metadata,
        _ => return Ok(None),
    };
    if files::is_planted(path, &metadata) {
        log::debug!("settings: passing over {}, which another user owns", path.display());
        return Ok(None);
    }
    if metadata.len() > LARGEST_FILE {
        bail!("{} is larger than 1 MiB", path.display());
    }
    let bytes = fs::read(path).with_context(|| path.display().to_string())?;
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

fn parse(text: &str, path: &Path) -> Result<Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let number = before.matches('\n').count();
        let line = text.lines().nth(number).unwrap_or_default().trim();
        let problem = error.message().lines().next().unwrap_or_default();
        anyhow!(
            "{}, line {} ({line:.60}): {problem}; text such as \"12G\" needs quotes",
            path.display(),
            number + 1
        )
    })
}

fn settings(table: &Table, path: &Path) -> Result<SettingsFile> {
    let mut file = SettingsFile::default();
    for (key, item) in table {
        match item.as_table().filter(|_| key == "package" || key == "packages") {
            Some(packages) => {
                for (name, item) in packages {
                    let place = format!("[{key}.{name}] of {}", path.display());
                    let table =
                        item.as_table().with_context(|| format!("{place} must be a table of settings"))?;
                    let layer = table.iter().map(|(key, item)| entry(key, item, &place, path));
                    file.packages.insert(package::normalise(name), layer.collect::<Result<_>>()?);
                }
            }
            None => file.top_level.push(entry(key, item, &path.display().to_string(), path)?),
        }
    }
    Ok(file)
}

/// Reads one `key = item` of the file at `path`. `place` names the file or the table, for messages.
fn entry(key: &str, item: &toml::Value, place: &str, path: &Path) -> Result<(&'static str, SettingValue)> {
    if item.is_table() {
        bail!("[{}] in {place} is not a setting; a package's table is [package.NAME]", key.escape_debug());
    }
    let name = lookup(key)
        .map_err(|nearest| anyhow!("{key:?} in {place} is not a setting; did you mean {}?", nearest.name))?;
    let origin = format!("{name} in {place}");
    let word = |item: &toml::Value| -> Result<OsString> {
        Ok(match item {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.to_string().into(),
            toml::Value::Float(number) => number.to_string().into(),
            toml::Value::Boolean(switch) => switch.to_string().into(),
            _ => bail!("{origin}: write a string, a number, true or false"),
        })
    };
    let words = item
        .as_array()
        .map_or(std::slice::from_ref(item), Vec::as_slice)
        .iter()
        .map(word)
        .collect::<Result<_>>()?;
    Ok((name, SettingValue { words, origin, base: path.parent().map(Path::to_owned) }))
}
