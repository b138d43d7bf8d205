//! Compilers that bypass every shim. The supervisor finds them among its descendants, stops them, and asks
//! for their grants itself. It cannot replay them, so they are paused but never killed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use jobserver_broker::brokering::{AttemptExit, Message, StepOrder, TaskSpec, ToBroker, ToClient, Wire};
use jobserver_broker::model::{Bytes, Route, Threads};
use jobserver_broker::store::output;
use jobserver_broker::tuning::shim::{ADOPTION_LAG, MOST_BROKERS, QUICKEST_SCAN, SLOWEST_SCAN};
use platform::contain::HeldSteps;
use platform::events::EventSource;
use platform::files::name_of;
use platform::process::{Control, ExitWatch, Process, ProcessId, ProcessInfo};

use crate::buildtool::BuildTool;
use crate::context::shims::isolation;
use crate::context::{Session, nesting, queries, search, settings};
use crate::device::compress;
use crate::toolchain::{CompilerCache, CompilerCall, Toolchain, Work};

/// Whether a process is ramjob, other than as a build tool's shim. All below it is scheduled already.
pub fn is_compiler_shim(info: &ProcessInfo) -> bool {
    let is_build_tool =
        || info.process.pid.arguments().iter().take(2).any(|word| BuildTool::of(word).is_some());
    search::runs_ramjob(info.process.pid) && !is_build_tool()
}

/// Says that every command below this process goes through a shim, so that scans can pass it over.
pub fn mark_all_shimmed(session: &Session) {
    let _ = all_shimmed_mark(session, Process::current()).and_then(File::create);
}

fn all_shimmed_mark(session: &Session, process: Process) -> io::Result<PathBuf> {
    Ok(session.scratch.make()?.join(format!("shimmed-{}", process.number())))
}

pub struct Adoption {
    pub scan_at: Instant,
    session: Session,
    compilers: Vec<AdoptedCompiler>,
    /// Shims, and the `sh -c` above each. A scan skips them for as long as the shim that they map to lives.
    skipped: HashMap<ProcessId, ProcessId>,
    /// The Pythons that have been looked at. Any may be an isolated build, with a ninja of its own.
    pythons: HashSet<Process>,
    found_any: bool,
}

struct AdoptedCompiler {
    compiler: Process,
    task: TaskSpec,
    call: CompilerCall,
    found_at: SystemTime,
    wire: Option<Wire>,
    brokers: u32,
    held: HeldSteps,
    exit: ExitWatch,
}

