use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use jobserver_broker::budget::Limits;
use jobserver_broker::cgroup::Placement;
use jobserver_broker::client::Address;
use jobserver_broker::event::{Binding, Ceiling, Entry, Event, Limit, Outcome, Route};
use jobserver_broker::pool::{Pool, Tokens};
use jobserver_broker::process::{self, Process};
use jobserver_broker::protocol::{BuildSpec, Exit, JobSpec, Moment, ToBroker, ToClient, Wire};
use jobserver_broker::quantity::{BuildId, Bytes, JobId};
use jobserver_broker::scheduler::{Action, Request, Room, Sample, Scheduler, Threads, Worker};
use jobserver_broker::state::StateDir;
use jobserver_broker::unit::Unit;

fn unit() -> Unit {
    Unit { source: "a.cpp".into(), compiler: "gcc 12.2.0".into(), ..Unit::default() }
}

#[test]
fn the_scheduler_obeys_each_room_and_records_the_workers() {
    let (mut scheduler, seconds) = (Scheduler::default(), Duration::from_secs);
    let room = |builds: &[u64], gib, cores| Room {
        builds: builds.iter().copied().map(BuildId).collect(),
        memory: Bytes::gib(gib),
        cores,
    };
    for (job, build) in [(1, 1), (2, 1), (3, 2)] {
        let (route, threads, known) = (Route::Shim, Threads::Exactly(1), Vec::new());
        scheduler.submit(
            seconds(0),
            JobId(job),
            Request { build: BuildId(build), unit: unit(), source_size: 1, route, threads, known },
        );
    }
    let decision = scheduler.decide(seconds(1), &[room(&[1, 2], 16, 8), room(&[1], 8, 1)]);
    assert_eq!(decision.actions, [1, 3].map(|job| Action::Start { job: JobId(job), threads: 1 }));
    assert_eq!(decision.budgets.iter().map(|budget| budget.0 >> 30).collect::<Vec<_>>(), [15, 7]);
    assert_eq!(decision.bindings, [(BuildId(1), Binding::Cores), (BuildId(2), Binding::Dependencies)]);

    let worker = Worker { pid: 7, tool: "cc1plus".into(), arch: None, memory: Bytes::mib(90) };
    scheduler.observe(seconds(2), JobId(1), &Sample { total: Bytes::mib(100), workers: vec![worker] });
    let recording = scheduler.finish(seconds(3), JobId(1), Outcome::Succeeded, Bytes::ZERO).unwrap();
    assert_eq!((recording.phases[0].tool.as_str(), recording.peak()), ("cc1plus", Bytes::mib(100)));
}

#[test]
fn a_broker_serves_the_released_messages_and_writes_the_released_events() {
    let state = tempfile::tempdir().unwrap();
    let address = Address::new(StateDir::at(state.path()).unwrap()).unwrap();
    let (listener, served) = (UnixListener::bind(address.socket()).unwrap(), address.clone());
    let broker = thread::spawn(move || jobserver_broker::broker::serve(listener, &served));
    let ask = |wire: &mut Wire, message| {
        wire.send(&message).unwrap();
        std::iter::repeat_with(|| wire.receive::<ToClient>().unwrap())
            .find_map(|mut answers| answers.pop())
            .unwrap()
    };
    // The broker serves until its build's anchor has ended, which this does when its input closes.
    let mut anchor = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let budget = Limit { size: Bytes::gib(1), origin: "my own budget".into() };
    let ceiling = Some(Ceiling { jobs: 1, origin: "my own ceiling".into() });
    let build = BuildSpec {
        id: BuildId(1),
        label: "old".into(),
        anchor: process::Status::of(anchor.id() as i32).unwrap().process,
        owned_since: Some(Moment::now()),
        cores: 2,
        ceiling: ceiling.clone(),
        budget: Some(budget.clone()),
        profile: None,
    };
    let (route, threads) = (Route::Unwatched, Threads::Exactly(1));
    let job = JobSpec {
        unit: unit(),
        source_size: 1,
        route,
        threads,
        running: false,
        adopted: None,
        temp_dir: None,
        output: None,
    };

    let [mut supervisor, mut shim] = [(); 2].map(|()| address.connect().unwrap());
    assert_eq!(shim.peer, std::process::id() as i32);
    let ToClient::Opened { log: Some(log) } = ask(&mut supervisor, ToBroker::Open(build.clone())) else {
        panic!("no log")
    };
    assert_eq!(ask(&mut shim, ToBroker::Acquire(build, job)), ToClient::Grant { threads: 1 });
    let failure =
        Exit { success: false, by_sigkill: false, largest: Bytes::ZERO, stops: Some(Process::current()) };
    assert_eq!(ask(&mut shim, ToBroker::Exited(failure)), ToClient::Final);
    assert_eq!(ask(&mut supervisor, ToBroker::Close { status: 3 }), ToClient::Closed);
    drop((supervisor, shim));
    anchor.wait().unwrap();
    broker.join().unwrap().unwrap();

    let event = |line| serde_json::from_str::<Entry>(line).unwrap().event;
    let text = fs::read_to_string(log).unwrap();
    let events: Vec<_> = text.lines().map(event).collect();
    assert!(matches!(&events[0], Event::Began(header) if header.ceiling == ceiling), "{text}");
    assert!(
        events.contains(&Event::Limited(budget)) && events.contains(&Event::Ended { status: Some(3) }),
        "{text}"
    );
}

#[test]
fn limits_come_with_their_directories_and_their_origins_as_text() {
    let root = tempfile::tempdir().unwrap();
    let group = root.path().join("sys/fs/cgroup");
    [&group, &root.path().join("proc/self")].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    for (file, text) in [
        ("proc/meminfo", "MemTotal: 4194304 kB\nMemAvailable: 4194304 kB\n"),
        ("proc/self/cgroup", "0::/\n"),
        ("sys/fs/cgroup/memory.max", "1073741824\n"),
        ("sys/fs/cgroup/memory.current", "0\n"),
    ] {
        fs::write(root.path().join(file), text).unwrap();
    }
    let limits = Limits::new(root.path(), Placement::of(root.path(), "self").as_ref());
    let read: Vec<_> = limits
        .read()
        .map(|(dir, reading)| (dir.is_some_and(|it| it == group), reading.limit.origin))
        .collect();
    assert_eq!(read[0], (false, "the machine's memory".to_owned()));
    assert!(read[1].0 && read[1].1.starts_with("cgroup memory.max in "), "{read:?}");
    assert_eq!(limits.tightest().unwrap().available(), Bytes::gib(1));
}

#[test]
fn processes_and_tokens_work_by_raw_ids_and_paths() {
    let own = process::lineage(std::process::id() as i32).next().unwrap();
    assert_eq!((own.process, own.parent), (Process::current(), std::os::unix::process::parent_id() as i32));
    assert_eq!(process::link_of(own.process.pid, "exe"), std::env::current_exe().ok());

    let dir = tempfile::tempdir().unwrap();
    let _pool = Pool::create(&dir.path().join("fifo"), 3).unwrap();
    assert_eq!(Tokens::take(&dir.path().join("fifo"), 8).unwrap().jobs(), 3);
}
