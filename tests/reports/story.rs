//! Writing the event log of a made-up build.

use harness::{Outcome as Ran, Project, project};
use jobserver_broker::model::{
    BuildId, Bytes, Event, LOG_VERSION, Limit, LogEntry, LogHeader, Millis, Outcome, Route, TaskId, Unit,
    Vitals,
};
use serde_json::Value;

/// File names that mean something to a browser, a CI runner or a terminal.
pub const AWKWARD: [&str; 6] = [
    "<script>document.title='ran'</script>.cu",
    "\"><img src=x onerror=\"document.title='ran'\">.cu",
    "a%0A::error::b.cu",
    "a\n::error::b\r\n\n# c.cu",
    "##[error]a.cu",
    "a\x1b[2Jb.cu",
];

pub struct Story {
    pub header: LogHeader,
    now: u64,
    entries: Vec<LogEntry>,
}

pub fn unit(source: &str) -> Unit {
    Unit { source: source.to_owned(), compiler: "nvcc 13.0.88".to_owned(), ..Unit::default() }
}

impl Story {
    /// A build named `demo`, on four cores, in a container of 16 GiB.
    pub fn new() -> Self {
        let header = LogHeader {
            version: LOG_VERSION,
            build: BuildId(0xabc),
            label: "demo".to_owned(),
            unix_time: 1_772_373_900,
            cores: 4,
            ceiling: None,
        };
        let mut story = Self { header, now: 0, entries: Vec::new() };
        story.then(Event::Limited(Limit {
            size: Bytes::gib(16),
            origin: "cgroup memory.max".to_owned().into(),
        }));
        story
    }

    pub fn then(&mut self, event: Event) -> &mut Self {
        self.entries.push(LogEntry { at: Millis(self.now), event });
        self
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds * 1000;
        self
    }

    pub fn queue_as(&mut self, job: u64, unit: Unit, route: Route) -> &mut Self {
        self.then(Event::Queued { job: TaskId(job), unit, route, length: None, peak: None })
    }

    pub fn queue(&mut self, job: u64, source: &str) -> &mut Self {
        self.queue_as(job, unit(source), Route::Shim)
    }

    pub fn grant(&mut self, job: u64, threads: u32) -> &mut Self {
        self.then(Event::Started { job: TaskId(job), threads })
    }

    pub fn start(&mut self, job: u64, source: &str) -> &mut Self {
        self.queue(job, source).grant(job, 1)
    }

    pub fn phase(&mut self, job: u64, tool: &str) -> &mut Self {
        self.then(Event::Phase { job: TaskId(job), tool: tool.to_owned(), arch: Some("sm_80".to_owned()) })
    }

    /// A sample of each task's memory, as `(id, MiB)`, with a budget of 15 GiB.
    pub fn sample(&mut self, jobs: &[(u64, u64)]) -> &mut Self {
        let jobs: Vec<_> = jobs.iter().map(|&(job, mib)| (TaskId(job), Bytes::mib(mib))).collect();
        self.then(Event::Sample {
            budget: Bytes::gib(15),
            held: jobs.iter().map(|&(_, used)| used).sum(),
            jobs,
        })
    }

    pub fn machine(&mut self, swap_mib: u64, available_mib: u64) -> &mut Self {
        let (swap, available) = (Bytes::mib(swap_mib), Bytes::mib(available_mib));
        self.then(Event::Machine(Vitals { swap, available, pressure: None }))
    }

    pub fn finish_as(&mut self, job: u64, outcome: Outcome, peak_mib: u64) -> &mut Self {
        self.then(Event::Finished { job: TaskId(job), outcome, peak: Bytes::mib(peak_mib) })
    }

    pub fn finish(&mut self, job: u64, peak_mib: u64) -> &mut Self {
        self.finish_as(job, Outcome::Succeeded, peak_mib)
    }

    pub fn end(&mut self) -> &mut Self {
        self.then(Event::Ended { status: Some(0) })
    }

    pub fn log(&self) -> String {
        let began = LogEntry { at: Millis(0), event: Event::Began(self.header.clone()) };
        [&began]
            .into_iter()
            .chain(&self.entries)
            .map(|entry| serde_json::to_string(entry).unwrap() + "\n")
            .collect()
    }

    /// A project with this story as `log.jsonl`.
    pub fn project(&self) -> Project {
        let project = project!();
        project.write("log.jsonl", self.log());
        project
    }

    pub fn report(&self, flags: &str) -> Ran {
        self.project().sh(&format!("ramjob report log.jsonl {flags}"))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.report("--json").ok().stdout).unwrap()
    }
}

/// A project whose `log.jsonl` is the committed log of version 1.
pub fn fixture() -> Project {
    let project = project!();
    project.write("log.jsonl", include_str!("log-v1.jsonl"));
    project
}