impl Adoption {
    pub fn new(session: Session) -> Self {
        Self {
            scan_at: Instant::now() + QUICKEST_SCAN,
            session,
            compilers: Vec::new(),
            skipped: HashMap::new(),
            pythons: HashSet::new(),
            found_any: false,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.compilers
            .iter()
            .flat_map(|adopted| [adopted.wire.as_ref().map(Wire::source), adopted.exit.source()])
    }

    /// Acts on what the broker has said and on exits, and looks for more compilers if it is time.
    pub fn attend(&mut self) {
        self.compilers.retain_mut(|adopted| adopted.attend(&self.session));
        let began = Instant::now();
        if began >= self.scan_at {
            let before = mem::take(&mut self.skipped);
            self.scan(ProcessId::current(), &before);
            let patience = if self.found_any { 20 } else { 100 };
            self.scan_at = Instant::now() + (began.elapsed() * patience).clamp(QUICKEST_SCAN, SLOWEST_SCAN);
        }
    }

    /// Looks for compilers below `parent`. Returns the shim that is `parent`'s only child, if it is.
    fn scan(&mut self, parent: ProcessId, before: &HashMap<ProcessId, ProcessId>) -> Option<ProcessId> {
        let children = parent.children();
        for &pid in &children {
            if let Some(&shim) = before.get(&pid).filter(|shim| shim.exists()) {
                self.skipped.insert(pid, shim);
                continue;
            }
            let Some(info) = pid.info().filter(|info| info.parent == parent) else { continue };
            let is_a_fork_of_ours = parent == ProcessId::current()
                && search::runs_ramjob(pid)
                && pid.arguments() == parent.arguments();
            if info.name.starts_with("python") && self.pythons.insert(info.process) {
                pid.initial_variable("PATH").iter().for_each(|path| isolation::intercept(path.as_ref()));
            }
            if is_a_fork_of_ours || self.compilers.iter().any(|adopted| adopted.compiler == info.process) {
                continue;
            }
            if is_compiler_shim(&info) || self.is_all_shimmed(&info) {
                self.skipped.insert(pid, pid);
            } else if !self.adopt(&info) {
                let shim = self.scan(pid, before).filter(|_| info.name == "sh");
                self.skipped.extend(shim.map(|shim| (pid, shim)));
            }
        }
        children.first().copied().filter(|only| children.len() == 1 && self.skipped.get(only) == Some(only))
    }

    fn is_all_shimmed(&self, info: &ProcessInfo) -> bool {
        (BuildTool::of(&info.name).is_some() || search::runs_ramjob(info.process.pid))
            && all_shimmed_mark(&self.session, info.process).is_ok_and(|file| file.exists())
    }

    /// Adopts the process if it is a compiler that needs that. Returns whether it is a compiler at all.
    fn adopt(&mut self, info: &ProcessInfo) -> bool {
        let Some(call) = call_of(info) else { return false };
        let compiler = info.process;
        if !matches!(call.work, Work::Compile | Work::Link) || search::is_shim(&call.compiler) {
            return true;
        }
        // A wrapper script that has become a shim, or has called one, is scheduled already.
        let has_shim = || is_compiler_shim(info) || compiler.descendants().iter().any(is_compiler_shim);
        // A daemon that a compile has started, as sccache does, works under that compile's grant.
        let is_granted = || compiler.pid.initial_variable(nesting::INSIDE).is_some();
        let is_disabled = || {
            compiler.pid.initial_variable(settings::DISABLE).is_some_and(|value| settings::disables(&value))
        };
        // A process that ends or starts another program meanwhile seems to have no variables and no shim.
        let has_moved_on = || call_of(info).is_none();
        if is_granted() || is_disabled() || has_shim() || is_inside_a_compile(info) || has_moved_on() {
            return true;
        }
        let task = TaskSpec {
            unit: queries::unit_of(&self.session, &call),
            source_size: call.source_size(),
            route: Route::Adopted,
            threads: Threads::Exactly(1),
            running: false,
            adopted: Some(compiler),
            temp_dir: None,
            output: None,
        };
        let exit = ExitWatch::new(compiler);
        let mut adopted = AdoptedCompiler {
            compiler,
            task,
            call,
            found_at: SystemTime::now(),
            wire: None,
            brokers: 0,
            held: HeldSteps::default(),
            exit,
        };
        // The broker hears of it first, so that somebody continues it if this process is killed.
        adopted.connect(&self.session);
        if adopted.wire.is_some() {
            compiler.control_tree(Control::Pause);
        }
        if has_shim() {
            compiler.control_tree(Control::Resume);
            adopted.leave();
            return true;
        }
        log::debug!(
            "{}: is adopted, since {} bypassed the shims",
            adopted.task.unit.source,
            adopted.call.compiler.display()
        );
        compress::bypassed(&self.session, &adopted.call);
        self.compilers.push(adopted);
        self.found_any = true;
        true
    }

    pub fn suspend(&mut self) {
        for adopted in &mut self.compilers {
            adopted.compiler.control_tree(Control::Pause);
            adopted.leave();
        }
    }

    pub fn resume(&mut self) {
        for adopted in &mut self.compilers {
            adopted.brokers = 0;
            adopted.connect(&self.session);
        }
    }

    /// A build tool that is interrupted waits for its commands, so none may stay stopped.
    pub fn interrupt(&mut self, request: Control) {
        for adopted in mem::take(&mut self.compilers) {
            for process in adopted.compiler.with_descendants() {
                process.control(request);
                process.control(Control::Resume);
            }
        }
        self.scan_at += Duration::from_secs(1 << 20);
    }

    /// Reports the last exits, and lets go of any compiler that outlives the command.
    pub fn finish(mut self) {
        self.compilers.retain_mut(|adopted| adopted.attend(&self.session));
        self.compilers.iter().for_each(|adopted| adopted.compiler.control_tree(Control::Resume));
    }
}

impl AdoptedCompiler {
    fn connect(&mut self, session: &Session) {
        self.brokers += 1;
        self.held = HeldSteps::default();
        self.wire = (self.brokers <= MOST_BROKERS).then(|| session.address.connect().ok()).flatten();
        for request in self.task.requests(&session.build) {
            self.wire.iter().for_each(|wire| drop(wire.send(&request)));
        }
        if self.task.running || self.wire.is_none() {
            self.compiler.control_tree(Control::Resume);
        }
    }

