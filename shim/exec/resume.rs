//! Running a build tool again after an adopted compiler has been killed.
//!
//! Nothing can replay such a compiler but the tool that started it. So the tool's shim stays as its parent, and
//! the supervisor leaves it a note for each kill. If the tool then reports no more failures than there are
//! notes, it has failed for nothing else, and is run again.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::Result;
use jobserver_broker::model::RawPath;
use jobserver_broker::store::output;
use jobserver_broker::tuning::shim::{MOST_RESUMES, NOTE_PATIENCE};
use platform::conventions::REFUSES_ALLOCATIONS;
use platform::exit;
use platform::files::name_of;
use platform::memory::Limits;
use platform::process::{ProcessId, ProcessInfo};
use serde::{Deserialize, Serialize};

use super::child;
use super::early_stop::passes_failure_on;
use super::relay::Relay;
use crate::buildtool::{BuildTool, cmake_makefiles};
use crate::console::{say, some};
use crate::context::{Session, SharedList, callers};

/// The pid of the nearest shim that would run its tool again.
const RESUMER: &str = "_RAMJOB_RESUMER";

#[derive(Clone, Serialize, Deserialize)]
pub struct KilledCompile {
    pub source: String,
    pub output: Option<RawPath>,
    pub began: SystemTime,
}

#[derive(Serialize, Deserialize)]
enum ResumeNote {
    Killed(KilledCompile),
    /// A tool further down has been resumed, after reporting a failure in this one's output.
    Mended,
}

const NOTES: SharedList<ResumeNote> = SharedList::new("resume");
/// The lines with which the tool has reported commands that were refused memory. The supervisor sees no output.
const REFUSALS: SharedList<String> = SharedList::new("refusals");

/// The shim that will start a compiler again if it is killed.
pub struct Resumer(ProcessId);

impl Resumer {
    /// Nothing unless the compiler is one of the tool's own commands. A script around it might hide its
    /// failure, or do something twice.
    pub fn of(compiler: &ProcessInfo, session: &Session) -> Option<Self> {
        let resumer = compiler.process.pid.initial_variable(RESUMER)?.parse().ok()?;
        for caller in callers::from(compiler.parent) {
            let above = caller.process.pid.info()?.parent.info()?;
            // `cmake --build` may stand between the shim and the tool.
            let is_the_tool = above.process.pid == resumer
                || (above.parent == resumer && BuildTool::of(&above.name) == Some(BuildTool::Cmake));
            let passes_it_on = match BuildTool::of(&caller.name) {
                _ if caller.process.pid == resumer => return Some(Self(resumer)),
                Some(_) if is_the_tool => true,
                Some(BuildTool::Make) if session.settings.resume_make => true,
                Some(_) => cmake_makefiles::is_inner_step(&caller.process.pid.arguments()),
                None => passes_failure_on(&caller),
            };
            passes_it_on.then_some(())?;
        }
        None
    }

    /// Whether the tool has shown that the command which makes `output` was refused memory.
    pub fn has_seen_a_refusal(&self, session: &Session, output: &Path) -> bool {
        REFUSALS.read(&session.scratch.inbox(self.0)).iter().any(|line| names(line, output))
    }

    pub fn tell(&self, session: &Session, killed: KilledCompile) {
        let _ = NOTES.add(&session.scratch.inbox(self.0), &ResumeNote::Killed(killed));
    }
}

/// Has `run_once` run `command`, which is or runs `tool`, until it fails for more than kills, or succeeds.
pub fn run(
    session: &Session,
    tool: BuildTool,
    command: &mut Command,
    mut run_once: impl FnMut(&mut Command) -> Result<ExitStatus>,
) -> Result<ExitStatus> {
    let Ok(mut relay) = Relay::attach(command, tool) else { return run_once(command) };
    let (inbox, limits) = (session.scratch.inbox(ProcessId::current()), Limits::own());
    command.env(RESUMER, ProcessId::current().to_string());
    let on_refusal = |line: &str| _ = REFUSALS.add(&inbox, &line.to_owned());
    for _ in 0..MOST_RESUMES {
        let kills_before = limits.oom_kills();
        let (status, failures) = relay.during(|| run_once(command), &on_refusal)?;
        let status = status?;
        if status.success() && relay.has_hidden_a_broken_pipe() {
            return Ok(exit::on_broken_pipe());
        }
        if status.code().is_none_or(|code| code == 0) || failures.is_empty() {
            return Ok(status);
        }
        // The supervisor hears of a kill by the kernel only when the tool does.
        let (kills, since) =
            (limits.oom_kills().zip(kills_before).map_or(0, |(now, before)| now - before), Instant::now());
        let is_awaited = || NOTES.read(&inbox).len() < failures.len();
        while (kills > 0 || !REFUSALS.read(&inbox).is_empty())
            && is_awaited()
            && since.elapsed() < NOTE_PATIENCE
        {
            thread::sleep(Duration::from_millis(10));
        }
        REFUSALS.take(&inbox);
        let notes = NOTES.take(&inbox);
        let killed: Vec<_> = notes.iter().filter_map(ResumeNote::killed).collect();
        killed.iter().for_each(|compile| compile.discard_output_if_named_in(&failures));
        if killed.is_empty() || notes.len() < failures.len() || child::is_interrupted() {
            return Ok(status);
        }
        let sources: Vec<_> = killed.iter().map(|compile| compile.source.clone()).collect();
        let name = name_of(&command.get_program()).to_owned();
        let cause = if REFUSES_ALLOCATIONS { "lack of memory" } else { "a kill for memory" };
        say(format_args!("{name} is resumed, since it failed only for {cause}: {}", some(&sources)));
        if let Some(outer) = env::var(RESUMER).ok().and_then(|pid| pid.parse().ok()) {
            failures.iter().for_each(|_| _ = NOTES.add(&session.scratch.inbox(outer), &ResumeNote::Mended));
        }
    }
    // From here on no compiler is killed on purpose.
    relay.during(|| run_once(command.env_remove(RESUMER)), &|_| ())?.0
}

fn names(failure: &str, output: &Path) -> bool {
    failure.contains(name_of(&output))
}

impl ResumeNote {
    fn killed(&self) -> Option<&KilledCompile> {
        if let Self::Killed(compile) = self { Some(compile) } else { None }
    }
}

impl KilledCompile {
    /// A compile that only ended while the kernel killed another has a whole output, and no failure.
    fn discard_output_if_named_in(&self, failures: &[String]) {
        let is_named = |file: &&RawPath| failures.iter().any(|line| names(line, file));
        self.output
            .iter()
            .filter(is_named)
            .for_each(|file| output::discard_if_written_since(file, self.began));
    }
}
