//! Ceilings: the numbers of jobs that the user has typed. ramjob never runs more compiles at once than the
//! lowest of them. A number that a setup.py has worked out is only a guess at memory, and is widened.
//!
//! | number | is a ceiling when | is none when |
//! |---|---|---|
//! | `MAX_JOBS`, `CMAKE_BUILD_PARALLEL_LEVEL` | set before the build began | set by a setup.py; no count |
//! | `-j` | typed, or in a script, a makefile or `MAKEFLAGS` | `BuildCall::is_a_guess` says so |
//! | the setting `max_jobs` | always | |
//!
//! `NVCC_THREADS`, if set before the build began, is a ceiling on nvcc's threads.

use std::env;

use jobserver_broker::model::{Ceiling, CeilingOrigin, Threads};

use super::callers::Anchor;
use super::makeflags::Makeflags;
use super::variables::OWN_MAX_JOBS;
use crate::settings::Settings;

pub const MAX_JOBS: &str = "MAX_JOBS";
pub const CMAKE_LEVEL: &str = "CMAKE_BUILD_PARALLEL_LEVEL";
pub const NVCC_THREADS: &str = "NVCC_THREADS";

/// The variables in which the user may have typed a ceiling.
pub const VARIABLES: [&str; 3] = [MAX_JOBS, CMAKE_LEVEL, NVCC_THREADS];

/// The lowest ceiling on jobs. `dash_j` is a `-j` typed on the build's command line.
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

/// Whether `--jobs` or `RAMJOB_JOBS` takes the place of the typed ceilings. `jobs` in a settings file does
/// not. Neither ever raises a `-j` that a build tool is given.
pub fn is_overridden(settings: &Settings) -> bool {
    settings.jobs.is_some() && settings.sources.get("jobs").is_some_and(|value| value.base.is_none())
}

/// How many threads nvcc may use. A number in the setting `nvcc_threads` overrides `NVCC_THREADS`.
pub fn threads(settings: &Settings, anchor: &Anchor, width: u32) -> Threads {
    let typed = number(anchor.typed_variable(NVCC_THREADS));
    settings.nvcc_threads.map_or(Threads::UpTo(typed.unwrap_or(width)), Threads::Exactly)
}

/// The count in one of the [`VARIABLES`], in this process's environment.
pub fn count_in(name: &str) -> Option<u32> {
    number(env::var(name).ok())
}

/// Other programs read these variables too, so a value that is no count, such as -1, is not an error.
fn number(text: Option<String>) -> Option<u32> {
    text?.trim().parse().ok().filter(|&number| number > 0)
}

/// A variable's value, if it is neither a count nor a way to say "no ceiling": empty, 0 or `auto`.
pub fn unreadable(name: &str) -> Option<String> {
    let is_readable =
        |text: &str| text.parse::<u32>().is_ok() || text.is_empty() || text.eq_ignore_ascii_case("auto");
    env::var(name).ok().filter(|text| !is_readable(text.trim()))
}
