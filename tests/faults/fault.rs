//! What can happen to a build. Each fault proves that it has struck, or fails its test.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use harness::{Found, Project, Running, wait_until};
use nix::sys::signal::Signal;
use proptest::sample::Index;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault { $($(#[$doc])* $name,)* }
        pub const FAULTS: &[Fault] = &[$(Fault::$name),*];
    };
}

faults! {
    KillBroker,
    KillBrokerUnderForeignPool,
    StopBroker,
    KillShim,
    KillCompiler,
    /// As earlyoom does first.
    TerminateCompiler,
    /// The compilers' work is in a process group of its own.
    KillCompilerOverAnotherGroup,
    KillBuildTool,
    KillRun,
    KillGroup,
    CtrlC,
    CtrlZ,
    CompileError,
    MemoryTaken,
    /// Another container's build, with a broker of its own, runs in the same limit.
    SharedLimit,
    StateFull,
    StateReadOnly,
    StateDeleted,
    HistoryCutOff,
    HistoryGarbage,
    /// Reading the history never ends.
    HistoryStuck,
    BinaryReplaced,
    ShimsRace,
    EightBuilds,
    Nested,
    /// Every running compile waits for one more, which ramjob holds back.
    WaitForHeld,
    /// The compiles take turns at a lock, and any may be paused while it has it.
    SharedLock,
    ClearedEnvironment,
    BlockedSignals,
}

/// Shell code that waits until the file `name` exists.
pub fn until_exists(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}

impl Fault {
    /// A deleted state directory takes the shims with it, which a shell may have looked up already.
    pub fn may_fail_the_build(self) -> bool {
        use Fault::*;
        matches!(
            self,
            KillShim
                | KillCompiler
                | TerminateCompiler
                | KillCompilerOverAnotherGroup
                | KillBuildTool
                | KillRun
                | KillGroup
                | CtrlC
                | CompileError
                | StateDeleted
        )
    }

    /// The source of compile number `index`, which does `work`. Some faults are in the sources, and leave the
    /// file `proof` when they have struck.
    pub fn source(self, index: usize, work: &str) -> String {
        match self {
            Self::KillCompilerOverAnotherGroup => format!("timeout 600 sh -c '{work}'"),
            Self::CompileError if index == 0 => format!(
                "{work}; if [ ! -e struck ]; then {}; rm $object; touch proof; exit 1; fi",
                until_exists("now")
            ),
            Self::WaitForHeld => format!(
                "touch here{index}; until [ $(ls here? | wc -l) -ge 4 ]; do sleep 0.05; done; touch proof; {work}"
            ),
            Self::SharedLock => format!(
                "flock -n lock sh -c '{}' || touch proof; flock lock sh -c '{work}'",
                until_exists("proof")
            ),
            Self::ClearedEnvironment => {
                let kept = "PATH=$PATH TRACE=$TRACE RAMJOB_STATE_DIR=$RAMJOB_STATE_DIR";
                format!("env -i {kept} RAMJOB_JOBS=1 ramjob g++ -c inner.in; {work}")
            }
            _ => work.to_owned(),
        }
    }

    /// The build. Some faults strike from within it, when the file `now` appears, and then leave `proof`.
    pub fn script(self, tool: &str) -> String {
        // Tight enough for pauses and retries.
        let build = format!("ramjob run --jobs 3 --budget 110M -- {tool}");
        let when_told = |fault: &str| format!("({}; {fault} && touch proof) &", until_exists("now"));
        let on_tmpfs = |fault| {
            format!(
                "unshare --mount sh -ec 'mount -t tmpfs -o size=1m none ../state; {} {build}; wait'",
                when_told(fault)
            )
        };
        let capped = |fault| {
            format!(
                "$CHECKOUT/tests/tools/capped 240 sh -ec '{} ramjob run --jobs 3 -- {tool}; wait'",
                when_told(fault)
            )
        };
        match self {
            // make checks at its exit that it has every token back.
            Self::KillBrokerUnderForeignPool => {
                format!(
                    "printf 'all:\\n\\t+{}\\n' > outer.mk; make -j3 -f outer.mk",
                    build.trim_end_matches(" -j")
                )
            }
            Self::MemoryTaken => capped("hog 120 200 500"),
            Self::SharedLimit => {
                capped("RAMJOB_STATE_DIR=$PWD/other unshare -pf --mount-proc ramjob run -- g++ -c other.in")
            }
            Self::StateFull => on_tmpfs("cat /dev/zero 2>&1 > ../state/filler | grep -q space"),
            Self::StateReadOnly => {
                on_tmpfs("mount --bind -o ro ../state ../state && ! touch ../state/x 2>/dev/null")
            }
            Self::BinaryReplaced => {
                format!("cp --remove-destination $(realpath ../bin/ramjob) ../bin/ramjob; exec {build}")
            }
            Self::HistoryStuck => {
                let warm_up = "ramjob run -- g++ -c inner.in; rm proof";
                format!(
                    "{warm_up}; for file in ../state/history/*; do rm $file; mkfifo $file; done; ramjob run -- g++ -c inner.in 2>&1 | grep -q 'too slow' & {build}; wait $!"
                )
            }
            Self::ShimsRace => {
                let race = "for n in $(seq 64); do : > r$n.cpp; RAMJOB_JOBS=1 ramjob g++ -c r$n.cpp -o r$n.o 2>> said & done; wait";
                // With one broker they run one at a time, so no two starts follow each other in the trace.
                format!(
                    "{race}; [ $(cat r*.o | grep -c whole) = 64 ]; [ ! -s said ]; [ -z \"$(cut -c1 $TRACE | uniq -d)\" ]; touch proof; {build}"
                )
            }
            Self::EightBuilds => {
                let others = format!(
                    "for n in $(seq 7); do mkdir $n; cp f[01].cpp Makefile build.ninja $n; {build} -C $n f0.cpp.o & done"
                );
                format!("{others}; {build}; wait; [ $(cat ?/f0.cpp.o | grep -c whole) = 7 ]")
            }
            Self::Nested => format!("exec ramjob run --jobs 3 -- {build}"),
            Self::BlockedSignals => format!("exec env --block-signal {build}"),
            _ => format!("exec {build}"),
        }
    }

    /// Returns when the fault has struck. The build cannot end before that.
    pub fn strike(self, project: &Project, run: &Running, choice: Index) {
        let processes = || project.processes();
        let history = || -> Vec<PathBuf> {
            let files = || {
                fs::read_dir(project.outside("state/history"))
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path())
            };
            wait_until("there is history to damage", || {
                files().any(|file| fs::metadata(file).is_ok_and(|file| file.len() > 0))
            });
            files().collect()
        };
        let is_compiler =
            |found: &Found| !found.is_ramjob() && ["g++", "scripted-compil", "cicc"].contains(&&*found.name);
        let ends_by = |signal, to_group| {
            if to_group {
                run.signal_group(signal)
            } else {
                run.signal(signal)
            }
            wait_until("ramjob run has ended", || processes().iter().all(|found| found.pid != run.pid()));
        };
        match self {
            Self::KillBroker | Self::KillBrokerUnderForeignPool | Self::Nested | Self::EightBuilds => {
                end_one(|| project.brokers(), |_| true, choice, Signal::SIGKILL)
            }
            Self::StopBroker => _ = stop_one(|| project.brokers(), |_| true, choice),
            Self::KillShim => {
                end_one(processes, |found| found.is_ramjob() && found.name == "g++", choice, Signal::SIGKILL)
            }
            Self::KillCompiler | Self::KillCompilerOverAnotherGroup => {
                end_one(processes, is_compiler, choice, Signal::SIGKILL)
            }
            Self::TerminateCompiler => end_one(processes, is_compiler, choice, Signal::SIGTERM),
            Self::KillBuildTool => {
                end_one(processes, |found| ["ninja", "make"].contains(&&*found.name), choice, Signal::SIGKILL)
            }
            Self::KillRun => ends_by(Signal::SIGKILL, false),
            Self::KillGroup => ends_by(Signal::SIGKILL, true),
            Self::CtrlC => ends_by(Signal::SIGINT, true),
            Self::CtrlZ => {
                run.signal_group(Signal::SIGTSTP);
                // A shell gives its prompt back, and so can be told `fg`, only once the command has stopped.
                wait_until("ramjob run has stopped", || {
                    processes().iter().any(|found| found.pid == run.pid() && found.stopped)
                });
                thread::sleep(Duration::from_millis(choice.index(300) as u64));
                run.signal_group(Signal::SIGCONT);
            }
            Self::StateDeleted => {
                // The broker may be making a file just then.
                wait_until("the state is deleted", || fs::remove_dir_all(project.outside("state")).is_ok());
            }
            Self::HistoryCutOff => history().into_iter().for_each(|file| {
                let text = fs::read(&file).unwrap();
                fs::write(file, &text[..choice.index(text.len().max(1))]).unwrap();
            }),
            Self::HistoryGarbage => history()
                .into_iter()
                .for_each(|file| fs::write(file, b"\xff\x00{\"version\":1,\"record\":[[[").unwrap()),
            // Another release reads neither this one's session nor its socket.
            Self::BinaryReplaced => {
                let (ours, length) =
                    (jobserver_broker::brokering::RELEASE, jobserver_broker::brokering::RELEASE.len());
                let other =
                    format!("sed 's/{ours}/{}/g' ../bin/ramjob > new; chmod +x new", "9".repeat(length));
                project
                    .sh(&format!("{other}; cmp -s new ../bin/ramjob && exit 1; mv new ../bin/ramjob"))
                    .ok();
            }
            Self::BlockedSignals => {
                let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
                assert!(!status.contains("SigBlk:\t0000000000000000"), "{status}");
            }
            Self::CompileError
            | Self::MemoryTaken
            | Self::SharedLimit
            | Self::StateFull
            | Self::StateReadOnly
            | Self::HistoryStuck
            | Self::ShimsRace
            | Self::WaitForHeld
            | Self::SharedLock
            | Self::ClearedEnvironment => {
                project.write("now", "");
                wait_until("the fault has left its proof", || project.path("proof").exists());
            }
        }
    }
}

