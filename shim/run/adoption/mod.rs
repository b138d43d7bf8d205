//! *Adoption*: making tasks of the processes that no shim stands for. Those are compilers that the hook has
//! missed, and any other command that turns out to be heavy.
//!
//! The supervisor scans its descendants for them, and carries out the broker's orders in place of a shim. An
//! adopted task is measured and can be paused. It cannot be held before it starts, given flags or run again,
//! so it is never killed.

mod commands;
mod compilers;
mod detour;
mod devices;
mod task;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;
use std::time::Instant;

use jobserver_broker::model::Bytes;
use jobserver_broker::tuning::shim::{COMPILER_GRACE, HURRIED_SCAN, KILL_LAG, QUICKEST_SCAN, SLOWEST_SCAN};
use platform::events::EventSource;
use platform::memory::Limits;
use platform::process::{PausedProcesses, Process, ProcessId, ProcessInfo};

use self::commands::{HeavyCommands, Offspring};
use self::compilers::{call_of, is_a_driver, is_inside_a_compile};
use self::detour::Detour;
use self::devices::DeviceWatch;
use self::task::AdoptedTask;
use super::out_of_reach::OutsideServers;
use crate::compilers::Work;
use crate::context::callers::is_compiler_shim;
use crate::context::{BuildTool, Session, naming, search, variables};
use crate::tools::python::setuptools;
use crate::{compress, settings};

pub struct Adoption {
    /// When the next scan is due.
    pub scan_at: Instant,
    pub outside: OutsideServers,
    /// The known ways by which the adopted compiles have got past the shims.
    detours: BTreeSet<Detour>,
    session: Session,
    tasks: Vec<AdoptedTask>,
    commands: HeavyCommands,
    /// `None` without `--gpu`.
    devices: Option<DeviceWatch>,
    kills: KernelKills,
    /// Maps each compiler's shim, and the `sh -c` above it, to that shim. A scan skips them while the shim
    /// lives.
    skipped: HashMap<ProcessId, ProcessId>,
    /// The shims that the previous scan met for the first time, and those that the current scan has. A shim
    /// may `exec` another program just after its start, so it goes into `skipped` only when a second scan
    /// meets it.
    new_shims: [HashSet<Process>; 2],
    /// Whether any task has been adopted. From then on, scans may take more processor time.
    found_any: bool,
}

/// What a scan has found below a process.
struct Scanned {
    offspring: Offspring,
    /// The process's only child, if that is a shim.
    only_shim: Option<ProcessId>,
}

/// Notices when the kernel's count of OOM kills rises.
struct KernelKills {
    limits: Limits,
    count: Option<u64>,
    risen_at: Option<Instant>,
}

impl KernelKills {
    /// Reads the count, and returns when it last rose, if that was within `KILL_LAG`.
    fn recent(&mut self) -> Option<Instant> {
        let before = mem::replace(&mut self.count, self.limits.oom_kills());
        if before.is_some() && self.count > before {
            self.risen_at = Some(Instant::now());
        }
        self.risen_at.filter(|at| at.elapsed() < KILL_LAG)
    }
}

