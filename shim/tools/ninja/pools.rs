//! Noting ninja's pools that are narrower than the build may be. A pool may keep commands apart that must not
//! meet, so ramjob names it and leaves it as it is.

use std::env;

use platform::files::name_of;

use super::NinjaArgs;
use super::manifest::{NinjaManifest, Pool};
use crate::console::plain;
use crate::context::Session;
use crate::context::width_limits::WidthLimit;
use crate::project::CmakeCache;

/// Pools are declared before they are used, so at first no more than this is read of each file.
const HEAD: u64 = 64 << 10;
/// A larger manifest is read whole only for a build that has much to do.
const QUICKLY_READ: u64 = 1 << 20;

pub fn note(session: &Session, line: &NinjaArgs, has_much_to_do: bool) -> Option<()> {
    let width = session.build.width();
    let is_narrow = |pool: &Pool| (1..width).contains(&pool.depth);
    let pools = |most| Some(NinjaManifest::read(&line.dir, line.manifest_name(), most)?.pools());
    (has_much_to_do || line.manifest()?.metadata().ok()?.len() <= QUICKLY_READ).then_some(())?;
    pools(HEAD)?.values().any(is_narrow).then_some(())?;
    for (name, pool) in pools(u64::MAX)?.into_iter().filter(|(_, pool)| is_narrow(pool)) {
        let limit = WidthLimit {
            cause: format!("ninja's pool \"{}\", of depth {},", plain(&name), pool.depth),
            remedy: remedy(line, &name, pool.depth, width),
            depth: pool.depth,
            package: session.package.clone(),
            files: Some(pool.files.iter().map(|file| name_of(file).to_owned()).collect()),
        };
        limit.note(session);
    }
    Some(())
}

fn remedy(line: &NinjaArgs, name: &str, depth: u32, width: u32) -> String {
    let number = |name| env::var(name).ok()?.trim().parse::<u32>().ok();
    let cache = CmakeCache::of_tree(&line.dir);
    let listed = cache.as_ref().and_then(|cache| cache.get("CMAKE_JOB_POOLS"));
    let (old, new) = (format!("{name}={depth}"), format!("{name}={width}"));
    let listed: Vec<_> = listed.iter().flat_map(|pools| pools.split(';')).collect();
    // A setup.py such as vllm's divides its jobs by this.
    let by_threads = number("NVCC_THREADS").filter(|&threads| threads > 1);
    if by_threads.is_some_and(|threads| (number("MAX_JOBS").unwrap_or(width) / threads).max(1) == depth) {
        "unset NVCC_THREADS, by which the jobs were divided".into()
    } else if listed.contains(&old.as_str()) {
        let pools: Vec<_> = listed.iter().map(|&pool| if pool == old { &new } else { pool }).collect();
        plain(&format!(
            "give CMake '-DCMAKE_JOB_POOLS={}', which a setup.py may take from CMAKE_ARGS",
            pools.join(";")
        ))
    } else if cache.is_some() {
        format!("raise it to {width} where the project sets JOB_POOLS")
    } else {
        format!("raise its depth to {width} in the ninja file, or in what writes that")
    }
}
