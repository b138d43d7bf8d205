//! How many more processes and open files the system allows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobserver_broker::process;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::getuid;

/// What one running compile needs: a shell, its shim, the driver and a step or two.
pub const PROCESSES_PER_COMPILE: u64 = 6;
/// With this many processes to spare, the exact number does not matter.
const PLENTY: u64 = 50_000;

/// How many more processes can be started, under `ulimit -u` and the cgroups' `pids.max`.
pub fn processes() -> u64 {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_cgroups = cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let mount = Path::new("/sys/fs/cgroup").join(["", "pids"].iter().find(|name| **name == controllers)?);
        Path::new(path).ancestors().filter_map(|part| left_in(&mount.join(part))).min()
    });
    in_cgroups.chain(left_for_user()).min().unwrap_or(PLENTY)
}

fn left_in(cgroup: &Path) -> Option<u64> {
    let number = |name| fs::read_to_string(cgroup.join(name)).ok()?.trim().parse::<u64>().ok();
    Some(number("pids.max")?.saturating_sub(number("pids.current")?))
}

/// The limit counts threads, and does not bind root.
fn left_for_user() -> Option<u64> {
    let (limit, _) =
        getrlimit(Resource::RLIMIT_NPROC).ok().filter(|&(limit, _)| limit < PLENTY && !getuid().is_root())?;
    let tasks = process::all().filter_map(|pid| fs::metadata(format!("/proc/{pid}/task")).ok());
    // A task directory has a link for each thread, and two of its own.
    let threads = tasks.filter(|dir| dir.uid() == getuid().as_raw()).map(|dir| dir.nlink().saturating_sub(2));
    Some(limit.saturating_sub(threads.sum()))
}

/// How many files a process may have open.
pub fn descriptors() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft)
}
