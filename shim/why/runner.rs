//! Running compiles aside, one after another, and sampling their steps.
//!
//! Each compile goes through `ramjob COMPILER ARGS...`, so it takes its turn with any other build. This process samples
//! the compile itself, more often than the broker does, and kills it before it would use up the memory.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};
use std::{env, io};

use anyhow::{Context, Result};
use jobserver_broker::model::gpu_compile::lane;
use jobserver_broker::model::{Bytes, Threads};
use jobserver_broker::store::runtime;
use platform::contain::Container;
use platform::conventions::TEMP_VARIABLES;
use platform::events::{self, Notices};
use platform::files;
use platform::memory::{Leaf, TreeSampler};
use platform::process::{Control, EndRequest, ProcessId};
use platform::terminal::Stream;

use super::measurement::{StepTrack, Trial, TrialEnd};
use super::room::CompileRoom;
use crate::compilers::{self, CompilerCall};
use crate::console::{Footer, say};
use crate::context::{Anchor, Session, variables};
use crate::settings::Settings;

/// A compile is sampled about a thousand times, within these bounds on the period.
const SAMPLE_PERIODS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(15)];
/// How much of the compiler's messages is kept.
const LONGEST_MESSAGES: usize = 4096;

pub struct TrialRunner {
    pub session: Session,
    /// A private directory in TMPDIR, which is removed with the runner.
    pub dir: PathBuf,
    /// A compile that is still running then is abandoned.
    pub deadline: Option<Instant>,
    /// Once this is set, no compile starts.
    pub interruption: Option<EndRequest>,
    pub room: CompileRoom,
    notices: Notices,
    footer: Footer,
    runs: u32,
}

impl TrialRunner {
    pub fn new(settings: Settings) -> Result<Self> {
        let settings = Settings { shard: None, assemble: false, compress_device_code: None, ..settings };
        let mut session = Session::new(settings, &Anchor::own(), None)?;
        (session.build.is_aside, session.threads) = (true, Threads::Exactly(1));
        let (notices, temp) = (Notices::catch(false)?, path::absolute(env::temp_dir())?);
        // A `ramjob why` that was killed has left its directory.
        runtime::sweep(&temp);
        let dir = temp.join(runtime::scratch_name(ProcessId::current(), session.build.id.0));
        files::make_new_private(&dir)
            .with_context(|| format!("cannot make a directory in {}; set TMPDIR", temp.display()))?;
        let (room, footer) = (CompileRoom::new(session.build.budget.clone()), Footer::default());
        Ok(Self { session, dir, deadline: None, interruption: None, room, notices, footer, runs: 0 })
    }

    /// An empty directory for the files of the next compile. Those of the last one are removed.
    pub fn fresh_dir(&self) -> io::Result<PathBuf> {
        let _ = fs::remove_dir_all(self.work_dir());
        fs::create_dir(self.work_dir()).map(|()| self.work_dir())
    }

    pub fn work_dir(&self) -> PathBuf {
        self.dir.join("compile")
    }

    /// `activity` is what the progress line calls the compile.
    pub fn run(&mut self, activity: &str, call: &CompilerCall) -> Result<Trial> {
        let mut trial = Trial { end: TrialEnd::Abandoned, steps: Vec::new(), messages: String::new() };
        if self.is_interrupted() {
            return Ok(trial);
        }
        self.runs += 1;
        let activity = format!("[{}] {activity}", self.runs);
        if !Stream::Stderr.owns_terminal() || Stream::Stderr.terminal_size().is_none() {
            say(&activity);
        }
        let log = self.dir.join("messages");
        let mut container = self.start(call, &log).context("cannot start the compile")?;
        let stopped_as = self.watch(&mut container, &mut trial.steps, &activity);
        self.footer.clear();
        container.kill_survivors();
        let messages = fs::read(log)?;
        trial.messages =
            String::from_utf8_lossy(&messages[messages.len().saturating_sub(LONGEST_MESSAGES)..]).into();
        trial.end = match (stopped_as, container.finished().map(|finished| finished.status)) {
            (Some(end), _) => end,
            (None, Some(status)) if status.success() => TrialEnd::Compiled,
            _ if self.is_interrupted() => TrialEnd::Abandoned,
            (None, Some(status)) if compilers::looks_killed(status, &trial.messages) => TrialEnd::TooLarge,
            (None, _) => TrialEnd::Failed,
        };
        if let Some(finished) = container.finished().filter(|_| trial.end == TrialEnd::Compiled) {
            trial.raise_to(finished.largest);
        }
        match trial.peak() {
            Some(peak) => log::debug!("{activity}: {peak}"),
            None => log::debug!("{activity} has failed: {}", trial.messages),
        }
        Ok(trial)
    }

