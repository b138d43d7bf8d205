//! Noting the ninja pools that are narrower than the build, so that the summary can say what they cost.
//! ramjob leaves each pool as it is, since a pool may keep commands apart that must not run together.

use platform::files::name_of;

use super::args::NinjaArgs;
use super::manifest::{NinjaManifest, Pool, UnreadManifest};
use crate::console::plain;
use crate::context::Session;
use crate::context::ceiling::{self, MAX_JOBS, NVCC_THREADS};
use crate::context::width_limits::WidthLimit;
use crate::project::CmakeCache;

/// Pools are declared before they are used, so the first look reads only this much of each file.
const HEAD: u64 = 64 << 10;
/// A manifest larger than this is read only for a build that has much to do.
const QUICKLY_READ: u64 = 1 << 20;

/// Why ramjob does not know a manifest's pools.
#[derive(Debug, thiserror::Error)]
pub enum UnknownPools {
    #[error("its manifest is large, and it has little to do")]
    NotWorthReading,
    #[error(transparent)]
    Unread(#[from] UnreadManifest),
}

pub fn note(session: &Session, args: &NinjaArgs, has_much_to_do: bool) -> Result<(), UnknownPools> {
    let manifest = args.dir.join(args.manifest_name());
    if !has_much_to_do && manifest.metadata().is_ok_and(|file| file.len() > QUICKLY_READ) {
        return Err(UnknownPools::NotWorthReading);
    }
    let width = session.build.width();
    let is_narrow = |pool: &Pool| (1..width).contains(&pool.depth);
    let pools = |most| NinjaManifest::read(&args.dir, args.manifest_name(), most).map(|read| read.pools());
    if !pools(HEAD)?.values().any(is_narrow) {
        return Ok(());
    }
    for (name, pool) in pools(u64::MAX)?.into_iter().filter(|(_, pool)| is_narrow(pool)) {
        let limit = WidthLimit {
            cause: format!("ninja's pool \"{}\", of depth {},", plain(&name), pool.depth),
            remedy: remedy(args, &name, pool.depth, width),
            depth: pool.depth,
            package: session.package.clone(),
            files: Some(pool.files.iter().map(|file| name_of(file).to_owned()).collect()),
        };
        limit.note(session);
    }
    Ok(())
}

/// What the user can change so that the pool `name` allows `width` commands.
fn remedy(args: &NinjaArgs, name: &str, depth: u32, width: u32) -> String {
    let cache = CmakeCache::of_tree(&args.dir);
    let listed = cache.as_ref().and_then(|cache| cache.get("CMAKE_JOB_POOLS"));
    let (old, new) = (format!("{name}={depth}"), format!("{name}={width}"));
    let listed: Vec<_> = listed.iter().flat_map(|pools| pools.split(';')).collect();
    // Some packages, such as vllm, make the pool's depth `MAX_JOBS` divided by `NVCC_THREADS`.
    let by_threads = ceiling::count_in(NVCC_THREADS).filter(|&threads| threads > 1);
    if by_threads
        .is_some_and(|threads| (ceiling::count_in(MAX_JOBS).unwrap_or(width) / threads).max(1) == depth)
    {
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
