//! `ramjob check`: listing the device code in built files, and failing if it is not as wanted.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::check::{Checks, EarlierRelease, GpuModel, Scan, WantedArch, listing};
use crate::console::say;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if all is well, 1 if a check fails, 2 if a file cannot be read.")]
pub struct CheckArgs {
    /// Fail if a library lacks one of these: "8.0;9.0a+PTX", "80-real;90-virtual", sm_80,sm_90a or gfx90a
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
    /// Fail if a library has no code that one of these GPUs can run: 8.6, sm_120 or gfx90a
    #[arg(long, value_name = "ARCH")]
    runs_on: Vec<String>,
    /// Fail if any of the code has lost an architecture since this earlier release; it may be that release's --json
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
    /// The architectures of the baseline that may be gone
    #[arg(long, value_name = "LIST", requires = "baseline")]
    dropped: Vec<String>,
    /// Fail if any device code is stored uncompressed
    #[arg(long)]
    compressed: bool,
    /// Pass over the files and wheel members whose path or name matches
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Judge the libraries whose path or name matches, although they look vendored
    #[arg(long, value_name = "GLOB")]
    own: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Objects, static archives, shared libraries, DLLs, executables, fatbins, bundles, wheels, conda packages or directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: CheckArgs) -> anyhow::Result<ExitCode> {
    let archs = list(&args.arch, |text| WantedArch::list("--arch", text))?;
    let dropped = list(&args.dropped, |text| WantedArch::list("--dropped", text))?;
    let gpus = list(&args.runs_on, GpuModel::list)?;
    let (exclude, own) = (globs(&args.exclude).context("--exclude")?, globs(&args.own).context("--own")?);
    // A JSON listing may be a later run's baseline, so it needs the kernels' names too.
    let is_compared = args.json || !args.baseline.is_empty();
    let new_scan = || Scan::new(exclude.clone(), own.clone(), is_compared);
    let baseline =
        (!args.baseline.is_empty()).then(|| EarlierRelease::read(&args.baseline, new_scan(), &dropped));
    let checks = Checks { archs, gpus, baseline: baseline.transpose()?, compressed: args.compressed };
    let mut scan = new_scan();
    args.files.iter().for_each(|file| scan.add(file));
    let failures = checks.failures(&scan);

    let mut out = io::stdout().lock();
    let printed = if args.json {
        writeln!(out, "{:#}", listing::json(&scan, &checks, &failures))
    } else {
        listing::text(&scan, &checks, &mut out)
    };
    // The exit status must give the verdict even if a reader such as `head` has closed the pipe.
    printed.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    failures.iter().for_each(say);
    for file in &scan.unreadable {
        say(format_args!("cannot read {}: {:#}", file.name, file.error));
    }
    Ok(ExitCode::from(if scan.unreadable.is_empty() { u8::from(!failures.is_empty()) } else { 2 }))
}

/// Reads all the values that a repeated flag was `given` as one list.
fn list<T>(given: &[String], read: impl Fn(&str) -> anyhow::Result<Vec<T>>) -> anyhow::Result<Vec<T>> {
    if given.is_empty() {
        return Ok(Vec::new());
    }
    // A list that was taken from a file, as by `--arch "$(cat archs.txt)"`, may begin with a byte-order mark.
    let texts: Vec<_> =
        given.iter().map(|text| encoding_rs::UTF_8.decode_with_bom_removal(text.as_bytes()).0).collect();
    read(&texts.join(","))
}

fn globs(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(Glob::new(pattern)?);
    }
    set.build()
}
