//! `ramjob status`, which shows the running builds.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use jobserver_broker::store::StateDir;

use crate::console::print;
use crate::report::render::LiveView;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Redraw every second
    #[arg(long)]
    watch: bool,
}

pub fn run(args: StatusArgs) -> anyhow::Result<ExitCode> {
    let mut view = LiveView::new(StateDir::locate().context("cannot find the logs; set RAMJOB_STATE_DIR")?);
    if args.watch {
        while print(&view.frame())? {
            thread::sleep(Duration::from_secs(1));
        }
    } else {
        print(&view.render())?;
    }
    Ok(ExitCode::SUCCESS)
}
