//! Whether systemd stops a whole unit when the kernel kills one of its processes.

use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::geteuid;

use super::process::ProcessId;

/// The unit around process `pid`, if its `OOMPolicy` is `stop` or `kill`. That is the default for
/// services. This runs `systemctl`, so it may take a while.
pub fn service_that_stops_on_oom(pid: ProcessId) -> Option<String> {
    let cgroups = pid.read("cgroup")?;
    let (unit, is_users) = cgroups.lines().find_map(|line| unit_in(line.splitn(3, ':').nth(2)?))?;
    let mut systemctl = Command::new("systemctl");
    systemctl.args(is_users.then_some("--user")).args(["show", "--property=OOMPolicy", "--", unit]);
    // The broker has no environment of its own.
    systemctl.envs(pid.initial_variable("PATH").map(|path| ("PATH", path)));
    systemctl.env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid()));
    let answer = systemctl.stdin(Stdio::null()).output().ok()?.stdout;
    let policy = String::from_utf8_lossy(&answer);
    ["stop", "kill"].contains(&policy.trim().trim_start_matches("OOMPolicy=")).then(|| unit.to_owned())
}

/// The innermost unit in a cgroup's path, and whether a user's own systemd manages it.
fn unit_in(cgroup: &str) -> Option<(&str, bool)> {
    let names = Path::new(cgroup).iter().rev().filter_map(|name| name.to_str());
    let mut units = names.filter(|name| name.ends_with(".service") || name.ends_with(".scope"));
    Some((units.next()?, units.any(|outer| outer.starts_with("user@"))))
}
