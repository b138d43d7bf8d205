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

use crate::context::shims::toolkits;
use crate::context::{Anchor, Session, Settings, Shims, environment};

#[derive(clap::Args)]
pub struct EnvArgs {
    /// Set the variables for the later steps of a GitHub Actions job
    #[arg(long)]
    github: bool,
}

pub fn print_shims() -> Result<ExitCode> {
    let shims = Shims::make(&Address::new(StateDir::locate()?)?, toolkits::suits_any_program)?;
    writeln!(io::stdout(), "{}", shims.bin().display())?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: EnvArgs) -> Result<ExitCode> {
    // What is exported outlasts this package, so its own ceiling is left for its build to find.
    let settings = Settings { max_jobs: None, ..Settings::load(Vec::new(), &[])? };
    let session = Session::new(settings, &Anchor::own(), None)?;
    let shims = Shims::make(&session.address, toolkits::suits_any_program)?;
    let variables = environment::variables(&shims, &session)?;
    if !args.github {
        for (name, value) in variables {
            let quoted = shlex::bytes::try_quote(value.as_bytes())?;
            io::stdout().write_all(&[b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat())?;
        }
        return Ok(ExitCode::SUCCESS);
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
