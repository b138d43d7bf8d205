//! The scenarios of `tests/bench/race`, drawn from the same recordings in the same way.

use std::path::Path;
use std::time::Duration;

use jobserver_broker::model::{Bytes, Millis, Phase, Record, Recording, Threads, Unit, UnitKind};
use jobserver_broker::simulation::{Random, SimulatedBuild, SimulatedMachine, SimulatedTask};
use jobserver_broker::tuning::shim::MEMORY_PER_WAITER;
use serde::Deserialize;

/// The race plays a recorded second in 20 ms, at a fraction of the memory, in whole huge pages.
const SLICE_MS: u64 = 20;
const HUGE_PAGE_KIB: f64 = 2048.0;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/compiles.jsonl");
const WIDE_RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/wide-compiles.jsonl");

pub struct Scenario {
    pub name: &'static str,
    cores: u32,
    limit_gib: u64,
    files: usize,
    recordings: &'static str,
    /// The prefixes of the recordings that it draws from.
    projects: &'static [&'static str],
    /// Empty where each file keeps the architectures that it was recorded with.
    archs: &'static [&'static str],
    memory_scale: u64,
    /// The files are libraries, with a generator and links, in place of a flat list.
    is_project: bool,
}

const fn scenario(
    name: &'static str,
    cores: u32,
    limit_gib: u64,
    files: usize,
    projects: &'static [&'static str],
) -> Scenario {
    Scenario {
        name,
        cores,
        limit_gib,
        files,
        recordings: RECORDINGS,
        projects,
        archs: &[],
        memory_scale: 16,
        is_project: false,
    }
}

const fn wide(scenario: Scenario) -> Scenario {
    Scenario { recordings: WIDE_RECORDINGS, memory_scale: 8, ..scenario }
}

const fn project(name: &'static str, limit_gib: u64, memory_scale: u64) -> Scenario {
    Scenario { memory_scale, is_project: true, ..wide(scenario(name, 16, limit_gib, 200, &["pybind11."])) }
}

