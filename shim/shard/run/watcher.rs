//! Watching the files that a shard's build uses. On Linux 5.9 and later, seccomp shows the supervisor each access
//! just before it happens, and lets the supervisor refuse it. That needs no privilege. The watcher:
//!
//! - saves each file in the journal before the build changes it;
//! - logs what each of the shard's own compiles reads and writes, in that compile's access log;
//! - follows placeholders into the files that are written from them;
//! - keeps placeholders out of wheels, with "Permission denied".
//!
//! The build can notice the watcher in three ways. Set-user-ID programs such as `sudo` get no privileges, unless
//! the user is root. A signal whose handler lacks `SA_RESTART` can make a call such as `open` fail with `EINTR`.
//! And the build cannot install a seccomp listener of its own.
//!
//! The watcher does not see what an outside daemon does, such as sccache's or Docker's.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io, thread};

use anyhow::Result;
use jobserver_broker::model::RawPath;
use jobserver_broker::store::StateDir;
use platform::access::{self, Access, AccessKind, AccessedPath, Endpoint, Permission};
use platform::files::{self, name_of};
use platform::process::{Process, ProcessId};

use super::shard_run::ShardRun;
use crate::compilers::CompilerCache;
use crate::context::search;
use crate::shard::placeholder::{Carrier, Flow, Journal, journal, sweep};
use crate::shard::shared::{ShardNote, ShardVariable, SharedDir};
use crate::shard::store::access_log;

/// The processes that have ended are forgotten each time that this many new ones have been met.
const FORGET_EVERY: usize = 128;
/// How long the processes of a killed shard get to finish the writes that they have begun.
const LAST_WRITES: std::time::Duration = std::time::Duration::from_millis(100);

struct Watcher {
    run: ShardRun,
    shared: SharedDir,
    /// ramjob's own directories, in which no access is of interest.
    ignored: Vec<PathBuf>,
    /// The paths that are in the journal already.
    noted: HashSet<PathBuf>,
    processes: HashMap<Process, WatchedProcess>,
    /// How many processes have been met.
    arrivals: usize,
    /// The names of the programs that the build has run.
    programs: HashSet<String>,
    flow: Flow,
}

/// A process or thread of the build.
struct WatchedProcess {
    /// The access log of the compile that the process is part of, with the log's path.
    log: Option<(File, PathBuf)>,
    /// The wheel that the process has begun to write.
    wheel: Option<PathBuf>,
    /// The whole process, where this entry is for one of its threads. `None` for ramjob, which reads placeholders
    /// only to recognise them.
    whole: Option<Process>,
    /// The old path in a rename whose new path comes with the next access.
    moving: Option<PathBuf>,
}

/// Starts watching every process that the calling thread starts from now on.
pub fn start(shared: &SharedDir, run: &ShardRun) -> io::Result<()> {
    let state = StateDir::locate().ok().map(|state| state.path().to_owned());
    // The state directory is ignored too, unless the build itself runs inside it.
    let state = state.filter(|state| !env::current_dir().is_ok_and(|start| start.starts_with(state)));
    // The shared directory is in the build's scratch directory, and that is in ramjob's runtime directory.
    let own = shared.ancestors().nth(2).into_iter().chain([&*run.folder]).chain(state.as_deref());
    let mut watcher = Watcher {
        run: run.clone(),
        shared: shared.clone(),
        ignored: own.flat_map(|dir| [Some(dir.to_owned()), files::resolve(dir).ok()]).flatten().collect(),
        noted: HashSet::new(),
        processes: HashMap::new(),
        arrivals: 0,
        programs: HashSet::new(),
        flow: Flow::default(),
    };
    let mut heir = Command::new(files::own_program()?);
    heir.args(["shard", "inherit"]).arg(&*run.folder).arg(&run.header.run);
    access::watch(heir, move |access| watcher.judge(access))
}

/// The work of the *heir*, a second process that outlives the supervisor of `run`, so that a daemon which the build
/// has started can still open files.
///
/// If the supervisor ends with its journal still open, it was killed. The heir then removes the placeholders, and
/// keeps the rest of the build from changing more files. If the heir is killed too, the next run of the same shard
/// cleans up.
pub fn inherit(folder: &Path, run: &str) -> Result<()> {
    let journal = Journal::of(folder);
    let is_open = || journal.open_run().is_ok_and(|open| open.as_deref() == Some(run));
    let mut cleaned = Ok(());
    access::stand_by(|| {
        let was_killed = is_open();
        if was_killed {
            thread::sleep(LAST_WRITES);
        }
        // The same shard may have been started again meanwhile, and has then cleaned up by itself.
        if is_open() {
            cleaned = sweep::after_kill(&journal, &journal.derived());
        }
        was_killed
    });
    cleaned
}

