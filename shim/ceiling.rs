//! The numbers that a person typed, which ramjob does not go above.

use std::env;

use anyhow::{Result, bail};
use jobserver_broker::event::Ceiling;
use jobserver_broker::scheduler::Threads;

use crate::lineage::Anchor;
use crate::makeflags::Makeflags;
use crate::settings::Settings;

/// Holds the MAX_JOBS that ramjob itself exported, which is no ceiling.
pub const OWN_MAX_JOBS: &str = "_RAMJOB_MAX_JOBS";

/// The lowest ceiling. `dash_j` is a `-j` typed on the build's command line.
pub fn jobs(settings: &Settings, anchor: &Anchor, dash_j: Option<u32>) -> Result<Option<Ceiling>> {
    let mut typed =
        vec![(dash_j, "-j".to_owned()), (Makeflags::inherited().own_jobs(), "-j in MAKEFLAGS".to_owned())];
    for name in ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"] {
        let text =
            anchor.typed_variable(name).filter(|text| env::var(OWN_MAX_JOBS).ok().as_ref() != Some(text));
        typed.push((number(name, text)?, name.to_owned()));
    }
    if overridden(settings) {
        typed.clear();
    }
    typed.push((settings.max_jobs, settings.origin("max_jobs")));
    let ceilings = typed.into_iter().filter_map(|(jobs, origin)| Some(Ceiling { jobs: jobs?, origin }));
    Ok(ceilings.min_by_key(|ceiling| ceiling.jobs))
}

/// Whether `--jobs` or `RAMJOB_JOBS` sets the typed numbers aside. A settings file does not.
pub fn overridden(settings: &Settings) -> bool {
    settings.jobs.is_some() && settings.sources.get("jobs").is_some_and(|value| value.base.is_none())
}

pub fn threads(settings: &Settings, anchor: &Anchor, width: u32) -> Result<Threads> {
    let typed = number("NVCC_THREADS", anchor.typed_variable("NVCC_THREADS"))?;
    Ok(settings.nvcc_threads.map_or(Threads::UpTo(typed.unwrap_or(width)), Threads::Exactly))
}

/// Empty, 0 and `auto` mean no ceiling.
fn number(name: &str, text: Option<String>) -> Result<Option<u32>> {
    let text = text.unwrap_or_default();
    match text.trim().parse() {
        Ok(number) => Ok(Some(number).filter(|&number| number > 0)),
        Err(_) if ["", "auto"].contains(&text.trim().to_ascii_lowercase().as_str()) => Ok(None),
        Err(_) => bail!("{name}: {text:?} is not a count; write a number, or unset it"),
    }
}