    fn start(&self, call: &CompilerCall, log: &Path) -> Result<Container> {
        let words = vec!["ramjob".into(), call.compiler.clone().into()];
        let mut command = call.clone().called_as(files::own_program()?, words).command();
        command.current_dir(&call.cwd).envs(TEMP_VARIABLES.iter().map(|name| (name, self.work_dir())));
        command.env(variables::SESSION, self.session.encoded()?).env_remove("RAMJOB_LOG");
        let log = File::create(log)?;
        Ok(Container::spawn(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log))?)
    }

    /// Samples the compile until it has exited. Returns the reason if it had to be killed.
    fn watch(
        &mut self,
        container: &mut Container,
        steps: &mut Vec<StepTrack>,
        activity: &str,
    ) -> Option<TrialEnd> {
        let (began, mut stopped_as) = (Instant::now(), None);
        let mut sampler = TreeSampler::new(ProcessId::current(), false, lane);
        sampler.keep_oom_score();
        while !container.collect() {
            let (used, step) = sample(&mut sampler, steps);
            let doing = step.map_or("waiting".into(), |step| {
                format!("{} at {}", steps[step].tool, used.max(Bytes::mib(1)))
            });
            let line = format!("ramjob why: {activity}: {doing}, {}s", began.elapsed().as_secs());
            self.footer.show(&line.replace(|letter: char| !letter.is_ascii() || letter.is_control(), "?"));
            if self.is_interrupted() || self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                stopped_as.get_or_insert(TrialEnd::Abandoned);
            } else if stopped_as.is_none() && !self.room.allows(used) {
                stopped_as = Some(TrialEnd::TooLarge);
            }
            if stopped_as.is_some() {
                container.control(Control::Kill);
            }
            let period = (began.elapsed() / 1000).clamp(SAMPLE_PERIODS[0], SAMPLE_PERIODS[1]);
            events::wait([Some(self.notices.source())], Some(period));
        }
        stopped_as
    }

    pub fn is_interrupted(&mut self) -> bool {
        for notice in self.notices.take() {
            if let Control::End(request) = notice.request {
                self.interruption = Some(request);
            }
        }
        self.interruption.is_some()
    }
}

impl Drop for TrialRunner {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
        let _ = self.session.scratch.remove();
    }
}

/// Adds a sample to the track of each running step. Returns the memory of all processes, and one running step.
fn sample(sampler: &mut TreeSampler, steps: &mut Vec<StepTrack>) -> (Bytes, Option<usize>) {
    let (now, mut running) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), None);
    let used = sampler.sample(
        |_| false,
        |Leaf { id, name, label, memory, has_had_children }| {
            if name.starts_with("ramjob") {
                return;
            }
            let at = steps.iter().rposition(|step| step.id == id).unwrap_or(steps.len());
            if at == steps.len() {
                steps.push(StepTrack { id, ..StepTrack::default() });
            }
            // A process has its parent's name until it has called exec.
            let step = &mut steps[at];
            name.clone_into(&mut step.tool);
            step.arch = label.map(String::from).or(step.arch.take());
            step.is_driver = has_had_children;
            step.samples.push((now, memory));
            running = Some(at);
        },
    );
    (used, running)
}