const SIX_ARCHS: &[&str] = &["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];
const HEAVY_KERNELS: &[&str] = &["flash-attn.flash_bwd_hdim128", "natten.fna", "natten.hopper"];
const FOUR_ARCHS: &[&str] = &["sm_80", "sm_90", "sm_100", "sm_120"];
const FLASH_KERNELS: &[&str] = &["flash-attn.flash_fwd", "flash-attn.flash_bwd_hdim128"];

pub const SCENARIOS: [Scenario; 6] = [
    Scenario { archs: FOUR_ARCHS, ..scenario("shard", 4, 16, 5, FLASH_KERNELS) },
    Scenario { archs: FOUR_ARCHS, memory_scale: 64, ..scenario("server", 64, 256, 73, FLASH_KERNELS) },
    scenario("runner", 4, 16, 32, &["flash-attn."]),
    scenario("workstation", 16, 32, 96, &["flash-attn."]),
    scenario("mixed", 8, 16, 64, &[""]),
    scenario("roomy", 4, 64, 48, &["gsplat.", "causal-conv1d."]),
];

/// Machines with far more cores than their memory can feed.
pub const CRAMPED: [Scenario; 2] = [
    wide(scenario("wheel", 8, 8, 24, &["flash-attn."])),
    wide(scenario("templates", 16, 6, 192, &["pybind11."])),
];

/// Builds that are graphs, with memory to spare and without.
pub const PROJECTS: [Scenario; 2] = [project("project", 64, 32), project("project-tight", 12, 16)];

/// A few files for six architectures, some of which take most of the memory.
pub const FARM: Scenario = Scenario { archs: SIX_ARCHS, ..scenario("farm", 4, 16, 6, HEAVY_KERNELS) };

/// Two small machines, where one core is half of the speed.
pub const TWO_CORES: [Scenario; 2] =
    [scenario("heavy pair", 2, 10, 10, &["flash-attn."]), scenario("light pair", 2, 4, 16, &["gsplat."])];

/// A compile as it was recorded: one figure for each second.
#[derive(Clone, Deserialize)]
pub struct Compile {
    pub name: String,
    phases: Vec<Stage>,
    /// The files that must be built before this one, by their places in the build.
    #[serde(skip)]
    needs: Vec<usize>,
}

#[derive(Clone, Deserialize)]
struct Stage {
    tool: String,
    arch: Option<String>,
    mib: Vec<f64>,
}

impl Stage {
    fn stretched(&self, slower: f64, bigger: f64) -> Self {
        let count = ((self.mib.len() as f64 * slower).round() as usize).max(1);
        let mib = (0..count).map(|at| bigger * self.mib[at * self.mib.len() / count]).collect();
        Self { mib, ..self.clone() }
    }
}

impl Compile {
    pub fn read(path: impl AsRef<Path>) -> Vec<Self> {
        let text = std::fs::read_to_string(path).expect("the recordings can be read");
        let mut compiles: Vec<Self> =
            text.lines().map(|line| serde_json::from_str(line).expect("a recording")).collect();
        // A tool that works on one of several architectures is recorded as "cicc:80".
        for stage in compiles.iter_mut().flat_map(|compile| &mut compile.phases) {
            if let Some((tool, arch)) = stage.tool.split_once(':') {
                (stage.tool, stage.arch) = (tool.into(), Some(format!("sm_{arch}")));
            }
        }
        compiles
    }

    fn stretched(&self, slower: f64, bigger: f64) -> Self {
        let phases = self.phases.iter().map(|stage| stage.stretched(slower, bigger)).collect();
        Self { phases, ..self.clone() }
    }

    /// Another compile of the same kind: each phase differs by up to `spread` times the race's variation.
    pub fn varied(&self, random: &mut Random, spread: f64) -> Self {
        let mut vary = |stage: &Stage| {
            stage.stretched(
                random.between(-0.5, 0.5).exp2().powf(spread),
                random.between(0.75, 1.2).powf(spread),
            )
        };
        Self { phases: self.phases.iter().map(&mut vary).collect(), ..self.clone() }
    }

    pub fn peak_gib(&self) -> f64 {
        self.phases.iter().flat_map(|stage| &stage.mib).fold(0.0, |peak, mib| peak.max(mib / 1024.0))
    }

    /// Repeats the phases from cicc to ptxas for each architecture, a little longer or shorter each time.
    fn for_archs(mut self, archs: &[&str], random: &mut Random) -> Self {
        let place = |tool| self.phases.iter().position(|stage| stage.tool == tool);
        let (Some(first), Some(last), false) = (place("cicc"), place("ptxas"), archs.is_empty()) else {
            return self;
        };
        let mut device = Vec::new();
        for &arch in archs {
            let (slower, bigger) = (random.between(0.85, 1.15), random.between(0.95, 1.05));
            let chain = self.phases[first..=last].iter().map(|stage| stage.stretched(slower, bigger));
            device.extend(chain.map(|stage| Stage { arch: Some(arch.into()), ..stage }));
        }
        self.phases.splice(first..=last, device);
        self
    }

    /// The compile at its real size and speed. Between two recorded seconds, memory rises in a straight line.
    pub fn at_full_scale(&self) -> Record {
        const PARTS: usize = 10;
        let mut record = self.record(1);
        for phase in &mut record.recording.phases {
            let level = |part: usize| {
                let (second, left) = (part / PARTS, (PARTS - 1 - part % PARTS) as u32);
                let before = second.checked_sub(1).map_or(0, |before| phase.kib[before]);
                phase.kib[second] - phase.kib[second].saturating_sub(before) * left / PARTS as u32
            };
            let (length, kib) =
                (Millis(1000 * phase.kib.len() as u64), (0..PARTS * phase.kib.len()).map(level).collect());
            (phase.length, phase.kib) = (length, kib);
        }
        record
    }

    fn record(&self, memory_scale: u64) -> Record {
        let pages = |mib: &f64| (mib * 1024.0 / memory_scale as f64 / HUGE_PAGE_KIB).round();
        let phase = |stage: &Stage| Phase {
            tool: stage.tool.clone(),
            arch: stage.arch.clone(),
            length: Millis(SLICE_MS * stage.mib.len() as u64),
            kib: stage.mib.iter().map(|mib| (pages(mib) * HUGE_PAGE_KIB) as u32 + 400).collect(),
        };
        let compiler =
            if self.phases.iter().any(|stage| stage.tool == "cicc") { "nvcc 13.0.88" } else { "gcc 12.2.0" };
        let mut archs: Vec<_> = self.phases.iter().filter_map(|stage| stage.arch.clone()).collect();
        archs.dedup();
        let kind = match self.name.rsplit_once('.') {
            Some((_, "exe")) => UnitKind::Link,
            Some((_, "h")) => UnitKind::Command,
            _ => UnitKind::Compile,
        };
        Record {
            unit: Unit {
                source: self.name.clone(),
                kind,
                compiler: compiler.into(),
                archs,
                ..Unit::default()
            },
            source_size: self.name.len() as u64,
            recording: Recording { phases: self.phases.iter().map(phase).collect(), cut_short: false },
            cost: None,
            output: None,
        }
    }
}

impl Scenario {
    pub fn recorded(&self) -> Vec<Compile> {
        Compile::read(self.recordings)
    }

    /// The race's machine, with the delays and the overheads that it has on two real cores.
    pub fn machine(&self, seed: u64) -> SimulatedMachine {
        let mut machine =
            SimulatedMachine::new(Bytes::mib(self.limit_gib * 1024 / self.memory_scale), self.cores);
        machine.others = vec![(Duration::ZERO, Bytes::mib(10))];
        machine.shim = Bytes::kib(600);
        machine.spawn = Duration::from_micros(1500);
        machine.lateness = Duration::from_micros(1500);
        machine.pause_cost = Duration::from_millis(5);
        machine.seed = seed;
        if self.is_project {
            machine.window = self.cores as usize + (machine.memory.0 / MEMORY_PER_WAITER.0) as usize;
        }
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
            let shared = &mut Random::new((seed << 32) + (kind * 1000 + index / 4) as u64);
            let variant = kinds[kind].1.varied(shared, 1.0).for_archs(self.archs, shared);
            let suffix = if variant.phases.iter().any(|stage| stage.tool == "cicc") { "cu" } else { "cpp" };
            let name = format!("{}_v{}_n{index}.{suffix}", variant.name.replacen('.', "/", 1), index / 4);
            Compile { name, ..variant.stretched(random.between(0.8, 1.2), random.between(0.9, 1.1)) }
        };
        let files = (0..self.files).map(file).collect();
        if self.is_project { as_project(files, &mut random) } else { files }
    }

    /// One build of the files, in which each has a slightly different speed and size.
    pub fn one_build(&self, files: &[Compile], seed: u64) -> Vec<SimulatedTask> {
        let mut random = Random::new(seed);
        let task = |file: &Compile| {
            let file = file.stretched(random.between(0.88, 1.12), random.between(0.98, 1.02));
            SimulatedTask {
                threads: Threads::UpTo(self.cores),
                needs: file.needs.clone(),
                ..SimulatedTask::new(file.record(self.memory_scale))
            }
        };
        files.iter().map(task).collect()
    }
}

