//! The scenarios of `tests/bench/race`, drawn from the same recordings in the same way.

use std::path::Path;
use std::time::Duration;

use jobserver_broker::model::{Bytes, Millis, Phase, Record, Recording, Unit};
use jobserver_broker::simulation::{Random, SimulatedBuild, SimulatedMachine, SimulatedTask};
use serde::Deserialize;

/// The race plays a recorded second in 20 ms, at a sixteenth of the memory, in whole huge pages.
const STEP_MS: u64 = 20;
const MEMORY_SCALE: u64 = 16;
const HUGE_PAGE_KIB: f64 = 2048.0;

pub const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/compiles.jsonl");

pub struct Scenario {
    pub name: &'static str,
    cores: u32,
    limit_gib: u64,
    files: usize,
    /// The prefixes of the recordings that it draws from.
    projects: &'static [&'static str],
}

pub const SCENARIOS: [Scenario; 4] = [
    Scenario { name: "runner", cores: 4, limit_gib: 16, files: 32, projects: &["flash-attn."] },
    Scenario { name: "workstation", cores: 16, limit_gib: 32, files: 96, projects: &["flash-attn."] },
    Scenario { name: "mixed", cores: 8, limit_gib: 16, files: 64, projects: &[""] },
    Scenario { name: "roomy", cores: 4, limit_gib: 64, files: 48, projects: &["gsplat.", "causal-conv1d."] },
];

/// Two small machines, where one core is half of the speed.
pub const TWO_CORES: [Scenario; 2] = [
    Scenario { name: "heavy pair", cores: 2, limit_gib: 10, files: 10, projects: &["flash-attn."] },
    Scenario { name: "light pair", cores: 2, limit_gib: 4, files: 16, projects: &["gsplat."] },
];

/// A compile as it was recorded: one figure for each second.
#[derive(Clone, Deserialize)]
pub struct Compile {
    pub name: String,
    phases: Vec<Stage>,
}

#[derive(Clone, Deserialize)]
struct Stage {
    tool: String,
    mib: Vec<f64>,
}

impl Stage {
    fn stretched(&self, slower: f64, bigger: f64) -> Self {
        let count = ((self.mib.len() as f64 * slower).round() as usize).max(1);
        let mib = (0..count).map(|at| bigger * self.mib[at * self.mib.len() / count]).collect();
        Self { tool: self.tool.clone(), mib }
    }
}

impl Compile {
    pub fn read(path: impl AsRef<Path>) -> Vec<Self> {
        let text = std::fs::read_to_string(path).expect("the recordings can be read");
        text.lines().map(|line| serde_json::from_str(line).expect("a recording")).collect()
    }

    fn stretched(&self, slower: f64, bigger: f64) -> Self {
        Self {
            name: self.name.clone(),
            phases: self.phases.iter().map(|stage| stage.stretched(slower, bigger)).collect(),
        }
    }

    /// Another compile of its kind: each phase differs by up to `spread` times the race's variation.
    pub fn varied(&self, random: &mut Random, spread: f64) -> Self {
        let mut vary = |stage: &Stage| {
            stage.stretched(
                random.between(-0.5, 0.5).exp2().powf(spread),
                random.between(0.75, 1.2).powf(spread),
            )
        };
        Self { name: self.name.clone(), phases: self.phases.iter().map(&mut vary).collect() }
    }

    pub fn peak_gib(&self) -> f64 {
        self.phases.iter().flat_map(|stage| &stage.mib).fold(0.0, |peak, mib| peak.max(mib / 1024.0))
    }

    fn record(&self) -> Record {
        let pages = |mib: &f64| (mib * 1024.0 / MEMORY_SCALE as f64 / HUGE_PAGE_KIB).round();
        let phase = |stage: &Stage| Phase {
            tool: stage.tool.clone(),
            arch: None,
            length: Millis(STEP_MS * stage.mib.len() as u64),
            kib: stage.mib.iter().map(|mib| (pages(mib) * HUGE_PAGE_KIB) as u32 + 400).collect(),
        };
        let compiler = if self.name.ends_with(".cu") { "nvcc 13.0.88" } else { "gcc 12.2.0" };
        Record {
            unit: Unit { source: self.name.clone(), compiler: compiler.into(), ..Unit::default() },
            source_size: self.name.len() as u64,
            recording: Recording { phases: self.phases.iter().map(phase).collect(), cut_short: false },
        }
    }
}

impl Scenario {
    /// The race's machine, with the delays and the overheads that it has on two real cores.
    pub fn machine(&self, seed: u64) -> SimulatedMachine {
        let mut machine = SimulatedMachine::new(Bytes::mib(self.limit_gib * 1024 / MEMORY_SCALE), self.cores);
        machine.others = vec![(Duration::ZERO, Bytes::mib(10))];
        machine.shim = Bytes::kib(600);
        machine.spawn = Duration::from_micros(1500);
        machine.lateness = Duration::from_micros(1500);
        machine.pause_cost = Duration::from_millis(5);
        machine.seed = seed;
        machine
    }

    /// The source files in build order. Like files sit together, and runs of four are near copies.
    pub fn files(&self, recorded: &[Compile], seed: u64) -> Vec<Compile> {
        let mut random = Random::new(seed);
        let wanted = |compile: &&Compile| self.projects.iter().any(|prefix| compile.name.starts_with(prefix));
        let mut kinds: Vec<_> =
            recorded.iter().filter(wanted).map(|kind| (random.between(0.0, 1.0), kind)).collect();
        kinds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let file = |index: usize| {
            let kind = index * kinds.len() / self.files;
            let variant =
                kinds[kind].1.varied(&mut Random::new((seed << 32) + (kind * 1000 + index / 4) as u64), 1.0);
            let suffix = if variant.phases.iter().any(|stage| stage.tool == "cicc") { "cu" } else { "cpp" };
            let name = format!("{}_v{}_n{index}.{suffix}", variant.name.replacen('.', "/", 1), index / 4);
            Compile { name, ..variant.stretched(random.between(0.8, 1.2), random.between(0.9, 1.1)) }
        };
        (0..self.files).map(file).collect()
    }
}

/// One build of the files, in which each has a slightly different speed and size.
pub fn one_build(files: &[Compile], seed: u64) -> Vec<SimulatedTask> {
    let mut random = Random::new(seed);
    files
        .iter()
        .map(|file| {
            SimulatedTask::new(
                file.stretched(random.between(0.88, 1.12), random.between(0.98, 1.02)).record(),
            )
        })
        .collect()
}

/// Gives the tasks the history that `earlier` left.
pub fn remember(tasks: &mut [SimulatedTask], earlier: &SimulatedBuild) {
    for (task, fate) in tasks.iter_mut().zip(&earlier.tasks) {
        let record = |recording| Record { recording, ..task.actual.clone() };
        task.known = fate.taught.clone().map(record).into_iter().collect();
    }
}

/// Leaves out about a quarter of the recordings, and varies the rest twice as much as the race does.
/// One that would then not fit the smallest scenario stays as it is.
pub fn distort(recorded: &[Compile], seed: u64) -> Vec<Compile> {
    let mut random = Random::new(!seed);
    let kept = recorded.iter().enumerate().filter(|(at, _)| !(*at as u64 + seed).is_multiple_of(4));
    kept.map(|(_, compile)| {
        Some(compile.varied(&mut random, 2.0))
            .filter(|varied| varied.peak_gib() < 10.5)
            .unwrap_or(compile.clone())
    })
    .collect()
}
