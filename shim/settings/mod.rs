//! The user's settings. Each setting comes from the first of these that has it:
//!
//! 1. a flag;
//! 2. the variable `RAMJOB_<NAME>`;
//! 3. the package's table in a settings file (`ramjob.toml`, or `[tool.ramjob]` in `pyproject.toml`);
//! 4. the top level of a settings file.
//!
//! `definitions.rs` lists the settings.

mod definitions;
mod environment;
mod packages;
mod toml_files;
pub mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context, Result};
use jobserver_broker::model::GpuLimits;

pub use self::definitions::{
    DEFAULT_GATE_AVAILABLE, DEFAULT_GATE_SWAP, DEFAULT_MIN_REUSE, DEFAULT_SHARD_DIR, DEFINITIONS, Definition,
    Settings,
};
pub use self::environment::{DISABLE, disables, is_disabled, stray_variables, working_dir};
use self::toml_files::SettingsFile;
pub use self::value::Layer;
use crate::project::package;

impl Settings {
    /// Reads the settings from `flags`, the environment and the settings files. `command` is the build's command, or
    /// empty. Its arguments may name the project's directory or the package.
    pub fn load(flags: Layer, command: &[OsString]) -> Result<Self> {
        let project = packages::project_dir(command);
        Self::resolve(flags, &toml_files::find(&project)?, || packages::candidate_names(&project, command))
    }

    /// The settings of each package that one run may build, as `pip install a b` builds two, by the package's name.
    pub fn of_packages(flags: &Layer, command: &[OsString]) -> Result<BTreeMap<String, Self>> {
        let files = toml_files::find(&working_dir())?;
        let mut names: Vec<_> = files.iter().flat_map(|file| file.packages.keys().cloned()).collect();
        let in_command: Vec<_> = command.iter().skip(1).filter_map(packages::name_in).collect();
        let projects: Vec<_> = command.iter().skip(1).filter_map(packages::named_project).collect();
        // If one argument has selected a table or a settings file, `load` has applied that to the whole run. The other
        // packages of the command then need entries of their own, or they would inherit the first package's settings.
        if in_command.iter().any(|name| names.contains(name))
            || projects.iter().any(|dir| *dir != working_dir())
        {
            names.extend(in_command);
        }
        let mut by_package = BTreeMap::new();
        for name in names {
            by_package.insert(name.clone(), Self::resolve(flags.clone(), &files, || vec![name])?);
        }
        for dir in projects {
            let candidates = packages::candidate_names(&dir, &[]);
            let settings = Self::resolve(flags.clone(), &toml_files::find(&dir)?, || candidates.clone())?;
            if let Some(name) = candidates.into_iter().next() {
                by_package.insert(name, settings);
            }
        }
        Ok(by_package)
    }

    /// A copy of the run's settings, with `package`'s values for those that may differ between the packages of one run.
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

    /// Merges the flags, the environment and `files`. Unless the setting `package` is set, the first of
    /// `candidate_names` that has a table selects that table. The names are worked out only if there are tables, since
    /// doing so reads the project's metadata.
    fn resolve(
        flags: Layer,
        files: &[SettingsFile],
        candidate_names: impl FnOnce() -> Vec<String>,
    ) -> Result<Self> {
        let mut layer = flags;
        layer.extend(environment::layer()?);
        let top_level: Layer = files.iter().flat_map(|file| file.top_level.clone()).collect();
        let candidates = match layer.iter().chain(&top_level).find(|(name, _)| *name == "package") {
            Some((_, value)) => vec![package::normalise(&value::text(value)?)],
            None if files.iter().any(|file| !file.packages.is_empty()) => candidate_names(),
            None => Vec::new(),
        };
        let has_table = |name: &&String| files.iter().any(|file| file.packages.contains_key(*name));
        let selected = candidates.iter().find(has_table);
        for (name, table) in files.iter().flat_map(|file| &file.packages) {
            // Every table is parsed, so that a mistake is reported now, and not hours later when its package is built.
            Self::from_layer(table.clone())?;
            if Some(name) == selected {
                layer.extend(table.iter().cloned());
            }
        }
        Self::from_layer([layer, top_level].concat())
    }

    fn from_layer(layer: Layer) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in layer.into_iter().rev() {
            settings.assign(name, &value).with_context(|| value.origin.clone())?;
            settings.sources.insert(name, value);
        }
        Ok(settings)
    }

    /// Whether every compile must go through a shim, as compression and sharding require.
    pub fn needs_every_shim(&self) -> bool {
        self.compress_device_code.is_some() || self.shard.is_some() || self.assemble
    }

    pub fn gpu_limits(&self) -> GpuLimits {
        GpuLimits { budget: self.gpu_budget, share: self.gpu_share, jobs: self.gpu_jobs }
    }

    /// Where the setting `name` was set, for messages: `--budget`, `RAMJOB_BUDGET` or `budget in ramjob.toml`.
    pub fn origin(&self, name: &str) -> String {
        self.sources.get(name).map_or(name, |value| &value.origin).to_owned()
    }
}
