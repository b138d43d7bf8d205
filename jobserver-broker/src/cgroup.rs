//! Memory cgroups, version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

use crate::budget::Reading;
use crate::event::Limit;
use crate::gauge::{Gauge, field};
use crate::quantity::Bytes;

/// Version 1 shows "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// A process's place in the memory hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    v1: bool,
    path: String,
}

impl Placement {
    /// `root` is `/`, or a made-up tree. `pid` may be `self`.
    pub fn of(root: &Path, pid: &str) -> Option<Self> {
        let text = fs::read_to_string(root.join("proc").join(pid).join("cgroup")).ok()?;
        let groups = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = groups().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
        let (_, path) = v1.or_else(|| groups().find(|(controllers, _)| controllers.is_empty()))?;
        Some(Self { v1: v1.is_some(), path: path.to_owned() })
    }

    /// The group and each ancestor that can be seen, innermost first.
    pub(crate) fn ancestry(&self, root: &Path) -> Vec<Cgroup> {
        let mounts = fs::read_to_string(root.join("proc/self/mountinfo")).unwrap_or_default();
        let usual = ("/", if self.v1 { "/sys/fs/cgroup/memory" } else { "/sys/fs/cgroup" });
        let (shown, mount) = mounts.lines().rev().find_map(|line| self.mount(line)).unwrap_or(usual);
        let mount = root.join(mount.trim_start_matches('/'));
        // A container often has its own group mounted as the top, while its path names the host's tree.
        let below = Path::new(&self.path).strip_prefix(shown).unwrap_or(Path::new(""));
        let dirs = below.ancestors().map(|part| (mount.join(part), part.as_os_str().is_empty()));
        dirs.filter_map(|(dir, top)| Cgroup::open(dir, self.v1, top)).collect()
    }

    /// The part of the hierarchy that a line of mountinfo shows, and where.
    fn mount<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (place, kind) = line.split_once(" - ")?;
        let mut kind = kind.split(' ');
        let ours = match kind.next()? {
            "cgroup" => self.v1 && kind.nth(1)?.split(',').any(|option| option == "memory"),
            other => !self.v1 && other == "cgroup2",
        };
        let mut place = place.split(' ').skip(3);
        ours.then_some((place.next()?, place.next()?))
    }
}

pub(crate) struct Cgroup {
    pub dir: PathBuf,
    v1: bool,
    limits: Vec<(&'static str, Gauge)>,
    /// The limit of ancestors outside the mount, which only version 1 reveals.
    inherited: Option<u64>,
    usage: Gauge,
    stat: Gauge,
    /// Kernel memory in version 1, swap in version 2: what the other version has in `stat`.
    extra: Gauge,
    events: Gauge,
}

impl Cgroup {
    fn open(dir: PathBuf, v1: bool, top: bool) -> Option<Self> {
        let (limits, [usage, extra, events]): (&[_], _) = if v1 {
            (
                &["memory.limit_in_bytes"],
                ["memory.usage_in_bytes", "memory.kmem.usage_in_bytes", "memory.oom_control"],
            )
        } else {
            (&["memory.max", "memory.high"], ["memory.current", "memory.swap.current", "memory.events"])
        };
        let open = |name| Gauge::open(dir.join(name));
        let limits: Vec<_> = limits.iter().map(|&name| (name, open(name))).collect();
        let stat = open("memory.stat");
        let inherited =
            (v1 && top).then(|| stat.read(|text| field(text, "hierarchical_memory_limit"))).flatten();
        let inherited = inherited.filter(|&size| Some(size) < limits[0].1.number());
        let (usage, extra, events) = (open(usage), open(extra), open(events));
        usage.exists().then_some(Self { dir, v1, limits, inherited, usage, stat, extra, events })
    }

    /// Nothing, if the group has no limit just now.
    pub fn read(&self) -> Option<Reading> {
        let own = self.limits.iter().filter_map(|(name, gauge)| Some((gauge.number()?, *name)));
        let (size, file) = own.chain(self.inherited.map(|size| (size, "hierarchical_memory_limit"))).min()?;
        (size < UNLIMITED).then_some(())?;
        let (usage, extra) = (self.usage.number()?, self.extra.number().unwrap_or(0));
        let counts = self.stat.read(|text| {
            let count = |name| field(text, name).unwrap_or(0);
            Some(if self.v1 {
                // Version 1 does not say how much kernel memory is reclaimable caches. A little is not.
                let caches = extra.saturating_sub(size / 32);
                (count("total_inactive_file") + count("total_active_file") + caches, count("total_swap"))
            } else {
                (count("inactive_file") + count("active_file") + count("slab_reclaimable"), extra)
            })
        });
        let (reclaimable, swap) = counts.unwrap_or((0, 0));
        Some(Reading {
            limit: Limit { size: Bytes(size), origin: format!("cgroup {file} in {}", self.dir.display()) },
            used: Bytes(usage) - Bytes(reclaimable),
            swap: Bytes(swap),
        })
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.events.read(|text| field(text, "oom_kill"))
    }
}
