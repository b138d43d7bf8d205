//! The tasks that no shim has asked for: compilers that were called by their paths, and any other command that
//! turns out to be heavy. The supervisor finds them among its descendants, and obeys the broker for them.

mod commands;
mod compilers;
mod task;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::{Duration, Instant};

use jobserver_broker::tuning::shim::{HURRIED_SCAN, KILL_LAG, QUICKEST_SCAN, SLOWEST_SCAN};
use platform::events::EventSource;
use platform::memory::Limits;
use platform::process::{Control, Process, ProcessId, ProcessInfo};

use self::commands::HeavyCommands;
use self::compilers::{call_of, is_a_driver, is_inside_a_compile};
use self::task::AdoptedTask;
use super::out_of_reach::OutsideServers;
use crate::context::callers::is_compiler_shim;
use crate::context::{Session, narrowing, nesting, search, settings};
use crate::device::compress;
use crate::toolchain::Work;

pub struct Adoption {
    pub scan_at: Instant,
    pub outside: OutsideServers,
    session: Session,
    /// The build's own command. It is no task, since all else waits for it.
    top: ProcessId,
    tasks: Vec<AdoptedTask>,
    commands: HeavyCommands,
    kills: KernelKills,
    /// Shims, and the `sh -c` above each. A scan skips them for as long as the shim that they map to lives.
    skipped: HashMap<ProcessId, ProcessId>,
    /// The shims that the last scan met for the first time, and that this one has. A shim may become any other
    /// program just after its start, so it is skipped for good only when it is met again.
    new_shims: [HashSet<Process>; 2],
    found_any: bool,
}

/// Notices when the kernel's count of kills has risen.
struct KernelKills {
    limits: Limits,
    count: Option<u64>,
    risen_at: Option<Instant>,
}

impl KernelKills {
    /// Reads the count, and says when it rose, if that was just now.
    fn recent(&mut self) -> Option<Instant> {
        let before = mem::replace(&mut self.count, self.limits.oom_kills());
        if before.is_some() && self.count > before {
            self.risen_at = Some(Instant::now());
        }
        self.risen_at.filter(|at| at.elapsed() < KILL_LAG)
    }
}

