//! `ramjob plan`: whether a measured build fits a machine, and how long it takes there, without running it.
//!
//! The times come from the real scheduler, run in the simulator on the build's profile. That sets their limits:
//!
//! - Each unit takes as long as it did on the machine that made the profile.
//! - A profile has no dependencies. So the compiles are taken to be independent, the links to follow them all,
//!   and the other commands to come last.
//! - Configuring, downloading, packaging and moving the shards' objects are not counted.
//! - Every unit counts once, even if the profile has one file in several configurations, or several projects.
//! - A large build is simulated from an even sample of its files (see `simulation::Estimate` in the library).

mod last_build;
mod sample;
mod workload;

use std::time::Duration;

use jobserver_broker::model::{Millis, Record};
use serde_json::json;

pub use self::last_build::last_build;
pub use self::sample::PackageSample;
use self::workload::{TIGHT, least_memory};
pub use self::workload::{Workload, one_for_each_task};
use crate::console::{count, date, plain};
use crate::report::model::LoggedBuild;

/// The answers for a build that fits.
struct Times {
    /// The whole build under ramjob, on one machine.
    expected: Duration,
    /// The part of `expected` that is links and other commands, which sharding does not shorten.
    unsharded: Duration,
    /// The widest `-j` that is safe without ramjob.
    fixed_jobs: u32,
    /// The whole build at `fixed_jobs`. `None` if the simulation ends in an OOM kill even so.
    fixed: Option<Duration>,
    /// A number of shards, and the time of the slowest without `unsharded`. `None` if no deadline was given.
    shards: Option<(usize, Duration)>,
}

impl Times {
    /// `None` if some file does not fit in the machine's memory even alone.
    fn of(build: &Workload<'_>, deadline: Option<Duration>) -> Option<Self> {
        if !build.records().all(|record| build.fits(record)) {
            return None;
        }
        let [compiles, links, commands] = build.stages().map(|stage| build.estimate(stage));
        let unsharded = links.scheduled()?.saturating_add(commands.scheduled()?);
        let expected = compiles.scheduled()?.saturating_add(unsharded);
        let fixed_jobs = build.safe_jobs();
        let fixed = [compiles, links, commands]
            .iter()
            .try_fold(Duration::ZERO, |sum, stage| Some(sum.saturating_add(stage.fixed(fixed_jobs)?)));
        let shards = deadline.map(|deadline| {
            if expected <= deadline {
                (1, expected - unsharded)
            } else {
                build.shards(deadline.saturating_sub(unsharded))
            }
        });
        Some(Self { expected, unsharded, fixed_jobs, fixed, shards })
    }
}

pub struct BuildPlan<'a> {
    build: Workload<'a>,
    samples: &'a [PackageSample<'a>],
    deadline: Option<Duration>,
    /// The logged build that is planned. `None` for a profile that the user has given.
    logged: Option<LoggedBuild>,
    /// `None` if the build does not fit.
    times: Option<Times>,
}

