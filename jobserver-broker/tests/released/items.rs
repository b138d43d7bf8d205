//! Struct patterns without `..` and matches without `_` fail to compile if a field or a variant is added.

use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, SystemTime};

use jobserver_broker::budget::{Limits, Reading};
use jobserver_broker::cgroup::Placement;
use jobserver_broker::client::Address;
use jobserver_broker::event::*;
use jobserver_broker::history::History;
use jobserver_broker::monitor::Monitor;
use jobserver_broker::pool::{Pool, Tokens};
use jobserver_broker::process::{Process, Status};
use jobserver_broker::profile::Profile;
use jobserver_broker::profile::document::{Format, Line, Problem};
use jobserver_broker::protocol::*;
use jobserver_broker::quantity::*;
use jobserver_broker::raw_path::RawPath;
use jobserver_broker::recording::*;
use jobserver_broker::runtime::RuntimeDir;
use jobserver_broker::scheduler::*;
use jobserver_broker::simulator::*;
use jobserver_broker::state::StateDir;
use jobserver_broker::sys::{Caught, Lifeline, Reaped, Signals};
use jobserver_broker::unit::*;
use jobserver_broker::{broker, digest, journal, lock, output, pool, process, profile, runtime, state, sys};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each of these has this type.
macro_rules! typed {
    ($($item:expr => $type:ty;)*) => { $({ type Expected = $type; let _: Expected = $item; })* };
}

/// Each type has exactly these fields, or these at least if `[..]` follows them.
macro_rules! fields {
    ($($name:ident { $($field:ident: $type:ty),* } $([$rest:tt])?;)*) => {
        $(let _ = |$name { $($field,)* $($rest)? }: $name| { $(let _: $type = $field;)* };)*
    };
}

/// Each type has exactly these variants.
macro_rules! variants {
    ($($name:ident [$pattern:pat];)*) => {
        $(let _ = |value: $name| { use $name::*; match value { $pattern => {} } };)*
    };
}

/// Each type on the left has the traits on the right.
macro_rules! traits {
    ($($($type:ty),* => [$($bounds:tt)*];)*) => { $({ fn has<T: $($bounds)*>() {} $(has::<$type>();)* })* };
}

#[test]
fn constants_keep_their_values() {
    assert_eq!((LOG_VERSION, VERSION, pool::MOST_JOBS, Phase::MOST_SLICES), (1u32, 1u32, 4096u32, 64usize));
    assert_eq!(
        [Bytes::ZERO, Bytes::kib(1), Bytes::mib(1), Bytes::gib(1)].map(|it| it.0),
        [0, 1 << 10, 1 << 20, 1 << 30]
    );
    assert_eq!(digest::hex(["a"]), format!("{:016x}", digest::number([b"a"])));
}

