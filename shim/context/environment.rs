//! The variables that `ramjob run` and `ramjob env` set. None of them chooses a compiler or a toolchain.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use jobserver_broker::model::CeilingOrigin;

use super::ceiling;
use super::session::Session;
use super::shims::Shims;

pub type Variables = Vec<(&'static str, OsString)>;

/// scikit-build-core adds these definitions to the package's own, and no other program reads them.
const SKBUILD_DEFINE: &str = "SKBUILD_CMAKE_DEFINE";
/// With its type, this is another name to scikit-build-core than a package would write. So both reach
/// CMake, where ramjob's file includes the package's.
const SKBUILD_HOOK: &str = "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=";

const LEVEL: &str = "CMAKE_BUILD_PARALLEL_LEVEL";
/// Holds the level that ramjob itself exported.
const OWN_LEVEL: &str = "_RAMJOB_PARALLEL_LEVEL";

/// Applying these twice changes nothing.
pub fn variables(shims: &Shims, session: &Session) -> Result<Variables> {
    let mut variables = vec![("PATH", shims.first_in_path()?)];

    // scikit-build-core calls the CMake of the cmake wheel by its path, past the cmake shim.
    let theirs = env::var(SKBUILD_DEFINE).unwrap_or_default();
    let is_theirs = |define: &&str| !define.is_empty() && !Shims::is_fresh_tree_hook(define);
    let ours = format!(
        "{SKBUILD_HOOK}{}",
        platform::files::with_slashes(&shims.fresh_tree_hook().to_string_lossy())
    );
    let defines: Vec<_> = [ours.as_str()].into_iter().chain(theirs.split(';').filter(is_theirs)).collect();
    variables.push((SKBUILD_DEFINE, defines.join(";").into()));

    // With MAX_JOBS unset a setup.py guesses one, and torch accepts only digits.
    let build = &session.build;
    let typed = build.ceiling.as_ref().filter(|ceiling| ceiling.origin == CeilingOrigin::MaxJobs);
    let jobs = OsString::from(typed.map_or(build.width(), |ceiling| ceiling.jobs).to_string());
    let origin = build.ceiling.as_ref().map(|ceiling| &ceiling.origin);
    let is_typed =
        matches!(origin, Some(CeilingOrigin::CmakeLevel | CeilingOrigin::DashJ | CeilingOrigin::Makeflags));
    if !is_typed && (build.ceiling.is_some() || is_set(LEVEL)) && ceiling::unreadable(LEVEL).is_none() {
        variables.extend([(LEVEL, jobs.clone()), (OWN_LEVEL, jobs.clone())]);
    }
    if ceiling::unreadable("MAX_JOBS").is_none() {
        let own = if build.ceiling.is_some() { OsString::new() } else { jobs.clone() };
        variables.extend([(ceiling::OWN_MAX_JOBS, own), ("MAX_JOBS", jobs)]);
    }
    // cargo takes no jobserver from ramjob, since it would then ignore a typed -j.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    if let Some(cap) = session.cap.filter(|&cap| cap < cores && !is_set("CARGO_BUILD_JOBS")) {
        variables.push(("CARGO_BUILD_JOBS", cap.to_string().into()));
    }
    Ok(variables)
}

/// CMake's level of parallelism, unless that is only ramjob's ceiling.
pub fn requested_cmake_level() -> Option<u32> {
    env::var(LEVEL).ok().filter(|level| env::var(OWN_LEVEL).ok().as_ref() != Some(level))?.trim().parse().ok()
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.is_empty())
}