/// Arranges the compiles as compilers and databases have theirs. A quarter needs nothing. A small base makes a
/// generator, whose headers all libraries need, and six programs link two libraries each.
fn as_project(compiles: Vec<Compile>, random: &mut Random) -> Vec<Compile> {
    let area = |compile: &&Compile| compile.phases.iter().flat_map(|stage| &stage.mib).sum::<f64>() as u64;
    let heaviest = compiles.iter().max_by_key(area).expect("a project has files").phases[0].mib.clone();
    let (free_end, base_start) = (compiles.len() / 4, compiles.len() - 12);
    let (free, rest, base) = (0..free_end, free_end..base_start, base_start..compiles.len());
    let mut files: Vec<_> = compiles.iter().map(|compile| compile.stretched(2.0, 1.0)).collect();
    files.sort_by_cached_key(|_| random.between(0.0, 1.0).to_bits());
    for part in [&free, &rest, &base] {
        files[part.clone()].sort_by(|a, b| a.name.cmp(&b.name));
    }
    let command = |name: String, tool: &str, mib: Vec<f64>, needs: Vec<usize>| Compile {
        name,
        phases: vec![Stage { tool: tool.into(), arch: None, mib }],
        needs,
    };
    let generator = files.len();
    files.push(command("generator.exe".into(), "ld", vec![300.0; 8], base.clone().collect()));
    for table in 0..4 {
        let mib = vec![200.0; random.between(30.0, 61.0) as usize];
        files.push(command(format!("table{table}.h"), "generate", mib, vec![generator]));
    }
    let headers: Vec<_> = (generator + 1..files.len()).collect();
    files[rest.clone()].iter_mut().for_each(|file| file.needs.clone_from(&headers));
    let mut dealt: Vec<_> = rest.collect();
    dealt.sort_by_cached_key(|_| random.between(0.0, 1.0).to_bits());
    for program in 0..6 {
        let in_its_libraries = |(turn, _): &(usize, &usize)| [program, program / 2].contains(&(turn % 6));
        let libraries = dealt.iter().enumerate().filter(in_its_libraries).map(|(_, &at)| at);
        let needs = base.clone().chain(libraries).chain(free.clone().skip(program).step_by(6)).collect();
        let link = command(format!("program{program}.exe"), "ld", heaviest.clone(), needs);
        files.push(link.stretched(random.between(0.8, 2.0), random.between(0.8, 1.3)));
    }
    files
}

/// Gives the tasks the history that `earlier` left.
pub fn remember(tasks: &mut [SimulatedTask], earlier: &SimulatedBuild) {
    for (task, result) in tasks.iter_mut().zip(&earlier.tasks) {
        let record = |recording| Record { recording, ..task.actual.clone() };
        task.known = result.taught.clone().map(record).into_iter().collect();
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
