//! Every setting, with its description and its default.
//!
//! To add a setting, add an entry to `settings!` below, and give it a flag in `cli/flags.rs` if it needs one. The
//! entry's doc comment is shown to users, in `--help` and in docs/reference.md.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use jobserver_broker::model::{Bytes, GpuLimits, RawPath};
use serde::{Deserialize, Serialize};

use super::value::{self, SettingValue};

pub const DEFAULT_GATE_SWAP: Bytes = Bytes::gib(1);
pub const DEFAULT_GATE_AVAILABLE: Bytes = Bytes::gib(2);
pub const DEFAULT_SHARD_DIR: &str = "ramjob-shards";
pub const DEFAULT_MIN_REUSE: &str = "90%";

/// What users are told about one setting.
pub struct Definition {
    pub name: &'static str,
    doc_comment: &'static str,
    /// Describes the value that applies when the setting is not set.
    pub default: fn() -> String,
}

impl Definition {
    /// The definition of a setting that is known to exist.
    pub fn of(name: &str) -> &'static Self {
        DEFINITIONS.iter().find(|setting| setting.name == name).expect("the name is one of `settings!`")
    }

    /// The description, without its last full stop, as clap prints a doc comment.
    pub fn description(&self) -> &'static str {
        self.doc_comment.trim().trim_end_matches('.')
    }
}

/// Declares [`Settings`] and [`DEFINITIONS`]. An entry is `name: Type = parser or default`, where `parser` is a function
/// of [`value`], and `default` is shown to users: the constant that the code falls back on, or else a phrase.
macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $name:ident: $type:ty = $parse:ident or $default:expr,)*) => {
        /// The settings of a build. A field that was not set is `None`, `false` or empty, as is one set to `auto`.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Settings {
            $($(#[doc = $doc])+ #[serde(skip_serializing_if = "is_default")] pub $name: $type,)*
            /// The text and the origin of each setting that was set, by the setting's name.
            #[serde(skip)]
            pub sources: BTreeMap<&'static str, SettingValue>,
        }

        pub const DEFINITIONS: &[Definition] = &[$(
            Definition { name: stringify!($name), doc_comment: concat!($($doc),+), default: || $default.to_string() }
        ),*];

        impl Settings {
            /// Parses `value` into the field called `name`.
            pub(super) fn assign(&mut self, name: &str, value: &SettingValue) -> Result<()> {
                match name {
                    $(stringify!($name) => self.$name = value::$parse(value)?.into(),)*
                    _ => bail!("there is no such setting"),
                }
                Ok(())
            }
        }
    };
}

settings! {
    /// Memory that the build may use, such as 12G, even if less is free.
    budget: Option<Bytes> = budget or "what is free",
    /// Cores to use. A number also caps the -j of make and ninja.
    jobs: Option<u32> = count or "the cores",
    /// The most compiles at once.
    max_jobs: Option<u32> = count or "none",
    /// GPU architectures that one nvcc compiles at once, whatever the build passes.
    nvcc_threads: Option<u32> = count or "auto",
    /// Run a make that has no -j in parallel.
    parallel_make: bool = switch or false,
    /// Reach compilers through the exec hook.
    hook: Option<bool> = switch or true,
    /// Schedule GPU memory for each process that opens a GPU, and each test of pytest.
    gpu_tasks: bool = switch or false,
    /// Memory to assume for each GPU, such as 40G.
    gpu_budget: Option<Bytes> = budget or "what is free",
    /// The part of a GPU's available memory that tasks may fill.
    gpu_share: Option<f64> = share or format!("{:.0}%", GpuLimits::USUAL_SHARE * 100.0),
    /// The most tasks on one GPU at once.
    gpu_jobs: Option<u32> = count or "none",
    /// Move a growing task's GPU memory to the host while the GPU is full.
    gpu_pause: bool = switch or false,
    /// Use the measurements in this profile.
    profile: Option<RawPath> = path or "none",
    /// Write the build's report to this file, as JSON.
    report_json: Option<RawPath> = path or "none",
    /// The build's name in reports.
    label: Option<String> = text or "the directory's name",
    /// The package's name, which selects its measurements and its settings table.
    package: Option<String> = text or "from the project",
    /// Compare the build with this profile, log, or earlier build's id or label.
    against: Option<RawPath> = path_or_name or "none",
    /// Exit with status 3 if the build swapped heavily, compiled nothing, or has a file that is too heavy.
    gate: bool = switch or false,
    /// The gate fails only if more swap than this was used.
    gate_swap: Option<Bytes> = threshold or DEFAULT_GATE_SWAP,
    /// The gate fails only if available memory fell below this.
    gate_available: Option<Bytes> = threshold or DEFAULT_GATE_AVAILABLE,
    /// The gate fails if a file's peak has grown by more than this, such as 25%.
    gate_growth: Option<f64> = growth or "none",
    /// The gate fails if a file's peak is above this, such as 8G.
    gate_peak: Option<Bytes> = size or "none",
    /// Compress GPU code, and fail if any stays uncompressed.
    compress_device_code: Option<bool> = switch or "as the build asks",
    /// Compile only part M of N of the build, counted from 1.
    shard: Option<String> = text or "none",
    /// Run the whole build with the objects that the shards compiled.
    assemble: bool = switch or false,
    /// The directory that has each shard's folder.
    shard_dir: Option<RawPath> = path or DEFAULT_SHARD_DIR,
    /// The number of shards, up to 1,000. With it, `--shard M` is enough, and any other N is an error.
    sharding: Option<u32> = count or "none",
    /// Platforms to shard on, such as linux-x86_64 or aarch64. Elsewhere a shard does nothing, and the assembly
    /// compiles everything.
    sharding_platforms: Vec<String> = list or "all",
    /// Who selects a shard's files: ramjob (seat), or the build (source), from RAMJOB_SHARD_INDEX and
    /// RAMJOB_SHARD_COUNT.
    shard_filter: Vec<String> = list or "seat",
    /// Globs, as in .gitignore, of the sources to shard. Each must match, and `shard_filter` must be seat.
    shard_include: Vec<String> = list or "all",
    /// Globs of the sources to leave to the assembly.
    shard_exclude: Vec<String> = list or "none",
    /// Keep the shards' objects in this ccache remote storage, such as `redis://host`.
    shard_storage: Option<String> = text or "none",
    /// The assembly fails if it reuses less than this part of the sharded files.
    min_reuse: Option<String> = text or DEFAULT_MIN_REUSE,
    /// Watch which files a shard's build opens. If true, fail where that is impossible.
    shard_watch: Option<bool> = switch or "where possible",
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The setting that a misspelt name is closest to.
#[derive(Default)]
pub struct Suggestion {
    pub name: &'static str,
    /// How many letters must be inserted, removed, changed or swapped.
    pub edits: usize,
}

/// Returns the name of the setting that `key` spells, in any case and with `-` or `_`.
pub fn lookup(key: &str) -> Result<&'static str, Suggestion> {
    let key = key.to_ascii_lowercase().replace('-', "_");
    let names = || DEFINITIONS.iter().map(|setting| setting.name);
    let nearest = names()
        .map(|name| Suggestion { name, edits: strsim::damerau_levenshtein(&key, name) })
        .min_by_key(|suggestion| suggestion.edits)
        .unwrap_or_default();
    match nearest.edits {
        0 => Ok(nearest.name),
        1..=2 => Err(nearest),
        // A part of a longer name, such as `compress`, ranks just behind a slip of two letters.
        _ => Err(names()
            .find(|name| key.len() > 3 && name.contains(&key))
            .map_or(nearest, |name| Suggestion { name, edits: 3 })),
    }
}
