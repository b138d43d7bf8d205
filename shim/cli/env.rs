//! `ramjob env` and `ramjob shims`, which put the shims in PATH for all later commands.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use jobserver_broker::brokering::Address;
use jobserver_broker::model::digest;
use jobserver_broker::store::StateDir;
use platform::text::OsStrExt;

use super::shells::ShellKind;
use crate::context::{Anchor, Session, Shims, Variables};
use crate::settings::Settings;
use crate::tools::{python, unhooked};

#[derive(clap::Args)]
pub struct EnvArgs {
    /// Set the variables for the later steps of a GitHub Actions job
    #[arg(long)]
    github: bool,
    /// sh, powershell or cmd [default: sh, or on Windows the calling shell]
    #[arg(long, value_enum, hide_possible_values = true, conflicts_with = "github")]
    shell: Option<ShellKind>,
}

pub fn print_shims() -> Result<ExitCode> {
    let shims = Shims::make(&Address::new(StateDir::locate()?)?, |_| true)?;
    writeln!(io::stdout(), "{}", shims.bin().display())?;
    Ok(ExitCode::SUCCESS)
}

fn print_assignments(variables: Variables, shell: ShellKind) -> Result<ExitCode> {
    let lines = variables.iter().map(|(name, value)| shell.assignment(name, value));
    io::stdout().write_all(&lines.collect::<Result<Vec<_>>>()?.concat())?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: EnvArgs) -> Result<ExitCode> {
    // The variables also apply to other packages that are built later, so this package's `max_jobs` must not become
    // MAX_JOBS. Its own build reads the setting again.
    let settings = Settings { max_jobs: None, ..Settings::load(Vec::new(), &[])? };
    let session = Session::new(settings, &Anchor::own(), None)?;
    let shims = Shims::make(&session.address, |_| true)?;
    let mut variables = vec![("PATH", shims.first_in_path()?)];
    variables.extend(unhooked::variables(&session, true)?.into_iter().filter(|(name, _)| *name != "PATH"));
    variables.extend(python::job_counts(&session, true));
    if args.github {
        write_github_files(&shims, &variables)
    } else {
        print_assignments(variables, args.shell.unwrap_or_else(ShellKind::of_caller))
    }
}

/// Appends to the two files from which GitHub Actions sets up the environment of a job's later steps.
fn write_github_files(shims: &Shims, variables: &Variables) -> Result<ExitCode> {
    let open = |name| {
        let path =
            env::var_os(name).with_context(|| format!("--github needs {name}, which GitHub Actions sets"))?;
        File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {name}"))
    };
    let (mut path_file, mut env_file) = (open("GITHUB_PATH")?, open("GITHUB_ENV")?);
    writeln!(path_file, "{}", shims.bin().display())?;
    for (name, value) in variables.iter().filter(|(name, _)| *name != "PATH") {
        let value = value.as_bytes();
        // A value of several lines is written as a here-document, whose delimiter must not occur in the value.
        let end = format!("END_{}", digest::hex([value]));
        let (before, after) = if value.contains(&b'\n') || value.contains(&b'\r') {
            (format!("<<{end}\n"), format!("\n{end}\n"))
        } else {
            ("=".into(), "\n".into())
        };
        env_file.write_all(&[name.as_bytes(), before.as_bytes(), value, after.as_bytes()].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
