//! GNU make. `width` decides how many recipes make may run at once.

mod args;
pub mod early_stop;
mod look_ahead;
mod width;

use std::ffi::OsString;

use anyhow::Result;
use platform::tokens::Jobserver;

pub use self::args::MakeArgs;
use super::call::{BuildCall, CalledTool};
use super::chains;
use super::plan::{Declined, Plan, Width};
use super::tool::Tool;
use crate::context::makeflags;
use crate::settings;

pub struct Make;

impl Tool for Make {
    fn builds(&self, _: &CalledTool, args: &[OsString]) -> bool {
        !MakeArgs::read(args).only_asks
    }

    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        let width = width::choose(call);
        let window = match width {
            Ok(plan) => Some(plan.jobs),
            Err(Declined::WithinTheCeiling | Declined::NarrowerThanTheBuild) => {
                call.jobs.and_then(|jobs| jobs.count())
            }
            Err(_) => None,
        };
        if let Some(window) = window.filter(|&window| window > 1) {
            chains::announce(
                call.session,
                "make",
                &settings::working_dir().join(MakeArgs::read(&call.rest).dir),
                None,
                window,
            );
        }
        let cannot_join = || !Jobserver::suits(&call.tool.real);
        let plan = match width {
            Ok(plan) if cannot_join() => {
                let jobs = if plan.runs_ahead { call.session.build.width() } else { plan.jobs };
                Plan::new(call.with_jobs(jobs), Ok(Width::Jobs(jobs)))
            }
            Err(reason @ Declined::SharesAJobserver) if cannot_join() => {
                let mut command = call.as_called();
                makeflags::withhold_offer(&mut command);
                Plan::new(command, Err(reason))
            }
            Ok(plan) => {
                let fallback = if plan.is_lowered { call.with_jobs(plan.jobs) } else { call.as_called() };
                let width = Width::Jobserver { plan, fallback: Box::new(fallback) };
                Plan::new(call.tool.with_args(&call.rest), Ok(width))
            }
            Err(reason) => Plan::new(call.as_called(), Err(reason)),
        };
        Ok(plan.withholding_offer())
    }
}
