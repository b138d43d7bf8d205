//! How much memory a process may use: the machine's, that of each cgroup around it, and its Slurm job's.

use std::path::{Path, PathBuf};

use crate::cgroup::{Cgroup, Placement};
use crate::event::Limit;
use crate::gauge::{Gauge, field};
use crate::quantity::Bytes;
use crate::slurm::Allocation;

/// The state of one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub limit: Limit,
    /// What cannot be reclaimed: page cache is not use, but files on a tmpfs are.
    pub used: Bytes,
    pub swap: Bytes,
}

impl Reading {
    pub fn available(&self) -> Bytes {
        self.limit.size - self.used
    }
}

/// Every limit on one process.
pub struct Limits {
    root: PathBuf,
    meminfo: Gauge,
    groups: Vec<Cgroup>,
    slurm: Option<Allocation>,
}

impl Limits {
    /// The limits on this process.
    pub fn own() -> Self {
        let pid = std::process::id() as i32;
        Self::of(pid, Placement::of(Path::new("/"), "self").as_ref())
    }

    /// The limits on process `pid`, which is in the cgroup `placement`.
    pub(crate) fn of(pid: i32, placement: Option<&Placement>) -> Self {
        let mut limits = Self::new(Path::new("/"), placement);
        // Where Slurm has made a cgroup of about that size, the kernel's own figures are better.
        let least = limits.read().map(|(_, reading)| reading.limit.size).min();
        limits.slurm = Allocation::of(pid)
            .filter(|job| least.is_none_or(|least| job.reading.limit.size < least.scaled(0.95)));
        limits
    }

    /// `root` is `/`, or a made-up tree with `proc` and `sys` in it.
    pub fn new(root: &Path, placement: Option<&Placement>) -> Self {
        Self {
            root: root.to_owned(),
            meminfo: Gauge::open(root.join("proc/meminfo")),
            groups: placement.map(|placement| placement.ancestry(root)).unwrap_or_default(),
            slurm: None,
        }
    }

    /// The machine, and then each cgroup that has a limit, with its directory.
    pub fn read(&self) -> impl Iterator<Item = (Option<&Path>, Reading)> {
        let groups = self.groups.iter().filter_map(|group| Some((Some(group.dir.as_path()), group.read()?)));
        self.machine().map(|reading| (None, reading)).into_iter().chain(groups)
    }

    /// The limit with the least room left.
    pub fn tightest(&self) -> Option<Reading> {
        self.readings().min_by_key(Reading::available)
    }

    /// Every limit, Slurm's included.
    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        self.read().map(|(_, reading)| reading).chain(self.slurm.iter().map(|job| job.reading.clone()))
    }

    pub(crate) fn slurm(&self) -> Option<&Allocation> {
        self.slurm.as_ref()
    }

    /// The cgroup in which the kernel kills every process at once, as Kubernetes has it, if there is one.
    pub fn oom_group(&self) -> Option<&Path> {
        self.groups.iter().find(|group| group.dies_whole).map(|group| group.dir.as_path())
    }

    /// How many processes the kernel has killed here for memory, if it says.
    pub fn oom_kills(&self) -> Option<u64> {
        let everywhere = || field(&std::fs::read_to_string(self.root.join("proc/vmstat")).ok()?, "oom_kill");
        self.groups.first().and_then(Cgroup::oom_kills).or_else(everywhere)
    }

    fn machine(&self) -> Option<Reading> {
        self.meminfo.read(|text| {
            let size = |name| field(text, name).map(Bytes::kib);
            let total = size("MemTotal")?;
            Some(Reading {
                limit: Limit { size: total, origin: "the machine's memory".to_owned() },
                used: total - size("MemAvailable").or_else(|| size("MemFree"))?,
                swap: size("SwapTotal").unwrap_or_default() - size("SwapFree").unwrap_or_default(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const GIB: u64 = 1 << 30;

    /// The tightest limit on a 256 GiB host with 200 GiB available, as (limit, available) in GiB.
    fn tightest(files: &[(&str, String)]) -> (u64, u64, String) {
        let root = tempfile::tempdir().unwrap();
        let meminfo = format!("MemTotal: {} kB\nMemFree: 1 kB\nMemAvailable: {} kB\n", 256 << 20, 200 << 20);
        for (name, text) in files.iter().chain(&[("proc/meminfo", meminfo)]) {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let reading =
            Limits::new(root.path(), Placement::of(root.path(), "self").as_ref()).tightest().unwrap();
        (reading.limit.size.0 / GIB, reading.available().0 / GIB, reading.limit.origin)
    }

    fn gib(count: u64) -> String {
        format!("{}\n", count * GIB)
    }

    #[test]
    fn with_no_cgroup_the_machine_binds() {
        assert_eq!(tightest(&[]), (256, 200, "the machine's memory".to_owned()));
    }

    #[test]
    fn a_container_binds_and_its_page_cache_is_room_but_its_tmpfs_is_not() {
        let stat = format!(
            "anon {GIB}\nfile {}\nshmem {}\ninactive_file {}\nactive_file {GIB}\n",
            7 * GIB,
            2 * GIB,
            4 * GIB
        );
        let (limit, available, origin) = tightest(&[
            ("proc/self/cgroup", "0::/\n".into()),
            ("sys/fs/cgroup/memory.max", gib(8)),
            ("sys/fs/cgroup/memory.current", gib(8)),
            ("sys/fs/cgroup/memory.stat", stat),
        ]);
        assert_eq!((limit, available), (8, 5));
        assert!(origin.starts_with("cgroup memory.max"), "{origin}");
    }

    #[test]
    fn a_parents_memory_high_binds() {
        let (limit, available, origin) = tightest(&[
            ("proc/self/cgroup", "0::/ci/job\n".into()),
            ("sys/fs/cgroup/ci/job/memory.max", "max\n".into()),
            ("sys/fs/cgroup/ci/job/memory.current", gib(1)),
            ("sys/fs/cgroup/ci/memory.max", gib(32)),
            ("sys/fs/cgroup/ci/memory.high", gib(16)),
            ("sys/fs/cgroup/ci/memory.current", gib(6)),
        ]);
        assert_eq!((limit, available), (16, 10));
        assert!(origin.starts_with("cgroup memory.high") && origin.ends_with("/ci"), "{origin}");
    }

    #[test]
    fn a_second_mount_of_another_part_of_the_tree_hides_no_limit() {
        let own = "9 8 0:7 / /own\\040group rw - cgroup2 cgroup2 rw\n";
        for other in ["/../.. /host", "/other /elsewhere"] {
            let (limit, ..) = tightest(&[
                ("proc/self/cgroup", "0::/\n".into()),
                ("proc/self/mountinfo", format!("{own}10 8 0:7 {other} rw - cgroup2 cgroup2 rw\n")),
                ("own group/memory.max", gib(8)),
                ("own group/memory.current", gib(1)),
            ]);
            assert_eq!(limit, 8, "{other}");
        }
    }

    #[test]
    fn a_v1_container_finds_its_group_at_the_top_of_the_mount_and_the_limit_above_it() {
        let mount = "9 8 0:7 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n";
        let stat = format!("hierarchical_memory_limit {}\ntotal_inactive_file {}\n", 8 * GIB, 2 * GIB);
        let (limit, available, _) = tightest(&[
            ("proc/self/cgroup", "4:memory:/docker/abc\n0::/\n".into()),
            ("proc/self/mountinfo", mount.into()),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n".into()),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(3)),
            ("sys/fs/cgroup/memory/memory.stat", stat),
        ]);
        assert_eq!((limit, available), (8, 7));
    }
}
