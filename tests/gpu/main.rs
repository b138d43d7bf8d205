//! GPU memory, with a stand-in for NVIDIA's management library. tests/bench/gpu.py is for a real GPU.

mod build_tools;
mod devices;
mod exec;
mod pause;
mod pools;
mod pytest;
mod reports;
mod runners;
mod time_limits;

use std::fs;

use harness::{Outcome, Project, project, tools};

const GPU: &str = "GPU-aaaaaaaa-0000-0000-0000-000000000000";
const OTHER_GPU: &str = "GPU-bbbbbbbb-0000-0000-0000-000000000000";

/// A project with one GPU of 10,000 MiB, and `job` in PATH.
fn with_a_gpu() -> Project {
    with_gpus(&format!("{GPU} 10000 Stand-in"))
}

/// A project with `job` and `with-devices` in PATH.
fn with_no_gpu() -> Project {
    let (mut project, standin) = (project!(), tools::checkout().join("tests/gpu/standin"));
    project.env("RAMJOB_JOBS", "16").env("PYTHONPATH", &standin).env("PYTHONDONTWRITEBYTECODE", "1");
    // `--gpu` then has nothing to set, and so says nothing.
    project.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false").env("TF_FORCE_GPU_ALLOW_GROWTH", "true");
    project.link("job", standin.join("job.py")).link("with-devices", standin.join("with-devices"));
    project
}

/// `gpus` is as standin/nvml.c describes.
fn with_gpus(gpus: &str) -> Project {
    let mut project = with_no_gpu();
    let library = project.path("nvml");
    project.env("LD_LIBRARY_PATH", library);
    project.write("nvml/gpus", format!("{gpus}\n")).write("nvml/readings", "").write("nvml/journal", "");
    let build = "mkdir held locked moved; gcc -shared -fPIC $PYTHONPATH/nvml.c -o libnvidia-ml.so.1; cp libnvidia-ml.so.1 libcuda.so.1";
    project.sh(&format!("cd nvml; {build}")).ok();
    project
}

/// Compiles standin/job.c as `./cjob`.
fn with_a_c_job(project: Project) -> Project {
    project.sh("gcc $PYTHONPATH/job.c -o cjob").ok();
    project
}

/// Runs a script where jobs open a device file first, as they do on a real GPU.
#[track_caller]
fn gated(project: &Project, script: &str) -> Outcome {
    project.write("script", script).sh("with-devices nvidiactl -- bash -e script")
}

/// What the jobs have noted since this was last called.
struct Journal(String);

impl Journal {
    fn take(project: &Project) -> Self {
        let text = project.read("nvml/journal");
        fs::write(project.path("nvml/journal"), "").unwrap();
        Self(text)
    }

    fn count(&self, start: &str) -> usize {
        self.0.lines().filter(|line| line.starts_with(start)).count()
    }

    /// The most MiB that any GPU has held.
    fn fullest(&self) -> u32 {
        let totals = self.0.lines().filter(|line| line.starts_with("took"));
        totals.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).max().unwrap()
    }
}

/// A condition for `job`: this many jobs have taken their memory.
fn until_taken(count: usize) -> String {
    format!("'[ $(grep -c ^took nvml/journal) -ge {count} ]'")
}