impl Watcher {
    fn judge(&mut self, access: &Access<'_>) -> Permission {
        let Some(process) = access.process.info().map(|info| info.process) else {
            return Permission::Granted;
        };
        let mut watched = self.processes.remove(&process).unwrap_or_else(|| self.meet(process.pid));
        let permission = self.judge_for(&mut watched, access);
        for file in self.flow.take_new_files() {
            if let Err(error) = self.run.journal().note_derived(&file) {
                log::debug!("{} is not noted as written from a placeholder: {error:#}", file.display());
            }
        }
        // After an exec the process has another environment, and may be part of a compile. So it is met afresh.
        if access.kind != AccessKind::Run {
            self.processes.insert(process, watched);
        }
        permission
    }

    fn judge_for(&mut self, watched: &mut WatchedProcess, access: &Access<'_>) -> Permission {
        let may_read_a_placeholder =
            || access.kind == AccessKind::Read && watched.whole.is_some() && self.has_placeholders();
        let is_of_interest = access.kind == AccessKind::Run
            || watched.log.is_some()
            || watched.wheel.is_some()
            || may_read_a_placeholder();
        if access.kind.changes_nothing() && !is_of_interest {
            return Permission::Granted;
        }
        let accessed = (access.path)();
        let path = accessed.as_ref().map(|AccessedPath { base, spelt }| base.join(spelt));
        if path.as_deref().is_some_and(|path| self.is_ignored(path)) {
            return Permission::Granted;
        }
        if let Some((log, name)) = &mut watched.log
            && let Err(error) = access_log::add(log, access.kind, accessed.as_ref())
        {
            access_log::discard(name, &error);
        }
        let Some(path) = path else { return Permission::Granted };
        if access.kind == AccessKind::Run && self.programs.insert(name_of(&path).to_owned()) {
            self.shared.note_or_log(ShardNote::Ran(name_of(&path).to_owned()));
        }
        if access.kind.changes_nothing() {
            self.follow(watched, access.kind, &path);
        }
        match (access.kind, &watched.wheel) {
            // The refusal leaves the wheel unfinished, so that nothing installs or publishes it.
            (AccessKind::Read, Some(wheel)) if self.is_incomplete(&path) => {
                self.shared.note_or_log(ShardNote::RefusedWheel(RawPath(wheel.clone())));
                return Permission::Refused;
            }
            (AccessKind::Run, _) if access::loses_privileges(&path) => {
                self.shared.note_or_log(ShardNote::Unprivileged(name_of(&path).to_owned()));
                return Permission::Granted;
            }
            (kind, _) if kind.changes_nothing() => return Permission::Granted,
            (AccessKind::Write, _) if path.extension().is_some_and(|suffix| suffix == "whl") => {
                watched.wheel = Some(behind_links(&path));
            }
            _ => {}
        }
        match self.note_change(&path, access.kind) {
            // The file could not be put back after the change. That matters only once a placeholder could get into
            // it.
            Err(error) if self.has_placeholders() => {
                self.shared.note_or_log(ShardNote::RefusedChange(format!("{error:#}")));
                Permission::Refused
            }
            _ => {
                self.follow(watched, access.kind, &path);
                Permission::Granted
            }
        }
    }

    /// Records in the flow where an access lets a process read bytes from, or write bytes to.
    fn follow(&mut self, watched: &mut WatchedProcess, kind: AccessKind, path: &Path) {
        let Some(process) = watched.whole else { return };
        let carrier = Carrier::Process(process);
        match kind {
            AccessKind::Read if !self.flow.has_reached(&carrier) && self.is_from_a_placeholder(path) => {
                self.flow.reach(carrier);
                self.follow_outputs(process);
            }
            // By the time of an exec, a shell has set up the redirections. Of the inherited descriptors only
            // standard input counts as read, so that a build tool's own pipes, which all of its commands inherit,
            // lead nowhere.
            AccessKind::Run => {
                if let Some(pipe @ Endpoint::Pipe(_)) = access::input_of(process.pid) {
                    self.flow.connect(Carrier::Endpoint(pipe), carrier);
                } else if !self.flow.has_reached(&carrier) {
                    return;
                }
                self.follow_outputs(process);
            }
            AccessKind::Write | AccessKind::Append => {
                let file = behind_links(path);
                if self.noted.contains(&file) {
                    self.flow.connect(carrier, Carrier::file(&file));
                }
            }
            AccessKind::MoveAway => watched.moving = Some(journal::name_for(path)),
            AccessKind::Replace => {
                if let Some(from) = watched.moving.take() {
                    self.flow.rename(&from, &journal::name_for(path));
                }
            }
            AccessKind::Look | AccessKind::Read | AccessKind::Remove => {}
        }
    }

