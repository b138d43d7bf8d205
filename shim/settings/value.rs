//! A setting's text as the user wrote it, and a parser for each type of setting.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use anyhow::{Result, anyhow, bail};
use jobserver_broker::model::{Bytes, RawPath};
use platform::tokens::MOST_JOBS;

/// Settings with their names. Where a name is there twice, the earlier entry wins.
pub type Layer = Vec<(&'static str, SettingValue)>;

#[derive(Clone, Debug)]
pub struct SettingValue {
    /// The text. There are several words only if a settings file gave a list.
    pub words: Vec<OsString>,
    /// Where the setting was set, for messages: `--budget`, `RAMJOB_BUDGET` or `budget in ramjob.toml`.
    pub origin: String,
    /// The directory of the settings file, to which a path is relative. `None` for a flag or a variable.
    pub base: Option<PathBuf>,
}

impl SettingValue {
    pub fn new(text: impl Into<OsString>, origin: &str) -> Self {
        Self { words: vec![text.into()], origin: origin.to_owned(), base: None }
    }

    fn word(&self) -> Result<&OsString> {
        let [word] = &self.words[..] else { bail!("write one value, not a list") };
        Ok(word)
    }
}

pub fn text(value: &SettingValue) -> Result<String> {
    Ok(value.word()?.to_string_lossy().trim().to_owned())
}

/// A size above zero, or `None` for `auto`.
pub fn budget(value: &SettingValue) -> Result<Option<Bytes>> {
    let text = text(value)?;
    Ok(if text.eq_ignore_ascii_case("auto") { None } else { Some(text.parse()?) })
}

pub fn size(value: &SettingValue) -> Result<Bytes> {
    Ok(text(value)?.parse()?)
}

/// A size that may be zero.
pub fn threshold(value: &SettingValue) -> Result<Bytes> {
    let text = text(value)?;
    let is_zero = text.trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0.0);
    Ok(if is_zero { Bytes::ZERO } else { text.parse()? })
}

/// A number of jobs, or `None` for `auto`.
pub fn count(value: &SettingValue) -> Result<Option<u32>> {
    let text = text(value)?;
    let number = text.parse().ok().filter(|number| (1..=MOST_JOBS).contains(number));
    match number {
        None if !text.eq_ignore_ascii_case("auto") => {
            bail!("{text:?} is not a count; write 1 to {MOST_JOBS}, or auto")
        }
        _ => Ok(number),
    }
}

/// A fraction, written as `70%`, `70` or `0.7`, or `None` for `auto`.
pub fn share(value: &SettingValue) -> Result<Option<f64>> {
    let text = text(value)?;
    let number = text.trim_end_matches('%').trim().replace(',', ".").parse::<f64>().ok();
    let share =
        number.map(|number| if text.ends_with('%') || number > 1.0 { number / 100.0 } else { number });
    match share.filter(|share| (0.02..=1.0).contains(share)) {
        None if !text.eq_ignore_ascii_case("auto") => {
            bail!("{text:?} is not a share; write 2% to 100%, or 0.02 to 1")
        }
        share => Ok(share),
    }
}

/// An increase as a fraction, written as `25%` or `25`. A bare `0.25` or `1.25` is refused, since it may be meant as a
/// percentage, a fraction or a factor.
pub fn growth(value: &SettingValue) -> Result<f64> {
    let text = text(value)?;
    let percent = match text.strip_suffix('%') {
        Some(number) => number.trim().replace(',', ".").parse::<f64>().ok(),
        None => text.parse::<u32>().ok().map(f64::from),
    };
    match percent.filter(|percent| (0.0..=100_000.0).contains(percent)) {
        Some(percent) => Ok(percent / 100.0),
        None => bail!("{text:?} is not a percentage; write 0% to 100000%, such as 25%"),
    }
}

pub fn switch(value: &SettingValue) -> Result<bool> {
    match text(value)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        other => bail!("{other:?} is neither true nor false"),
    }
}

/// An absolute path, so that the value means the same in every directory of the build.
pub fn path(value: &SettingValue) -> Result<RawPath> {
    let path = value.base.clone().unwrap_or_default().join(value.word()?);
    path::absolute(path).map(RawPath).map_err(|_| anyhow!("the path is empty"))
}

/// A word that may be a path or a name. In a settings file it is a path if there is such a file.
pub fn path_or_name(value: &SettingValue) -> Result<RawPath> {
    let word = value.word()?;
    let beside_settings = value.base.as_ref().map(|base| base.join(word)).filter(|path| path.is_file());
    Ok(RawPath(beside_settings.unwrap_or_else(|| word.into())))
}

/// A TOML list, or items separated by commas. A comma inside a glob's braces, as in `*.{cu,cpp}`, separates nothing.
pub fn list(value: &SettingValue) -> Result<Vec<String>> {
    let mut items = Vec::new();
    for word in &value.words {
        let mut depth = 0;
        let is_separator = |letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            letter == ',' && depth == 0
        };
        items.extend(
            word.to_string_lossy()
                .split(is_separator)
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(String::from),
        );
    }
    Ok(items)
}
