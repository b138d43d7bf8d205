//! Swap, available memory and memory pressure, for the host or the container, whichever has less.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::cgroup::Placement;
use super::kernel_file::KernelFile;
use super::limits::Limits;
use crate::bytes::Bytes;
use crate::identity::ProcessId;
use crate::limit::{LimitId, Vitals};

pub struct Monitor {
    root: PathBuf,
    limits: Limits,
    swap_at_start: HashMap<LimitId, Bytes>,
}

impl Monitor {
    /// Starts to watch the limits on a process. Swap is counted from its level at this moment.
    pub fn of(pid: ProcessId) -> Self {
        Self::under(Path::new("/"), &pid.to_string())
    }

    /// `root` is `/`, or a tree with `proc` and `sys` in it that a test has made.
    pub fn under(root: &Path, pid: &str) -> Self {
        let limits = Limits::under(root, Placement::under(root, pid).as_ref());
        let swap_at_start = limits.read().map(|reading| (reading.id, reading.swap)).collect();
        Self { root: root.to_owned(), limits, swap_at_start }
    }

    pub fn read(&mut self) -> Option<Vitals> {
        let reading = self.limits.tightest()?;
        let at_start = *self.swap_at_start.entry(reading.id.clone()).or_insert(reading.swap);
        // A cgroup of version 1 has no pressure file, so the machine's is read for it.
        let own =
            if let LimitId::Cgroup(dir) = &reading.id { Some(dir.join("memory.pressure")) } else { None };
        let pressure = own.into_iter().chain([self.root.join("proc/pressure/memory")]).find_map(|file| {
            KernelFile::open(file)
                .read(|text| text.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok())
        });
        Some(Vitals { swap: reading.swap - at_start, available: reading.available(), pressure })
    }
}
