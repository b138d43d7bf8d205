//! Swap, available memory and memory pressure, for the host or the container, whichever binds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::budget::Limits;
use crate::cgroup::Placement;
use crate::event::Vitals;
use crate::gauge::Gauge;
use crate::quantity::Bytes;

pub struct Monitor {
    root: PathBuf,
    limits: Limits,
    swap_at_start: HashMap<Option<PathBuf>, Bytes>,
}

impl Monitor {
    /// Starts to watch the limits on `pid`, which may be `self`. `root` is `/`, or a made-up tree with
    /// `proc/meminfo`, and if wanted `proc/PID/cgroup`, `proc/pressure/memory` and `sys/fs/cgroup`.
    pub fn new(root: &Path, pid: &str) -> Self {
        let limits = Limits::new(root, Placement::of(root, pid).as_ref());
        let swap_at_start =
            limits.read().map(|(dir, reading)| (dir.map(Path::to_owned), reading.swap)).collect();
        Self { root: root.to_owned(), limits, swap_at_start }
    }

    pub fn read(&mut self) -> Option<Vitals> {
        let (dir, reading) = self.limits.read().min_by_key(|(_, reading)| reading.available())?;
        let at_start = *self.swap_at_start.entry(dir.map(Path::to_owned)).or_insert(reading.swap);
        // Version 1 groups have no pressure file of their own.
        let files = dir
            .map(|dir| dir.join("memory.pressure"))
            .into_iter()
            .chain([self.root.join("proc/pressure/memory")]);
        let pressure = files.into_iter().find_map(|file| {
            Gauge::open(file).read(|text| text.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok())
        });
        Some(Vitals { swap: reading.swap - at_start, available: reading.available(), pressure })
    }
}