    fn follow_outputs(&mut self, process: Process) {
        for output in access::outputs_of(process.pid) {
            // A file that was opened outside the build, such as the log of the whole CI job, must not be removed.
            if !matches!(&output, Endpoint::File(file) if !self.noted.contains(file)) {
                self.flow.connect(Carrier::Process(process), Carrier::Endpoint(output));
            }
        }
    }

    /// Whether `path` is a placeholder, or a file that has been written from one.
    fn is_from_a_placeholder(&self, path: &Path) -> bool {
        let incomplete = self.run.incomplete(&self.shared);
        fs::metadata(path).is_ok_and(|metadata| {
            metadata.is_file()
                && incomplete.is_recent(&metadata)
                && (incomplete.is_placeholder(path, &metadata)
                    || self.flow.has_reached(&Carrier::file(&behind_links(path))))
        })
    }

    /// Saves `path` in the journal, before an access of this `kind` changes it.
    fn note_change(&mut self, path: &Path, kind: AccessKind) -> Result<()> {
        let follows_links = matches!(kind, AccessKind::Write | AccessKind::Append);
        let path = if follows_links { behind_links(path) } else { journal::name_for(path) };
        if self.is_ignored(&path) || !self.run.journal().is_open() {
            return Ok(());
        }
        // The new path of a rename may be about to get a whole directory, with placeholders in it.
        if kind == AccessKind::Replace && !path.is_file() {
            self.shared.note(ShardNote::Place(RawPath(path.clone())))?;
        }
        // An installer may move a whole directory aside, to make room for one with placeholders.
        if kind == AccessKind::MoveAway && !path.is_symlink() && self.has_placeholders() {
            let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
            entries.try_for_each(|entry| self.note_change(&entry.path(), kind))?;
        }
        // A file that the user may not read cannot be saved. It is not one of the user's libraries, and the build
        // most likely cannot change it either.
        let is_private =
            || path.is_file() && !path.is_symlink() && File::open(&path).is_err_and(is_forbidden);
        if !self.noted.contains(&path) && !is_private() {
            self.run.journal().note(&path)?;
            self.noted.insert(path);
        }
        Ok(())
    }

    fn has_placeholders(&self) -> bool {
        self.run.placeholders(&self.shared).first_written().is_some()
    }

    /// Finds out what a process is, at its first access.
    fn meet(&mut self, pid: ProcessId) -> WatchedProcess {
        self.arrivals += 1;
        if self.arrivals.is_multiple_of(FORGET_EVERY) {
            self.processes.retain(|process, _| process.is_alive());
        }
        let is_ramjob = search::runs_ramjob(pid);
        // A shim or a compiler cache only stands in front of the compiler, so its files are not the compile's inputs.
        let is_in_front = is_ramjob || pid.program().and_then(CompilerCache::of).is_some();
        let log = if is_in_front { None } else { self.open_log_of(pid) };
        let whole = if is_ramjob { None } else { access::owner_of(pid).info().map(|info| info.process) };
        WatchedProcess { log, wheel: None, whole, moving: None }
    }

    /// The access log of the compile that process `pid` is part of, with the log's path. The process's ancestors
    /// are asked too, since a wrapper script may have cleaned the environment.
    fn open_log_of(&self, pid: ProcessId) -> Option<(File, PathBuf)> {
        let mut ancestry = pid.ancestry().take_while(|info| info.process != self.run.supervisor);
        let path = ancestry.find_map(|info| match ShardVariable::of_process(info.process.pid)? {
            ShardVariable::Watched(log_name) => Some(self.shared.join(name_of(&log_name))),
            _ => None,
        })?;
        match File::options().append(true).open(&path) {
            Ok(log) => Some((log, path)),
            Err(error) => {
                access_log::discard(&path, &error);
                None
            }
        }
    }

    fn is_incomplete(&self, path: &Path) -> bool {
        self.noted.contains(&behind_links(path)) && self.run.incomplete(&self.shared).is(path)
    }

    fn is_ignored(&self, path: &Path) -> bool {
        files::is_device(path)
            || access::is_kernel_file(path)
            || self.ignored.iter().any(|dir| path.starts_with(dir))
    }
}

fn is_forbidden(error: io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// The file that opening `path` reaches, or would create.
fn behind_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let next = |link: &PathBuf| Some(journal::name_for(&link.with_file_name(fs::read_link(link).ok()?)));
    std::iter::successors(Some(journal::name_for(path)), next).take(MOST_LINKS).last().unwrap_or_default()
}
