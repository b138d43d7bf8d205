//! Small random build graphs, built with and without ramjob. They have failures, pipes, locks, recursion, time limits,
//! terminals, background jobs, signals, and heavy steps that fit together in a real memory limit.
//!
//! `GRAPH_RUNS` is how many there are, and `PROPTEST_RNG_SEED` the first one's seed.

use std::fmt::Write;

use harness::{Project, project, seeds};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::snapshot::Snapshot;
use crate::{WAYS, until_exists};

/// The limit around a graph with heavy steps, and what those hold in all.
const LIMIT_MIB: u64 = 200;
const HEAVY_MIB: u32 = 120;

/// Runs a build tool as a script does that handles SIGHUP, and then waits for the jobs left in the background.
const TOP_SCRIPT: &str = r#"trap : HUP; "$@"; status=$?
    while ls ../busy* >/dev/null 2>&1; do sleep 0.05; done; exit $status"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Compile,
    Error,
    /// A compile that must fail, for its command to succeed.
    ExpectedError,
    /// A compile whose failure its command hides.
    IgnoredError,
    /// No compiler at all.
    Script,
    /// Two compilers, joined by a pipe or by a FIFO.
    Pipe,
    Fifo,
    /// A lock around the compiler's shim, or inside the compile.
    OuterLock,
    InnerLock,
    /// A compile that calls a compiler, with its environment cleared.
    Nested,
    SubMake,
    SubNinja,
    /// A compile with a time limit, beside one that keeps its core until the first is done.
    Timed,
    /// A compile that asks on the terminal, if the build has one.
    Prompt,
    /// A compile that leaves a job running, which prints and writes a file afterwards.
    Background,
    /// A compile whose messages nobody reads.
    Unread,
    /// Commands that read a long pipe, and write to one that closes.
    Stream,
    /// A command that handles a signal.
    Signalled,
    /// A command that sends the whole build a signal, which that handles.
    Hangup,
    /// These take memory: a compile, a script, a test with a time limit, and a command of `ramjob exec`.
    HeavyCompile,
    HeavyScript,
    HeavyTest,
    HeavyExec,
    /// A server that holds its memory until a heavy client has ended.
    HeavyServer,
}

const HEAVY: [Kind; 5] =
    [Kind::HeavyCompile, Kind::HeavyScript, Kind::HeavyTest, Kind::HeavyExec, Kind::HeavyServer];

fn kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    let special = vec![
        ExpectedError, IgnoredError, Script, Pipe, Fifo, OuterLock, InnerLock, Nested, SubMake, SubNinja,
    ];
    let surroundings = vec![Timed, Prompt, Background, Unread, Stream, Signalled, Hangup];
    prop_oneof![
        6 => Just(Compile),
        1 => Just(Error),
        6 => prop::sample::select(special),
        7 => prop::sample::select(surroundings),
        4 => prop::sample::select(HEAVY.to_vec()),
    ]
}

