//! The gate's rules at their boundaries. The real memory monitor reads made-up /proc and cgroup trees.
//!
//! "The floor" in a test's name is the narrowest that a build can be: one task, on one thread.

use std::fs;

use harness::Outcome;
use jobserver_broker::model::{Bypass, Event, Route, TaskId, Unit, UnitKind};
use platform::memory::Monitor;
use tempfile::TempDir;

use crate::story::{Story, unit};

/// Sizes here are in KiB, the unit of /proc/meminfo.
const GIB: u64 = 1 << 20;
const SWAP_AT_START: u64 = 3 * GIB;

#[derive(Clone, Copy)]
enum Place {
    Host,
    CgroupV1,
    CgroupV2,
}

/// A build with a limit of 16 GiB, whose log gets its readings of the machine from the real monitor.
struct Watched {
    place: Place,
    root: TempDir,
    monitor: Option<Monitor>,
    story: Story,
}

impl Watched {
    fn new(place: Place) -> Self {
        let mut watched = Self { place, root: TempDir::new().unwrap(), monitor: None, story: Story::new() };
        watched.reads(0, 15 * GIB);
        watched
    }

    /// Makes the tree show `available` memory, and `swap` more swap than at the start. Then logs a reading.
    fn reads(&mut self, swap: u64, available: u64) -> &mut Story {
        let meminfo = |total, available, swap| {
            let free = 64 * GIB - swap;
            format!(
                "MemTotal: {total} kB\nMemAvailable: {available} kB\nSwapTotal: {} kB\nSwapFree: {free} kB\n",
                64 * GIB
            )
        };
        let bytes = |kib: u64| format!("{}\n", kib << 10);
        // A container's host has plenty of memory, and other programs that swap heavily. The gate must ignore both.
        let host = (
            "proc/meminfo",
            meminfo(256 * GIB, 200 * GIB, if self.monitor.is_some() { 40 * GIB } else { 0 }),
        );
        let (swap, used) = (SWAP_AT_START + swap, 16 * GIB - available);
        let files = match self.place {
            Place::Host => vec![("proc/meminfo", meminfo(16 * GIB, available, swap))],
            Place::CgroupV1 => vec![
                host,
                ("proc/self/cgroup", "4:memory:/job\n".to_owned()),
                ("sys/fs/cgroup/memory/job/memory.limit_in_bytes", bytes(16 * GIB)),
                ("sys/fs/cgroup/memory/job/memory.usage_in_bytes", bytes(used)),
                ("sys/fs/cgroup/memory/job/memory.stat", format!("total_swap {}", bytes(swap))),
            ],
            Place::CgroupV2 => vec![
                host,
                ("proc/self/cgroup", "0::/job\n".to_owned()),
                ("sys/fs/cgroup/job/memory.max", bytes(16 * GIB)),
                ("sys/fs/cgroup/job/memory.current", bytes(used)),
                ("sys/fs/cgroup/job/memory.stat", "inactive_file 0\n".to_owned()),
                ("sys/fs/cgroup/job/memory.swap.current", bytes(swap)),
            ],
        };
        for (name, text) in files {
            let path = self.root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let monitor = self.monitor.get_or_insert_with(|| Monitor::under(self.root.path(), "self"));
        self.story.after(1).then(Event::Machine(monitor.read().unwrap()))
    }
}

/// Runs a case on the host and in both kinds of container, and checks the verdict and exit status.
#[track_caller]
fn everywhere(verdict: &str, flags: &str, case: impl Fn(&mut Watched)) -> [Outcome; 3] {
    [Place::Host, Place::CgroupV1, Place::CgroupV2].map(|place| {
        let mut build = Watched::new(place);
        case(&mut build);
        let report = build.story.end().report(&format!("--gate {flags}"));
        report.says(&format!("ramjob: gate {verdict}:")).exits(if verdict == "failed" { 3 } else { 0 });
        report
    })
}

fn two_wide(swap: u64, available: u64) -> impl Fn(&mut Watched) {
    move |build| {
        build.story.start(1, "a.cu").start(2, "b.cu");
        build.reads(swap, available).finish(1, 1).finish(2, 1);
        build.reads(0, 15 * GIB);
    }
}

#[test]
fn no_swap_passes_however_little_memory_was_left() {
    everywhere("passed", "", two_wide(0, 1));
}

#[test]
fn any_swap_warns() {
    everywhere("warning", "", two_wide(1, 10 * GIB));
    everywhere("warning", "", two_wide(GIB * 3 / 10, 10 * GIB));
}

#[test]
fn it_takes_both_thresholds_to_fail() {
    everywhere("warning", "", two_wide(GIB, 2 * GIB - 1));
    everywhere("warning", "", two_wide(GIB + 1, 2 * GIB));
    everywhere("failed", "", two_wide(GIB + 1, 2 * GIB - 1));
}

#[test]
fn a_failure_names_the_build_its_figures_and_less_parallelism_before_shards() {
    for report in everywhere("failed", "--label 'cu13 wheel'", two_wide(5 * GIB / 2, GIB / 2)) {
        report.says("gate failed: cu13 wheel swapped 2.5 GiB").says("available memory fell to 512 MiB");
        report.says("Lower --budget or --jobs (swap grew with 2 jobs at once); if that is too slow, split");
    }
}

#[test]
fn the_thresholds_need_not_be_crossed_at_one_moment() {
    everywhere("failed", "", |build| {
        build.story.start(1, "a.cu").start(2, "b.cu");
        build.reads(0, GIB);
        build.reads(2 * GIB, 8 * GIB);
    });
}

#[test]
fn swap_adds_up_over_a_broker_that_is_replaced() {
    let mut story = Story::new();
    let began = Event::Began(story.header.clone());
    story.start(1, "a.cu").start(2, "b.cu").machine(600, 1000).then(began);
    story.start(3, "a.cu").start(4, "b.cu").machine(0, 1000).machine(600, 1000).finish(3, 1).finish(4, 1);
    story.end().report("--gate").exits(3).says("swapped 1.2 GiB");
}

#[test]
fn the_thresholds_can_be_set() {
    everywhere("failed", "--gate-swap 256M --gate-available 11G", two_wide(GIB * 3 / 10, 10 * GIB));
    everywhere("warning", "--gate-swap 4G", two_wide(4 * GIB, GIB));
    everywhere("warning", "--gate-available 1G", two_wide(4 * GIB, GIB));
    Story::new().report("--gate --gate-swap lots").refuses("--gate-swap: \"lots\"").exits(2);

    let project = Story::new().start(1, "a.cu").start(2, "b.cu").machine(300, 100).end().project();
    project.write("ramjob.toml", "gate_swap = 0\n").sh("ramjob report log.jsonl --gate").exits(3);
    project.sh("RAMJOB_GATE_SWAP=300M ramjob report log.jsonl --gate").ok();
}

#[test]
fn swap_at_the_floor_warns_whatever_the_amount() {
    let reports = everywhere("warning", "", |build| {
        build.story.start(1, "small.cu").start(2, "huge.cu").finish(1, 1);
        build.reads(0, 8 * GIB);
        build.reads(30 * GIB, 1).finish(2, 1).start(3, "c.cu").start(4, "d.cu");
        // The swap stays in use as the build widens again, but does not grow.
        build.reads(30 * GIB, 8 * GIB);
    });
    reports[0].says("already at one compile and one thread").never_says("--shard");
}

#[test]
fn two_nvcc_threads_are_not_the_floor() {
    let reports = everywhere("failed", "", |build| {
        build.story.queue(1, "a.cu").grant(1, 2);
        build.reads(2 * GIB, GIB);
    });
    reports[0].says("Set nvcc_threads to 1");
}

#[test]
fn a_paused_compile_beside_the_running_one_is_not_the_floor() {
    everywhere("failed", "", |build| {
        build.story.start(1, "a.cu").start(2, "b.cu").then(Event::Paused { job: TaskId(2) });
        build.reads(0, 8 * GIB);
        build.reads(2 * GIB, GIB);
    });
}

#[test]
fn a_second_compile_between_two_readings_is_not_the_floor() {
    everywhere("failed", "", |build| {
        build.story.start(1, "a.cu").start(2, "b.cu").finish(2, 1);
        build.reads(2 * GIB, GIB);
    });
}

#[test]
fn growth_off_the_floor_counts_even_below_an_earlier_peak() {
    everywhere("failed", "", |build| {
        build.story.start(1, "huge.cu");
        build.reads(4 * GIB, GIB).finish(1, 1);
        build.reads(0, 15 * GIB).start(2, "b.cu").start(3, "c.cu");
        build.reads(3 * GIB, GIB);
    });
}

#[test]
fn compiling_nothing_fails_and_a_link_or_a_cache_look_up_is_nothing() {
    for kind in [None, Some(UnitKind::Link), Some(UnitKind::Preprocess)] {
        let reports = everywhere("failed", "", |build| {
            if let Some(kind) = kind {
                build.story.queue_as(1, Unit { kind, ..unit("a") }, Route::Shim).grant(1, 1).finish(1, 1);
            }
        });
        reports[0].says("demo compiled nothing").says("nothing was compiled");
    }
}

#[test]
fn a_cache_hit_counts_as_compiled_and_another_shards_file_does_not() {
    for (verdict, why) in [("passed", Bypass::CacheHit), ("failed", Bypass::OtherShard)] {
        everywhere(verdict, "", |build| {
            build.story.then(Event::Bypassed { source: "a.cu".to_owned(), why });
        });
    }
}

#[test]
fn a_log_without_readings_does_not_pass() {
    let report = Story::new().start(1, "a.cu").finish(1, 1).end().report("--gate --json");
    report.ok().says("no readings").says(r#""verdict": "warn""#);
}
