//! `ramjob plan`: whether a measured build fits a machine, and how long it takes there.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jobserver_broker::profile::Profile;
use jobserver_broker::quantity::{Bytes, Millis};
use jobserver_broker::recording::Record;
use jobserver_broker::simulator::Estimate;
use jobserver_broker::unit::Kind;
use serde_json::json;

use crate::reports::print;
use crate::shards::balance::balance;
use crate::shards::text::printable;

const MOST_CORES: u32 = 1024;
const MOST_SHARDS: usize = 1000;
/// Past this share of the memory, a file leaves too little for the rest of the machine to be sure of.
const TIGHT: f64 = 0.9;
/// Of a set of shards, only this many of the heaviest are simulated.
const SHARDS_TRIED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The build's measurements, from `ramjob profile export`
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// The memory that the build may use, such as 16G
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: String,
    /// The cores that the build may use
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cores: String,
    /// Also say how many such machines finish in this time, such as 6h or 1h30m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    deadline: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let memory: Bytes = args.memory.parse().context("--memory")?;
    let cores = args.cores.trim().parse().ok().filter(|cores| (1..=MOST_CORES).contains(cores));
    let cores =
        cores.ok_or_else(|| anyhow!("--cores: {:?} is not a number from 1 to {MOST_CORES}", args.cores))?;
    let deadline = args.deadline.as_deref().map(parse_deadline).transpose()?;
    let profile = Profile::read(&args.profile)?;
    let (links, compiles): (Vec<_>, Vec<_>) =
        profile.records().partition(|record| record.unit.kind == Kind::Link);
    ensure!(
        !(compiles.is_empty() && links.is_empty()),
        "{:?} holds no measurements; build under `ramjob run`, then write one with `ramjob profile export`",
        args.profile
    );
    let plan = Plan::new(Build { compiles, links, memory, cores }, deadline);
    print(&if args.json { plan.json() } else { plan.text() })?;
    Ok(if plan.times.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Reads `6h`, `1h30m`, `90 min` or `1.5h`. A bare number could mean any of them.
fn parse_deadline(text: &str) -> anyhow::Result<Duration> {
    let total = || {
        let lower = text.to_ascii_lowercase().replace(' ', "");
        let (mut rest, mut seconds) = (lower.as_str(), 0.0);
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(char::is_alphabetic)?);
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            let each = match unit {
                "s" | "sec" | "second" | "seconds" => 1.0,
                "m" | "min" | "minute" | "minutes" => 60.0,
                "h" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                _ => return None,
            };
            seconds += each * number.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
            rest = after;
        }
        Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
    };
    total().ok_or_else(|| {
        anyhow!("--deadline: {text:?} is not a time; write it with a unit, such as 6h, 90m or 1h30m")
    })
}

/// A build on one machine. Its links are taken to follow its compiles.
struct Build<'a> {
    compiles: Vec<&'a Record>,
    links: Vec<&'a Record>,
    memory: Bytes,
    cores: u32,
}

impl<'a> Build<'a> {
    fn records(&self) -> impl Iterator<Item = &'a Record> {
        self.compiles.iter().chain(&self.links).copied()
    }

    fn estimate(&self, records: &[&Record]) -> Estimate {
        Estimate::new(records, self.memory, self.cores)
    }

    /// A compile that was killed close to this much memory needs more than it.
    fn fits(&self, record: &Record) -> bool {
        record.recording.peak() <= self.memory.scaled(if record.recording.cut_short { TIGHT } else { 1.0 })
    }

    /// The widest `-j` at which the heaviest jobs can all peak at once.
    fn safe_jobs(&self) -> u32 {
        let widest = |records: &[&Record]| {
            let mut peaks: Vec<_> = records.iter().map(|record| record.recording.peak()).collect();
            peaks.sort_unstable_by(|a, b| b.cmp(a));
            let mut sum = Bytes::ZERO;
            let overflows = |peak: &Bytes| {
                sum += *peak;
                sum > self.memory
            };
            peaks.iter().position(overflows).map_or(self.cores, |count| self.cores.min(count as u32))
        };
        widest(&self.compiles).min(widest(&self.links)).max(1)
    }

    /// The time of the slowest of `count` shards, split by measured time.
    fn slowest_shard(&self, count: usize) -> Duration {
        let costs: Vec<_> = self.compiles.iter().map(|record| record.recording.length().0).collect();
        let mut shards = vec![Vec::new(); count];
        balance(&costs, count)
            .into_iter()
            .zip(&self.compiles)
            .for_each(|(shard, record)| shards[shard].push(*record));
        let weight =
            |record: &&Record| record.recording.length().as_secs() * record.recording.peak().as_mib();
        shards.sort_by_cached_key(|shard| shard.iter().map(weight).sum::<f64>() as u64);
        // The shard with the longest file may be a light one.
        let length = |shard: &&Vec<&Record>| shard.iter().map(|record| record.recording.length()).max();
        let tried = shards.iter().rev().take(SHARDS_TRIED).chain(shards.iter().max_by_key(length));
        tried.map(|shard| self.estimate(shard).scheduled().unwrap_or(Duration::MAX)).max().unwrap_or_default()
    }

    /// The fewest shards that meet the deadline, or the most that there can be, and their time.
    fn shards(&self, deadline: Duration) -> (usize, Duration) {
        let most = self.compiles.len().clamp(1, MOST_SHARDS);
        let (mut too_few, mut enough) = (1, (most, self.slowest_shard(most)));
        while enough.1 <= deadline && enough.0 > too_few + 1 {
            let count = (2 * too_few).min(too_few.midpoint(enough.0));
            match self.slowest_shard(count) {
                time if time <= deadline => enough = (count, time),
                _ => too_few = count,
            }
        }
        enough
    }
}

