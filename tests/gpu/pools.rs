//! The workers of a process pool, which cannot be retried, and live until the pool's last job is done.

use crate::{Journal, gated, with_a_gpu};

/// Like torch, the workers keep their memory until the cache is emptied. The first job outlasts one such order.
const POOL: &str = r#"
import job, multiprocessing, os, sys, types
busy = []
def empty_cache():
    job.note("emptied")
    if not busy: job.free()
sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True, empty_cache=empty_cache)
def work(name):
    job.note(f"start {name}")
    job.hold("[ $(grep -c ^start nvml/journal) = 2 ]")
    os.open("/dev/nvidiactl", os.O_RDONLY)
    os.environ["CUDA_VISIBLE_DEVICES"] = (job.ROOT / "gpus").read_text().split()[0]
    busy.append(name)
    job.allocate(6000, name)
    job.hold("grep -q ^emptied nvml/journal")
    return busy.pop()
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(pool.map(work, "ab", 1))
"#;

#[test]
#[ignore = "needs tests/run"]
fn the_workers_of_a_pool_take_turns() {
    for method in ["fork", "spawn"] {
        let project = with_a_gpu();
        let run = gated(
            project.write("pool.py", POOL),
            &format!("mkdir /dev/shm; ramjob run --gpu -- python3 pool.py {method}"),
        );
        run.ok().says("['a', 'b']").says("GPU 0 (Stand-in): 2 tasks");
        assert_eq!(Journal::take(&project).fullest(), 6000);
    }
}

/// Two workers take one job each, in each of ROUNDS rounds. A job leaves its worker with KEPT MiB.
const ROUNDS: &str = r#"
import job, multiprocessing, os, sys, time
rounds, kept = map(int, sys.argv[1:])
os.environ["CUDA_VISIBLE_DEVICES"] = (job.ROOT / "gpus").read_text().split()[0]
def work(number):
    job.note("start")
    while (job.ROOT / "journal").read_text().count("start") < 2 * number: time.sleep(0.1)
    os.open("/dev/nvidiactl", os.O_RDONLY)
    job.allocate(6000, "job")
    time.sleep(0.5)
    job.allocate(kept, "rest", 6000)
with multiprocessing.get_context("fork").Pool(2) as pool:
    for number in range(1, rounds + 1): pool.map(work, [number] * 2, 1)
"#;

#[test]
#[ignore = "needs tests/run"]
fn workers_that_have_both_been_on_the_gpu_still_take_turns() {
    let project = with_a_gpu();
    gated(project.write("pool.py", ROUNDS), "mkdir /dev/shm; ramjob run --gpu -- python3 pool.py 2 100").ok();
    let journal = Journal::take(&project);
    assert_eq!((journal.count("took job"), journal.fullest()), (4, 6100));
}

#[test]
#[ignore = "needs tests/run"]
fn a_worker_that_keeps_its_memory_is_moved_to_the_host_with_consent() {
    let project = with_a_gpu();
    let script = "mkdir /dev/shm; RAMJOB_BUDGET=8G ramjob run --gpu --gpu-pause -- python3 pool.py 1 6000";
    gated(project.write("pool.py", ROUNDS), script).ok();
    let journal = Journal::take(&project);
    assert_eq!((journal.count("took job"), journal.count("moved"), journal.fullest()), (2, 1, 6000));
}

/// Each worker looks settled at a small size, and grows once the other has joined it, or has not for a while. The
/// larger job grows last, so a run in which it fails never shows its size.
const LATE: &str = r#"
import job, multiprocessing, os, time
os.environ["CUDA_VISIBLE_DEVICES"] = (job.ROOT / "gpus").read_text().split()[0]
def await_notes(text, count, seconds):
    end = time.monotonic() + seconds
    while (job.ROOT / "journal").read_text().count(text) < count and time.monotonic() < end: time.sleep(0.2)
def work(mib):
    job.note("start")
    await_notes("start", 2, 60)
    os.open("/dev/nvidiactl", os.O_RDONLY)
    job.allocate(800, "model")
    await_notes("took model", 2, float(os.environ["PATIENCE"]))
    if mib == 8000: await_notes("took job", 1, 2)
    try: job.allocate(mib, "job", 800)
    finally: job.note("tried")
    await_notes("tried", 2, 1)
    job.allocate(100, "rest", mib)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool: pool.map(work, [3000, 8000], 1)
"#;

#[test]
#[ignore = "needs tests/run"]
fn a_pool_whose_workers_grow_late_works_on_its_second_run() {
    let project = with_a_gpu();
    let run = |patience| {
        let script = format!("mkdir /dev/shm; PATIENCE={patience} ramjob run --gpu -- python3 pool.py");
        gated(project.write("pool.py", LATE), &script)
    };
    run(60).exits(1).says("CUDA out of memory").says("run the command again");
    assert_eq!(Journal::take(&project).count("short"), 1);
    run(4).ok();
    assert!(Journal::take(&project).fullest() <= 8100);
}

#[test]
#[ignore = "needs tests/run"]
fn what_workers_keep_between_jobs_is_moved_to_the_host_when_it_leaves_too_little() {
    let project = with_a_gpu();
    let three = ROUNDS
        .replace("< 2 * number", "< 3 * number")
        .replace("Pool(2)", "Pool(3)")
        .replace("] * 2", "] * 3");
    let script = "mkdir /dev/shm; RAMJOB_BUDGET=8G ramjob run --gpu --gpu-pause -- python3 pool.py 1 2300";
    gated(project.write("pool.py", three), script).ok().never_says("other programs").never_says("failed");
    let journal = Journal::take(&project);
    assert_eq!((journal.count("took job"), journal.count("moved"), journal.fullest()), (3, 1, 8300));
}

/// Once a worker is paused, the parent continues it as `fg` does, just as two more jobs come.
const CONTINUED: &str = r#"
import job, multiprocessing, os, signal, time
os.environ["CUDA_VISIBLE_DEVICES"] = (job.ROOT / "gpus").read_text().split()[0]
def start():
    os.open("/dev/nvidiactl", os.O_RDONLY)
    job.allocate(300, "context")
def work(_):
    job.allocate(6000, "job", 300)
    time.sleep(0.5)
    job.allocate(300, "rest", 6000)
with multiprocessing.get_context("fork").Pool(2, start) as pool:
    pool.apply(work, [0])
    workers = [child.pid for child in multiprocessing.active_children()]
    job.hold(f"[ $(grep -c '^took context' nvml/journal) = 2 ] && ps -o stat= {workers[0]} {workers[1]} | grep -q T")
    results = pool.map_async(work, range(2), 1)
    while not results.ready():
        for worker in workers: os.kill(worker, signal.SIGCONT)
        time.sleep(0.02)
    results.get()
"#;

#[test]
#[ignore = "needs tests/run"]
fn a_paused_worker_takes_no_job_when_another_program_continues_it() {
    let project = with_a_gpu();
    gated(project.write("pool.py", CONTINUED), "mkdir /dev/shm; ramjob run --gpu -- python3 pool.py").ok();
    let journal = Journal::take(&project);
    assert_eq!((journal.count("took job"), journal.fullest()), (3, 6300));
}
