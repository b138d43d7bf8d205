//! The memory limit of a Slurm job. Where Slurm enforces `--mem` by polling instead of a cgroup, the job's
//! variables are the only sign of the limit, and exceeding it ends the whole job.

use super::kernel_file::field;
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading};
use crate::unix::process::value_in;

/// The limit of the Slurm job that `pid` is in, if any. The variables of its ancestors are read too, since a build
/// may clear its environment. `used` is the memory of `pid` and of its ancestors in the job, so it does not include
/// the compilers.
pub fn limit_on(pid: ProcessId) -> Option<LimitReading> {
    let ancestry: Vec<_> = pid.ancestry().map(|info| info.process.pid).collect();
    let job_of = |pid: &ProcessId| {
        let variables = pid.environment();
        ["SLURM_JOB_ID", "SLURM_MEM_PER_NODE"].iter().find_map(|name| value_in(&variables, name))
    };
    let inside = &ancestry[..=ancestry.iter().rposition(|pid| job_of(pid).is_some())?];
    let limit = inside.iter().find_map(|pid| limit(|name| pid.initial_variable(name)))?;
    let used = inside.iter().filter_map(|pid| field(&pid.read("status")?, "VmRSS")).map(Bytes::kib).sum();
    Some(LimitReading { id: LimitId::SlurmJob(job_of(inside.last()?)?), limit, used, swap: Bytes::ZERO })
}

/// The limit that Slurm's variables give. Their sizes are in MiB. A size of 0 means all of the node's memory, and
/// gives `None`.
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
    per_node
        .or_else(per_cpu)
        .or_else(per_gpu)
        .map(|(size, name)| Limit { size, origin: LimitOrigin::Slurm(name.into()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_for_the_node_or_for_each_cpu() {
        let mib = |variables: &[(&str, &str)]| {
            let variable =
                |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
            limit(variable).map(|limit| limit.size.0 >> 20)
        };
        assert_eq!(mib(&[("SLURM_MEM_PER_NODE", "200")]), Some(200));
        assert_eq!(mib(&[("SLURM_MEM_PER_CPU", "200"), ("SLURM_CPUS_ON_NODE", "4")]), Some(800));
        assert_eq!(mib(&[("SLURM_MEM_PER_CPU", "200")]), Some(200));
        assert_eq!(mib(&[("SLURM_MEM_PER_NODE", "0")]), None);
    }
}
