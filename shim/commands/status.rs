//! `ramjob status`.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use jobserver_broker::state::StateDir;

use crate::reports::{self, live::View};

#[derive(clap::Args)]
pub struct Args {
    /// Redraw every second, until interrupted
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut view = View::new(StateDir::locate().context("cannot find the logs; set RAMJOB_STATE_DIR")?);
    if args.watch {
        while reports::print(&view.frame())? {
            thread::sleep(Duration::from_secs(1));
        }
    } else {
        reports::print(&view.render())?;
    }
    Ok(ExitCode::SUCCESS)
}