struct Times {
    expected: Duration,
    /// How much of it is links, which shards do not share out.
    linking: Duration,
    fixed_jobs: u32,
    fixed: Option<Duration>,
    /// With a deadline: a count of shards, and the slowest one's time.
    shards: Option<(usize, Duration)>,
}

struct Plan<'a> {
    build: Build<'a>,
    deadline: Option<Duration>,
    /// Nothing if the build does not fit.
    times: Option<Times>,
}

impl<'a> Plan<'a> {
    fn new(build: Build<'a>, deadline: Option<Duration>) -> Self {
        let times = || {
            build.records().all(|record| build.fits(record)).then_some(())?;
            let (compiles, links) = (build.estimate(&build.compiles), build.estimate(&build.links));
            let linking = links.scheduled()?;
            let expected = compiles.scheduled()?.saturating_add(linking);
            let fixed_jobs = build.safe_jobs();
            let fixed =
                compiles.fixed(fixed_jobs).zip(links.fixed(fixed_jobs)).map(|(a, b)| a.saturating_add(b));
            let shards = deadline.map(|deadline| match deadline.checked_sub(linking) {
                _ if expected <= deadline => (1, expected - linking),
                left => build.shards(left.unwrap_or_default()),
            });
            Some(Times { expected, linking, fixed_jobs, fixed, shards })
        };
        Self { times: times(), build, deadline }
    }

    fn heaviest(&self) -> &'a Record {
        let heaviest = self.build.records().max_by_key(|record| needs(record));
        heaviest.expect("an empty profile is refused")
    }

    /// The count of shards, and the time with the links, if they meet the deadline.
    fn meeting_deadline(&self) -> Option<(usize, Duration)> {
        let times = self.times.as_ref()?;
        let (count, slowest) = times.shards?;
        Some((count, slowest.saturating_add(times.linking))).filter(|(_, time)| Some(*time) <= self.deadline)
    }

    fn text(&self) -> String {
        let Build { compiles, links, memory, cores } = &self.build;
        let heaviest = self.heaviest();
        let (name, peak) = (printable(&heaviest.unit.source), heaviest.recording.peak());
        let more = if heaviest.recording.cut_short { "more than " } else { "" };
        let mut rows = vec![
            ("Build", format!("{} and {}", count(compiles.len(), "compile"), count(links.len(), "link"))),
            ("Machine", format!("{memory} and {}", count(*cores as usize, "core"))),
            ("Fits", if self.times.is_some() { "yes" } else { "no" }.to_owned()),
            ("Smallest machine", format!("{more}{} and 1 core, for {name}", needs(heaviest))),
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
            text += &format!(
                "\n{name} alone takes {more}{peak}{others}. Fewer jobs or more shards cannot help a single file: \
                 use a machine with more memory.\n"
            );
        } else if peak > memory.scaled(TIGHT) {
            text +=
                &format!("\n{name} takes {peak}, which leaves little for anything else on the machine.\n");
        }
        if cut_short > 0 {
            text += &format!(
                "\n{} never finished when measured, so these figures are lower bounds.\n",
                count(cut_short, "file")
            );
        }
        text
    }

    fn deadline_row(&self, deadline: Duration, times: &Times) -> String {
        let answer = match (self.meeting_deadline(), times.shards) {
            (Some((1, _)), _) => "one machine meets it".to_owned(),
            (Some((count, time)), _) => {
                format!("{count} shards meet it, in {} (--shard M/{count})", Millis::from(time))
            }
            (None, shards) => {
                let least =
                    shards.map_or(times.expected, |(_, slowest)| slowest.saturating_add(times.linking));
                format!("no number of shards meets it; the least is {}", Millis::from(least))
            }
        };
        format!("{}: {answer}", Millis::from(deadline))
    }

    fn json(&self) -> String {
        let seconds = |time: Duration| Millis::from(time).as_secs();
        let (times, heaviest, shards) = (self.times.as_ref(), self.heaviest(), self.meeting_deadline());
        let plan = json!({
            "version": 1,
            "fits": times.is_some(),
            "seconds": times.map(|times| seconds(times.expected)),
            "smallest_memory_bytes": needs(heaviest),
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

/// The least memory in which the record fits, rounded up so that it is enough as it is printed.
fn needs(record: &Record) -> Bytes {
    let mib = record.recording.peak().as_mib() / if record.recording.cut_short { TIGHT } else { 1.0 };
    let rounded = if mib <= 1023.0 { mib.ceil().max(1.0) } else { (mib / 102.4).ceil() * 102.4 };
    Bytes::mib(rounded.ceil() as u64)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
