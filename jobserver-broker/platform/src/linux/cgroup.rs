//! Memory cgroups, version 1 or 2.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::kernel_file::{KernelFile, field};
use super::limits::{LimitId, LimitReading};
use super::process::ProcessId;
use crate::bytes::Bytes;
use crate::limit::{Limit, LimitOrigin};

/// Version 1 shows "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// Where a process is among the system's memory limits. Processes with the same placement share them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    v1: bool,
    path: String,
}

impl Placement {
    pub fn of(pid: ProcessId) -> Option<Self> {
        Self::under(Path::new("/"), &pid.to_string())
    }

    /// `root` is `/`, or a tree that a test has made. `pid` may be `self`.
    pub(crate) fn under(root: &Path, pid: &str) -> Option<Self> {
        let text = fs::read_to_string(root.join("proc").join(pid).join("cgroup")).ok()?;
        let groups = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = groups().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
        let (_, path) = v1.or_else(|| groups().find(|(controllers, _)| controllers.is_empty()))?;
        Some(Self { v1: v1.is_some(), path: path.to_owned() })
    }

    /// The group and each ancestor that can be seen, innermost first.
    pub(super) fn ancestry(&self, root: &Path) -> Vec<Cgroup> {
        let mounts = fs::read_to_string(root.join("proc/self/mountinfo")).unwrap_or_default();
        let mut mounts: Vec<_> = mounts.lines().rev().filter_map(|line| self.mount(line)).collect();
        // A later mount hides an earlier one at the same place.
        let mut places = HashSet::new();
        mounts.retain(|(_, place)| places.insert(place.clone()));
        let usual = if self.v1 { "/sys/fs/cgroup/memory" } else { "/sys/fs/cgroup" };
        if mounts.is_empty() {
            mounts.push(("/".into(), usual.into()));
        }
        let at = |place: &str| root.join(place.trim_start_matches('/'));
        let open = |(mount, below): (PathBuf, PathBuf)| -> Vec<_> {
            let dirs = below.ancestors().map(|part| (mount.join(part), part.as_os_str().is_empty()));
            dirs.filter_map(|(dir, top)| Cgroup::open(dir, self.v1, top)).collect()
        };
        // The hierarchy may be mounted more than once. The best mount shows the group and most ancestors.
        let showing = mounts.iter().filter_map(|(shown, place)| {
            Some((at(place), Path::new(&self.path).strip_prefix(shown).ok()?.to_owned()))
        });
        let best = showing.map(open).filter(|groups| !groups.is_empty()).max_by_key(Vec::len);
        let searched = || {
            let found =
                |(shown, place): &(String, String)| Some((at(place), self.search(&at(place), shown)?));
            mounts.iter().find_map(found).map(open)
        };
        // A container often has its own group mounted as the top, while its path names the host's tree.
        let top = mounts.iter().find(|(_, place)| place == usual).unwrap_or(&mounts[0]);
        best.or_else(searched).unwrap_or_else(|| open((at(&top.1), PathBuf::new())))
    }

    /// In a cgroup namespace, a mount of the host's tree shows as `/../..`, which gives only the depth
    /// of the namespace's top. That is the directory at this depth which has this process below it.
    fn search(&self, mount: &Path, shown: &str) -> Option<PathBuf> {
        let depth =
            shown.split('/').skip(1).try_fold(0, |depth, part| (part == "..").then_some(depth + 1))?;
        let children = |dir: PathBuf| {
            let entries = fs::read_dir(mount.join(&dir)).into_iter().flatten().flatten();
            let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            dirs.map(move |entry| dir.join(entry.file_name()))
        };
        let tops =
            (0..depth).fold(vec![PathBuf::new()], |dirs, _| dirs.into_iter().flat_map(children).collect());
        let (own, pid) = (Self::of(ProcessId::current())?, std::process::id().to_string());
        let holds_us = |top: &PathBuf| {
            let list = mount.join(top).join(own.path.trim_start_matches('/')).join("cgroup.procs");
            fs::read_to_string(list).is_ok_and(|pids| pids.lines().any(|line| line == pid))
        };
        Some(tops.into_iter().find(holds_us)?.join(self.path.trim_start_matches('/')).components().collect())
    }

    /// The part of the hierarchy that a line of mountinfo shows, and where.
    fn mount(&self, line: &str) -> Option<(String, String)> {
        let (place, kind) = line.split_once(" - ")?;
        let mut kind = kind.split(' ');
        let ours = match kind.next()? {
            "cgroup" => self.v1 && kind.nth(1)?.split(',').any(|option| option == "memory"),
            other => !self.v1 && other == "cgroup2",
        };
        let mut place =
            place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        ours.then_some((place.next()?, place.next()?))
    }
}

pub struct Cgroup {
    pub dir: PathBuf,
    /// `memory.oom.group` is set, so the kernel kills all of its processes at once.
    pub dies_whole: bool,
    v1: bool,
    limits: Vec<(&'static str, KernelFile)>,
    /// The limit of ancestors outside the mount, which only version 1 reveals.
    inherited: Option<u64>,
    usage: KernelFile,
    stat: KernelFile,
    /// Kernel memory in version 1, swap in version 2: what the other version has in `stat`.
    extra: KernelFile,
    events: KernelFile,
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
        let open = |name| KernelFile::open(dir.join(name));
        let limits: Vec<_> = limits.iter().map(|&name| (name, open(name))).collect();
        let stat = open("memory.stat");
        let inherited =
            (v1 && top).then(|| stat.read(|text| field(text, "hierarchical_memory_limit"))).flatten();
        let inherited = inherited.filter(|&size| Some(size) < limits[0].1.number());
        let (usage, extra, events) = (open(usage), open(extra), open(events));
        let dies_whole = open("memory.oom.group").number() == Some(1);
        usage.exists().then_some(Self { dir, dies_whole, v1, limits, inherited, usage, stat, extra, events })
    }

    /// Nothing, if the group has no limit just now.
    pub fn read(&self) -> Option<LimitReading> {
        let own = self.limits.iter().filter_map(|(name, file)| Some((file.number()?, *name)));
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
        let origin = LimitOrigin::Cgroup(format!("{file} in {}", self.dir.display()));
        Some(LimitReading {
            limit: Limit { size: Bytes(size), origin },
            id: LimitId::Cgroup(self.dir.clone()),
            used: Bytes(usage) - Bytes(reclaimable),
            swap: Bytes(swap),
        })
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.events.read(|text| field(text, "oom_kill"))
    }
}
