//! Whether systemd would stop a whole unit for lack of memory, either after an OOM kill or through systemd-oomd.

use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::geteuid;

use crate::identity::ProcessId;

const PROPERTIES: &str = "--property=OOMPolicy,ManagedOOMMemoryPressure,ManagedOOMSwap";

/// The systemd unit around `pid` that would be stopped as a whole, if there is one. That is the process's own unit
/// if its `OOMPolicy` is `stop` or `kill` (`stop` is the default for a service), or any enclosing unit that
/// systemd-oomd watches. This runs `systemctl`, so it may be slow.
pub fn service_that_stops_on_oom(pid: ProcessId) -> Option<String> {
    let cgroups = pid.read("cgroup")?;
    let units = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2))
        .map(units_in)
        .find(|units| !units.is_empty())?;
    let show = |&(unit, is_users): &(&str, bool)| {
        let mut systemctl = Command::new("systemctl");
        systemctl.args(is_users.then_some("--user")).args(["show", PROPERTIES, "--", unit]);
        // The broker's environment is empty, so PATH is taken from the build's process.
        systemctl.envs(pid.initial_variable("PATH").map(|path| ("PATH", path)));
        systemctl.env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid()));
        match systemctl.stdin(Stdio::null()).output() {
            Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
            Err(error) => {
                log::debug!(
                    "{unit} is assumed to survive an OOM kill, since systemctl cannot be run: {error}"
                );
                String::new()
            }
        }
    };
    let is_stopped_whole = |(depth, unit): &(usize, &(&str, bool))| ends_whole(&show(unit), *depth == 0);
    units.iter().enumerate().find(is_stopped_whole).map(|(_, (unit, _))| (*unit).to_owned())
}

/// Whether the `properties` that `systemctl show` has printed let systemd stop the unit. A unit's `OOMPolicy`
/// covers only its own processes, so it counts only for the innermost unit.
fn ends_whole(properties: &str, is_innermost: bool) -> bool {
    properties.lines().filter_map(|line| line.split_once('=')).any(|(name, value)| match name {
        "OOMPolicy" => is_innermost && ["stop", "kill"].contains(&value),
        _ => name.starts_with("ManagedOOM") && value == "kill",
    })
}

/// The units in a cgroup's path, from the innermost service or scope outwards. Each comes with `true` if the user's
/// own systemd manages it, so that it needs `systemctl --user`.
fn units_in(cgroup: &str) -> Vec<(&str, bool)> {
    let runs_processes = |name: &str| name.ends_with(".service") || name.ends_with(".scope");
    let names = Path::new(cgroup).iter().rev().filter_map(|name| name.to_str());
    let mut names: Vec<_> = names.skip_while(|name| !runs_processes(name)).collect();
    names.retain(|name| runs_processes(name) || name.ends_with(".slice"));
    names.extend((!names.is_empty()).then_some("-.slice"));
    let manager = names.iter().position(|name| name.starts_with("user@"));
    names
        .iter()
        .enumerate()
        .map(|(depth, &name)| (name, manager.is_some_and(|manager| depth < manager)))
        .collect()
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
