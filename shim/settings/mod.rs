//! Settings: a flag, then `RAMJOB_<NAME>`, then `ramjob.toml` or `[tool.ramjob]`, then the default.

mod tables;
mod toml_files;
pub mod value;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jobserver_broker::model::{Bytes, GpuLimits, RawPath};
use serde::{Deserialize, Serialize};

use self::toml_files::SettingsFile;
use self::value::SettingValue;
use crate::project::package;

/// Declares each setting once: its name, its type, the function in [`value`] that reads it, and what holds if nobody
/// sets it, in words.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $read:ident or $unset:literal,)*) => {
        /// A setting that nobody set has its type's default.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Settings {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $name: $type,)*
            /// How each setting that was set was spelt, and where.
            #[serde(skip)]
            pub sources: BTreeMap<&'static str, SettingValue>,
        }

        impl Settings {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// What holds for each of [`Self::NAMES`] if nobody sets it.
            pub const DEFAULTS: &[&str] = &[$($unset),*];

            fn assign(&mut self, name: &str, value: &SettingValue) -> Result<()> {
                match name {
                    $(stringify!($name) => self.$name = value::$read(value)?.into(),)*
                    _ => bail!("there is no such setting"),
                }
                Ok(())
            }
        }
    };
}

settings! {
    budget: Option<Bytes> = budget or "what is free",
    /// The cores to use.
    jobs: Option<u32> = count or "the cores",
    /// A ceiling below the cores.
    max_jobs: Option<u32> = count or "none",
    /// Unset is `auto`.
    nvcc_threads: Option<u32> = count or "auto",
    /// Run a make that has no `-j` in parallel.
    parallel_make: bool = switch or "false",
    /// Reach compilers through the exec hook. Unset is on.
    hook: Option<bool> = switch or "true",
    /// Make a GPU task of each command of make, ninja and ctest, and of each test of pytest.
    gpu_tasks: bool = switch or "false",
    gpu_budget: Option<Bytes> = budget or "what is free",
    gpu_share: Option<f64> = share or "70%",
    gpu_jobs: Option<u32> = count or "none",
    /// Pause a GPU task that keeps growing by moving its GPU memory to the host.
    gpu_pause: bool = switch or "false",
    profile: Option<RawPath> = path or "none",
    report_json: Option<RawPath> = path or "none",
    label: Option<String> = text or "the directory's name",
    /// The name under which its units are measured, and so which per-package table applies.
    package: Option<String> = text or "from the project's metadata",
    gate: bool = switch or "false",
    gate_swap: Option<Bytes> = threshold or "1G",
    gate_available: Option<Bytes> = threshold or "2G",
    compress_device_code: Option<bool> = switch or "as the build has it",
    shard: Option<String> = text or "none",
    assemble: bool = switch or "false",
    shard_dir: Option<RawPath> = path or "ramjob-shards",
    sharding: Option<u32> = count or "none",
    sharding_platforms: Vec<String> = list or "all",
    shard_filter: Vec<String> = list or "seat",
    shard_include: Vec<String> = list or "all",
    shard_exclude: Vec<String> = list or "none",
    shard_storage: Option<String> = text or "none",
    min_reuse: Option<String> = text or "90%",
    /// Watch which files a shard's build reads and writes. Unset is on, where the system can.
    shard_watch: Option<bool> = switch or "where possible",
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `RAMJOB_` variables that are ramjob's own without being settings.
const OTHER_VARIABLES: [&str; 5] = ["STATE_DIR", "DISABLE", "LOG", "SHARD_INDEX", "SHARD_COUNT"];

pub const DISABLE: &str = "RAMJOB_DISABLE";

/// Settings by name, the one that wins first.
pub type Layer = Vec<(&'static str, SettingValue)>;

impl Settings {
    /// `flags` pairs a setting with what the command line gave for it. `command` is the build's
    /// command, if there is one: it may name the project or the package.
    pub fn load(flags: Layer, command: &[OsString]) -> Result<Self> {
        let project = tables::project_dir(command);
        Self::resolve(flags, &toml_files::find(&project)?, || tables::guesses(&project, command))
    }

    /// The settings of each package that has a table, or that `command` names, as `pip install a b` does.
    pub fn of_packages(flags: &Layer, command: &[OsString]) -> Result<BTreeMap<String, Self>> {
        let files = toml_files::find(&working_dir())?;
        let mut names: Vec<_> = files.iter().flat_map(|file| file.packages.keys().cloned()).collect();
        let named: Vec<_> = command.iter().skip(1).filter_map(tables::name_in).collect();
        let projects: Vec<_> = command.iter().skip(1).filter_map(tables::named_project).collect();
        // Where one word has brought the run its settings, the packages that the others name must not get those.
        if named.iter().any(|name| names.contains(name)) || projects.iter().any(|dir| *dir != working_dir()) {
            names.extend(named);
        }
        let mut packages = BTreeMap::new();
        for name in names {
            packages.insert(name.clone(), Self::resolve(flags.clone(), &files, || vec![name])?);
        }
        for dir in projects {
            let guesses = tables::guesses(&dir, &[]);
            let settings = Self::resolve(flags.clone(), &toml_files::find(&dir)?, || guesses.clone())?;
            packages.extend(guesses.into_iter().next().map(|name| (name, settings)));
        }
        Ok(packages)
    }

    /// These settings, with those from `package` that can differ between the packages of one run.
    pub fn with_limits_of(&self, package: Self) -> Self {
        Self {
            budget: package.budget,
            jobs: package.jobs,
            max_jobs: package.max_jobs,
            nvcc_threads: package.nvcc_threads,
            parallel_make: package.parallel_make,
            profile: package.profile,
            compress_device_code: package.compress_device_code,
            sources: package.sources,
            ..self.clone()
        }
    }

    /// `guesses` gives the names that the package may go by. The first that has a table counts.
    fn resolve(flags: Layer, files: &[SettingsFile], guesses: impl FnOnce() -> Vec<String>) -> Result<Self> {
        let mut layer = flags;
        layer.extend(from_environment()?);
        let general: Layer = files.iter().flat_map(|file| file.general.clone()).collect();
        let candidates = match layer.iter().chain(&general).find(|(name, _)| *name == "package") {
            Some((_, value)) => vec![package::normalise(&value::text(value)?)],
            None if files.iter().any(|file| !file.packages.is_empty()) => guesses(),
            None => Vec::new(),
        };
        let has_table = |name: &&String| files.iter().any(|file| file.packages.contains_key(*name));
        let package = candidates.iter().find(has_table);
        for (name, table) in files.iter().flat_map(|file| &file.packages) {
            // A mistake in another package's table is better found now than in that package's turn.
            Self::from_layer(table.clone())?;
            layer.extend(table.iter().filter(|_| Some(name) == package).cloned());
        }
        Self::from_layer([layer, general].concat())
    }

    fn from_layer(layer: Layer) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in layer.into_iter().rev() {
            settings.assign(name, &value).with_context(|| value.origin.clone())?;
            settings.sources.insert(name, value);
        }
        Ok(settings)
    }

    /// Compression and sharding need every compile to go through a shim.
    pub fn needs_every_shim(&self) -> bool {
        self.compress_device_code.is_some() || self.shard.is_some() || self.assemble
    }

    pub fn gpu_limits(&self) -> GpuLimits {
        GpuLimits { budget: self.gpu_budget, share: self.gpu_share, jobs: self.gpu_jobs }
    }

    /// Where a setting was set: `--budget`, `RAMJOB_BUDGET`, `budget in ramjob.toml`.
    pub fn origin(&self, name: &str) -> String {
        self.sources.get(name).map_or(name, |value| &value.origin).to_owned()
    }
}

/// The setting that `key` names, or else the nearest one and how many edits away it is.
fn lookup(key: &str) -> Result<&'static str, (&'static str, usize)> {
    let key = key.to_ascii_lowercase().replace('-', "_");
    let distances = Settings::NAMES.iter().map(|&name| (name, strsim::damerau_levenshtein(&key, name)));
    let longer =
        || Settings::NAMES.iter().find(|name| key.len() > 3 && name.contains(&key)).map(|&name| (name, 3));
    match distances.min_by_key(|&(_, distance)| distance).unwrap_or_default() {
        (name, 0) => Ok(name),
        nearest @ (_, 1..=2) => Err(nearest),
        nearest => Err(longer().unwrap_or(nearest)),
    }
}

