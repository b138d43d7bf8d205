//! Killing this process's descendants if it dies.
//!
//! This process joins a job object, so each of its children is in that job from birth. Only this process has a
//! handle to the job. If it dies, the handle is closed, and Windows kills all processes in the job, paused or not.

use std::io;
use std::sync::OnceLock;

use super::sys::job::JobObject;

static JOB: OnceLock<io::Result<JobObject>> = OnceLock::new();

/// From now on, the descendants are killed if this process dies. Where no job can be made or joined, as in some
/// sandboxes, they are not, and the error says why.
pub fn tie() -> Result<(), &'static io::Error> {
    let job = JOB.get_or_init(|| JobObject::new().and_then(|job| job.add_this_process().map(|()| job)));
    let _ = job.as_ref()?.kill_on_close(true);
    Ok(())
}

/// Lets the descendants that are still running outlive this process.
pub fn untie() {
    if let Some(job) = job() {
        let _ = job.kill_on_close(false);
    }
}

/// The job that contains this process and its descendants. `None` unless [`tie`] has succeeded.
pub fn job() -> Option<&'static JobObject> {
    JOB.get()?.as_ref().ok()
}