const _: fn() = || {
    fields! {
        Entry { at: Millis, event: Event };
        Header { version: u32, build: BuildId, label: String, unix_time: u64, cores: u32, ceiling: Option<Ceiling> };
        Ceiling { jobs: u32, origin: String };
        Limit { size: Bytes, origin: String };
        Vitals { swap: Bytes, available: Bytes, pressure: Option<f32> };
        Unit { source: String, kind: Kind, compiler: String, archs: Vec<String>, flags: String };
        Phase { tool: String, arch: Option<String>, length: Millis, kib: Vec<u32> };
        Recording { phases: Vec<Phase>, cut_short: bool };
        Record { unit: Unit, source_size: u64, recording: Recording };
        Request { build: BuildId, unit: Unit, source_size: u64, route: Route, threads: Threads, known: Vec<Record> };
        Sample { total: Bytes, workers: Vec<Worker> };
        Worker { pid: i32, tool: String, arch: Option<String>, memory: Bytes };
        Room { builds: Vec<BuildId>, memory: Bytes, cores: u32 };
        Decision { actions: Vec<Action>, next_look: Duration, budgets: Vec<Bytes>, bindings: Vec<(BuildId, Binding)> };
        Task { actual: Record, known: Vec<Record>, route: Route, threads: Threads };
        Machine { memory: Bytes, cores: u32, window: usize, others: Vec<(Duration, Bytes)>, shim: Bytes } [..];
        Machine { spawn: Duration, lateness: Duration, pause_cost: Duration, seed: u64 } [..];
        Run { time: Duration, peak: Bytes, widest: u32, pauses: u32, retries: u32, kernel_kills: u32 } [..];
        Run { looks: u64, tasks: Vec<Fate> } [..];
        Fate { started: Duration, threads: u32, finished: Option<Duration>, taught: Option<Recording> } [..];
        Format { name: &'static str, version: u64, largest: Bytes, most_lines: usize };
        Reading { limit: Limit, used: Bytes, swap: Bytes };
        Process { pid: i32 } [..];
        Status { process: Process, name: String, parent: i32 };
        Caught { signal: Signal, from_terminal: bool };
        Reaped { pid: Pid, status: ExitStatus, largest: Bytes };
        Address { state: StateDir, runtime: RuntimeDir } [..];
        BuildSpec {
            id: BuildId, label: String, anchor: Process, owned_since: Option<Moment>, cores: u32,
            ceiling: Option<Ceiling>, budget: Option<Limit>, profile: Option<RawPath>
        };
        Moment { unix: Millis, uptime: Millis };
        JobSpec {
            unit: Unit, source_size: u64, route: Route, threads: Threads, running: bool,
            adopted: Option<Process>, temp_dir: Option<RawPath>, output: Option<RawPath>
        };
        Exit { success: bool, by_sigkill: bool, largest: Bytes, stops: Option<Process> };
        Wire { peer: i32 } [..];
    }
    variants! {
        Event [Began(Header { .. }) | Limited(Limit { .. }) | Expected { jobs: 0u32.. }
            | Queued { job: JobId(_), unit: Unit { .. }, route: _, length: _, peak: _ } | Started { job: _, threads: _ }
            | Phase { job: _, tool: _, arch: _ } | Paused { job: _ } | Resumed { job: _ }
            | Retried { job: _, killer: _, reached: _ } | Finished { job: _, outcome: _, peak: _ }
            | Bypassed { source: _, why: _ } | Bound { by: _ } | Sample { budget: _, held: _, jobs: _ }
            | Machine(Vitals { .. }) | Warning { text: _ } | Ended { status: _ } | Unknown];
        Route [Shim | Once | Adopted | Unwatched];
        Killer [Ramjob | Kernel];
        Outcome [Succeeded | Failed | OutOfMemory | Abandoned];
        Bypass [CacheHit | OtherShard];
        Binding [Memory | Cores | Ceiling | Dependencies];
        Kind [Compile | Link | Preprocess];
        Threads [Exactly(0u32..) | UpTo(0u32..)];
        Action [Start { job: JobId(_), threads: _ } | Pause(_) | Resume(_) | Kill(_)];
        ToBroker [Open(BuildSpec { .. }) | Abort | Close { status: _ } | Note(_, _) | Acquire(_, JobSpec { .. })
            | Exited(Exit { .. }) | Leave];
        ToClient [Opened { log: _ } | Closed | Grant { threads: _ } | Inside | Withdraw(Process { .. }) | Pause
            | Resume | Kill | Again | Final | Warn(_) | Abort];
    }
    traits! {
        Bytes, Millis, JobId, BuildId, Kind => [Copy + Debug + Ord + Hash + Serialize + DeserializeOwned];
        Route, Killer, Outcome, Bypass, Binding, Threads, Moment, Process => [Copy + Debug + Eq + Serialize + DeserializeOwned];
        Entry, Event, Header, Vitals, BuildSpec, JobSpec, Exit, ToBroker, ToClient => [Clone + Debug + PartialEq + Serialize + DeserializeOwned];
        Ceiling, Limit, Unit, Phase, Recording, Record, RawPath, StateDir, RuntimeDir, Address => [Clone + Debug + Eq + Serialize + DeserializeOwned];
        Sample, Worker, Room, Action, Decision, Profile, Reading, Placement => [Clone + Debug + Eq];
        Request, Task, Machine, Run, Fate, Format => [Clone + Debug];
        Bytes, Millis, Kind, Unit, Route, Binding, Vitals, Recording, Sample, Decision, Scheduler, Run, Fate, Profile => [Default];
        Bytes, Millis, BuildId, Profile => [Display];
        Scheduler, Wire, History, Limits, Monitor, Pool, Estimate => [Send + Sync];
        Process, Unit => [Hash];
        BadSize, profile::Error, profile::document::Error, Problem => [std::error::Error + Send + Sync];
        Bytes => [std::str::FromStr<Err = BadSize> + std::iter::Sum + std::ops::Add + std::ops::AddAssign + std::ops::Sub];
        Millis => [From<Duration> + Into<Duration>];
        RawPath => [AsRef<Path> + std::ops::Deref<Target = Path>];
        Profile => [Extend<Record> + FromIterator<Record>];
        Wire, Signals => [AsFd];
    }
    typed! {
        (Bytes(0), Millis(0), JobId(0), BuildId(0), RawPath(PathBuf::new())) => (Bytes, Millis, JobId, BuildId, RawPath);
        (Bytes::scaled, Bytes::as_mib, Millis::as_secs) => (fn(Bytes, f64) -> Bytes, fn(Bytes) -> f64, fn(Millis) -> f64);
        (Unit::can_thread, Phase::peak) => (fn(&Unit) -> bool, fn(&Phase) -> Bytes);
        (Recording::peak, Recording::length) => (fn(&Recording) -> Bytes, fn(&Recording) -> Millis);
        [Scheduler::submit, Scheduler::rejoin] => [fn(&mut Scheduler, Duration, JobId, Request); 2];
        Scheduler::observe => fn(&mut Scheduler, Duration, JobId, &Sample);
        Scheduler::requeue => fn(&mut Scheduler, Duration, JobId, Killer) -> bool;
        Scheduler::finish => fn(&mut Scheduler, Duration, JobId, Outcome, Bytes) -> Option<Recording>;
        Scheduler::decide => fn(&mut Scheduler, Duration, &[Room]) -> Decision;
        (Task::new, Machine::new, Run::finished) => (fn(Record) -> Task, fn(Bytes, u32) -> Machine, fn(&Run) -> bool);
        simulate => fn(&[Task], &Machine) -> Run;
        [floor, reserving_peaks] => [fn(&[Task], &Machine) -> Duration; 2];
        fixed => fn(&[Task], &Machine, u32) -> Option<Duration>;
        best_fixed => fn(&[Task], &Machine) -> Option<(u32, Duration)>;
        (Dice::new, Dice::between) => (fn(u64) -> Dice, fn(&mut Dice, f64, f64) -> f64);
        Estimate::new => fn(&[&Record], Bytes, u32) -> Estimate;
        (Estimate::scheduled, Estimate::fixed) => (fn(&Estimate) -> Option<Duration>, fn(&Estimate, u32) -> Option<Duration>);
        (History::new, History::about) => (fn(&StateDir) -> History, fn(&History, &str) -> Vec<Record>);
        History::save => fn(&History, &Record) -> io::Result<()>;
        |history| history.records().next() => fn(&History) -> Option<Record>;
        (journal::logs, journal::is_live) => (fn(&StateDir) -> Vec<PathBuf>, fn(&Path) -> bool);
        lock::within => fn(&File, Duration) -> io::Result<()>;
        (Profile::read, Profile::merge) => (fn(PathBuf) -> Result<Profile, profile::Error>, fn(&mut Profile, Profile));
        Profile::write => fn(&Profile, PathBuf) -> Result<(), profile::Error>;
        |profile| profile.records().chain(profile.about("")).next() => fn(&Profile) -> Option<&Record>;
        |format, path, take| format.read(path, take) => fn(&Format, &Path, fn(Line<'_>) -> Result<(), Problem>) -> Result<(), profile::Error>;
        |format, text| format.scan(text, |_| Ok(())) => fn(&Format, &[u8]) -> Result<(), Problem>;
        Format::write => fn(&Format, &Path, &str) -> Result<(), profile::document::Error>;
        |line| (line.is_header, line.parse(), line.refuse("")) => fn(&Line<'_>) -> (bool, Result<u8, Problem>, Problem);
        |error| error.problem => fn(profile::Error) -> Problem;
        [Problem::Empty, Problem::Foreign(""), Problem::Newer { found: 2, known: 1 }, Problem::TooLarge(String::new())] => [Problem; 4];
        [Problem::Io(io::Error::other("")), Problem::BadLine { number: 1, what: String::new() }] => [Problem; 2];
        (RuntimeDir::locate, RuntimeDir::path) => (fn() -> io::Result<RuntimeDir>, fn(&RuntimeDir) -> &Path);
        RuntimeDir::ensure => fn(&RuntimeDir) -> io::Result<()>;
        (runtime::machine, runtime::scratch_name, runtime::sweep) => (fn() -> String, fn(i32, u64) -> String, fn(&Path));
        (StateDir::locate, StateDir::path) => (fn() -> io::Result<StateDir>, fn(&StateDir) -> &Path);
        (StateDir::at, state::make_private) => (fn(&Path) -> io::Result<StateDir>, fn(&Path) -> io::Result<()>);
        (Limits::own, Limits::new) => (fn() -> Limits, fn(&Path, Option<&Placement>) -> Limits);
        |limits| limits.read().next() => fn(&Limits) -> Option<(Option<&Path>, Reading)>;
        (Limits::tightest, Limits::oom_kills) => (fn(&Limits) -> Option<Reading>, fn(&Limits) -> Option<u64>);
        (Reading::available, Placement::of) => (fn(&Reading) -> Bytes, fn(&Path, &str) -> Option<Placement>);
        (Monitor::new, Monitor::read) => (fn(&Path, &str) -> Monitor, fn(&mut Monitor) -> Option<Vitals>);
        (Status::of, Process::current, Process::number) => (fn(i32) -> Option<Status>, fn() -> Process, fn(Process) -> u64);
        (Process::is_alive, Process::descendants) => (fn(Process) -> bool, fn(Process) -> Vec<Process>);
        (Process::signal, Process::signal_tree) => (fn(Process, Signal) -> bool, fn(Process, Signal));
        |process| process.children().chain(process::lineage(1i32)).next() => fn(Process) -> Option<Status>;
        (process::arguments_of, process::children_of) => (fn(i32) -> Vec<OsString>, fn(i32) -> Vec<i32>);
        (process::initial_variable, process::link_of) => (fn(i32, &str) -> Option<String>, fn(i32, &str) -> Option<PathBuf>);
        (Signals::catch, Signals::next) => (fn(&[Signal]) -> io::Result<Signals>, fn(&Signals) -> Option<Caught>);
        (sys::yield_to, sys::try_reap) => (fn(Signal), fn(Option<Pid>) -> Option<Reaped>);
        (Lifeline::new, Lifeline::tie, Lifeline::untie) => (fn() -> io::Result<Lifeline>, fn(&Lifeline, Pid), fn(&Lifeline));
        (sys::pidfd_open, sys::pidfd_signal) => (fn(Pid) -> io::Result<OwnedFd>, fn(&OwnedFd, Signal) -> bool);
        [sys::ending_with_us, sys::as_daemon] => [fn(&mut Command); 2];
        sys::inheritable_copy => fn(BorrowedFd<'_>, RawFd) -> io::Result<OwnedFd>;
        sys::window_size => fn(BorrowedFd<'_>) -> Option<nix::libc::winsize>;
        broker::serve => fn(UnixListener, &Address) -> io::Result<()>;
        (Address::new, Address::socket) => (fn(StateDir) -> io::Result<Address>, fn(&Address) -> PathBuf);
        Address::connect => fn(&Address) -> io::Result<Wire>;
        (output::written_since, output::discard_if_written_since) => (fn(&Path, SystemTime) -> bool, fn(&Path, SystemTime));
        (Pool::create, Pool::open) => (fn(&Path, u32) -> io::Result<Pool>, fn(&Path) -> io::Result<Pool>);
        (Pool::descriptors, Tokens::jobs) => (fn(&Pool) -> String, fn(&Tokens) -> u32);
        Tokens::take => fn(&Path, u32) -> io::Result<Tokens>;
        (BuildSpec::width, Moment::now, uptime) => (fn(&BuildSpec) -> u32, fn() -> Moment, fn() -> Duration);
        (Wire::new, Wire::send) => (fn(UnixStream) -> io::Result<Wire>, fn(&Wire, &ToBroker) -> io::Result<()>);
        Wire::receive => fn(&mut Wire) -> io::Result<Vec<ToClient>>;
    }
};
