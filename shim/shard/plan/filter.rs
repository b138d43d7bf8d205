//! The settings that say who selects a shard's files, which files are worth sharding, and on which platforms.

use std::env::consts::{ARCH, OS};

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

/// The setting `shard_filter`: who keeps a shard from compiling the other shards' files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// The compiler shim skips them. Settings and manifests spell this `seat`.
    #[default]
    #[serde(rename = "seat")]
    Shim,
    /// The build selects its own sources, by `RAMJOB_SHARD_INDEX` and `RAMJOB_SHARD_COUNT`.
    Source,
}

impl Filter {
    /// Reads the setting's `names`. Two filters at once are an error, and `globs` count as the shim's filter.
    pub fn resolve(names: &[String], globs: &Globs) -> Result<Self> {
        let words = names.iter().flat_map(|name| name.split([',', '+', ' '])).filter(|word| !word.is_empty());
        let mut chosen = None;
        for word in words {
            let filter = match word {
                "seat" => Self::Shim,
                "source" => Self::Source,
                _ => bail!("shard_filter: {word:?} is no filter; write seat or source"),
            };
            ensure!(
                chosen.replace(filter).is_none_or(|earlier| earlier == filter),
                "shard_filter names two filters at once, which would leave most files to no shard; keep seat or source"
            );
        }
        ensure!(
            chosen != Some(Self::Source) || *globs == Globs::default(),
            "shard_filter = source with shard_include or shard_exclude is two filters at once; keep one"
        );
        Ok(chosen.unwrap_or_default())
    }
}

/// The settings `shard_include` and `shard_exclude`, as they were typed. They select the files that are worth
/// sharding, and the assembly compiles the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Globs {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

/// [`Globs`], ready to match project-relative sources.
#[derive(Default)]
pub struct Selection {
    include: GlobSet,
    exclude: GlobSet,
}

impl Globs {
    pub fn of(settings: &Settings) -> Self {
        Self { include: settings.shard_include.clone(), exclude: settings.shard_exclude.clone() }
    }

    pub fn compile(&self) -> Result<Selection> {
        Ok(Selection {
            include: compile(&self.include).context("shard_include")?,
            exclude: compile(&self.exclude).context("shard_exclude")?,
        })
    }

    /// Fails if a pattern matches none of the `sources`. Such a pattern is a typing mistake, which would otherwise
    /// cost time in silence.
    pub fn check_against(&self, sources: &[&str]) -> Result<()> {
        for (setting, patterns, verb) in
            [("shard_include", &self.include, "includes"), ("shard_exclude", &self.exclude, "excludes")]
        {
            for pattern in patterns {
                let set = compile(std::slice::from_ref(pattern))?;
                ensure!(
                    sources.iter().any(|source| set.is_match(source)),
                    "{setting} {pattern:?} {verb} nothing; the build's sources have names such as {:?}",
                    sources.first().unwrap_or(&"")
                );
            }
        }
        Ok(())
    }
}

impl Selection {
    pub fn has(&self, source: &str) -> bool {
        (self.include.is_empty() || self.include.is_match(source)) && !self.exclude.is_match(source)
    }
}

/// As in `.gitignore`, a pattern without a slash matches in any folder, and a folder matches all that is in it.
fn compile(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_end_matches('/');
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
        for inside in ["", "/**"] {
            set.add(
                GlobBuilder::new(&format!("{anywhere}{pattern}{inside}")).literal_separator(true).build()?,
            );
        }
    }
    Ok(set.build()?)
}

/// This machine, as `sharding_platforms` spells it.
pub fn this_platform() -> String {
    format!("{OS}-{ARCH}")
}

/// Whether `platforms`, the value of `sharding_platforms`, covers `platform`. An empty list covers every platform.
pub fn covers(platforms: &[String], platform: &str) -> Result<bool> {
    let (os, arch) = parts(platform)?;
    let mut covered = platforms.is_empty();
    for listed in platforms {
        let (listed_os, listed_arch) = parts(listed).context("sharding_platforms")?;
        let agree = |listed: Option<_>, here: Option<_>| listed.zip(here).is_none_or(|(a, b)| a == b);
        covered |= agree(listed_os, os) && agree(listed_arch, arch);
    }
    Ok(covered)
}

/// The operating system and the processor that `platform` names, in any spelling of wheels, conda or containers.
/// Either may be left out.
fn parts(platform: &str) -> Result<(Option<&'static str>, Option<&'static str>)> {
    let (mut os, mut arch) = (None, None);
    for word in platform
        .to_ascii_lowercase()
        .replace("x86_64", "amd64")
        .replace("x86-64", "amd64")
        .split(['-', '_', '/'])
    {
        match word {
            "linux" | "manylinux" => os = Some("linux"),
            "macos" | "osx" | "darwin" => os = Some("macos"),
            "windows" | "win" => os = Some("windows"),
            "amd64" | "x64" | "64" => arch = Some("x86_64"),
            "aarch64" | "arm64" => arch = Some("aarch64"),
            "ppc64le" | "powerpc64" => arch = Some("powerpc64"),
            "riscv64" => arch = Some("riscv64"),
            "s390x" => arch = Some("s390x"),
            _ => bail!("{platform:?} is no platform; write one such as linux-x86_64 or linux-aarch64"),
        }
    }
    Ok((os, arch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(words: &[&str]) -> Vec<String> {
        words.iter().map(|&word| word.to_owned()).collect()
    }

    #[test]
    fn globs_match_as_in_gitignore() {
        let globs = Globs { include: strings(&["*.cu", "./api/*.cpp"]), exclude: strings(&["third_party/"]) };
        let selection = globs.compile().unwrap();
        let sources = ["a.cu", "k/deep/b.cu", "api/c.cpp", "api/deep/d.cpp", "k/third_party/e.cu", "f.c"];
        assert_eq!(sources.map(|source| selection.has(source)), [true, true, true, false, false, false]);
        assert!(globs.check_against(&sources).is_ok());
        let error = globs.check_against(&sources[..4]).unwrap_err();
        assert!(error.to_string().contains("\"third_party/\" excludes nothing"), "{error}");
    }

    #[test]
    fn two_filters_are_refused() {
        let globs = Globs { include: strings(&["*.cu"]), exclude: Vec::new() };
        assert_eq!(Filter::resolve(&[], &globs).unwrap(), Filter::Shim);
        for (names, globs) in [(&["seat,source"][..], &Globs::default()), (&["source"], &globs)] {
            assert!(Filter::resolve(&strings(names), globs).unwrap_err().to_string().contains("two filters"));
        }
    }

    #[test]
    fn platforms_are_known_by_their_usual_names() {
        for name in ["linux", "linux-64", "linux_x86_64", "linux/amd64", "x86-64"] {
            assert!(covers(&strings(&[name]), "linux-x86_64").unwrap(), "{name}");
        }
        assert!(!covers(&strings(&["linux-aarch64", "win-64"]), "linux-x86_64").unwrap());
        assert!(covers(&strings(&["linxu"]), "linux-x86_64").is_err());
    }
}
