//! `ramjob status`, which shows the running builds.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use crate::console::print;
use crate::report::log_files;
use crate::report::render::LiveView;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Redraw every second
    #[arg(long)]
    watch: bool,
}

pub fn run(args: StatusArgs) -> anyhow::Result<ExitCode> {
    let mut view = LiveView::new(log_files::state_dir()?);
    if args.watch {
        while print(&view.frame())? {
            thread::sleep(Duration::from_secs(1));
        }
    } else {
        print(&view.render())?;
    }
    Ok(ExitCode::SUCCESS)
}
