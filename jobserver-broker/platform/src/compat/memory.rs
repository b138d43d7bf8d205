//! Memory limits, with their origins as text.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::memory::{self as new, Bytes, LimitId, LimitReading, Vitals};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub size: Bytes,
    pub origin: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub limit: Limit,
    pub used: Bytes,
    pub swap: Bytes,
}

impl Reading {
    pub fn available(&self) -> Bytes {
        self.limit.size - self.used
    }

    fn from_new(LimitReading { limit, used, swap, .. }: LimitReading) -> Self {
        Self { limit: Limit { size: limit.size, origin: limit.origin.to_string() }, used, swap }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement(new::Placement);

impl Placement {
    pub fn of(root: &Path, pid: &str) -> Option<Self> {
        new::Placement::under(root, pid).map(Self)
    }
}

pub struct Limits(new::Limits);

impl Limits {
    pub fn own() -> Self {
        Self::new(Path::new("/"), Placement::of(Path::new("/"), "self").as_ref())
    }

    pub fn new(root: &Path, placement: Option<&Placement>) -> Self {
        Self(new::Limits::under(root, placement.map(|placement| &placement.0)))
    }

    pub fn read(&self) -> impl Iterator<Item = (Option<&Path>, Reading)> {
        self.0.read().map(|reading| {
            let mut dirs = self.0.groups.iter().map(|group| group.dir.as_path());
            (dirs.find(|dir| reading.id == LimitId::Cgroup(dir.into())), Reading::from_new(reading))
        })
    }

    pub fn tightest(&self) -> Option<Reading> {
        self.0.tightest().map(Reading::from_new)
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.0.oom_kills()
    }
}

pub struct Monitor(new::Monitor);

impl Monitor {
    pub fn new(root: &Path, pid: &str) -> Self {
        Self(new::Monitor::under(root, pid))
    }

    pub fn read(&mut self) -> Option<Vitals> {
        self.0.read()
    }
}
