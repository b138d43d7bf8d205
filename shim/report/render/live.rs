//! `ramjob status`: which tasks are running, waiting or paused, and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::once;
use std::path::PathBuf;

use jobserver_broker::model::{Binding, Bytes, GpuSample, Millis, Route, UnitKind};
use jobserver_broker::store::{StateDir, event_log};
use platform::terminal::{Stream, TerminalSize};

use crate::console::{count, plain, shortened, table};
use crate::report::model::{BuildStatus, FollowedLog, LoggedBuild, LoggedState, LoggedTask, Outlook};

const MOST_WAITING: usize = 8;

/// The running builds of a state directory. Their logs stay open, so each redraw reads only the new entries.
pub struct LiveView {
    state: StateDir,
    logs: BTreeMap<PathBuf, FollowedLog>,
}

impl LiveView {
    pub fn new(state: StateDir) -> Self {
        Self { state, logs: BTreeMap::new() }
    }

    pub fn render(&mut self) -> String {
        let mut known = std::mem::take(&mut self.logs);
        for path in event_log::logs(&self.state).into_iter().filter(|path| event_log::is_live(path)) {
            let log = known.remove(&path).map_or_else(|| FollowedLog::open(&path), Ok);
            match log.and_then(|mut log| log.catch_up().map(|()| log)) {
                Ok(log) => _ = self.logs.insert(path, log),
                Err(error) => log::debug!("a running build is not shown: {error:#}"),
            }
        }
        let builds = self.logs.values().map(|log| &log.build);
        let views: Vec<_> = builds
            .filter(|build| build.status == BuildStatus::Running && !build.is_at_rest())
            .map(describe)
            .collect();
        if views.is_empty() {
            return "No build is running. `ramjob report` shows the last one.\n".to_owned();
        }
        views.join("\n")
    }

    /// The view for `--watch`. On a terminal, it is cut to the size of the screen, and overwrites the previous frame.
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
        text += &format!("  {}: {} of {budget}; {free} of {total} is free\n", gpu.name(), build.used_on(gpu));
    }
    text += &format!("  limited by {}\n\n", limit(build));

    let mut started: Vec<_> = build.tasks.iter().filter(|task| task.state.uses_memory()).collect();
    started.sort_by_key(|task| (task.state == LoggedState::Paused, Reverse(task.used)));
    let waiting = build.tasks.iter().filter(|task| task.state == LoggedState::Waiting).take(MOST_WAITING);
    let rows = started.into_iter().chain(waiting).map(|task| row(build, task));
    let heading = ["state", "memory", "time", "file", "doing"].map(str::to_owned);
    text += &table(&once(heading).chain(rows).collect::<Vec<_>>(), &[1, 2]);
    if outlook.waiting > MOST_WAITING {
        text += &format!("  and {} more waiting\n", outlook.waiting - MOST_WAITING);
    }
    text
}

/// What keeps more tasks from running, as the words after "limited by".
fn limit(build: &LoggedBuild) -> String {
    match (build.binding(), &build.limit, &build.header.ceiling) {
        (Binding::Memory, ..) if build.tasks.iter().any(|task| task.gpu.waits) => "GPU memory".to_owned(),
        (Binding::Memory, Some(limit), _) => plain(&format!("memory: {limit}")),
        (Binding::Memory, None, _) => "memory".to_owned(),
        (Binding::Cores, ..) => format!("its {}", count(build.header.cores as usize, "core")),
        (Binding::Ceiling, _, Some(ceiling)) => plain(&format!("the ceiling of {ceiling}")),
        (Binding::Ceiling, _, None) => "a -j or MAX_JOBS".to_owned(),
        (Binding::Dependencies, ..) => "dependencies: the build tool has no more commands ready".to_owned(),
    }
}

/// A task's state, memory, time, file, and what it is doing. The time of a waiting task is how long it has waited.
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
        (task.gpu.used > Bytes::ZERO, format!("{} on its GPU", task.gpu.used)),
        (
            task.state == LoggedState::Waiting && task.usual_peak.is_some(),
            format!("usually {}", task.usual_peak.unwrap_or_default()),
        ),
        (task.unit.kind == UnitKind::Preprocess, "cache look-up".to_owned()),
        (task.threads > 1 && task.state.uses_memory(), count(task.threads as usize, "thread")),
        (task.retries > 0, format!("attempt {}", task.retries + 1)),
        (task.route == Route::Adopted, "adopted".to_owned()),
        (!task.is_measured(), "memory not watched".to_owned()),
    ];
    doing.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    let is_measured = task.state.uses_memory() && task.is_measured();
    let time = match task.state {
        LoggedState::Waiting => {
            Millis(build.now.0 - task.spans.last().map_or(task.queued, |span| span.end(build.now)).0)
        }
        _ => task.run_time(build.now),
    };
    [
        task.state.name().to_owned(),
        if is_measured { task.used.to_string() } else { "-".to_owned() },
        time.to_string(),
        shortened(&task.name(), 44),
        doing.join(", "),
    ]
}