impl Adoption {
    pub fn new(session: Session) -> Self {
        Self {
            scan_at: Instant::now() + HURRIED_SCAN,
            outside: OutsideServers::default(),
            detours: BTreeSet::new(),
            commands: HeavyCommands::new(&session),
            devices: DeviceWatch::new(&session),
            session,
            tasks: Vec::new(),
            kills: KernelKills { limits: Limits::own(), count: None, risen_at: None },
            skipped: HashMap::new(),
            new_shims: Default::default(),
            found_any: false,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.tasks.iter().flat_map(AdoptedTask::sources).chain(self.devices.iter().map(DeviceWatch::source))
    }

    /// Carries out the broker's orders, reports exits, and scans for new tasks if a scan is due.
    pub fn attend(&mut self) {
        self.devices.iter_mut().for_each(DeviceWatch::attend);
        self.attend_to_tasks();
        let began = Instant::now();
        if began >= self.scan_at {
            PausedProcesses::resume_late_followers();
            let before = mem::take(&mut self.skipped);
            self.new_shims = [mem::take(&mut self.new_shims[1]), HashSet::new()];
            self.commands.begin_scan();
            self.scan(ProcessId::current(), &before);
            // Scans take a hundredth of a core, or a twentieth in a build that has needed them. Where memory
            // could fill faster than that, they take up to a tenth.
            let (cost, spacing) =
                (began.elapsed(), if self.found_any || self.devices.is_some() { 20 } else { 100 });
            let cheap = (cost * spacing).clamp(QUICKEST_SCAN, SLOWEST_SCAN);
            let safe = self.commands.safe_interval().max(cost * 10).max(HURRIED_SCAN);
            self.scan_at = Instant::now() + cheap.min(safe);
        }
    }

    fn attend_to_tasks(&mut self) {
        if self.tasks.is_empty() {
            self.kills.count = None;
            return;
        }
        // The kernel counts an OOM kill before the victim is gone. Reading the exits first ensures that the
        // count includes each of them.
        let mut exits = self.tasks.iter().map(AdoptedTask::has_exited).collect::<Vec<_>>().into_iter();
        let kill = self.kills.recent();
        let on_gpus = self.devices.iter().flat_map(DeviceWatch::tasks);
        let roots: Vec<_> = self.tasks.iter().map(|task| task.process).chain(on_gpus).collect();
        self.tasks.retain_mut(|task| match exits.next() {
            Some(true) => task.report_exit(kill),
            _ => task.attend(&roots),
        });
    }

    /// Looks for tasks below `parent`. `before` is what the previous scan has skipped.
    fn scan(&mut self, parent: ProcessId, before: &HashMap<ProcessId, ProcessId>) -> Scanned {
        let (children, mut offspring) = (parent.children(), Offspring::NoTask);
        for &pid in &children {
            if let Some(&shim) = before.get(&pid).filter(|&&shim| shim == pid || shim.exists()) {
                self.skipped.insert(pid, shim);
                offspring = offspring.max(Offspring::Compile);
            } else if let Some(info) = pid.info().filter(|info| info.parent == parent) {
                offspring = offspring.max(self.look_at(&info, before));
            }
        }
        let is_a_shim = |only: &ProcessId| children.len() == 1 && self.skipped.get(only) == Some(only);
        Scanned { offspring, only_shim: children.first().copied().filter(is_a_shim) }
    }

    /// Looks at one process and all below it, and returns what they count as for the process's parent.
    fn look_at(&mut self, info: &ProcessInfo, before: &HashMap<ProcessId, ProcessId>) -> Offspring {
        let pid = info.process.pid;
        // A fork of the supervisor that has not yet called `exec` is no shim.
        if info.parent == ProcessId::current()
            && search::runs_ramjob(pid)
            && pid.arguments() == info.parent.arguments()
        {
            return Offspring::NoTask;
        }
        let task = self.tasks.iter().find(|task| task.process == info.process).map(AdoptedTask::is_command);
        if task.is_none() && is_compiler_shim(info) {
            let [earlier, present] = &mut self.new_shims;
            if earlier.contains(&info.process) {
                self.skipped.insert(pid, pid);
            } else {
                present.insert(info.process);
            }
            return Offspring::Compile;
        }
        if task.is_none() {
            self.outside.look_at(info);
        }
        if task.map_or_else(|| self.adopt_compiler(info), |is_command| !is_command) {
            return Offspring::Compile;
        }
        // A process that has opened a GPU has a companion, which is the broker's client for it.
        if self.devices.as_mut().is_some_and(|devices| devices.is_a_task(info)) {
            self.tasks.extract_if(.., |task| task.process == info.process).for_each(AdoptedTask::release);
            self.scan(pid, before);
            return Offspring::Work;
        }
        let is_a_task = task.is_some() || self.adopt_command(info);
        let Scanned { offspring, only_shim } = self.scan(pid, before);
        self.skipped.extend(only_shim.filter(|_| info.name == "sh" && !is_a_task).map(|shim| (pid, shim)));
        let is_a_build_tool = BuildTool::of(&info.name).is_some();
        // A task may have become a build tool or a shim by calling `exec`.
        let has_changed = || is_a_build_tool || search::runs_ramjob(pid);
        if is_a_task && (has_changed() || self.commands.only_runs_others(info.process, offspring)) {
            for task in self.tasks.extract_if(.., |task| task.process == info.process) {
                log::debug!("{}: is no task any more, since it only runs others", task.name());
                task.release();
            }
        }
        if is_a_task || is_a_build_tool { Offspring::Work } else { offspring }
    }

    /// Adopts the process if it is a compile or a link that nothing schedules yet. Returns whether the
    /// process is a compiler at all.
    fn adopt_compiler(&mut self, info: &ProcessInfo) -> bool {
        let Some(call) = call_of(info) else { return false };
        let compiler = info.process;
        if !matches!(call.work, Work::Compile | Work::Link) || search::is_shim(&call.compiler) {
            return true;
        }
        // A wrapper script that has become a shim, or has called one, is scheduled already. A driver such as
        // nvcc is not: the shims that it calls know that they are its steps, and ask for no grant.
        let marks_its_steps = || call.toolchain.step_variable.is_some() && is_a_driver(compiler);
        let has_shim = || {
            is_compiler_shim(info)
                || (compiler.descendants().iter().any(is_compiler_shim) && !marks_its_steps())
        };
        // A process that exits or calls `exec` during these checks would seem to have no variables and no
        // shim.
        let has_moved_on = || call_of(info).is_none();
        if is_left_alone(info) || has_shim() || is_inside_a_compile(info) || has_moved_on() {
            return true;
        }
        let session = self.session.of_call(info.parent, &call);
        let adopted = AdoptedTask::compiler(info, &call, &session);
        // A wrapper script may have reached its shim while the task was being set up.
        if has_shim() {
            adopted.release();
            return true;
        }
        log::debug!("{}: is adopted, since {} bypassed the shims", adopted.name(), call.compiler.display());
        let detour = Detour::of(info, &call);
        self.detours.extend(detour);
        compress::bypassed(&session, &call, detour.map(Detour::remedy));
        setuptools::note_if_serial(&session, info.parent, &call);
        self.keep(adopted);
        true
    }

    /// Adopts the process if it is heavy, and returns whether it has.
    fn adopt_command(&mut self, info: &ProcessInfo) -> bool {
        let pid = info.process.pid;
        let is_daemon = || info.parent == ProcessId::current() && pid.is_detached();
        let has_a_heavy_parent = self.tasks.iter().any(|task| task.process.pid == info.parent)
            || self.commands.is_a_runner(info.parent);
        let is_a_worker = has_a_heavy_parent && pid.arguments() == info.parent.arguments();
        if !self.commands.is_due(info, is_a_worker) || is_daemon() {
            return false;
        }
        if is_left_alone(info) || is_inside_a_compile(info) {
            return false;
        }
        let Some(unit) = naming::unit_of_process(info) else { return false };
        log::debug!("{}: is adopted, since it uses {}", unit.source, pid.memory());
        let session = self.session.at(pid, &pid.working_dir().unwrap_or_default(), None);
        let unit = unit.in_package(session.package.as_deref());
        let parent_memory = if has_a_heavy_parent { info.parent.memory() } else { Bytes::ZERO };
        self.keep(AdoptedTask::command(info, unit, parent_memory, &session));
        true
    }

    fn keep(&mut self, mut task: AdoptedTask) {
        // Only an OOM kill after this reading can be this task's.
        self.kills.recent();
        task.found_at = Instant::now();
        self.tasks.push(task);
        self.found_any = true;
    }

    /// What the summary says about the work that no shim has reached.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.outside.warnings().map(String::from).chain(self.detours.iter().map(|detour| detour.warning()))
    }

