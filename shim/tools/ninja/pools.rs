//! Noting ninja's pools that are narrower than the build may be. A pool may keep commands apart that must not
//! meet, so ramjob names it and leaves it as it is.

use std::{env, fs};

use platform::files::name_of;

use crate::buildtool::NinjaArgs;
use crate::buildtool::ninja_manifest::{NinjaManifest, Pool};
use crate::console::plain;
use crate::context::Session;
use crate::context::narrowing::Narrowing;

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
        let narrowing = Narrowing {
            cause: format!("ninja's pool \"{}\", of depth {},", plain(&name), pool.depth),
            remedy: remedy(line, &name, pool.depth, width),
            depth: pool.depth,
            package: session.package.clone(),
            files: Some(pool.files.iter().map(|file| name_of(file).to_owned()).collect()),
        };
        narrowing.note(session);
    }
    Some(())
}

fn remedy(line: &NinjaArgs, name: &str, depth: u32, width: u32) -> String {
    let number = |name| env::var(name).ok()?.trim().parse::<u32>().ok();
    let cache = fs::read_to_string(line.dir.join("CMakeCache.txt")).ok();
    let listed =
        cache.iter().flat_map(|cache| cache.lines()).find_map(|it| it.strip_prefix("CMAKE_JOB_POOLS:"));
    let (old, new) = (format!("{name}={depth}"), format!("{name}={width}"));
    let listed: Vec<_> =
        listed.and_then(|it| it.split_once('=')).iter().flat_map(|it| it.1.split(';')).collect();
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
