//! What can happen to a build.

use std::time::Duration;
use std::{fs, thread};

use harness::{Found, Project, Running};
use nix::sys::signal::Signal;
use proptest::sample::Index;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillBroker,
    KillBrokerUnderForeignPool,
    KillShim,
    KillCompiler,
    KillBuildTool,
    KillRun,
    KillGroup,
    CtrlC,
    CtrlZ,
    MemoryTaken,
    StateFull,
    StateReadOnly,
    StateDeleted,
    HistoryCutOff,
    HistoryGarbage,
    BinaryReplaced,
    ShimsRace,
    EightBuilds,
    Nested,
}

pub const FAULTS: [Fault; 19] = {
    use Fault::*;
    [
        KillBroker,
        KillBrokerUnderForeignPool,
        KillShim,
        KillCompiler,
        KillBuildTool,
        KillRun,
        KillGroup,
        CtrlC,
        CtrlZ,
        MemoryTaken,
        StateFull,
        StateReadOnly,
        StateDeleted,
        HistoryCutOff,
        HistoryGarbage,
        BinaryReplaced,
        ShimsRace,
        EightBuilds,
        Nested,
    ]
};

impl Fault {
    /// A deleted state directory takes the shims with it, which a shell may have looked up already.
    pub fn may_fail_the_build(self) -> bool {
        use Fault::*;
        matches!(self, KillShim | KillCompiler | KillBuildTool | KillRun | KillGroup | CtrlC | StateDeleted)
    }

    /// The build. Some faults strike from within it, when the file `now` appears.
    pub fn script(self, tool: &str) -> String {
        // Tight enough for pauses and retries.
        let build = format!("ramjob run --jobs 3 --budget 110M -- {tool}");
        let when_told = |fault: &str| format!("(until [ -e now ]; do sleep 0.01; done; {fault}) &");
        let on_tmpfs = |fault| {
            format!(
                "unshare --mount sh -ec 'mount -t tmpfs -o size=1m none ../state; {} {build}; wait'",
                when_told(fault)
            )
        };
        match self {
            // make checks at its exit that it has every token back.
            Self::KillBrokerUnderForeignPool => {
                format!("printf 'all:\\n\\t+{build}\\n' > outer.mk; make -j3 -f outer.mk")
            }
            Self::MemoryTaken => format!(
                "$CHECKOUT/tests/tools/capped 240 sh -ec '{} ramjob run --jobs 3 -- {tool}; wait'",
                when_told("hog 120 200 500")
            ),
            Self::StateFull => on_tmpfs("cat /dev/zero > ../state/filler"),
            Self::StateReadOnly => on_tmpfs("mount --bind -o ro ../state ../state"),
            Self::BinaryReplaced => {
                format!("cp --remove-destination $(realpath ../bin/ramjob) ../bin/ramjob; exec {build}")
            }
            Self::ShimsRace => {
                let race = "for n in $(seq 64); do : > r$n.cpp; RAMJOB_JOBS=1 ramjob g++ -c r$n.cpp -o r$n.o 2>> said & done; wait";
                // With one broker they run one at a time, so no two starts follow each other in the trace.
                format!(
                    "{race}; [ $(cat r*.o | grep -c whole) = 64 ]; [ ! -s said ]; [ -z \"$(cut -c1 $TRACE | uniq -d)\" ]; {build}"
                )
            }
            Self::EightBuilds => {
                let others = format!(
                    "for n in $(seq 7); do mkdir $n; cp f[01].cpp Makefile build.ninja $n; {build} -C $n f0.cpp.o & done"
                );
                format!("{others}; {build}; wait; [ $(cat ?/f0.cpp.o | grep -c whole) = 7 ]")
            }
            Self::Nested => format!("exec ramjob run --jobs 3 -- {build}"),
            _ => format!("exec {build}"),
        }
    }

    pub fn strike(self, project: &Project, run: &Running, choice: Index) {
        let kill_one = |mut candidates: Vec<Found>, wanted: &dyn Fn(&Found) -> bool| {
            candidates.retain(wanted);
            if !candidates.is_empty() {
                choice.get(&candidates).signal(Signal::SIGKILL);
            }
        };
        let history = || {
            fs::read_dir(project.outside("state/history"))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        match self {
            Self::KillBroker | Self::KillBrokerUnderForeignPool | Self::Nested | Self::EightBuilds => {
                kill_one(project.brokers(), &|_| true)
            }
            Self::KillShim => {
                kill_one(project.processes(), &|found| found.is_ramjob() && found.name == "g++")
            }
            Self::KillCompiler => kill_one(project.processes(), &|found| {
                !found.is_ramjob() && ["g++", "cicc"].contains(&&*found.name)
            }),
            Self::KillBuildTool => {
                kill_one(project.processes(), &|found| ["ninja", "make"].contains(&&*found.name))
            }
            Self::KillRun => run.signal(Signal::SIGKILL),
            Self::KillGroup => run.signal_group(Signal::SIGKILL),
            Self::CtrlC => run.signal_group(Signal::SIGINT),
            Self::CtrlZ => {
                run.signal_group(Signal::SIGTSTP);
                // A shell gives its prompt back, and so can be told `fg`, only once the command has stopped.
                let has_stopped =
                    || project.processes().iter().all(|found| found.pid != run.pid() || found.stopped);
                harness::wait_until("ramjob run has stopped", has_stopped);
                thread::sleep(Duration::from_millis(choice.index(300) as u64));
                run.signal_group(Signal::SIGCONT);
            }
            Self::StateDeleted => drop(fs::remove_dir_all(project.outside("state"))),
            Self::HistoryCutOff => history().for_each(|file| {
                let text = fs::read(&file).unwrap();
                fs::write(file, &text[..choice.index(text.len() + 1)]).unwrap();
            }),
            Self::HistoryGarbage => {
                history().for_each(|file| fs::write(file, b"\xff\x00{\"version\":1,\"record\":[[[").unwrap())
            }
            // Another release reads neither this one's session nor its socket.
            Self::BinaryReplaced => {
                let other_release = r#"sed 's/_RAMJOB_SESSION/_RAMJOB_SESSIOM/g; s/\.sock/.sick/g' ../bin/ramjob > new; chmod +x new; mv new ../bin/ramjob"#;
                project.sh(other_release).ok();
            }
            Self::MemoryTaken | Self::StateFull | Self::StateReadOnly | Self::ShimsRace => {
                _ = project.write("now", "")
            }
        }
    }
}