impl Adoption {
    pub fn new(session: Session, top: ProcessId) -> Self {
        Self {
            scan_at: Instant::now() + HURRIED_SCAN,
            outside: OutsideServers::default(),
            commands: HeavyCommands::new(&session),
            session,
            top,
            tasks: Vec::new(),
            kills: KernelKills { limits: Limits::own(), count: None, risen_at: None },
            skipped: HashMap::new(),
            new_shims: Default::default(),
            found_any: false,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.tasks.iter().flat_map(AdoptedTask::sources)
    }

    /// Acts on what the broker has said and on exits, and looks for more tasks if it is time.
    pub fn attend(&mut self) {
        self.attend_to_tasks();
        let began = Instant::now();
        if began >= self.scan_at {
            let before = mem::take(&mut self.skipped);
            self.new_shims = [mem::take(&mut self.new_shims[1]), HashSet::new()];
            self.commands.begin_scan();
            self.scan(ProcessId::current(), &before);
            let (cost, patience) = (began.elapsed(), if self.found_any { 20 } else { 100 });
            let cheap = (cost * patience).clamp(QUICKEST_SCAN, SLOWEST_SCAN);
            let safe = self.commands.safe_interval().max(cost * 10).max(HURRIED_SCAN);
            self.scan_at = Instant::now() + cheap.min(safe);
        }
    }

    fn attend_to_tasks(&mut self) {
        if self.tasks.is_empty() {
            self.kills.count = None;
            return;
        }
        // The kernel counts a kill before the victim is gone, so the exits are looked at first.
        let mut exits = self.tasks.iter().map(AdoptedTask::has_exited).collect::<Vec<_>>().into_iter();
        let kill = self.kills.recent();
        self.tasks.retain_mut(|task| match exits.next() {
            Some(true) => task.report_exit(kill),
            _ => task.attend(&self.session),
        });
    }

    /// Looks for tasks below `parent`. Returns the shim that is `parent`'s only child, if it is.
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
            if is_a_fork_of_ours || self.stays_adopted(&info) {
                continue;
            }
            if is_compiler_shim(&info) {
                let [earlier, present] = &mut self.new_shims;
                if earlier.contains(&info.process) {
                    self.skipped.insert(pid, pid);
                } else {
                    present.insert(info.process);
                }
                continue;
            }
            self.outside.look_at(&info);
            if !self.adopt_compiler(&info) && !self.adopt_command(&info) {
                let shim = self.scan(pid, before).filter(|_| info.name == "sh");
                self.skipped.extend(shim.map(|shim| (pid, shim)));
            }
        }
        children.first().copied().filter(|only| children.len() == 1 && self.skipped.get(only) == Some(only))
    }

    /// Whether the process is a task already. A command that has started tasks of its own ceases to be one.
    fn stays_adopted(&mut self, info: &ProcessInfo) -> bool {
        let Some(at) = self.tasks.iter().position(|task| task.process == info.process) else { return false };
        let stays = !(self.tasks[at].is_command() && self.commands.runs_tasks(info));
        if !stays {
            log::debug!("{}: is no task any more, since it runs others", self.tasks[at].task.unit.source);
            self.tasks.remove(at).release();
        }
        stays
    }

    /// Adopts the process if it is a compiler that needs that. Returns whether it is a compiler at all.
    fn adopt_compiler(&mut self, info: &ProcessInfo) -> bool {
        let Some(call) = call_of(info) else { return false };
        let compiler = info.process;
        if !matches!(call.work, Work::Compile | Work::Link) || search::is_shim(&call.compiler) {
            return true;
        }
        // A wrapper script that has become a shim, or has called one, is scheduled already. The shims that a
        // driver such as nvcc calls know that they are its steps, and ask for no grant.
        let marks_its_steps = || call.toolchain.step_variable.is_some() && is_a_driver(compiler);
        let has_shim = || {
            is_compiler_shim(info)
                || (compiler.descendants().iter().any(is_compiler_shim) && !marks_its_steps())
        };
        // A process that ends or starts another program meanwhile seems to have no variables and no shim.
        let has_moved_on = || call_of(info).is_none();
        if is_left_alone(info) || has_shim() || is_inside_a_compile(info) || has_moved_on() {
            return true;
        }
        let session = self.session.of_call(info.parent, &call);
        let adopted = AdoptedTask::compiler(compiler, &call, &session);
        if has_shim() {
            adopted.release();
            return true;
        }
        log::debug!(
            "{}: is adopted, since {} bypassed the shims",
            adopted.task.unit.source,
            call.compiler.display()
        );
        compress::bypassed(&session, &call);
        narrowing::note_if_serial(&session, info.parent, &call);
        self.keep(adopted);
        true
    }

    /// Adopts the process if it is heavy, and returns whether it has.
    fn adopt_command(&mut self, info: &ProcessInfo) -> bool {
        let pid = info.process.pid;
        let is_daemon = || info.parent == ProcessId::current() && pid.is_detached();
        if pid == self.top || !self.commands.is_due(info) || is_daemon() {
            return false;
        }
        if is_left_alone(info) || is_inside_a_compile(info) {
            return false;
        }
        let Some(unit) = commands::unit(info) else { return false };
        log::debug!("{}: is adopted, since it holds {}", unit.source, pid.memory());
        let session = self.session.at(pid, &pid.working_dir().unwrap_or_default(), None);
        let unit = unit.in_package(session.package.as_deref());
        self.keep(AdoptedTask::command(info.process, unit, commands::traits(info), &session));
        true
    }

    fn keep(&mut self, mut task: AdoptedTask) {
        // Only kills from here on can be this task's.
        self.kills.recent();
        task.found_at = Instant::now();
        self.tasks.push(task);
        self.found_any = true;
    }

    pub fn suspend(&mut self) {
        self.tasks.iter_mut().for_each(AdoptedTask::suspend);
    }

    pub fn resume(&mut self) {
        self.tasks.iter_mut().for_each(|task| task.rejoin(&self.session));
    }

    /// A build tool that is interrupted waits for its commands, so none may stay stopped.
    pub fn interrupt(&mut self, request: Control) {
        for task in mem::take(&mut self.tasks) {
            // Another command may act on each request that it gets, so it hears only its own build tool's.
            if !task.is_command() {
                task.process.with_descendants().for_each(|process| _ = process.control(request));
            }
            task.release();
        }
        self.scan_at += Duration::from_secs(1 << 20);
    }

    /// Reports the last exits, and lets go of any task that outlives the command.
    pub fn finish(&mut self) {
        self.attend_to_tasks();
        self.tasks.drain(..).for_each(AdoptedTask::release);
    }
}

/// Whether a process works under a shim's grant, as a daemon that a compile has started does, or has turned
/// ramjob off.
fn is_left_alone(info: &ProcessInfo) -> bool {
    let variable = |name| info.process.pid.initial_variable(name);
    variable(nesting::INSIDE).is_some()
        || variable(settings::DISABLE).is_some_and(|it| settings::disables(&it))
}