impl<'a> BuildPlan<'a> {
    pub fn new(
        build: Workload<'a>,
        samples: &'a [PackageSample<'a>],
        deadline: Option<Duration>,
        logged: Option<LoggedBuild>,
    ) -> Self {
        Self { times: Times::of(&build, deadline), build, samples, deadline, logged }
    }

    pub fn fits(&self) -> bool {
        self.times.is_some()
    }

    fn heaviest(&self) -> &'a Record {
        let heaviest = self.build.records().max_by_key(|record| least_memory(record));
        heaviest.expect("an empty profile is refused")
    }

    /// The fewest shards that meet the deadline, and their time with the links. `None` if no number of shards meets
    /// it, or there is no deadline.
    fn meeting_deadline(&self) -> Option<(usize, Duration)> {
        let times = self.times.as_ref()?;
        let (count, slowest) = times.shards?;
        Some((count, slowest.saturating_add(times.unsharded)))
            .filter(|(_, time)| Some(*time) <= self.deadline)
    }

    pub fn text(&self) -> String {
        let Workload { memory, cores, .. } = &self.build;
        let heaviest = self.heaviest();
        let (name, peak) = (plain(&heaviest.unit.source), heaviest.recording.stated_peak());
        let more = if heaviest.recording.cut_short { "more than " } else { "" };
        let mut rows = vec![
            ("Build", self.build_row()),
            ("Machine", format!("{memory} and {}", count(*cores as usize, "core"))),
            ("Fits", if self.times.is_some() { "yes" } else { "no" }.to_owned()),
            ("Smallest machine", format!("{more}{} and 1 core, for {name}", least_memory(heaviest))),
        ];
        if let Some(times) = &self.times {
            let fixed = times.fixed.map(|time| format!(", in {}", Millis::from(time))).unwrap_or_default();
            rows.insert(3, ("Expected time", Millis::from(times.expected).to_string()));
            rows.push(("Without ramjob", format!("MAX_JOBS={} NVCC_THREADS=1{fixed}", times.fixed_jobs)));
            rows.extend(self.deadline.map(|deadline| ("Deadline", self.deadline_row(deadline, times))));
        }
        let mut text: String = rows.iter().map(|(label, value)| format!("{label:18}{value}\n")).collect();

        let too_big = self.build.records().filter(|record| !self.build.fits(record)).count();
        let cut_short = self.build.records().filter(|record| record.recording.cut_short).count();
        if self.times.is_none() {
            let others =
                if too_big > 1 { format!(", and {} more do not fit", too_big - 1) } else { String::new() };
            let why = match heaviest.unit.why_command() {
                Some(_) => ", or see with `ramjob why FILE` what would make it lighter",
                None => "",
            };
            text += &format!(
                "\n{name} alone takes {more}{peak}{others}. Fewer jobs or more shards cannot help a single file: \
                 use a machine with more memory{why}.\n"
            );
        } else if peak > memory.scaled(TIGHT) {
            text +=
                &format!("\n{name} takes {peak}, which leaves little for anything else on the machine.\n");
        }
        let lean = self.build.records().filter(|record| record.unit.is_lean).count();
        if lean > 0 && self.times.is_some() {
            text += &format!(
                "\nramjob adds flags that save memory to {}, which may not fit without ramjob.\n",
                count(lean, "file")
            );
        }
        if cut_short > 0 {
            text += &format!(
                "\n{} never finished when measured, so these figures are lower bounds.\n",
                count(cut_short, "file")
            );
        }
        if self.logged.as_ref().and_then(|build| build.status.failure()).is_some() {
            text += "\nThe build failed, so a file that it did not finish may need more memory.\n";
        }
        text.extend(
            self.samples.iter().filter_map(PackageSample::remark).map(|remark| format!("\n{remark}\n")),
        );
        text
    }

    fn build_row(&self) -> String {
        let Workload { compiles, links, commands, .. } = &self.build;
        let (compiles, links) = (count(compiles.len(), "compile"), count(links.len(), "link"));
        let tasks = match commands.len() {
            0 => format!("{compiles} and {links}"),
            commands => format!("{compiles}, {links} and {}", count(commands, "command")),
        };
        match &self.logged {
            Some(LoggedBuild { header, .. }) => {
                format!("{tasks}, from {} at {}", plain(&header.label), date(header.unix_time))
            }
            None => tasks,
        }
    }

    fn deadline_row(&self, deadline: Duration, times: &Times) -> String {
        let answer = match (self.meeting_deadline(), times.shards) {
            (Some((1, _)), _) => "one machine meets it".to_owned(),
            (Some((count, time)), _) => {
                format!("{count} shards meet it, in {} (--shard M/{count})", Millis::from(time))
            }
            (None, shards) => {
                let least =
                    shards.map_or(times.expected, |(_, slowest)| slowest.saturating_add(times.unsharded));
                format!("no number of shards meets it; the shortest possible time is {}", Millis::from(least))
            }
        };
        format!("{}: {answer}", Millis::from(deadline))
    }

    /// The fields are an interface: add to them, but change none. `lower_bound` means that some file was killed when it
    /// was measured, and so needs more than the profile shows. `scaled` means that measured files stand in for others.
    pub fn json(&self) -> String {
        let seconds = |time: Duration| Millis::from(time).as_secs();
        let (times, heaviest, shards) = (self.times.as_ref(), self.heaviest(), self.meeting_deadline());
        let plan = json!({
            "version": 1,
            "build": self.logged.as_ref().map(|build| build.header.build.to_string()),
            "compiles": self.build.compiles.len(),
            "links": self.build.links.len(),
            "commands": self.build.commands.len(),
            "memory_bytes": self.build.memory,
            "cores": self.build.cores,
            "measured_files": self.samples.iter().map(|sample| sample.measured).sum::<usize>(),
            "files": self.samples.iter().map(|sample| sample.files).sum::<Option<usize>>(),
            "scaled": self.samples.iter().any(PackageSample::is_scaled_up),
            "fits": times.is_some(),
            "seconds": times.map(|times| seconds(times.expected)),
            "smallest_memory_bytes": least_memory(heaviest),
            "heaviest": heaviest.unit.source,
            "lower_bound": self.build.records().any(|record| record.recording.cut_short),
            "max_jobs": times.map(|times| times.fixed_jobs),
            "max_jobs_seconds": times.and_then(|times| times.fixed).map(seconds),
            "shards": shards.map(|(count, _)| count),
            "shard_seconds": shards.map(|(_, time)| seconds(time)),
        });
        format!("{plan:#}\n")
    }
}
