//! `ramjob env` and `ramjob shims`.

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
    /// The shell whose language to print. On Windows the default is the one that has called ramjob
    #[arg(long, value_enum, conflicts_with = "github")]
    shell: Option<ShellKind>,
}

pub fn print_shims() -> Result<ExitCode> {
    let shims = Shims::make(&Address::new(StateDir::locate()?)?, |_| true)?;
    writeln!(io::stdout(), "{}", shims.bin().display())?;
    Ok(ExitCode::SUCCESS)
}

fn export(variables: Variables, shell: ShellKind) -> Result<ExitCode> {
    let lines = variables.iter().map(|(name, value)| shell.assignment(name, value));
    io::stdout().write_all(&lines.collect::<Result<Vec<_>>>()?.concat())?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: EnvArgs) -> Result<ExitCode> {
    // What is exported outlasts this package, so its own ceiling is left for its build to find.
    let settings = Settings { max_jobs: None, ..Settings::load(Vec::new(), &[])? };
    let session = Session::new(settings, &Anchor::own(), None)?;
    let shims = Shims::make(&session.address, |_| true)?;
    let mut variables = vec![("PATH", shims.first_in_path()?)];
    variables.extend(unhooked::variables(&session)?.into_iter().filter(|(name, _)| *name != "PATH"));
    variables.extend(python::job_counts(&session, true));
    if !args.github {
        return export(variables, args.shell.unwrap_or_else(ShellKind::of_caller));
    }
    let open = |name| {
        let path =
            env::var_os(name).with_context(|| format!("--github needs {name}, which GitHub Actions sets"))?;
        File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {name}"))
    };
    let (mut paths, mut others) = (open("GITHUB_PATH")?, open("GITHUB_ENV")?);
    writeln!(paths, "{}", shims.bin().display())?;
    for (name, value) in variables.iter().filter(|(name, _)| *name != "PATH") {
        let value = value.as_bytes();
        let end = format!("END_{}", digest::hex([value]));
        let (before, after) = if value.contains(&b'\n') || value.contains(&b'\r') {
            (format!("<<{end}\n"), format!("\n{end}\n"))
        } else {
            ("=".into(), "\n".into())
        };
        others.write_all(&[name.as_bytes(), before.as_bytes(), value, after.as_bytes()].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