    /// Stops every adopted task for Ctrl-Z.
    pub fn suspend(&mut self) {
        self.tasks.iter_mut().for_each(AdoptedTask::suspend);
    }

    /// Lets the tasks run again after [`Self::suspend`], under the broker's orders.
    pub fn rejoin(&mut self) {
        self.tasks.iter_mut().for_each(AdoptedTask::rejoin);
    }

    /// Releases every task, because the build has been asked to end. A build tool waits for its commands, so
    /// none may stay paused. A process that is still there a little later has handled the signal, and is
    /// adopted again.
    pub fn interrupt(&mut self) {
        self.tasks.drain(..).for_each(AdoptedTask::release_at_the_end);
        self.scan_at = Instant::now() + COMPILER_GRACE;
    }

    /// Reports the last exits, and releases any task that outlives the build's command.
    pub fn finish(&mut self) {
        self.devices.iter().for_each(DeviceWatch::finish);
        self.attend_to_tasks();
        self.tasks.drain(..).for_each(AdoptedTask::release_at_the_end);
    }
}

/// Whether a process has turned ramjob off, or works under a shim's grant, as a daemon that a compile has
/// started does.
fn is_left_alone(info: &ProcessInfo) -> bool {
    let variable = |name| info.process.pid.initial_variable(name);
    variable(variables::INSIDE).is_some()
        || variable(settings::DISABLE).is_some_and(|value| settings::disables(&value))
}
