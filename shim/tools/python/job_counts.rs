//! The counts of jobs that `ramjob run` and `ramjob env` export for other programs to read. Apart from these,
//! ramjob sets only private variables on Linux.

use std::env;
use std::ffi::OsString;

use crate::context::ceiling::{self, CMAKE_LEVEL, MAX_JOBS};
use crate::context::variables::OWN_MAX_JOBS;
use crate::context::{Session, Variables};

/// The variables to set for a build. A count that the user has set stays, unless `--jobs` overrides it.
///
/// With `MAX_JOBS` unset, a setup.py guesses a low count, so a Python package's build is given the build's
/// width. Other commands are not, since a script may be serial unless `MAX_JOBS` is set.
pub fn job_counts(session: &Session, builds_a_package: bool) -> Variables {
    let jobs = OsString::from(session.build.width().to_string());
    let is_overridden = |name| ceiling::is_overridden(&session.settings) && ceiling::count_in(name).is_some();
    let mut variables = Variables::new();
    if is_overridden(CMAKE_LEVEL) {
        variables.push((CMAKE_LEVEL, jobs.clone()));
    }
    // torch accepts only digits, so 0 and `auto` are replaced too.
    let is_open = ceiling::count_in(MAX_JOBS).is_none() && ceiling::unreadable(MAX_JOBS).is_none();
    let is_ours = env::var_os(MAX_JOBS).is_some_and(|count| env::var_os(OWN_MAX_JOBS) == Some(count));
    if is_overridden(MAX_JOBS) || is_ours || (builds_a_package && is_open) {
        variables.extend([(OWN_MAX_JOBS, jobs.clone()), (MAX_JOBS, jobs)]);
    }
    variables
}
