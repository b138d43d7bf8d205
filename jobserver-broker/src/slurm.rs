//! The memory of a Slurm job. Where Slurm enforces `--mem` by polling instead of a cgroup, the job's
//! variables are the only sign of the limit, and passing it ends the whole job.

use std::fs;

use crate::budget::Reading;
use crate::event::Limit;
use crate::gauge::field;
use crate::process;
use crate::quantity::Bytes;

#[derive(Clone, Debug)]
pub(crate) struct Allocation {
    pub job: String,
    /// What it counts as used is what the processes above the compilers hold: pip, setup.py, ninja.
    pub reading: Reading,
}

impl Allocation {
    /// The allocation of the job that `pid` is in. An ancestor is asked too, since a build may clear its
    /// environment.
    pub fn of(pid: i32) -> Option<Self> {
        let lineage: Vec<_> = process::lineage(pid).map(|status| status.process.pid).collect();
        let job_of = |pid: i32| {
            ["SLURM_JOB_ID", "SLURM_MEM_PER_NODE"]
                .iter()
                .find_map(|name| process::initial_variable(pid, name))
        };
        let outermost = lineage.iter().rposition(|&pid| job_of(pid).is_some())?;
        let inside = &lineage[..=outermost];
        let limit = inside.iter().find_map(|&pid| limit(|name| process::initial_variable(pid, name)))?;
        let used = inside.iter().filter_map(|&pid| resident(pid)).sum();
        Some(Self { job: job_of(lineage[outermost])?, reading: Reading { limit, used, swap: Bytes::ZERO } })
    }
}

/// Slurm gives sizes in MiB, and 0 for all of the node's memory.
fn limit(variable: impl Fn(&str) -> Option<String>) -> Option<Limit> {
    let size = |name| variable(name)?.parse::<Bytes>().ok();
    let count = |name| variable(name)?.trim().parse::<f64>().ok().filter(|&count| count >= 1.0);
    let per_node = size("SLURM_MEM_PER_NODE").map(|size| (size, "SLURM_MEM_PER_NODE"));
    let per_cpu = || {
        let cpus = ["SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "SLURM_JOB_CPUS_PER_NODE"];
        let cpus = cpus.into_iter().find_map(count).unwrap_or(1.0);
        Some((size("SLURM_MEM_PER_CPU")?.scaled(cpus), "SLURM_MEM_PER_CPU"))
    };
    let per_gpu =
        || Some((size("SLURM_MEM_PER_GPU")?.scaled(count("SLURM_GPUS_ON_NODE")?), "SLURM_MEM_PER_GPU"));
    per_node.or_else(per_cpu).or_else(per_gpu).map(|(size, origin)| Limit { size, origin: origin.into() })
}

fn resident(pid: i32) -> Option<Bytes> {
    field(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?), "VmRSS").map(Bytes::kib)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_for_the_node_or_for_each_cpu() {
        let mib = |variables: &[(&str, &str)]| {
            let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
            limit(variable).map(|limit| limit.size.0 >> 20)
        };
        assert_eq!(mib(&[("SLURM_MEM_PER_NODE", "200")]), Some(200));
        assert_eq!(mib(&[("SLURM_MEM_PER_CPU", "200"), ("SLURM_CPUS_ON_NODE", "4")]), Some(800));
        assert_eq!(mib(&[("SLURM_MEM_PER_CPU", "200")]), Some(200));
        assert_eq!(mib(&[("SLURM_MEM_PER_NODE", "0")]), None);
    }
}
