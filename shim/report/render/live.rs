//! The live view: what runs, waits or is paused, and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::once;
use std::path::PathBuf;

use jobserver_broker::model::{Binding, Bytes, GpuSample, Millis, Route, UnitKind};
use jobserver_broker::store::{StateDir, event_log};
use platform::terminal::{Stream, TerminalSize};

use crate::console::{count, plain, shortened, table};
use crate::report::model::{BuildStatus, LogReader, LoggedBuild, LoggedState, LoggedTask, Outlook};

const MOST_WAITING: usize = 8;

/// The running builds of a state directory, whose logs are read only once however often it is drawn.
pub struct LiveView {
    state: StateDir,
    builds: BTreeMap<PathBuf, (LogReader, LoggedBuild)>,
}

impl LiveView {
    pub fn new(state: StateDir) -> Self {
        Self { state, builds: BTreeMap::new() }
    }

    pub fn render(&mut self) -> String {
        let mut known = std::mem::take(&mut self.builds);
        for path in event_log::logs(&self.state).into_iter().filter(|path| event_log::is_live(path)) {
            let open = || LogReader::open(&path).ok().map(|(log, header)| (log, LoggedBuild::new(header)));
            if let Some((mut log, mut build)) = known.remove(&path).or_else(open)
                && build.catch_up(&mut log, |_, _| {}).is_ok()
            {
                self.builds.insert(path, (log, build));
            }
        }
        let running = self.builds.values().filter(|(_, build)| build.status == BuildStatus::Running);
        let views: Vec<_> = running.map(|(_, build)| describe(build)).collect();
        if views.is_empty() {
            return "No build is running. `ramjob report` shows the last one.\n".to_owned();
        }
        views.join("\n")
    }

    /// The view as one of a series: on a terminal, it fits the screen and replaces the one before.
    pub fn frame(&mut self) -> String {
        let text = self.render();
        let Some(TerminalSize { columns, rows }) = Stream::Stdout.terminal_size() else { return text + "\n" };
        let width = columns - 1;
        let lines: String =
            text.lines().take(rows - 1).map(|line| format!("{line:.width$}\x1b[K\n")).collect();
        format!("\x1b[H{lines}\x1b[J")
    }
}

fn describe(build: &LoggedBuild) -> String {
    let outlook = Outlook::of(build);
    let mut text = format!("Build {} of {}: ", build.header.build, plain(&build.header.label));
    text += &format!("{} in {}\n  {}\n", outlook.progress(), build.now, outlook.activity());
    if outlook.is_idle() {
        return text;
    }
    for gpu in &build.gpus {
        let GpuSample { budget, free, total, .. } = gpu.latest;
        text += &format!("  {}: {} of {budget}; {free} of {total} is free\n", gpu.name(), build.held_on(gpu));
    }
    text += &format!("  limited by {}\n\n", limit(build));

    let mut started: Vec<_> = build.tasks.iter().filter(|task| task.state.holds_memory()).collect();
    started.sort_by_key(|task| (task.state == LoggedState::Paused, Reverse(task.held)));
    let waiting = build.tasks.iter().filter(|task| task.state == LoggedState::Waiting).take(MOST_WAITING);
    let rows = started.into_iter().chain(waiting).map(|task| row(build, task));
    let heading = ["state", "memory", "time", "file", "doing"].map(str::to_owned);
    text += &table(&once(heading).chain(rows).collect::<Vec<_>>(), &[1, 2]);
    if outlook.waiting > MOST_WAITING {
        text += &format!("  and {} more waiting\n", outlook.waiting - MOST_WAITING);
    }
    text
}

fn limit(build: &LoggedBuild) -> String {
    match (build.binding(), &build.limit, &build.header.ceiling) {
        (Binding::Memory, ..) if build.tasks.iter().any(|task| task.gpu.waits) => "GPU memory".to_owned(),
        (Binding::Memory, Some(limit), _) => plain(&format!("memory: {limit}")),
        (Binding::Memory, None, _) => "memory".to_owned(),
        (Binding::Cores, ..) => format!("its {}", count(build.header.cores as usize, "core")),
        (Binding::Ceiling, _, Some(ceiling)) => plain(&format!("the ceiling of {ceiling}")),
        (Binding::Ceiling, _, None) => "a typed -j or MAX_JOBS".to_owned(),
        (Binding::Dependencies, ..) => "dependencies: the build tool has nothing more to offer".to_owned(),
    }
}

fn row(build: &LoggedBuild, task: &LoggedTask) -> [String; 5] {
    let mut doing = match task.state {
        _ if task.gpu.waits => vec!["needs GPU memory".to_owned()],
        LoggedState::Waiting => vec![
            match build.binding() {
                Binding::Memory => "needs memory",
                Binding::Cores => "needs a core",
                Binding::Ceiling => "held by the ceiling",
                Binding::Dependencies => "about to start",
            }
            .to_owned(),
        ],
        _ => task.step.iter().map(ToString::to_string).collect(),
    };
    let notes = [
        (task.state == LoggedState::Paused && !task.gpu.waits, "needs memory to go on".to_owned()),
        (task.gpu.held > Bytes::ZERO, format!("{} on its GPU", task.gpu.held)),
        (
            task.state == LoggedState::Waiting && task.usual_peak.is_some(),
            format!("usually {}", task.usual_peak.unwrap_or_default()),
        ),
        (task.unit.kind == UnitKind::Preprocess, "cache look-up".to_owned()),
        (task.threads > 1 && task.state.holds_memory(), count(task.threads as usize, "thread")),
        (task.retries > 0, format!("attempt {}", task.retries + 1)),
        (task.route == Route::Adopted, "adopted".to_owned()),
        (!task.is_measured(), "memory not watched".to_owned()),
    ];
    doing.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    let is_measured = task.state.holds_memory() && task.is_measured();
    let time = match task.state {
        LoggedState::Waiting => {
            Millis(build.now.0 - task.spans.last().map_or(task.queued, |span| span.end(build.now)).0)
        }
        _ => task.run_time(build.now),
    };
    [
        task.state.name().to_owned(),
        if is_measured { task.held.to_string() } else { "-".to_owned() },
        time.to_string(),
        shortened(&task.name(), 44),
        doing.join(", "),
    ]
}
