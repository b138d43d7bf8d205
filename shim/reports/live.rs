//! The live view: what runs, waits or is paused, and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::iter::once;
use std::path::PathBuf;

use jobserver_broker::event::{Binding, Route};
use jobserver_broker::journal;
use jobserver_broker::quantity::Millis;
use jobserver_broker::state::StateDir;
use jobserver_broker::unit::Kind;

use super::build::{Build, Fate};
use super::footer::Size;
use super::job::{Job, State};
use super::log::Log;
use super::outlook::Outlook;
use crate::wording::{count, plain, shortened, table};

const MOST_WAITING: usize = 8;

/// The running builds of a state directory, whose logs are read only once however often it is drawn.
pub struct View {
    state: StateDir,
    builds: BTreeMap<PathBuf, (Log, Build)>,
}

impl View {
    pub fn new(state: StateDir) -> Self {
        Self { state, builds: BTreeMap::new() }
    }

    pub fn render(&mut self) -> String {
        let mut known = std::mem::take(&mut self.builds);
        for path in journal::logs(&self.state).into_iter().filter(|path| journal::is_live(path)) {
            let open = || Log::open(&path).ok().map(|(log, header)| (log, Build::new(header)));
            if let Some((mut log, mut build)) = known.remove(&path).or_else(open)
                && build.catch_up(&mut log, |_, _| {}).is_ok()
            {
                self.builds.insert(path, (log, build));
            }
        }
        let running = self.builds.values().filter(|(_, build)| build.fate == Fate::Running);
        let views: Vec<_> = running.map(|(_, build)| describe(build)).collect();
        if views.is_empty() {
            return "No build is running. `ramjob report` shows the last one.\n".to_owned();
        }
        views.join("\n")
    }

    /// The view as one of a series: on a terminal, it fits the screen and replaces the one before.
    pub fn frame(&mut self) -> String {
        let text = self.render();
        let Some(Size { columns, rows }) = Size::of(io::stdout()) else { return text + "\n" };
        let width = columns - 1;
        let lines: String =
            text.lines().take(rows - 1).map(|line| format!("{line:.width$}\x1b[K\n")).collect();
        format!("\x1b[H{lines}\x1b[J")
    }
}

fn describe(build: &Build) -> String {
    let outlook = Outlook::of(build);
    let mut text = format!("Build {} of {}: ", build.header.build, plain(&build.header.label));
    text += &format!("{} in {}\n  {}\n", outlook.progress(), build.now, outlook.activity());
    if outlook.is_idle() {
        return text;
    }
    text += &format!("  limited by {}\n\n", limit(build));

    let mut started: Vec<_> = build.jobs.iter().filter(|job| job.state.holds_memory()).collect();
    started.sort_by_key(|job| (job.state == State::Paused, Reverse(job.held)));
    let waiting = build.jobs.iter().filter(|job| job.state == State::Waiting).take(MOST_WAITING);
    let rows = started.into_iter().chain(waiting).map(|job| row(build, job));
    let heading = ["state", "memory", "time", "file", "doing"].map(str::to_owned);
    text += &table(&once(heading).chain(rows).collect::<Vec<_>>(), &[1, 2]);
    if outlook.waiting > MOST_WAITING {
        text += &format!("  and {} more waiting\n", outlook.waiting - MOST_WAITING);
    }
    text
}

fn limit(build: &Build) -> String {
    match (build.binding(), &build.limit, &build.header.ceiling) {
        (Binding::Memory, Some(limit), _) => format!("memory: {} ({})", limit.size, plain(&limit.origin)),
        (Binding::Memory, None, _) => "memory".to_owned(),
        (Binding::Cores, ..) => format!("its {}", count(build.header.cores as usize, "core")),
        (Binding::Ceiling, _, Some(ceiling)) => {
            format!("the ceiling of {} ({})", ceiling.jobs, plain(&ceiling.origin))
        }
        (Binding::Ceiling, _, None) => "a typed -j or MAX_JOBS".to_owned(),
        (Binding::Dependencies, ..) => "dependencies: the build tool has nothing more to offer".to_owned(),
    }
}

fn row(build: &Build, job: &Job) -> [String; 5] {
    let mut doing = match job.state {
        State::Waiting => vec![
            match build.binding() {
                Binding::Memory => "needs memory",
                Binding::Cores => "needs a core",
                Binding::Ceiling => "held by the ceiling",
                Binding::Dependencies => "about to start",
            }
            .to_owned(),
        ],
        _ => job.phase.iter().map(ToString::to_string).collect(),
    };
    let notes = [
        (job.state == State::Paused, "needs memory to go on".to_owned()),
        (
            job.state == State::Waiting && job.usual_peak.is_some(),
            format!("usually {}", job.usual_peak.unwrap_or_default()),
        ),
        (job.unit.kind == Kind::Preprocess, "cache look-up".to_owned()),
        (job.threads > 1 && job.state.holds_memory(), count(job.threads as usize, "thread")),
        (job.retries > 0, format!("attempt {}", job.retries + 1)),
        (job.route == Route::Adopted, "adopted".to_owned()),
        (job.route == Route::Unwatched, "memory not watched".to_owned()),
    ];
    doing.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    let is_measured = job.state.holds_memory() && job.route != Route::Unwatched;
    let time = match job.state {
        State::Waiting => {
            Millis(build.now.0 - job.spans.last().map_or(job.queued, |span| span.end(build.now)).0)
        }
        _ => job.run_time(build.now),
    };
    [
        job.state.name().to_owned(),
        if is_measured { job.held.to_string() } else { "-".to_owned() },
        time.to_string(),
        shortened(&job.name(), 44),
        doing.join(", "),
    ]
}
