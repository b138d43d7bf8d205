//! What to tell the user about a task and its GPU.

use platform::gpus::Gpu;

use super::frameworks::Framework;
use crate::brokering::protocol::GpuShortage;
use crate::model::{Bytes, GpuUse};
use crate::tuning::gpu::TENANT_PATIENCE;

pub const TIME_LIMITS: &str = "tests waited for GPU memory, and their time limits ran on meanwhile; \
    if one timed out, raise its limit or run fewer at once";

/// Other programs' memory is not mentioned if it is below this share of the device.
const NOTABLE: f64 = 0.03;

/// Why a task's GPU memory cannot be scheduled.
#[derive(Debug, thiserror::Error)]
pub enum NoGpuScope {
    #[error("the GPU's driver does not answer")]
    DriverHangs,
    #[error("{0}")]
    Unreadable(String),
    #[error("CUDA_VISIBLE_DEVICES, or its like for this vendor, leaves no GPU")]
    NoneVisible,
    #[error("the driver does not say how much the GPU has; set RAMJOB_GPU_BUDGET")]
    SizeUnknown,
}

pub fn awaits_tenant(task: &str, gpu: &Gpu, need: Bytes, free: Bytes) -> String {
    let (name, most) = (gpu.name(), TENANT_PATIENCE.as_secs());
    if gpu.contexts > Some(0) {
        return format!(
            "another program has {name}, which is in exclusive mode; {task} waits for up to {most} s"
        );
    }
    format!(
        "{task} needs {need}, and other programs leave {free} free on {name}; it waits for up to {most} s"
    )
}

pub fn keeps_memory(task: &str, kept: Bytes) -> String {
    format!(
        "{task} was idle but kept {kept} of GPU memory, which another task waited for; if it is a pool's worker, \
        free that memory after each job, use fewer workers, or give --gpu-pause"
    )
}

pub fn may_have_run_out(task: &str) -> String {
    format!(
        "{task} shared its GPU, and ramjob can neither read its errors nor retry it; if it ran out of GPU memory, run \
        the command again, which gives it the whole GPU"
    )
}

pub fn not_moved(task: &str, why: &str) -> String {
    format!("{task} could not be paused by moving its GPU memory to the host: {why}")
}

pub fn preallocates(task: &str, framework: &Framework, used: Bytes) -> String {
    let Framework { name, remedy, .. } = framework;
    format!(
        "{task} uses {used} of its GPU, and {name} takes that much in advance; to share the GPU, {remedy}"
    )
}

/// For a task that has run out of GPU memory, and will not be retried.
pub fn ran_out(task: &str, gpu: &Gpu, usage: &GpuUse, shortage: GpuShortage, may_retry: bool) -> String {
    let (name, room, total) = (gpu.name(), usage.room, gpu.total.unwrap_or(usage.room));
    if shortage.is_only_busy {
        let remedy =
            if may_retry { "End that process" } else { "To have it wait and run again, give --retry" };
        return format!(
            "{task} could not use {name}, which is in exclusive mode and had another process. {remedy}."
        );
    }
    let asked = shortage.asked;
    let how = if usage.had_company { "beside other tasks" } else { "although it ran alone" };
    let mut text = format!("{task} did not fit on {name}, {how}: {room} of {total} was free for it");
    text += &asked
        .map_or(".".into(), |asked| format!(", and it used {} and asked for {asked} more.", usage.peak));
    let (others, need) = (total - room, asked.map(|asked| usage.peak + asked));
    text + &match () {
        () if need.is_some_and(|need| need > total)
            || (!usage.had_company && others < total.scaled(NOTABLE)) =>
        {
            " It needs a larger GPU, or less memory.".into()
        }
        () if usage.had_company && may_retry => " Set RAMJOB_GPU_JOBS=1.".into(),
        () if usage.had_company => {
            " Its next run gets more room. To have it retried, give --retry; to leave more room \
            on a first run, lower RAMJOB_GPU_SHARE or RAMJOB_GPU_JOBS."
                .into()
        }
        () => format!(
            " Other programs use {others}: end them, or choose another GPU with CUDA_VISIBLE_DEVICES."
        ),
    }
}
