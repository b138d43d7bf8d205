//! `ramjob check`.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use globset::{Glob, GlobSetBuilder};

use crate::console::say;
use crate::device::inspect::{Checks, Scan, WantedArch, listing};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if all is well, 1 if a check fails, 2 if a file cannot be read.")]
pub struct CheckArgs {
    /// Fail if a library lacks one of these: "8.0;9.0a+PTX", "80-real;90-virtual", sm_80,sm_90a or gfx90a
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
    /// Fail if any device code is stored uncompressed
    #[arg(long)]
    compressed: bool,
    /// Pass over the files and wheel members whose path or name matches
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Objects, static archives, shared libraries, executables, fatbins, bundles, wheels or directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: CheckArgs) -> anyhow::Result<ExitCode> {
    let archs = if args.arch.is_empty() { Vec::new() } else { WantedArch::list(&args.arch.join(","))? };
    let checks = Checks { archs, compressed: args.compressed };
    let mut exclude = GlobSetBuilder::new();
    for pattern in &args.exclude {
        exclude.add(Glob::new(pattern).context("--exclude")?);
    }
    let mut scan = Scan::excluding(exclude.build()?);
    args.files.iter().for_each(|file| scan.add(file));
    let failures = checks.failures(&scan);

    let mut out = io::stdout().lock();
    let printed = if args.json {
        writeln!(out, "{:#}", listing::json(&scan, &checks, &failures))
    } else {
        listing::text(&scan, &mut out)
    };
    // The verdict stands even if `head` has stopped reading the listing.
    printed.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    failures.iter().for_each(say);
    for file in &scan.unreadable {
        say(format_args!("cannot read {}: {:#}", file.name, file.error));
    }
    Ok(ExitCode::from(if scan.unreadable.is_empty() { u8::from(!failures.is_empty()) } else { 2 }))
}