fn from_environment() -> Result<Layer> {
    let mut layer = Layer::new();
    for (variable, text) in env::vars_os().filter(|(_, text)| !text.is_empty()) {
        let Some((variable, key)) =
            variable.to_str().and_then(|name| Some((name, name.strip_prefix("RAMJOB_")?)))
        else {
            continue;
        };
        let meant = match lookup(key) {
            Ok(name) => {
                layer.push((name, SettingValue::new(text, variable)));
                continue;
            }
            _ if OTHER_VARIABLES.contains(&key) => continue,
            _ if strsim::damerau_levenshtein(key, "STATE_DIR") <= 3 => "state_dir",
            _ if strsim::damerau_levenshtein(key, "DISABLE") <= 2 => "disable",
            Err((name, distance)) if distance <= 3 && distance * 2 <= key.len() => name,
            // Too far from any setting to be a slip: a workflow's own RAMJOB_VERSION, say.
            Err(_) => continue,
        };
        bail!("{variable} is not a setting; did you mean RAMJOB_{}?", meant.to_ascii_uppercase());
    }
    Ok(layer)
}

/// The `RAMJOB_` variables that are no settings, and are ignored.
pub fn stray_variables() -> Vec<String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| {
            name.strip_prefix("RAMJOB_")
                .is_some_and(|key| !OTHER_VARIABLES.contains(&key) && lookup(key).is_err())
        })
        .collect()
}

/// Whether `RAMJOB_DISABLE` says that every shim and launcher is to be the real tool.
pub fn is_disabled() -> bool {
    env::var(DISABLE).is_ok_and(|value| disables(&value))
}

pub fn disables(value: &str) -> bool {
    !["", "0", "false", "no", "off"].contains(&value.trim().to_ascii_lowercase().as_str())
}

/// The working directory, or `/` if it has been deleted.
pub fn working_dir() -> PathBuf {
    env::current_dir().unwrap_or_else(|_| "/".into())
}
