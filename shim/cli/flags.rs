//! The flags that are settings, for `run` and `doctor`.

use std::ffi::OsString;

use crate::settings::Layer;
use crate::settings::value::SettingValue;

// The groups of `--help`. The everyday flags have none, and come first.
const GPU_TASKS: &str = "GPU memory";
const REPORTS: &str = "Profiles and reports";
const DEVICE_CODE: &str = "Device code";
const SHARDS: &str = "Building on several machines";

/// Values stay text here, so that a flag, a variable and a file get the same reading and the same errors.
#[derive(clap::Args)]
pub struct Flags {
    /// The memory that compiles may use together, such as 12G [default: what is free]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    budget: Option<OsString>,
    /// Cores to use, and the most commands that make or ninja may run at once; overrides MAX_JOBS
    #[arg(long, short, value_name = "N", allow_hyphen_values = true)]
    jobs: Option<OsString>,
    /// How many GPU architectures one nvcc compiles at once [default: auto]
    #[arg(long, value_name = "N|auto")]
    nvcc_threads: Option<OsString>,
    /// Run a make that has no -j in parallel
    #[arg(long)]
    parallel_make: bool,
    /// Make each command of make, ninja or ctest, and each test of pytest, wait for GPU memory, and retry it if it runs out
    #[arg(long, help_heading = GPU_TASKS)]
    gpu: bool,
    /// What each GPU is taken to have, such as 40G [default: what is free]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, help_heading = GPU_TASKS)]
    gpu_budget: Option<OsString>,
    /// The part of a GPU's available memory that tasks may fill [default: 70%]
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true, help_heading = GPU_TASKS)]
    gpu_share: Option<OsString>,
    /// The most tasks on one GPU at once
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = GPU_TASKS)]
    gpu_jobs: Option<OsString>,
    /// Move the memory of a task that keeps growing on a full GPU to the host, until there is room
    #[arg(long, help_heading = GPU_TASKS)]
    gpu_pause: bool,
    /// Use another machine's measurements, from `ramjob profile export`
    #[arg(long, value_name = "FILE", help_heading = REPORTS)]
    profile: Option<OsString>,
    /// Write the summary as JSON
    #[arg(long, value_name = "FILE", help_heading = REPORTS)]
    report_json: Option<OsString>,
    /// The build's name in reports
    #[arg(long, value_name = "NAME", help_heading = REPORTS)]
    label: Option<OsString>,
    /// The package's name, for its measurements and its [package.NAME] table [default: from its metadata]
    #[arg(long, value_name = "NAME", help_heading = REPORTS)]
    package: Option<OsString>,
    /// Fail with status 3 if the build swapped heavily, or compiled nothing
    #[arg(long, help_heading = REPORTS)]
    gate: bool,
    /// The gate fails only if more swap than this was used [default: 1G]
    #[arg(long, value_name = "SIZE", help_heading = REPORTS)]
    gate_swap: Option<OsString>,
    /// The gate fails only if available memory fell below this [default: 2G]
    #[arg(long, value_name = "SIZE", help_heading = REPORTS)]
    gate_available: Option<OsString>,
    /// Compress GPU code, and fail if any stays uncompressed
    #[arg(long, help_heading = DEVICE_CODE)]
    compress: bool,
    /// Leave GPU code uncompressed
    #[arg(long, conflicts_with = "compress", help_heading = DEVICE_CODE)]
    no_compress: bool,
    /// Compile only part M of N of the build, for a later --assemble
    #[arg(long, value_name = "M/N|auto", allow_hyphen_values = true, help_heading = SHARDS)]
    shard: Option<OsString>,
    /// Run the whole build, with the objects that the shards compiled
    #[arg(long, help_heading = SHARDS)]
    assemble: bool,
    /// Where shards leave their objects [default: ramjob-shards]
    #[arg(long, value_name = "DIR", help_heading = SHARDS)]
    shard_dir: Option<OsString>,
    /// Who chooses a shard's files: ramjob (seat) or the build itself (source)
    #[arg(long, value_name = "seat|source", help_heading = SHARDS)]
    shard_filter: Vec<OsString>,
    /// Keep the shards' objects in this ccache remote storage instead
    #[arg(long, value_name = "URL", help_heading = SHARDS)]
    shard_storage: Option<OsString>,
    /// The share of sharded files that --assemble must reuse [default: 90%]
    #[arg(long, value_name = "PERCENT", help_heading = SHARDS)]
    min_reuse: Option<OsString>,
}

impl Flags {
    pub fn layer(self) -> Layer {
        let on = |given: bool, text: &str| given.then(|| text.into());
        let flags = [
            ("budget", "--budget", self.budget),
            ("jobs", "--jobs", self.jobs),
            ("nvcc_threads", "--nvcc-threads", self.nvcc_threads),
            ("parallel_make", "--parallel-make", on(self.parallel_make, "true")),
            ("gpu_tasks", "--gpu", on(self.gpu, "true")),
            ("gpu_budget", "--gpu-budget", self.gpu_budget),
            ("gpu_share", "--gpu-share", self.gpu_share),
            ("gpu_jobs", "--gpu-jobs", self.gpu_jobs),
            ("gpu_pause", "--gpu-pause", on(self.gpu_pause, "true")),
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
        flags
            .into_iter()
            .filter_map(|(name, flag, text)| Some((name, SettingValue::new(text?, flag))))
            .collect()
    }
}
