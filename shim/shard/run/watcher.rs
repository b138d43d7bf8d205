//! Watching the files that a shard's build uses. The supervisor sees each access just before it happens.
//!
//! What the build is about to change goes into the journal. What one of the shard's own compiles reads and writes
//! goes into that compile's log. The journal also learns which files are written from a placeholder.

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

use super::within::{PLACES, ShardRun};
use crate::compilers::CompilerCache;
use crate::context::{SharedList, search};
use crate::shard::placeholder::{Carrier, Flow, Journal, journal, sweep};
use crate::shard::store::access_log;

/// The wheels that were not packed, since they would have held a placeholder.
pub const UNPACKED: SharedList<RawPath> = SharedList::new("unpacked");
/// Why the build was not allowed to change a file.
pub const REFUSALS: SharedList<String> = SharedList::new("refusals");
/// The set-user-ID programs that the build has run, which got no privileges.
pub const UNPRIVILEGED: SharedList<String> = SharedList::new("unprivileged");
/// The names of the programs that the build has run.
pub const PROGRAMS: SharedList<String> = SharedList::new("programs");

/// Processes that have ended are forgotten once this many more have come.
const FORGET_EVERY: usize = 128;
/// How long the processes of a killed shard get to finish the writes that they have begun.
const LAST_WRITES: std::time::Duration = std::time::Duration::from_millis(100);

struct Watcher {
    run: ShardRun,
    shared: PathBuf,
    /// ramjob's own directories.
    ignored: Vec<PathBuf>,
    noted: HashSet<PathBuf>,
    processes: HashMap<Process, WatchedProcess>,
    arrivals: usize,
    programs: HashSet<String>,
    flow: Flow,
}

struct WatchedProcess {
    /// The log of the compile that it is part of, and where that is.
    log: Option<(File, PathBuf)>,
    /// The wheel that it has begun to write.
    wheel: Option<PathBuf>,
    /// The process with all of its threads. `None` for ramjob, which reads placeholders only to recognise them.
    whole: Option<Process>,
    /// What it is renaming.
    moving: Option<PathBuf>,
}

