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
use crate::context::shims::toolkits;
use crate::context::{Anchor, Session, Settings, Shims, Variables, ceiling, environment, session};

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
    let shims = Shims::make(&Address::new(StateDir::locate()?)?, toolkits::suits_any_program)?;
    writeln!(io::stdout(), "{}", shims.bin().display())?;
    Ok(ExitCode::SUCCESS)
}

/// For a shell within a build, whose environment has been cleaned and has got new tools since.
pub fn activate() -> Result<ExitCode> {
    let Some(session) = Session::supervised() else { return Ok(ExitCode::SUCCESS) };
    // Those tools are gone when the build ends, and so are their shims.
    let wanted = |name: &str| toolkits::suits_command(name, "bash".as_ref(), &session.settings);
    let shims = Shims::make_in(&[session.scratch.make()?], wanted)?;
    let mut variables = environment::variables(&shims, &session)?;
    // A number that the recipe has set stays.
    variables.retain(|(name, _)| !ceiling::VARIABLES.contains(name) || env::var_os(name).is_none());
    variables.extend([
        (session::VARIABLE, session.encoded()?.into()),
        (session::LAUNCHER, platform::files::own_program()?.into()),
    ]);
    export(variables, ShellKind::Sh)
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
    let shims = Shims::make(&session.address, toolkits::suits_any_program)?;
    let variables = environment::variables(&shims, &session)?;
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
