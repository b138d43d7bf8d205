//! The memory limits on a process: the machine's RAM, each cgroup around the process, and its Slurm job.

use std::fs;
use std::path::{Path, PathBuf};

use super::cgroup::{Cgroup, Placement};
use super::kernel_file::{KernelFile, field};
use super::slurm;
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading};

/// Every limit on one process.
pub struct Limits {
    root: PathBuf,
    meminfo: KernelFile,
    zfs: KernelFile,
    groups: Vec<Cgroup>,
    slurm: Option<LimitReading>,
}

impl Limits {
    pub fn own() -> Self {
        Self::of(ProcessId::current(), Placement::of(ProcessId::current()).as_ref())
    }

    pub fn of(pid: ProcessId, placement: Option<&Placement>) -> Self {
        let mut limits = Self::under(Path::new("/"), placement);
        // Slurm's variables count only if they are at least 5% below every other limit. Otherwise Slurm has
        // probably made a cgroup for the job, whose figures are better.
        let least = limits.read().map(|reading| reading.limit.size).min();
        limits.slurm =
            slurm::limit_on(pid).filter(|job| least.is_none_or(|least| job.limit.size < least.scaled(0.95)));
        limits
    }

    /// `root` is `/`, or a tree with `proc` and `sys` in it that a test has made.
    pub(crate) fn under(root: &Path, placement: Option<&Placement>) -> Self {
        Self {
            root: root.to_owned(),
            meminfo: KernelFile::open_or_log(&root.join("proc/meminfo"), "the machine's memory is unknown"),
            zfs: KernelFile::open(root.join("proc/spl/kstat/zfs/arcstats")),
            groups: placement.map(|placement| placement.ancestry(root)).unwrap_or_default(),
            slurm: None,
        }
    }

    pub fn read(&self) -> impl Iterator<Item = LimitReading> {
        self.machine()
            .into_iter()
            .chain(self.groups.iter().filter_map(Cgroup::read))
            .chain(self.slurm.clone())
    }

    /// The limit with the least memory available.
    pub fn tightest(&self) -> Option<LimitReading> {
        self.read().min_by_key(LimitReading::available)
    }

    /// The cgroup, if any, in which an OOM kill ends every process at once. Kubernetes sets its containers up that
    /// way.
    pub fn oom_group(&self) -> Option<&Path> {
        self.groups.iter().find(|group| group.dies_whole).map(|group| group.dir.as_path())
    }

    /// The number of OOM kills so far in the innermost cgroup, or else on the whole machine. `None` if the kernel
    /// does not count them.
    pub fn oom_kills(&self) -> Option<u64> {
        let everywhere = || field(&fs::read_to_string(self.root.join("proc/vmstat")).ok()?, "oom_kill");
        self.groups.first().and_then(Cgroup::oom_kills).or_else(everywhere)
    }

    /// The part of ZFS's cache that is freed on demand, which `MemAvailable` does not include.
    fn zfs_cache(&self) -> Bytes {
        let above_its_floor = |text: &str| {
            // A line has a name, a type and a value.
            let size = |name| {
                let line = text.lines().find(|line| line.split_whitespace().next() == Some(name))?;
                line.split_whitespace().nth(2)?.parse().ok().map(Bytes)
            };
            Some(size("size")? - size("c_min")?)
        };
        self.zfs.read(above_its_floor).unwrap_or_default()
    }

    fn machine(&self) -> Option<LimitReading> {
        self.meminfo.read(|text| {
            let size = |name| field(text, name).map(Bytes::kib);
            let total = size("MemTotal")?;
            Some(LimitReading {
                id: LimitId::Machine,
                limit: Limit { size: total, origin: LimitOrigin::Machine },
                used: total - size("MemAvailable").or_else(|| size("MemFree"))? - self.zfs_cache(),
                swap: size("SwapTotal").unwrap_or_default() - size("SwapFree").unwrap_or_default(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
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
            Limits::under(root.path(), Placement::under(root.path(), "self").as_ref()).tightest().unwrap();
        (reading.limit.size.0 / GIB, reading.available().0 / GIB, reading.limit.origin.to_string())
    }

    fn gib(count: u64) -> String {
        format!("{}\n", count * GIB)
    }

    #[test]
    fn with_no_cgroup_the_machine_binds() {
        assert_eq!(tightest(&[]), (256, 200, "the machine's memory".to_owned()));
    }

    #[test]
    fn the_cache_of_zfs_is_available_down_to_its_floor() {
        let (floor, size) = (8 * GIB, 40 * GIB);
        let stats =
            format!("name type data\nc_min      4    {floor}\nsize       4    {size}\nhdr_size 4 1\n");
        assert_eq!(tightest(&[("proc/spl/kstat/zfs/arcstats", stats)]).1, 232);
    }

    #[test]
    fn a_container_binds_and_its_page_cache_is_available_but_its_tmpfs_is_not() {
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