    fn leave(&mut self) {
        self.wire.take().iter().for_each(|wire| drop(wire.send(&ToBroker::Leave)));
    }

    /// Obeys the broker. Returns whether the compiler is still alive.
    fn attend(&mut self, session: &Session) -> bool {
        if self.exit.has_exited() {
            // Only its parent can see its exit status.
            let success = self
                .call
                .output
                .as_ref()
                .is_none_or(|file| output::written_since(file, self.found_at - ADOPTION_LAG));
            let exit = ToBroker::Exited(AttemptExit {
                success,
                looks_killed: false,
                largest: Bytes::ZERO,
                stops: None,
            });
            self.wire.iter().for_each(|wire| drop(wire.send(&exit)));
            return false;
        }
        let Some(wire) = self.wire.as_mut().filter(|wire| wire.source().is_ready()) else { return true };
        let Ok(messages) = wire.receive() else {
            self.connect(session);
            return true;
        };
        for message in messages {
            self.brokers = 0;
            let message = match message {
                Message::Task(message) => message,
                Message::Step(StepOrder::Hold(steps)) => {
                    self.held.replace(self.compiler.with_descendants(), &steps);
                    continue;
                }
            };
            self.task.running |= matches!(message, ToClient::Grant { .. });
            match message {
                ToClient::Resume => self.held.resume_others(self.compiler.with_descendants()),
                ToClient::Grant { .. } | ToClient::Inside | ToClient::Abort => {
                    self.compiler.control_tree(Control::Resume)
                }
                ToClient::Reason(text) => log::debug!("{}: {text}", self.task.unit.source),
                ToClient::Pause => self.compiler.control_tree(Control::Pause),
                _ => {}
            }
        }
        true
    }
}

/// Whether a compiler or a shim stands above a process. A scan stops at those, but it can pass a process that
/// becomes one a moment later, and then meet its children.
fn is_inside_a_compile(info: &ProcessInfo) -> bool {
    let mut above = info.parent.ancestry().take_while(|it| it.process.pid != ProcessId::current());
    above.any(|it| is_compiler_shim(&it) || call_of(&it).is_some())
}

/// The call that a process is, if it is a compiler or a script by a compiler's name.
fn call_of(info: &ProcessInfo) -> Option<CompilerCall> {
    let pid = info.process.pid;
    let words = pid.arguments();
    // A process's name is the first fifteen bytes of its file's, which for a script is the second word.
    let is_its_name = |word| name_of(word).starts_with(&info.name);
    let start = words.iter().take(3).position(|word| Toolchain::of(word).is_some() && is_its_name(word))?;
    // If it has been renamed since `info` was read, the words belong to another program.
    pid.info().filter(|now| now.name == info.name)?;
    let cwd = pid.working_dir()?;
    let exe = pid.program()?;
    // ccache under a compiler's name starts the real one on a miss.
    (CompilerCache::of(&exe) != Some(CompilerCache::Ccache)).then_some(())?;
    let named = &words[start];
    let path = if named.as_encoded_bytes().contains(&b'/') {
        cwd.join(named)
    } else {
        search::real(named).map_or(exe, |found| found.path)
    };
    Some(CompilerCall::new(path, words[start + 1..].to_vec(), &cwd))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_compilers_child_is_inside_a_compile_and_the_compiler_is_not() {
        let dir = tempfile::tempdir().unwrap();
        // Each shell waits for the end of its input. The inner one says its id first.
        let script = "#!/bin/sh\nsh -c 'echo $$; read end'; exit";
        fs::write(dir.path().join("script"), script).unwrap();
        let mut compiler = Command::new("sh")
            .args(["-c", "install script g++ && exec ./g++ -c a.cpp"])
            .current_dir(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(compiler.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let child = said.parse::<ProcessId>().unwrap().info().unwrap();

        assert!(is_inside_a_compile(&child));
        assert!(!is_inside_a_compile(&child.parent.info().unwrap()));
        compiler.wait().unwrap();
    }
}
