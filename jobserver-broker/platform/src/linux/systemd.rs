//! Whether systemd stops a whole unit for lack of memory: after a kill by the kernel, or through systemd-oomd.

use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::geteuid;

use super::process::ProcessId;

const PROPERTIES: &str = "--property=OOMPolicy,ManagedOOMMemoryPressure,ManagedOOMSwap";

/// The unit around process `pid` that would be ended whole. That is its own if `OOMPolicy` is `stop` or `kill`,
/// as it is for services by default, or any that systemd-oomd watches. This runs `systemctl`, so it may take a while.
pub fn service_that_stops_on_oom(pid: ProcessId) -> Option<String> {
    let cgroups = pid.read("cgroup")?;
    let units = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2))
        .map(units_in)
        .find(|it| !it.is_empty())?;
    let show = |&(unit, is_users): &(&str, bool)| {
        let mut systemctl = Command::new("systemctl");
        systemctl.args(is_users.then_some("--user")).args(["show", PROPERTIES, "--", unit]);
        // The broker has no environment of its own.
        systemctl.envs(pid.initial_variable("PATH").map(|path| ("PATH", path)));
        systemctl.env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid()));
        Some(String::from_utf8_lossy(&systemctl.stdin(Stdio::null()).output().ok()?.stdout).into_owned())
    };
    let ends_whole =
        |(depth, unit): &(usize, &(&str, bool))| show(unit).is_some_and(|it| ends_whole(&it, *depth == 0));
    units.iter().enumerate().find(ends_whole).map(|(_, (unit, _))| (*unit).to_owned())
}

/// Reads what `systemctl show` has printed. A unit's `OOMPolicy` covers only its own processes.
fn ends_whole(properties: &str, is_innermost: bool) -> bool {
    properties.lines().filter_map(|line| line.split_once('=')).any(|(name, value)| match name {
        "OOMPolicy" => is_innermost && ["stop", "kill"].contains(&value),
        _ => name.starts_with("ManagedOOM") && value == "kill",
    })
}

/// The units in a cgroup's path from the innermost service or scope outwards, each with whether a user's own
/// systemd manages it.
fn units_in(cgroup: &str) -> Vec<(&str, bool)> {
    let runs_processes = |name: &str| name.ends_with(".service") || name.ends_with(".scope");
    let names = Path::new(cgroup).iter().rev().filter_map(|name| name.to_str());
    let mut names: Vec<_> = names.skip_while(|name| !runs_processes(name)).collect();
    names.retain(|name| runs_processes(name) || name.ends_with(".slice"));
    names.extend((!names.is_empty()).then_some("-.slice"));
    let manager = names.iter().position(|name| name.starts_with("user@"));
    names.iter().enumerate().map(|(depth, &name)| (name, manager.is_some_and(|it| depth < it))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oomd_may_watch_any_unit_around_a_process_but_only_its_own_has_a_policy() {
        let units = units_in("/user.slice/user@7.service/app.slice/terminal.scope/tab");
        let system = [("user@7.service", false), ("user.slice", false), ("-.slice", false)];
        assert_eq!(units, [&[("terminal.scope", true), ("app.slice", true)][..], &system].concat());
        assert_eq!(units_in("/docker/abc"), []);

        assert!(ends_whole("OOMPolicy=stop\nManagedOOMSwap=auto\n", true));
        assert!(!ends_whole("OOMPolicy=stop\nManagedOOMSwap=auto\n", false));
        assert!(ends_whole("OOMPolicy=continue\nManagedOOMMemoryPressure=kill\n", false));
    }
}
