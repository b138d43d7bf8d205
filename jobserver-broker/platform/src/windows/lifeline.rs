//! Killing this process's descendants if it dies.
//!
//! This process joins a job object, so each of its children is in that job from birth. Only this process has a
//! handle to the job. If it dies, the handle is closed, and Windows kills all processes in the job, paused or not.
//! A [fence](super::fence) inside that job keeps the descendants from leaving it.

use std::io;
use std::sync::OnceLock;

use super::fence;
use super::sys::job::{self, JobObject};
use crate::identity::Process;

struct Lifeline {
    job: JobObject,
    /// `None` where jobs cannot be nested.
    fence: Option<JobObject>,
}

static LIFELINE: OnceLock<io::Result<Lifeline>> = OnceLock::new();

/// From now on, the descendants are killed if this process dies. Where no job can be made or joined, as in some
/// sandboxes, they are not, and the error says why.
pub fn tie() -> Result<(), &'static io::Error> {
    let join = || {
        let job = JobObject::new()?;
        job.add(job::this_process())?;
        Ok(Lifeline { job, fence: fence::around(job::this_process(), Process::current()).ok() })
    };
    let _ = LIFELINE.get_or_init(join).as_ref()?.job.set_rules(true, true);
    Ok(())
}

/// Lets the descendants that are still running outlive this process.
pub fn untie() {
    if let Some(Ok(Lifeline { job, fence })) = LIFELINE.get() {
        for job in fence.iter().chain([job]) {
            let _ = job.set_rules(true, false);
        }
    }
}

/// The job that contains this process and its descendants. `None` unless [`tie`] has succeeded.
pub fn job() -> Option<&'static JobObject> {
    Some(&LIFELINE.get()?.as_ref().ok()?.job)
}
