//! Memory cgroups, version 1 or 2.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::kernel_file::{KernelFile, field, read_whole};
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading};

/// Version 1 shows "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// Why ramjob knows of no cgroup around a process, and so plans with the machine's memory alone.
#[derive(Debug, thiserror::Error)]
enum NoCgroup {
    #[error("the process's list of cgroups cannot be read: {0}")]
    ListUnreadable(#[from] io::Error),
    #[error("the process is in no hierarchy that has the memory controller")]
    NoMemoryController,
    #[error("no mount shows the memory files of the cgroup {0}")]
    NoMemoryFiles(String),
}

impl NoCgroup {
    fn log(&self) {
        log::debug!("no cgroup's memory limit is read, since {self}");
    }
}

/// The memory cgroup that a process is in. Processes with the same placement share all of their cgroup limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    v1: bool,
    path: String,
}

impl Placement {
    /// `None` if the process is in no memory cgroup, or has gone.
    pub fn of(pid: ProcessId) -> Option<Self> {
        Self::under(Path::new("/"), &pid.to_string())
    }

    /// `root` is `/`, or a tree that a test has made. `pid` may be `self`.
    pub(crate) fn under(root: &Path, pid: &str) -> Option<Self> {
        Self::read(&root.join("proc").join(pid).join("cgroup")).inspect_err(NoCgroup::log).ok()
    }

    /// Reads `/proc/PID/cgroup`, whose lines are `ID:CONTROLLERS:PATH`. Version 2's line lists no controllers.
    fn read(list: &Path) -> Result<Self, NoCgroup> {
        let text = String::from_utf8(read_whole(list)?).map_err(io::Error::other)?;
        let groups = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = groups().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
        let v2 = || groups().find(|(controllers, _)| controllers.is_empty());
        let (_, path) = v1.or_else(v2).ok_or(NoCgroup::NoMemoryController)?;
        Ok(Self { v1: v1.is_some(), path: path.to_owned() })
    }

    /// Opens the process's cgroup and each ancestor that a mount shows, innermost first.
    pub(super) fn ancestry(&self, root: &Path) -> Vec<Cgroup> {
        let mounts = fs::read_to_string(root.join("proc/self/mountinfo")).unwrap_or_else(|error| {
            log::debug!(
                "cgroups are looked for in /sys/fs/cgroup only, since mountinfo cannot be read: {error}"
            );
            String::new()
        });
        let mut mounts: Vec<_> = mounts.lines().rev().filter_map(|line| self.mount(line)).collect();
        // A later mount hides an earlier one at the same place.
        let mut places = HashSet::new();
        mounts.retain(|(_, place)| places.insert(place.clone()));
        // Each mount is a pair: the part of the hierarchy that it shows, and its mount point.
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
        // The last resort is the top of a mount. A container often has its own group mounted there, while its path
        // still names the place in the host's tree.
        let top = mounts.iter().find(|(_, place)| place == usual).unwrap_or(&mounts[0]);
        let groups = best.or_else(searched).unwrap_or_else(|| open((at(&top.1), PathBuf::new())));
        if groups.is_empty() {
            NoCgroup::NoMemoryFiles(self.path.clone()).log();
        }
        groups
    }

    /// Finds the process's group below a mount of the host's whole tree, from inside a cgroup namespace. mountinfo
    /// shows such a mount as `/../..`, which gives only the depth of the namespace's root. So each directory at
    /// that depth is tried, to find the one below which `cgroup.procs` lists this process.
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
        let lists_us = |top: &PathBuf| {
            let list = mount.join(top).join(own.path.trim_start_matches('/')).join("cgroup.procs");
            fs::read_to_string(list).is_ok_and(|pids| pids.lines().any(|line| line == pid))
        };
        Some(tops.into_iter().find(lists_us)?.join(self.path.trim_start_matches('/')).components().collect())
    }

    /// Parses a line of mountinfo. For a mount of this placement's hierarchy, returns the part of the hierarchy
    /// that is mounted, and the mount point.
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

/// The open memory files of one cgroup.
pub struct Cgroup {
    pub dir: PathBuf,
    /// `memory.oom.group` is set, so an OOM kill ends all of the group's processes at once.
    pub dies_whole: bool,
    v1: bool,
    limits: Vec<(&'static str, KernelFile)>,
    /// The limit of ancestors outside the mount, which only version 1 reveals.
    inherited: Option<u64>,
    usage: KernelFile,
    stat: KernelFile,
    /// The one figure that `memory.stat` lacks: kernel memory in version 1, and swap in version 2.
    extra: KernelFile,
    events: KernelFile,
}

impl Cgroup {
    /// `None` if `dir` has no memory files, which is normal for the root of version 2. `is_top` says that `dir` is
    /// the mount point.
    fn open(dir: PathBuf, v1: bool, is_top: bool) -> Option<Self> {
        let (limits, [usage, extra, events]): (&[_], _) = if v1 {
            (
                &["memory.limit_in_bytes"],
                ["memory.usage_in_bytes", "memory.kmem.usage_in_bytes", "memory.oom_control"],
            )
        } else {
            (&["memory.max", "memory.high"], ["memory.current", "memory.swap.current", "memory.events"])
        };
        let open = |name| KernelFile::open(dir.join(name));
        let usage = open(usage);
        if !usage.exists() {
            return None;
        }
        let limits: Vec<_> = limits.iter().map(|&name| (name, open(name))).collect();
        let stat = KernelFile::open_or_log(&dir.join("memory.stat"), "a cgroup's page cache counts as used");
        let inherited =
            (v1 && is_top).then(|| stat.read(|text| field(text, "hierarchical_memory_limit"))).flatten();
        let inherited = inherited.filter(|&size| Some(size) < limits[0].1.number());
        let (extra, events) = (open(extra), open(events));
        let dies_whole = open("memory.oom.group").number() == Some(1);
        Some(Self { dir, dies_whole, v1, limits, inherited, usage, stat, extra, events })
    }

    /// Reads the group's lowest limit and its usage. `None` if the group has no limit just now.
    pub fn read(&self) -> Option<LimitReading> {
        let own = self.limits.iter().filter_map(|(name, file)| Some((file.number()?, *name)));
        let (size, file) = own.chain(self.inherited.map(|size| (size, "hierarchical_memory_limit"))).min()?;
        if size >= UNLIMITED {
            return None;
        }
        let (usage, extra) = (self.usage.number()?, self.extra.number().unwrap_or(0));
        let counts = self.stat.read(|text| {
            let count = |name| field(text, name).unwrap_or(0);
            Some(if self.v1 {
                // Version 1 does not say how much kernel memory is reclaimable. All of it is assumed to be, apart
                // from 1/32 of the limit.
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