/// Writes node `n`'s files, and returns its command. The source fails if it runs before its `inputs` exist.
/// A heavy node takes `mib`. `$EXEC` is empty in a plain build.
fn command(project: &Project, n: usize, kind: Kind, inputs: &str, mib: u32) -> String {
    let hog = format!("hog {mib} {} 100", 50 + n * 20);
    let body = match kind {
        Kind::Error | Kind::ExpectedError | Kind::IgnoredError => "rm $object; exit 1".into(),
        Kind::InnerLock => "flock ../lock hog 2 0 20".into(),
        Kind::Fifo => format!("cat ../fifo{n}"),
        Kind::Nested => "env -i PATH=$PATH TRACE=$TRACE RAMJOB_STATE_DIR=$RAMJOB_STATE_DIR ramjob g++ -c empty.cpp -o /dev/null".into(),
        Kind::Prompt => r#"[ -z "$HAS_TERMINAL" ] || [ "$(head -n1 </dev/tty)" = yes ]"#.into(),
        Kind::Background => {
            format!("touch ../busy{n}; (sleep 0.1; echo late words >&2; touch late{n}; rm ../busy{n}) &")
        }
        Kind::Unread => "sleep 0.1".into(),
        Kind::HeavyCompile | Kind::HeavyScript | Kind::HeavyTest | Kind::HeavyExec => hog,
        Kind::HeavyServer => format!("hog {} 100 0", mib / 2),
        _ => String::new(),
    };
    project.write(
        &format!("origin/s{n}.cpp"),
        format!("ls {inputs} . >/dev/null; echo {n} >> ../order; {body}"),
    );
    let compile = format!("g++ -c s{n}.cpp -o n{n}");
    match kind {
        Kind::ExpectedError => format!("! {compile} && touch n{n}"),
        Kind::IgnoredError => format!("{compile} || touch n{n}"),
        Kind::Script | Kind::HeavyScript => format!("sh s{n}.cpp && touch n{n}"),
        Kind::Pipe => {
            format!("gcc -E -xc /dev/null | gcc -S -xc - -o - | gcc -c -xassembler - -o p{n}.o && {compile}")
        }
        Kind::Fifo => {
            project.write(&format!("origin/w{n}.cpp"), format!("echo > ../fifo{n}"));
            format!("rm -f ../fifo{n} && mkfifo ../fifo{n} && (g++ -c w{n}.cpp -o w{n} & {compile}; wait)")
        }
        Kind::OuterLock => format!("flock ../lock {compile}"),
        Kind::SubMake => {
            project.write(&format!("origin/{n}.mk"), format!("n{n}:\n\t{compile}\n"));
            format!("make -f {n}.mk")
        }
        Kind::SubNinja => {
            project.write(
                &format!("origin/{n}.ninja"),
                format!("builddir = ../logs{n}\nrule r\n command = {compile}\nbuild n{n}: r\n"),
            );
            format!("ninja -f {n}.ninja")
        }
        Kind::Timed => {
            let busy = format!("touch ../on{n}; until [ -e ../off{n} ]; do hog 4 50 50; done");
            project.write(&format!("origin/w{n}.cpp"), busy);
            let timed = format!("{}; timeout 30 {compile}", until_exists(&format!("../on{n}")));
            format!("g++ -c w{n}.cpp -o w{n} & {timed}; status=$?; touch ../off{n}; wait; exit $status")
        }
        Kind::Unread => format!("{compile} 2>&1 | true; test -s n{n}"),
        Kind::Stream => format!("seq 30000 | $EXEC cksum > sum{n} && $EXEC yes | head -n 3 > n{n}"),
        Kind::Signalled => {
            let signal = ["HUP", "TERM", "USR1"][n % 3];
            let waits = until_exists(&format!("n{n}"));
            project.write(
                &format!("origin/{n}.sh"),
                format!("trap 'touch n{n}' {signal}; touch ../on{n}; {waits}"),
            );
            format!("$EXEC sh {n}.sh & {}; kill -{signal} $!; wait $!", until_exists(&format!("../on{n}")))
        }
        Kind::Hangup => format!("kill -HUP $TOP && {compile}"),
        Kind::HeavyTest => format!("timeout 30 sh s{n}.cpp && touch n{n}"),
        Kind::HeavyExec => format!("$EXEC sh s{n}.cpp && touch n{n}"),
        Kind::HeavyServer => {
            format!("hog {} 50 300000 & timeout 30 sh s{n}.cpp && touch n{n}; kill $!; test -e n{n}", mib / 2)
        }
        _ => compile,
    }
}

