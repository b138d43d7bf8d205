//! Takes one reading of the GPUs, and attributes each process's memory to its task.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;

use platform::gpus::{self, Gpu, GpuReader};
use platform::process::ProcessId;

use super::frameworks::Framework;
use crate::model::{Bytes, TaskId};
use crate::tuning::gpu::IN_ADVANCE;

pub struct GpuQuestion {
    pub library_path: OsString,
    pub tasks: Vec<WatchedTask>,
}

pub struct WatchedTask {
    pub id: TaskId,
    /// The task's processes are this one and its descendants. `None` while the task has no process.
    pub root: Option<ProcessId>,
    /// The task runs and uses no GPU memory, so it may open the device at any moment.
    pub may_open: bool,
}

#[derive(Default)]
pub struct GpuReading {
    /// The tasks that were asked about.
    pub tasks: Vec<TaskId>,
    /// Each GPU, with the memory that each task uses there. The shares are `None` if a container hides them.
    pub gpus: Vec<(Gpu, Option<TaskShares>)>,
    /// Why no GPU could be read.
    pub failure: Option<String>,
    pub open_files: Option<Vec<(TaskId, u32)>>,
    pub stopped: BTreeSet<TaskId>,
    /// The tasks that have just been found to take memory in advance, each with its framework and its memory.
    pub preallocators: Vec<(TaskId, &'static Framework, Bytes)>,
}

type TaskShares = Vec<(TaskId, Bytes)>;

#[derive(Default)]
pub struct GpuObserver {
    reader: GpuReader,
    /// The driver's process ids are known to be valid in this container, as when a listed process has turned
    /// out to be a task's.
    has_local_ids: bool,
    /// The large processes whose framework has been looked for.
    examined: HashSet<ProcessId>,
}

impl GpuObserver {
    pub fn read(&mut self, GpuQuestion { library_path, tasks }: GpuQuestion) -> GpuReading {
        let mut reading =
            GpuReading { tasks: tasks.iter().map(|task| task.id).collect(), ..GpuReading::default() };
        // This comes first, so that the memory which is read is all that a stopped task has.
        let stopped = tasks.iter().filter(|task| task.root.is_some_and(ProcessId::is_stopped));
        reading.stopped = stopped.map(|task| task.id).collect();
        let gpus = match self.reader.read(&library_path) {
            Ok(gpus) => gpus,
            Err(why) => return GpuReading { failure: Some(why), ..reading },
        };
        let Some(vendor) = gpus.first().map(|gpu| gpu.vendor) else { return reading };
        let count = |task: &WatchedTask| {
            let root = task.root.filter(|_| task.may_open)?;
            let (mut pending, mut files) = (vec![root.info()?.process.pid], 0);
            while let Some(pid) = pending.pop() {
                files += gpus::open_files(vendor, pid);
                // A process below this task may be a task of its own.
                let is_own = |child: &ProcessId| tasks.iter().all(|other| other.root != Some(*child));
                pending.extend(pid.children().into_iter().filter(is_own));
            }
            Some((task.id, files))
        };
        reading.open_files = gpus::shows_opening(vendor).then(|| tasks.iter().filter_map(count).collect());
        self.examined.retain(|pid| pid.exists());
        for gpu in gpus {
            let shares = self.attribute(&gpu, &tasks, &mut reading);
            reading.gpus.push((gpu, shares));
        }
        reading
    }

    fn attribute(
        &mut self,
        gpu: &Gpu,
        tasks: &[WatchedTask],
        reading: &mut GpuReading,
    ) -> Option<TaskShares> {
        self.has_local_ids = self.has_local_ids || gpus::lists_local_ids(gpu.vendor);
        let mut shares = TaskShares::new();
        for &(pid, bytes) in &gpu.clients {
            let bytes = bytes?;
            let owner =
                |above: ProcessId| tasks.iter().find(|task| task.root == Some(above)).map(|task| task.id);
            let Some(task) = pid.ancestry().find_map(|info| owner(info.process.pid)) else { continue };
            // The driver may list the host's process ids, and one may happen to equal an id in this
            // container. So a match counts only if that process has the device open.
            let is_a_client = || reading.open_files.is_none() || gpus::open_files(gpu.vendor, pid) > 0;
            self.has_local_ids = self.has_local_ids || (bytes > Bytes::ZERO && is_a_client());
            match shares.iter_mut().find(|(id, _)| *id == task) {
                Some((_, used)) => *used += bytes,
                None => shares.push((task, bytes)),
            }
            if gpu.total.is_some_and(|total| bytes >= total.scaled(IN_ADVANCE)) && self.examined.insert(pid) {
                reading.preallocators.extend(Framework::of(pid).map(|framework| (task, framework, bytes)));
            }
        }
        self.has_local_ids.then_some(shares)
    }
}
