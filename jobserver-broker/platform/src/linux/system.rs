//! Facts about the machine and the user, and how many more processes and open files they allow.

use std::ffi::{CStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::getuid;

pub use super::sys::release_freed_memory;
use crate::identity::ProcessId;
pub use crate::unix::system::*;

/// Tells apart containers on one host, in which the same process id means different processes.
pub fn process_namespace() -> OsString {
    fs::read_link("/proc/self/ns/pid").unwrap_or_default().into()
}

/// The system's name and version, for a bug report.
pub fn description() -> String {
    let [kernel, release] = ["/proc/sys/kernel/osrelease", "/etc/os-release"]
        .map(|file| fs::read_to_string(file).unwrap_or_default());
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))
        .unwrap_or("an unknown distribution");
    format!("Linux {}, {}", kernel.trim(), name.trim_matches('"'))
}

/// The processor's model and features, which is what `-march=native` depends on.
pub fn processor() -> String {
    let facts = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let is_relevant =
        |line: &&str| ["model", "flags", "Features", "CPU "].iter().any(|start| line.starts_with(start));
    facts.lines().take_while(|line| !line.is_empty()).filter(is_relevant).collect()
}

/// Sets the name under which `ps` and `top` show this process.
pub fn set_process_name(name: &CStr) {
    let _ = nix::sys::prctl::set_name(name);
}

/// How many more processes can be started, under `ulimit -u` and the cgroups' `pids.max`.
pub fn spare_processes() -> u64 {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_cgroups = cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let mount = Path::new("/sys/fs/cgroup").join(["", "pids"].iter().find(|name| **name == controllers)?);
        Path::new(path).ancestors().filter_map(|part| left_in(&mount.join(part))).min()
    });
    in_cgroups.chain(left_for_user()).min().unwrap_or(PLENTY)
}

/// How many more processes `pids.max` allows in one cgroup. `None` if the cgroup has no such limit.
fn left_in(cgroup: &Path) -> Option<u64> {
    let number = |name| fs::read_to_string(cgroup.join(name)).ok()?.trim().parse::<u64>().ok();
    Some(number("pids.max")?.saturating_sub(number("pids.current")?))
}

/// How many more processes `ulimit -u` allows. That limit counts threads. `None` if it is ample, or if the user is
/// root, to whom it does not apply.
fn left_for_user() -> Option<u64> {
    let (limit, _) =
        getrlimit(Resource::RLIMIT_NPROC).ok().filter(|&(limit, _)| limit < PLENTY && !getuid().is_root())?;
    let tasks = ProcessId::all().filter_map(|pid| fs::metadata(pid.file("task")).ok());
    // The link count of a task directory is the number of threads, plus two.
    let threads = tasks.filter(|dir| dir.uid() == getuid().as_raw()).map(|dir| dir.nlink().saturating_sub(2));
    Some(limit.saturating_sub(threads.sum()))
}
