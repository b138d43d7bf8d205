//! Small random build graphs with failures, pipes, locks and recursion, built with and without ramjob.
//!
//! `GRAPH_RUNS` is how many there are, and `PROPTEST_RNG_SEED` the first one's seed.

use std::fmt::Write;

use harness::{Project, project, seeds};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::WAYS;
use crate::snapshot::Snapshot;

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
}

fn kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    let special = vec![
        ExpectedError, IgnoredError, Script, Pipe, Fifo, OuterLock, InnerLock, Nested, SubMake, SubNinja,
    ];
    prop_oneof![10 => Just(Compile), 1 => Just(Error), 7 => prop::sample::select(special)]
}

/// Writes node `n`'s files, and returns its command. The source fails if it runs before its `inputs` exist.
fn command(project: &Project, n: usize, kind: Kind, inputs: &str) -> String {
    let body = match kind {
        Kind::Error | Kind::ExpectedError | Kind::IgnoredError => "rm $object; exit 1".into(),
        Kind::InnerLock => "flock ../lock hog 2 0 20".into(),
        Kind::Fifo => format!("cat ../fifo{n}"),
        Kind::Nested => "env -i PATH=$PATH TRACE=$TRACE RAMJOB_STATE_DIR=$RAMJOB_STATE_DIR ramjob g++ -c empty.cpp -o /dev/null".into(),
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
        Kind::Script => format!("sh s{n}.cpp && touch n{n}"),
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
        _ => compile,
    }
}

#[test]
fn random_graphs_end_the_same_way_with_the_same_files() {
    seeds::run("GRAPH_RUNS", 16, |seed| {
        let nodes = prop::collection::vec((kind(), prop::collection::vec(any::<Index>(), 0..3)), 3..14);
        let tools = prop::sample::select(vec![
            "make", "make -k", "make -j3", "ninja", "ninja -k0", "ninja -j1", "ninja -j3",
        ]);
        let (nodes, tool, way, jobs, newer) =
            seeds::draw(seed, (nodes, tools, prop::sample::select(WAYS.to_vec()), 1..4u32, any::<bool>()));

        let mut project = project!();
        project.with_standin().env("RAMJOB_JOBS", jobs.to_string()).write("origin/empty.cpp", "");
        if newer {
            project.newer("ninja").newer("make");
        }
        let (mut make, mut ninja) = (String::from("all:\n"), String::from("builddir = ../logs\n"));
        for (n, (kind, inputs)) in nodes.iter().enumerate() {
            let inputs: String =
                inputs.iter().filter(|_| n > 0).map(|input| format!(" n{}", input.index(n))).collect();
            let command = command(&project, n, *kind, &inputs);
            writeln!(make, "all: n{n}\nn{n}:{inputs}\n\t{command}").unwrap();
            writeln!(ninja, "rule r{n}\n command = {command}\nbuild n{n}: r{n}{inputs}").unwrap();
        }
        project.write("origin/Makefile", make).write("origin/build.ninja", ninja);

        let build = |command: &str| {
            let run =
                project.sh(&format!("rm -rf tree logs*; : > order; cp -a origin tree; cd tree; {command}"));
            (run, project.read("order"), Snapshot::of(&project.path("tree")))
        };
        let keep_going = if tool.starts_with("make") { "make -k" } else { "ninja -k0" };
        let (_, _, everything) = build(keep_going);
        let (plain, order, expected) = build(tool);
        let (run, ran, made) = build(&format!("{way} {tool}"));

        run.exits(plain.status);
        let is_serial = ["make", "make -k", "ninja -j1"].contains(&tool);
        if is_serial {
            assert_eq!(ran, order, "{run}");
        }
        // After a failure, what a parallel build has made is a matter of timing.
        if is_serial || plain.status == 0 || tool == keep_going {
            assert_eq!(made.differences(&expected), [""; 0], "{run}");
        }
        project.sh(&format!(": > order; cd tree; {keep_going}")).exits(plain.status);
        assert_eq!(Snapshot::of(&project.path("tree")).differences(&everything), [""; 0], "{run}");
        if plain.status == 0 {
            assert_eq!(project.read("order"), "", "something was left to do after {run}");
        }
    });
}
