//! Planning from a partial profile, such as that of one shard, an incremental build, or a build that stopped.
//!
//! A profile records how many files each package's build had, where that is known.
//!
//! | the profile has | the plan |
//! |---|---|
//! | all of the files | uses them |
//! | at least a fifth of the files, or 30 | takes the others to be like those, and says so |
//! | fewer | is refused, and the error says how many to measure; for the last build, uses the files that it has |
//! | no count of the files | uses the files that it has, and says that they may not be all |

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jobserver_broker::model::{Record, UnitKind};
use jobserver_broker::store::Profile;

use crate::console::{count, plain};

/// A build's files differ tenfold in time and memory, so a sample must have at least one in this many of them.
const ONE_IN: usize = 5;
/// A sample of this many files is enough, however large the build is.
const ALWAYS_ENOUGH: usize = 30;

/// The compiles of one package that a profile has measured.
pub struct PackageSample<'a> {
    /// `None` for the compiles that belong to no known package.
    pub package: Option<&'a str>,
    compiles: Vec<&'a Record>,
    /// How many different sources `compiles` has.
    pub measured: usize,
    /// How many sources the build had. `None` if the profile does not record that.
    pub files: Option<usize>,
}

impl<'a> PackageSample<'a> {
    pub fn of_each_package(profile: &'a Profile) -> Vec<Self> {
        let of_package = |package: Option<&'a str>| {
            let compiles = profile.records().filter(|record| {
                record.unit.package() == package
                    && record.unit.kind == UnitKind::Compile
                    && !record.unit.is_on_gpu
            });
            let compiles: Vec<_> = compiles.collect();
            let measured = compiles.iter().map(|record| &record.unit.source).collect::<BTreeSet<_>>().len();
            let files = profile.files(package).map(|files| files.max(measured));
            (measured > 0).then_some(Self { package, compiles, measured, files })
        };
        [None].into_iter().chain(profile.packages().into_iter().map(Some)).filter_map(of_package).collect()
    }

    pub fn is_partial(&self) -> bool {
        self.files.is_some_and(|files| files > self.measured)
    }

    /// How many files must have been measured for the others to be taken as similar.
    fn needed(&self) -> usize {
        self.files.unwrap_or(self.measured).div_ceil(ONE_IN).min(ALWAYS_ENOUGH)
    }

    pub fn is_scaled_up(&self) -> bool {
        self.is_partial() && self.measured >= self.needed()
    }

    pub fn ensure_large_enough(&self) -> Result<()> {
        let (measured, files, needed) = (self.measured, self.files.unwrap_or(self.measured), self.needed());
        ensure!(
            measured >= needed,
            "the profile is partial: it has {measured} of {} {files} files, too few to scale up from; measure at \
             least {needed}, as with `ramjob run --shard 1/{}`, and add them with `ramjob profile merge`",
            self.whose(),
            (files / needed).max(1)
        );
        Ok(())
    }

    /// A measured compile to stand in for each file that was not measured. They are picked evenly from the shortest
    /// compile to the longest. There are none if the sample is too small.
    pub fn stand_ins(&self) -> Vec<&'a Record> {
        let mut sorted = self.compiles.clone();
        sorted.sort_by_cached_key(|record| record.recording.length());
        let missing = self.files.filter(|_| self.is_scaled_up()).map_or(0, |files| files - self.measured);
        (0..missing).map(|at| sorted[(2 * at + 1) * sorted.len() / (2 * missing)]).collect()
    }

    /// A warning for the reader of the plan. `None` if the profile is known to have every file.
    pub fn remark(&self) -> Option<String> {
        let (whose, measured) = (self.whose(), self.measured);
        match self.files {
            None => Some(format!(
                "The profile does not record {whose} number of files, so this plan is for the {} in it.",
                count(measured, "file")
            )),
            Some(files) if self.is_scaled_up() => Some(format!(
                "The profile is partial: it has {measured} of {whose} {files} files. The times are scaled up to all \
                 {files}, and a file that was not measured may need more memory."
            )),
            Some(files) if self.is_partial() => Some(format!(
                "The profile is partial: it has {measured} of {whose} {files} files, too few to scale up from. This plan \
                 leaves the others out. To measure them, build from clean under `ramjob run`."
            )),
            Some(_) => None,
        }
    }

    /// `the build's`, or `gsplat's`.
    fn whose(&self) -> String {
        self.package.map_or("the build's".into(), |package| format!("{}'s", plain(package)))
    }
}
