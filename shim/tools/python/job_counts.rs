//! The variables that `ramjob run` and `ramjob env` set for other programs to read. None of them chooses a compiler,
//! and none makes a serial build parallel.

use std::env;
use std::ffi::OsString;

use crate::context::ceiling::{self, CMAKE_LEVEL, MAX_JOBS};
use crate::context::variables::OWN_MAX_JOBS;
use crate::context::{Session, Variables};

/// The counts of jobs for a build. A count that the user has set stays, unless `--jobs` sets it aside.
///
/// With `MAX_JOBS` unset a setup.py guesses a low one, so a Python package's build is given it. Any other script may
/// be serial unless it is set.
pub fn job_counts(session: &Session, builds_a_package: bool) -> Variables {
    let jobs = OsString::from(session.build.width().to_string());
    let is_set_aside = |name| ceiling::is_overridden(&session.settings) && ceiling::count_in(name).is_some();
    let mut variables = Variables::new();
    if is_set_aside(CMAKE_LEVEL) {
        variables.push((CMAKE_LEVEL, jobs.clone()));
    }
    // torch accepts only digits, so 0 and `auto` are replaced too.
    let is_open = ceiling::count_in(MAX_JOBS).is_none() && ceiling::unreadable(MAX_JOBS).is_none();
    let is_ours = env::var_os(MAX_JOBS).is_some_and(|count| env::var_os(OWN_MAX_JOBS) == Some(count));
    if is_set_aside(MAX_JOBS) || is_ours || (builds_a_package && is_open) {
        variables.extend([(OWN_MAX_JOBS, jobs.clone()), (MAX_JOBS, jobs)]);
    }
    variables
}
