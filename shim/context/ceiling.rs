//! The numbers that a person typed, which ramjob does not go above.

use std::env;

use jobserver_broker::model::{Ceiling, CeilingOrigin, Threads};

use super::callers::Anchor;
use super::makeflags::Makeflags;
use super::variables::OWN_MAX_JOBS;
use crate::settings::Settings;

pub const MAX_JOBS: &str = "MAX_JOBS";
pub const CMAKE_LEVEL: &str = "CMAKE_BUILD_PARALLEL_LEVEL";

/// The variables in which a person may have typed one.
pub const VARIABLES: [&str; 3] = [MAX_JOBS, CMAKE_LEVEL, "NVCC_THREADS"];

/// The lowest ceiling. `dash_j` is a `-j` typed on the build's command line.
pub fn jobs(settings: &Settings, anchor: &Anchor, dash_j: Option<u32>) -> Option<Ceiling> {
    let mut typed =
        vec![(dash_j, CeilingOrigin::DashJ), (Makeflags::inherited().own_jobs(), CeilingOrigin::Makeflags)];
    for (name, origin) in [(MAX_JOBS, CeilingOrigin::MaxJobs), (CMAKE_LEVEL, CeilingOrigin::CmakeLevel)] {
        let text =
            anchor.typed_variable(name).filter(|text| env::var(OWN_MAX_JOBS).ok().as_ref() != Some(text));
        typed.push((number(text), origin));
    }
    if is_overridden(settings) {
        typed.clear();
    }
    typed.push((settings.max_jobs, CeilingOrigin::Setting(settings.origin("max_jobs"))));
    let ceilings = typed.into_iter().filter_map(|(jobs, origin)| Some(Ceiling { jobs: jobs?, origin }));
    ceilings.min_by_key(|ceiling| ceiling.jobs)
}

/// Whether `--jobs` or `RAMJOB_JOBS` sets the typed numbers aside. A settings file does not.
pub fn is_overridden(settings: &Settings) -> bool {
    settings.jobs.is_some() && settings.sources.get("jobs").is_some_and(|value| value.base.is_none())
}

pub fn threads(settings: &Settings, anchor: &Anchor, width: u32) -> Threads {
    let typed = number(anchor.typed_variable("NVCC_THREADS"));
    settings.nvcc_threads.map_or(Threads::UpTo(typed.unwrap_or(width)), Threads::Exactly)
}

/// The count in one of the [`VARIABLES`], as this process has it.
pub fn count_in(name: &str) -> Option<u32> {
    number(env::var(name).ok())
}

/// These variables are other programs' too, so a value that is no count, such as -1, is no error here.
fn number(text: Option<String>) -> Option<u32> {
    text?.trim().parse().ok().filter(|&number| number > 0)
}

/// A variable's value, if it is neither a count nor a way to say "no ceiling": empty, 0 or `auto`.
pub fn unreadable(name: &str) -> Option<String> {
    let is_readable =
        |text: &str| text.parse::<u32>().is_ok() || text.is_empty() || text.eq_ignore_ascii_case("auto");
    env::var(name).ok().filter(|text| !is_readable(text.trim()))
}