/// Watches all that this thread starts from now on.
pub fn start(shared: &Path, run: &ShardRun) -> io::Result<()> {
    let state = StateDir::locate().ok().map(|state| state.path().to_owned());
    let state = state.filter(|state| !env::current_dir().is_ok_and(|start| start.starts_with(state)));
    // The shared directory is in the build's scratch directory, and that is in ramjob's runtime directory.
    let own = shared.ancestors().nth(2).into_iter().chain([&*run.folder]).chain(state.as_deref());
    let mut watcher = Watcher {
        run: run.clone(),
        shared: shared.to_owned(),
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

/// Waits for the supervisor of `run` to end. If that has not cleared up, it was killed: the build's placeholders are
/// then taken back, and what is left of the build can change no more files.
pub fn inherit(folder: &Path, run: &str) -> Result<()> {
    let journal = Journal::of(folder);
    let is_open = || journal.open_run().is_ok_and(|open| open.as_deref() == Some(run));
    let mut cleared = Ok(());
    access::stand_by(|| {
        let was_killed = is_open();
        if was_killed {
            thread::sleep(LAST_WRITES);
        }
        // The same shard may have been started again meanwhile, and has then cleared up by itself.
        if is_open() {
            cleared = sweep::after_kill(&journal, &journal.derived());
        }
        was_killed
    });
    cleared
}

impl Watcher {
    fn judge(&mut self, access: &Access<'_>) -> Permission {
        let Some(process) = access.process.info().map(|info| info.process) else {
            return Permission::Granted;
        };
        let mut watched = self.processes.remove(&process).unwrap_or_else(|| self.meet(process.pid));
        let permission = self.judge_for(&mut watched, access);
        for file in self.flow.take_new_files() {
            let _ = self.run.journal().note_derived(&file);
        }
        // Another program has another environment, and may belong to a compile.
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
            && access_log::add(log, access.kind, accessed.as_ref()).is_err()
        {
            access_log::discard(name);
        }
        let Some(path) = path else { return Permission::Granted };
        if access.kind == AccessKind::Run && self.programs.insert(name_of(&path).to_owned()) {
            let _ = PROGRAMS.add(&self.shared, &name_of(&path).to_owned());
        }
        if access.kind.changes_nothing() {
            self.follow(watched, access.kind, &path);
        }
        match (access.kind, &watched.wheel) {
            // A wheel that is never finished cannot be installed or published.
            (AccessKind::Read, Some(wheel)) if self.is_incomplete(&path) => {
                let _ = UNPACKED.add(&self.shared, &RawPath(wheel.clone()));
                return Permission::Refused;
            }
            (AccessKind::Run, _) if access::loses_privileges(&path) => {
                let _ = UNPRIVILEGED.add(&self.shared, &name_of(&path).to_owned());
                return Permission::Granted;
            }
            (kind, _) if kind.changes_nothing() => return Permission::Granted,
            (AccessKind::Write, _) if path.extension().is_some_and(|suffix| suffix == "whl") => {
                watched.wheel = Some(behind_links(&path));
            }
            _ => {}
        }
        match self.note_change(&path, access.kind) {
            // Until there is a placeholder, a change cannot put one anywhere.
            Err(error) if self.has_placeholders() => {
                let _ = REFUSALS.add(&self.shared, &format!("{error:#}"));
                Permission::Refused
            }
            _ => {
                self.follow(watched, access.kind, &path);
                Permission::Granted
            }
        }
    }

    /// Adds to the flow where an access takes bytes from, and where it lets them go.
    fn follow(&mut self, watched: &mut WatchedProcess, kind: AccessKind, path: &Path) {
        let Some(process) = watched.whole else { return };
        let carrier = Carrier::Process(process);
        match kind {
            AccessKind::Read if !self.flow.has_reached(&carrier) && self.is_from_a_placeholder(path) => {
                self.flow.reach(carrier);
                self.follow_outputs(process);
            }
            // A shell has set up the redirections by now. Of all that a process inherits, only its standard input
            // is meant for it to read, and so a build tool's own pipes lead nowhere.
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
            // A file that was opened outside the build, such as the log of the whole job, is not the shard's.
            if !matches!(&output, Endpoint::File(file) if !self.noted.contains(file)) {
                self.flow.connect(Carrier::Process(process), Carrier::Endpoint(output));
            }
        }
    }

    fn is_from_a_placeholder(&self, path: &Path) -> bool {
        let incomplete = self.run.incomplete(&self.shared);
        fs::metadata(path).is_ok_and(|facts| {
            facts.is_file()
                && incomplete.is_recent(&facts)
                && (incomplete.is_placeholder(path, &facts)
                    || self.flow.has_reached(&Carrier::file(&behind_links(path))))
        })
    }

    fn note_change(&mut self, path: &Path, kind: AccessKind) -> Result<()> {
        let follows_links = matches!(kind, AccessKind::Write | AccessKind::Append);
        let path = if follows_links { behind_links(path) } else { journal::name_for(path) };
        if self.is_ignored(&path) || !self.run.journal().is_open() {
            return Ok(());
        }
        // It may be a directory that is being renamed, with placeholders in it.
        if kind == AccessKind::Replace && !path.is_file() {
            PLACES.add(&self.shared, &RawPath(path.clone()))?;
        }
        // An installer may move a whole directory aside, to make room for one with placeholders.
        if kind == AccessKind::MoveAway && !path.is_symlink() && self.has_placeholders() {
            let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
            entries.try_for_each(|entry| self.note_change(&entry.path(), kind))?;
        }
        // What the user may not read is no library of theirs, and the build most likely cannot change it either.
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

    fn meet(&mut self, pid: ProcessId) -> WatchedProcess {
        self.arrivals += 1;
        if self.arrivals.is_multiple_of(FORGET_EVERY) {
            self.processes.retain(|process, _| process.is_alive());
        }
        // A shim or a cache stands in front of the compiler, and its files are not the compile's.
        let is_ramjob = search::runs_ramjob(pid);
        let is_in_front = is_ramjob || pid.program().and_then(CompilerCache::of).is_some();
        // A wrapper may have cleaned the environment.
        let mut callers =
            pid.ancestry().take_while(|info| info.process != self.run.supervisor && !is_in_front);
        let name = callers.find_map(|info| info.process.pid.initial_variable(access_log::VARIABLE));
        let log = name.map(|name| self.shared.join(name_of(&name))).and_then(|name| {
            let log = File::options().append(true).open(&name).inspect_err(|_| access_log::discard(&name));
            Some((log.ok()?, name))
        });
        let whole = (!is_ramjob).then(|| Some(access::owner_of(pid).info()?.process)).flatten();
        WatchedProcess { log, wheel: None, whole, moving: None }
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
