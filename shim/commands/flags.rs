//! The flags that are settings, for `run` and `doctor`.

use std::ffi::OsString;

use anyhow::Result;

use crate::settings::Settings;
use crate::settings::value::Value;

/// Values stay text here, so that a flag, a variable and a file get the same reading and the same errors.
#[derive(clap::Args, Default)]
pub struct Flags {
    /// Memory for compiles, such as 12G, instead of what is found free
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    budget: Option<OsString>,
    /// Cores to use, and the most commands that make or ninja may run at once; overrides MAX_JOBS
    #[arg(long, short, value_name = "N", allow_hyphen_values = true)]
    jobs: Option<OsString>,
    /// Architectures that one nvcc works on at once
    #[arg(long, value_name = "N|auto")]
    nvcc_threads: Option<OsString>,
    /// Run hand-written makefiles in parallel, as if they had been given -j
    #[arg(long)]
    parallel_make: bool,
    /// Forecast from this profile as well as from history
    #[arg(long, value_name = "FILE")]
    profile: Option<OsString>,
    /// Write the summary as JSON
    #[arg(long, value_name = "FILE")]
    report_json: Option<OsString>,
    /// The build's name in reports
    #[arg(long, value_name = "NAME")]
    label: Option<OsString>,
    /// Use this package's table of settings
    #[arg(long, value_name = "NAME")]
    package: Option<OsString>,
    /// Exit 3 if the build swapped badly, or compiled nothing
    #[arg(long)]
    gate: bool,
    /// Swap above which the gate may fail [default: 1G]
    #[arg(long, value_name = "SIZE")]
    gate_swap: Option<OsString>,
    /// Available memory below which the gate may fail [default: 2G]
    #[arg(long, value_name = "SIZE")]
    gate_available: Option<OsString>,
    /// Compress device code, and fail if any stays raw
    #[arg(long)]
    compress: bool,
    /// Store device code raw
    #[arg(long, conflicts_with = "compress")]
    no_compress: bool,
    /// Compile only this shard's files
    #[arg(long, value_name = "M/N|auto", allow_hyphen_values = true)]
    shard: Option<OsString>,
    /// Build from the shards' objects
    #[arg(long)]
    assemble: bool,
    /// Where shards leave their objects
    #[arg(long, value_name = "DIR")]
    shard_dir: Option<OsString>,
    /// Who skips other shards' files
    #[arg(long, value_name = "seat|source")]
    shard_filter: Vec<OsString>,
    /// Hand objects over through this ccache remote storage
    #[arg(long, value_name = "URL")]
    shard_storage: Option<OsString>,
    /// The share of sharded files that --assemble must reuse [default: 90%]
    #[arg(long, value_name = "PERCENT")]
    min_reuse: Option<OsString>,
}

impl Flags {
    /// The flags of a launcher, which has only `--compress` and `--no-compress`.
    pub fn of_launcher(flags: &[OsString]) -> Self {
        let has = |name| flags.iter().any(|flag| flag == name);
        Self { compress: has("--compress"), no_compress: has("--no-compress"), ..Self::default() }
    }

    pub fn settings(self, command: &[OsString]) -> Result<Settings> {
        let on = |given: bool, text: &str| given.then(|| text.into());
        let flags = [
            ("budget", "--budget", self.budget),
            ("jobs", "--jobs", self.jobs),
            ("nvcc_threads", "--nvcc-threads", self.nvcc_threads),
            ("parallel_make", "--parallel-make", on(self.parallel_make, "true")),
            ("profile", "--profile", self.profile),
            ("report_json", "--report-json", self.report_json),
            ("label", "--label", self.label),
            ("package", "--package", self.package),
            ("gate", "--gate", on(self.gate, "true")),
            ("gate_swap", "--gate-swap", self.gate_swap),
            ("gate_available", "--gate-available", self.gate_available),
            ("compress_device_code", "--compress", on(self.compress, "true")),
            ("compress_device_code", "--no-compress", on(self.no_compress, "false")),
            ("shard", "--shard", self.shard),
            ("assemble", "--assemble", on(self.assemble, "true")),
            ("shard_dir", "--shard-dir", self.shard_dir),
            (
                "shard_filter",
                "--shard-filter",
                Some(self.shard_filter.join(",".as_ref())).filter(|list| !list.is_empty()),
            ),
            ("shard_storage", "--shard-storage", self.shard_storage),
            ("min_reuse", "--min-reuse", self.min_reuse),
        ];
        Settings::load(
            flags
                .into_iter()
                .filter_map(|(name, flag, text)| Some((name, Value::new(text?, flag))))
                .collect(),
            command,
        )
    }
}
