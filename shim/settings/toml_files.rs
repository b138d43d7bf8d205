//! `ramjob.toml`, and `[tool.ramjob]` in `pyproject.toml`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use platform::files;
use toml::Table;

use super::value::SettingValue;
use super::{Layer, lookup, working_dir};
use crate::project::package;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default)]
pub struct SettingsFile {
    pub general: Layer,
    /// By normalised name.
    pub packages: BTreeMap<String, Layer>,
}

/// The files in and above the project and the working directory, nearest first.
pub fn find(project: &Path) -> Result<Vec<SettingsFile>> {
    let here = working_dir();
    let mut files = Vec::new();
    for dir in project.ancestors().filter(|dir| !here.starts_with(dir)).chain(here.ancestors()) {
        let own = dir.join("ramjob.toml");
        if let Some(text) = read(&own)? {
            let table = parse(&text, &own)?;
            // People paste the section from one file into the other.
            files.push(settings(section(&table).unwrap_or(&table), &own)?);
        }
        let shared = dir.join("pyproject.toml");
        if let Some(text) = read(&shared).ok().flatten().filter(|text| may_have_section(text)) {
            files.extend(section(&parse(&text, &shared)?).map(|table| settings(table, &shared)).transpose()?);
        }
    }
    Ok(files)
}

/// A pyproject.toml that ramjob has no part in may be a template, or broken, and is then no error of ramjob's.
fn may_have_section(text: &str) -> bool {
    let names_it = |line: &str| {
        let key: String = line
            .split(['=', '#'])
            .take(1)
            .flat_map(str::chars)
            .filter(|it| !" \t\"'[".contains(*it))
            .collect();
        key.split(['.', ']']).take(2).eq(["tool", "ramjob"])
    };
    text.contains("ramjob") && (text.lines().any(names_it) || text.parse::<Table>().is_ok())
}

fn section(table: &Table) -> Option<&Table> {
    table.get("tool")?.get("ramjob")?.as_table()
}

/// A file's text, as UTF-8 or as the UTF-16 that PowerShell writes. Nothing if there is no such file, or
/// if another user has put it in a place such as /tmp, above this user's build.
fn read(path: &Path) -> Result<Option<String>> {
    let Some(file) = fs::metadata(path).ok().filter(|file| file.is_file() && !files::is_planted(path, file))
    else {
        return Ok(None);
    };
    if file.len() > LARGEST_FILE {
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
            None => file.general.push(entry(key, item, &path.display().to_string(), path)?),
        }
    }
    Ok(file)
}

fn entry(key: &str, item: &toml::Value, place: &str, path: &Path) -> Result<(&'static str, SettingValue)> {
    if item.is_table() {
        bail!("[{}] in {place} is not a setting; a package's table is [package.NAME]", key.escape_debug());
    }
    let name = lookup(key)
        .map_err(|(nearest, _)| anyhow!("{key:?} in {place} is not a setting; did you mean {nearest}?"))?;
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