#[test]
#[ignore = "needs tests/run"]
fn random_graphs_end_the_same_way_with_the_same_files() {
    seeds::run("GRAPH_RUNS", 16, |seed| {
        let node = (kind(), prop::collection::vec(any::<Index>(), 0..3), 0..6u32);
        let tools = prop::sample::select(vec![
            "make", "make -k", "make -j3", "ninja", "ninja -k0", "ninja -j1", "ninja -j3",
        ]);
        let setting = (prop::sample::select(WAYS.to_vec()), 1..4u32, any::<[bool; 3]>());
        let (nodes, tool, (way, jobs, [newer, has_terminal, may_retry])) =
            seeds::draw(seed, (prop::collection::vec(node, 3..12), tools, setting));

        let mut project = project!();
        project.with_standin().env("RAMJOB_JOBS", jobs.to_string()).write("origin/empty.cpp", "");
        if newer {
            project.newer("ninja").newer("make");
        }
        let count = |wanted| nodes.iter().filter(|(kind, ..)| *kind == wanted).count();
        let weights: u32 =
            nodes.iter().filter(|(kind, ..)| HEAVY.contains(kind)).map(|(.., size)| 1 << size).sum();
        let (mut make, mut ninja) = (String::from("all:\n"), String::from("builddir = ../logs\n"));
        for (n, (kind, inputs, size)) in nodes.iter().enumerate() {
            let inputs: String =
                inputs.iter().filter(|_| n > 0).map(|input| format!(" n{}", input.index(n))).collect();
            let mib = (HEAVY_MIB << size) / weights.max(1);
            let command = command(&project, n, *kind, &inputs, mib).replace('$', "$$");
            let pool = if *kind == Kind::Prompt { "console" } else { "" };
            writeln!(make, "all: n{n}\nn{n}:{inputs}\n\t{command}").unwrap();
            writeln!(ninja, "rule r{n}\n command = {command}\n pool = {pool}\nbuild n{n}: r{n}{inputs}")
                .unwrap();
        }
        project.write("origin/Makefile", make).write("origin/build.ninja", ninja).write("top.sh", TOP_SCRIPT);
        project.write("answers", "yes\n".repeat(count(Kind::Prompt)));

        let run_in_tree = |way: &str, tool: &str| {
            let flag = if may_retry { "--retry" } else { "" };
            let exec = if way.is_empty() { String::new() } else { format!("ramjob exec {flag} --") };
            project.write("start.sh", format!("export TOP=$$ EXEC='{exec}'; exec {way} sh ../top.sh {tool}"));
            let start = match has_terminal {
                true => "HAS_TERMINAL=1 script -qec 'sh ../start.sh; exit' /dev/null < ../answers",
                false => "sh ../start.sh 2>&1 | cat",
            };
            let script = format!("set -o pipefail; rm -f on* off*; : > order; cd tree; {start}");
            if weights > 0 { project.capped(LIMIT_MIB, &script) } else { project.sh(&script) }
        };
        let build = |way: &str, tool: &str| {
            project.sh("rm -rf tree logs*; cp -a origin tree").ok();
            (run_in_tree(way, tool), project.read("order"), Snapshot::of(&project.path("tree")))
        };
        let keep_going = if tool.starts_with("make") { "make -k" } else { "ninja -k0" };
        let stops_early = count(Kind::Error) > 0 && tool != keep_going;
        let everything = stops_early.then(|| build("", keep_going).2);
        let (plain, order, expected) = build("", tool);
        assert_eq!(plain.status == 0, count(Kind::Error) == 0, "the graph itself is wrong: {plain}");
        let (run, ran, made) = build(way, tool);

        assert_eq!(run.status, plain.status, "{way} {tool} with {jobs} jobs on {nodes:?}: {run}");
        let is_serial = ["make", "make -k", "ninja -j1"].contains(&tool);
        if is_serial {
            assert_eq!(ran, order, "{run}");
        }
        // After a failure, what a parallel build has made is a matter of timing.
        if is_serial || !stops_early {
            assert_eq!(made.differences(&expected), [""; 0], "{run}");
            // A terminal that closes drops what is still on its way.
            assert!(has_terminal || run.count("late words") == plain.count("late words"), "{run}");
        }
        run_in_tree("", keep_going).exits(plain.status);
        let left = Snapshot::of(&project.path("tree"));
        assert_eq!(left.differences(&everything.unwrap_or(expected)), [""; 0], "{run}");
        if plain.status == 0 {
            assert_eq!(project.read("order"), "", "something was left to do after {run}");
        }
    });
}