/// Stops one of the `wanted` processes, and returns it once it is seen to be stopped.
fn stop_one(list: impl Fn() -> Vec<Found>, wanted: impl Fn(&Found) -> bool, choice: Index) -> Found {
    let mut stopped = None;
    wait_until("a process is stopped", || {
        let candidates: Vec<_> = list().into_iter().filter(&wanted).collect();
        if !candidates.is_empty() {
            let chosen = choice.get(&candidates);
            chosen.signal(Signal::SIGSTOP);
            let again = || list().into_iter().find(|found| found.pid == chosen.pid);
            // ramjob may continue a compiler just then.
            wait_until("it has stopped or ended", || {
                stopped = again();
                stopped.as_ref().is_none_or(|found| {
                    found.stopped || {
                        found.signal(Signal::SIGSTOP);
                        false
                    }
                })
            });
        }
        stopped.is_some()
    });
    stopped.unwrap()
}

/// A process that is stopped cannot end by itself, so it is the signal that ends it.
fn end_one(list: impl Fn() -> Vec<Found>, wanted: impl Fn(&Found) -> bool, choice: Index, signal: Signal) {
    let victim = stop_one(&list, wanted, choice);
    victim.signal(signal);
    victim.signal(Signal::SIGCONT);
    wait_until("it has ended", || list().iter().all(|found| found.pid != victim.pid));
}
